from datetime import datetime, timedelta

import pytest
import torch
from torch.testing import assert_close

from lotnext_pyg import NextPOI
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
        trajectory = stage.history.poi[stage.history.first_row[step] : step + 1].tolist()
        for i, visited in enumerate(trajectory):
            if name == "personal":
                expected[visited] += 1
            if name == "markov":
                expected[visited] += 0.5 ** ((len(trajectory) - 1 - i) / 50) + 2 * (
                    i > 0 and trajectory[i - 1] == trajectory[-1]
                )
        assert_close(value.exp(), expected[poi], rtol=1e-6, atol=0)
        assert poi.unique().equal(torch.arange(stage.num_pois))


def test_markov_told_the_time_knows_morning_from_evening():
    start = datetime(2020, 1, 6)
    visits = [(day, 8, "gym") for day in range(20)] + [(day, 20, "bar") for day in range(20)]
    visits += [(day, hour, "home") for day in range(20) for hour in (5, 17)]
    rows = [
        {"user": "a", "poi": poi, "time": start + timedelta(days=day, hours=hour)}
        for day, hour, poi in [*sorted(visits), (20, 5, "home")]
    ]
    with pytest.warns(UserWarning, match="coordinates"):
        model = NextPOI("markov").fit(rows, "all")
    answers = [model.predict(at=start + timedelta(days=20, hours=hour), k=1)["poi"][0] for hour in (8, 20)]
    assert answers == ["gym", "bar"]


def test_a_subclass_that_writes_only_score_is_asked_through_it(village):
    class Newest(model_class("markov")):
        def score(self, history, steps):
            return torch.arange(history.num_pois).float().expand(len(steps), -1)

    assert NextPOI(Newest).fit(village).predict(k=1)["poi"].n_unique() == 1
