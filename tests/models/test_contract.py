"""What every model must do."""

from dataclasses import replace

import pytest
import torch
from polars.testing import assert_frame_equal
from torch.testing import assert_close

from lotnext_pyg import NextPOI
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.models import MODELS, Model, model_class
from lotnext_pyg.training import fit


class Bigram(Model):
    """A model from outside the package, with plain [N, P] scores."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.table = torch.nn.Parameter(torch.zeros(self.num_pois + 1, self.num_pois))

    def score(self, history, steps):
        return self.table.index_select(0, history.poi[steps].clamp(max=self.num_pois))


@pytest.fixture(scope="module", params=[*MODELS, f"{__name__}:Bigram"])
def kind(request):
    return model_class(request.param)


def train(kind, split, seed=0):
    return fit(kind, kind.settings_class(), split, device=torch.device("cpu"), epochs=12, seed=seed).model


@pytest.fixture(scope="module")
def model(kind, split):
    return train(kind, split)


def test_beats_chance(model, split):
    chance = sum(1 / rank for rank in range(1, model.num_pois + 1)) / model.num_pois
    assert evaluate(model, split.test)["mrr"] > 2 * chance


@torch.no_grad()
def test_later_checkins_change_no_earlier_prediction(model, split):
    history = split.checkins
    cut = history.last_row - 12
    later, steps = history.rows > cut, (history.rows == cut).nonzero()[:, 0]
    changed = replace(
        history,
        poi=history.poi.where(~later, torch.randint(model.num_pois, (len(history),))),
        time=history.time + 5e4 * later,
        position=history.position + later[:, None],
    )
    before, after = (model.scores(rows, steps).topk(model.num_pois) for rows in (history, changed))
    assert_close(before, after, rtol=0, atol=0)


@torch.no_grad()
def test_probabilities_sum_to_one_and_agree_with_ranks(model, split):
    scores = model.scores(split.checkins, split.test.steps[:50])
    values, pois = scores.topk(model.num_pois)
    assert pois.sort().values.eq(torch.arange(model.num_pois)).all()
    assert_close((values - scores.logsumexp()[:, None]).exp().sum(1).float(), torch.ones(50))
    fifth = values[:, 4:5]
    assert scores.rank(pois[:, 4]).equal(
        (values > fifth).sum(1) + ((values == fifth).sum(1) + 1).double() / 2
    )


def test_one_seed_gives_one_result(kind, model, split):
    assert_close(train(kind, split).state_dict(), model.state_dict(), rtol=0, atol=0, equal_nan=True)


def test_saved_run_predicts_the_same(kind, village, tmp_path):
    predictor = NextPOI(kind, device="cpu").fit(village, epochs=1)
    predictor.save(tmp_path / "run")
    loaded = NextPOI.load(tmp_path / "run", device="cpu")
    assert_frame_equal(loaded.predict(), predictor.predict(), check_exact=True)
    assert loaded.metrics == predictor.metrics
