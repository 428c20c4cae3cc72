import pytest
import torch
from torch.testing import assert_close

from lotnext_pyg.models import model_class


@pytest.mark.parametrize("name", ["popular", "personal", "markov"])
def test_scores_are_logs_of_the_counts(name, split):
    stage = split.test
    model = model_class(name)(stage.fitted.num_users, stage.num_pois)
    model.observe(stage.fitted)
    steps = stage.steps[::17]
    values, pois = model.scores(stage.history, steps).topk(stage.num_pois)
    for step, value, poi in zip(steps, values, pois, strict=True):
        expected = stage.fitted.poi.bincount(minlength=stage.num_pois).double() + 0.5
        expected /= expected.sum()
        trail = stage.history.poi[stage.history.first_row[step] : step + 1].tolist()
        for i, visited in enumerate(trail):
            if name == "personal":
                expected[visited] += 1
            if name == "markov":
                expected[visited] += 0.5 ** ((len(trail) - 1 - i) / 50) + 2 * (
                    i > 0 and trail[i - 1] == trail[-1]
                )
        assert_close(value.exp(), expected[poi], rtol=1e-6, atol=0)
        assert poi.unique().equal(torch.arange(stage.num_pois))
