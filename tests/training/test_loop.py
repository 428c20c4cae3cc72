from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from lotnext_pyg import InputError, LoTNext
from lotnext_pyg.data import Part
from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.models import LoTNextSettings
from lotnext_pyg.training import choose_device, fit

SETTINGS = LoTNextSettings(max_epochs=25, patience=2, learning_rate=0.1)


def train(split, kind=LoTNext, **options):
    return fit(kind, SETTINGS, split, device=torch.device("cpu"), **options)


@pytest.fixture(scope="module")
def selected(split):
    return train(split)


def test_validation_picks_the_epochs_then_both_parts_are_fitted(split, selected):
    mrr = [entry["validation"]["mrr"] for entry in selected.curve if entry["phase"] == "select"]
    assert selected.epochs == mrr.index(max(mrr)) + 1 == len(mrr) - SETTINGS.patience
    assert selected.model.visit_count.sum() == len(split.test.fitted)
    assert_close(
        selected.model.state_dict(), train(split, epochs=selected.epochs).model.state_dict(), rtol=0, atol=0
    )


def test_no_refit_keeps_the_best_epoch(split):
    result = train(split, refit=False)
    assert result.model.visit_count.sum() == len(split.validation.fitted)
    assert evaluate(result.model, split.validation)["mrr"] == max(
        entry["validation"]["mrr"] for entry in result.curve
    )


def test_test_rows_change_nothing_in_training(split, selected):
    held_out, poi = split.part >= Part.TEST, split.checkins.poi.clone()
    poi[held_out] = poi[held_out].flip(0)
    other = train(replace(split, checkins=replace(split.checkins, poi=poi)))
    assert other.curve == selected.curve


def test_seeds_differ_and_leave_the_callers_random_numbers(split):
    state = torch.get_rng_state()
    assert train(split, epochs=1, seed=1).curve != train(split, epochs=1, seed=2).curve
    assert torch.get_rng_state().equal(state)


def test_a_loss_that_is_not_finite_stops_the_run(split):
    class Diverging(LoTNext):
        def loss(self, batch):
            return super().loss(batch) * torch.nan

    with pytest.raises(NotFiniteError, match="epoch 1"):
        train(split, Diverging)


def test_too_little_data(village):
    with pytest.raises(InputError, match="no user has two"):
        train(split_table(village.unique("user"), "time")[0])
    with pytest.raises(InputError, match="validation part has no step"):
        train(split_table(village.filter(user="0").head(3), "time")[0])


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:99"])
def test_bad_device(name):
    with pytest.raises(InputError, match=name):
        choose_device(name)
