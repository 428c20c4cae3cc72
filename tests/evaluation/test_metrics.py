import pytest
import torch

from lotnext_pyg.data import Stage
from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.evaluation import evaluate, rank_steps
from lotnext_pyg.models import Model


class Constant(Model):
    value = 0.0

    def score(self, history, steps):
        return torch.full((len(steps), self.num_pois), self.value)


def test_constant_model_gets_the_middle_rank_and_unknown_targets_miss(split):
    steps = split.checkins.steps
    ranks = rank_steps(Constant(1, 41), split.checkins, steps)
    assert ranks.tolist() == [21 if poi < 41 else torch.inf for poi in split.checkins.poi[steps + 1]]


def test_nan_raises(split):
    model = Constant(1, split.test.num_pois)
    model.value = torch.nan
    with pytest.raises(NotFiniteError):
        evaluate(model, split.test)


def test_head_and_tail_go_by_fitted_visits(split):
    stage = split.test
    result = evaluate(Constant(1, stage.num_pois), stage, tail_threshold=30)
    visits = [stage.fitted.poi.tolist().count(poi) for poi in stage.history.poi[stage.steps + 1].tolist()]
    assert 0 < result["tail"]["n"] == sum(count < 30 for count in visits) == result["n"] - result["head"]["n"]
    assert result["rare"]["n"] == sum(count < 10 for count in visits)
    assert result["unseen_share"] == pytest.approx(visits.count(0) / len(visits))


def test_no_steps_give_no_figures(split):
    stage = Stage(split.checkins, 5, split.checkins, split.test.steps[:0])
    assert evaluate(Constant(1, 5), stage)["mrr"] is None
