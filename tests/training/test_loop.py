from dataclasses import replace
from itertools import count

import pytest
import torch
from torch.testing import assert_close

from lotnext_pyg import InputError, LoTNext
from lotnext_pyg.data import Part
from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.models import LoTNextSettings
from lotnext_pyg.training import choose_device, fit, selection

SETTINGS = LoTNextSettings(
    max_epochs=25, patience=2, learning_rate=0.1, min_gain=0, refit_epochs=0, tail_boost=0
)


def train(split, kind=LoTNext, settings=SETTINGS, **options):
    return fit(kind, settings, split, device=torch.device("cpu"), **options)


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


def script_ranks(monkeypatch, rank_of):
    """Gives every validation step the rank that this function of the model returns."""
    monkeypatch.setattr(
        selection,
        "shared_ranks",
        lambda model, _, steps, told: torch.full(steps.shape, float(rank_of(model))),
    )


def test_small_gains_do_not_renew_the_patience_but_the_best_epoch_is_kept(split, monkeypatch):
    ranks = iter([4, 2, 1.99, 1.98, 1, 1])
    script_ranks(monkeypatch, lambda _: next(ranks))
    result = train(split, settings=replace(SETTINGS, min_gain=0.02), refit=False)
    assert (result.epochs, len(result.curve)) == (4, 4)


@pytest.mark.parametrize("protocol", ["time", "paper"])
def test_the_final_fit_goes_on_from_the_selected_weights_on_the_latest_rows(village, monkeypatch, protocol):
    split, settings = split_table(village, protocol)[0], replace(SETTINGS, refit_epochs=3, max_epochs=4)
    ranks = count(0)
    script_ranks(monkeypatch, lambda _: 100 - next(ranks))
    selected = train(split, settings=settings, refit=False).model.poi_head.weight
    batches, seen = LoTNext.batches, []

    def recorded(model, checkins):
        seen.append((model.poi_head.weight.detach().clone(), checkins))
        return batches(model, checkins)

    monkeypatch.setattr(LoTNext, "batches", recorded)
    result, fitted = train(split, settings=settings), split.test.fitted
    weight, latest = seen[4][0], seen[-1][1]
    assert weight[: len(selected)].equal(selected)
    assert [len(rows) / len(fitted) for _, rows in seen[4:]] == pytest.approx([1, 0.5, 0.25], rel=0.05)
    assert torch.isin(split.checkins.time[split.part == Part.VALIDATION], latest.time).all()
    assert result.model.visit_count.sum() == len(fitted)


def test_a_model_that_peaked_early_starts_anew(split, selected):
    result = train(split, settings=replace(SETTINGS, refit_epochs=selected.epochs))
    assert_close(result.model.state_dict(), selected.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "best", "chosen"),
    [
        ({"tail_boost": None}, 1.5, {"tail_boost": 1.5}),
        ({"tail_boost": None}, 0, {"tail_boost": 0}),
        ({"tail_boost": None, "long_tail_loss": False}, 1, {}),
        ({"tail_boost": "validation", "long_tail_loss": False}, 1, {"tail_boost": 1}),
        ({"tail_boost": 2}, 1, {}),
    ],
)
def test_validation_chooses_the_tail_boost(split, monkeypatch, settings, best, chosen):
    def rank_of(model):
        boost = model.settings.tail_boost
        return 2 + abs(boost - best) if isinstance(boost, float) else 2

    script_ranks(monkeypatch, rank_of)
    result = train(split, settings=replace(SETTINGS, max_epochs=1, **settings))
    assert result.chosen_settings == chosen
    assert result.model.settings.tail_boost == (settings | chosen)["tail_boost"]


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
