from copy import deepcopy

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from lotnext_pyg import InputError, NextPOI
from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.models.tailrank import TailRank, TailRankSettings
from lotnext_pyg.models.tailrank.model import PRETRAINED
from lotnext_pyg.training import fit, selection
from lotnext_pyg.training.trainer import Trainer

SETTINGS = TailRankSettings(epoch_steps=300, max_epochs=3)


def train(split, **options):
    return fit(TailRank, SETTINGS, split, device=torch.device("cpu"), **options)


@pytest.fixture(scope="module")
def split(village):
    return split_table(village, "time")[0]


def is_as_shipped(model):
    shipped = load_file(PRETRAINED)
    return all(values.equal(shipped[name]) for name, values in model.network.state_dict().items())


@pytest.fixture
def script_ranks(monkeypatch):
    """Gives every validation step the next of these ranks, and returns the weights that each was asked of."""

    def script(*ranks):
        remaining, weights = iter(ranks), []

        def scripted(model, history, steps, with_time):
            weights.append({name: values.clone() for name, values in model.network.state_dict().items()})
            return next(remaining) + torch.arange(len(steps), dtype=torch.float64) % 2

        monkeypatch.setattr(selection, "shared_ranks", scripted)
        return weights

    return script


@pytest.mark.parametrize(("ranks", "kept"), [((9, 9), 0), ((9, 12), 0), ((9, 5, 7), 1), ((9, 8, 7, 6), 3)])
def test_the_last_epoch_with_a_clear_gain_is_kept(split, script_ranks, ranks, kept):
    weights = script_ranks(*ranks)
    result = train(split, refit=False)
    assert (result.epochs, len(result.curve)) == (kept, len(ranks))
    assert_close(result.model.network.state_dict(), weights[kept], rtol=0, atol=0)
    assert is_as_shipped(result.model) == (kept == 0)


@pytest.mark.parametrize(("ranks", "kept"), [((9, 9), 0), ((9, 5, 4, 7), 2)])
def test_the_second_fit_goes_on_from_the_chosen_weights(split, script_ranks, monkeypatch, ranks, kept):
    weights, epoch = script_ranks(*ranks), Trainer.epoch
    starts = []

    def recorded(trainer, *arguments):
        starts.append(deepcopy(trainer.model.network.state_dict()))
        return epoch(trainer, *arguments)

    monkeypatch.setattr(Trainer, "epoch", recorded)
    result = train(split)
    assert sum(entry["phase"] == "fit" for entry in result.curve) == kept
    assert_close(starts[-kept] if kept else result.model.network.state_dict(), weights[kept], rtol=0, atol=0)
    assert result.model.crowd.visits.sum() == len(split.test.fitted)


def test_it_learns_from_the_latest_steps_and_the_crowd_before_them(split):
    fitted = split.test.fitted
    model = TailRank(fitted.num_users, split.test.num_pois)
    model.observe(fitted)
    batches = model.batches(fitted)
    times = fitted.time[torch.cat([batch.steps for batch in batches]) + 1]
    assert len(times) == pytest.approx(0.15 * len(fitted), rel=0.05)
    assert batches[0].crowd.visits.sum() == (fitted.time < times.min()).sum()
    assert model.batches(fitted)[0].crowd is batches[0].crowd


def test_a_split_by_user_trains_on_all_steps_with_more_patience(village, script_ranks):
    by_user = split_table(village, "paper")[0]
    script_ranks(9, 9, 5, 5)
    result, fitted = train(by_user), by_user.test.fitted
    assert result.epochs == 2
    steps = torch.cat([batch.steps for batch in result.model.batches(fitted)])
    assert fitted.time[steps].min() < fitted.time.median()


def test_a_gain_within_the_noise_is_not_clear():
    before = torch.randint(2, 50, (1000,)).double()
    shuffled = before[torch.randperm(len(before))]
    assert not selection.is_clear_gain(before, shuffled * 0.99)
    assert selection.is_clear_gain(before, shuffled * 0.8)


def test_too_few_validation_steps_leave_the_weights_alone(village):
    result = train(split_table(village.head(400), "time")[0])
    assert (result.epochs, result.curve) == (0, [])
    assert is_as_shipped(result.model)


def test_results_say_where_the_weights_came_from(village):
    untrained = NextPOI(device="cpu").fit(village, epochs=0)
    afresh = NextPOI(device="cpu", pretrained=False, epoch_steps=128).fit(village, epochs=1)
    assert (untrained.metrics["pretrained"], afresh.metrics["pretrained"]) == (True, False)
    assert is_as_shipped(untrained.run.model)
    shipped = load_file(PRETRAINED)["edge.weight"]
    assert (
        abs(torch.cosine_similarity(afresh.run.model.network.edge.weight.flatten(), shipped.flatten(), 0))
        < 0.1
    )


@pytest.mark.parametrize("settings", [{"model": "lotnext"}, {"pretrained": False}])
def test_no_epochs_need_pretrained_weights(village, settings):
    with pytest.raises(InputError, match="no pretrained weights"):
        NextPOI(**settings).fit(village, epochs=0)


def test_a_file_is_answered_with_no_training(lotnext, village_file):
    expected = NextPOI(device="cpu").fit(village_file, "all", epochs=0).predict().write_csv()
    assert lotnext("predict", village_file, "--device", "cpu") == expected


def test_a_setting_of_lotnext_names_its_model(lotnext, village_file):
    assert "--model lotnext" in lotnext(
        "train", village_file, "--out", "run", "--set", "time_task=false", status=2
    )


def test_the_shipped_weights_are_small():
    assert PRETRAINED.stat().st_size < 1_000_000
