import math
import re
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import torch

from lotnext_pyg import InputError, NextPOI, read_checkins
from lotnext_pyg.data import Checkins, Part, Query, Shortlist
from lotnext_pyg.io.encoding import decode, split_table
from lotnext_pyg.io.simulator import Preset, simulate, write_snap
from lotnext_pyg.models.tailrank import TailRank, TailRankSettings
from lotnext_pyg.models.tailrank.crowd import Crowd, count_crowd
from lotnext_pyg.models.tailrank.evidence import gather_evidence
from lotnext_pyg.predictor.run_state import RunPart


@pytest.fixture(scope="module")
def town():
    """Large enough for every list of candidates to be cut."""
    return simulate(Preset(users=14, pois=700, checkins=4000, days=90, spread=1.5, explore=0.6))


def observed(stage):
    model = TailRank(stage.fitted.num_users, stage.num_pois)
    model.observe(stage.fitted)
    return model


def evidence(table, user, nths, path, protocol, with_time):
    """From a file: at the user's nth check-ins, the step's features and each candidate's, by its id."""
    write_snap(table.sort("time", maintain_order=True), path)
    split, ids = split_table(read_checkins(path), protocol)
    steps = (split.checkins.user == ids.users.index_of(user)).nonzero()[nths, 0]
    found = gather_evidence(Query.of_steps(split.checkins, steps, with_time), observed(split.test).crowd)
    step_features, edge_features = found.step_features, found.edge_features
    if with_time:
        step_features = torch.cat([step_features, found.asked_step_features], dim=1)
        edge_features = torch.cat([edge_features, found.asked_edge_features], dim=1)
    edges = zip(
        found.question.tolist(), ids.pois.gather(found.poi.numpy()), edge_features.tolist(), strict=True
    )
    return step_features.tolist(), {(step, poi): values for step, poi, values in edges}


each_protocol = pytest.mark.parametrize("protocol", ["paper", "time"])
told_or_not = pytest.mark.parametrize("with_time", [False, True])


def moved(table, rows, seed=0):
    """These rows at other POIs, half of them new ones right beside old ones."""
    other = table.select("poi", "lat", "lon").sample(len(table), shuffle=True, seed=seed)
    other = other.with_columns(
        poi=pl.when(pl.int_range(pl.len()) % 2 == 0).then("poi").otherwise("new " + pl.col("poi"))
    )
    return table.with_columns(
        pl.when(rows).then(other[name]).otherwise(name).alias(name) for name in other.columns
    )


@each_protocol
@told_or_not
@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_the_users_later_checkins_change_nothing(town, share, protocol, with_time, tmp_path):
    user = town["user"].mode()[0]
    cut = int(share * len(town.filter(user=user)))
    changed = moved(town, (pl.col("user") == user) & (pl.int_range(pl.len()).over("user") > cut))
    before, after = (
        evidence(table, user, list(range(cut - 8, cut + 2)), tmp_path / "a.txt", protocol, with_time)
        for table in (town, changed)
    )
    assert before != after
    assert before[0][:-1] == after[0][:-1]
    assert {key: values for key, values in before[1].items() if key[0] < 9} == {
        key: values for key, values in after[1].items() if key[0] < 9
    }


@each_protocol
@told_or_not
def test_other_users_test_checkins_change_nothing(town, protocol, with_time, tmp_path):
    split, ids = split_table(town, protocol)
    table, held_out = decode(split.checkins, ids, "UTC"), pl.Series((split.part >= Part.TEST).numpy())
    nths, others = list(range(0, len(town.filter(user="3")) - with_time, 5)), table["user"] != "3"
    before = evidence(table, "3", nths, tmp_path / "a.txt", protocol, with_time)
    assert (
        evidence(moved(table, held_out & others), "3", nths, tmp_path / "a.txt", protocol, with_time)
        == before
    )
    assert (
        evidence(moved(table, ~held_out & others), "3", nths, tmp_path / "a.txt", protocol, with_time)
        != before
    )


@each_protocol
def test_decoys_do_not_change_the_top_10(town, protocol, tmp_path):
    """POIs that are in the catalogue only because someone goes there in the test part."""
    split, ids = split_table(town, protocol)
    table, held_out = decode(split.checkins, ids, "UTC"), pl.Series((split.part >= Part.TEST).numpy())
    decoyed = moved(table, held_out & (table["user"] != "3"))
    tops = []
    for rows in (table, decoyed):
        write_snap(rows.sort("time", maintain_order=True), tmp_path / "a.txt")
        fitted = NextPOI("tailrank", device="cpu").fit(tmp_path / "a.txt", protocol, epochs=1)
        times = None, town["time"].max() + timedelta(hours=3)
        tops.append(pl.concat(fitted.predict(users=["3"], at=at).select("poi") for at in times))
    assert decoyed["poi"].n_unique() > table["poi"].n_unique() + {"paper": 100, "time": 50}[protocol]
    assert tops[0]["poi"].equals(tops[1]["poi"])


@pytest.fixture(scope="module")
def stage(town):
    return split_table(town, "time")[0].test


@pytest.fixture(scope="module")
def model(stage):
    """With random weights, so that every feature matters."""
    torch.manual_seed(0)
    model = TailRank(stage.fitted.num_users, stage.num_pois, TailRankSettings(pretrained=False))
    model.observe(stage.fitted)
    model.pretrain(stage.fitted)
    return model.requires_grad_(False).eval()


def log_probabilities(model, query):
    scores = model.answer(query)
    return scores.dense(slice(None)) - scores.logsumexp()[:, None]


def test_the_targets_time_matters_only_if_it_is_told(model, stage):
    history = stage.history
    steps = history.steps[history.steps + 1 == history.last_row[history.steps]]
    later = replace(
        history, time=history.time.index_add(0, steps + 1, torch.full((len(steps),), 3e4).double())
    )
    for with_time in (False, True):
        before, after = (
            log_probabilities(model, Query.of_steps(rows, steps, with_time)) for rows in (history, later)
        )
        assert before.equal(after) != with_time


@told_or_not
def test_a_shortlist_changes_no_other_score(model, stage, with_time):
    query = Query.of_steps(stage.history, stage.steps[::40], with_time)
    question, poi = (torch.rand(len(query.steps), stage.num_pois) < 0.3).nonzero().T
    listed = replace(query, shortlist=Shortlist(question, poi, torch.full((len(poi), 2), torch.nan).double()))
    (_, odds), (found, listed_odds) = model(query), model(listed)
    torch.testing.assert_close(listed_odds[~found.added], odds)
    before, after = log_probabilities(model, query), log_probabilities(model, listed)
    added = torch.zeros_like(before, dtype=torch.bool)
    added[found.question[found.added], found.poi[found.added]] = True
    torch.testing.assert_close(after[~added], before[~added], rtol=0, atol=1e-5)
    assert added.sum() > 1000
    assert (after[added] != before[added]).all()


def test_an_answer_does_not_depend_on_whether_others_are_told_the_time(model, stage):
    told = Query.of_steps(stage.history, stage.steps[::40], with_time=True)
    hidden = torch.arange(len(told.steps)) % 2 == 0
    mixed = log_probabilities(model, replace(told, time=told.time.masked_fill(hidden, torch.nan)))
    without, with_time = (
        log_probabilities(model, Query(told.history, told.steps)),
        log_probabilities(model, told),
    )
    torch.testing.assert_close(mixed, without.where(hidden[:, None], with_time), rtol=0, atol=1e-5)
    assert (without - with_time).abs().amax(1).min() > 0.01


def test_a_time_years_later_is_answered_as_the_same_hour_of_the_fourth_week(model, stage):
    history, steps = stage.history, stage.steps[::40]
    hours = 3 * 168 + 1 + 166 * torch.rand(len(steps)).double()

    def after(wait):
        return log_probabilities(
            model, Query(history, steps, history.time[steps] + 3600 * wait, history.utc_offset[steps])
        )

    torch.testing.assert_close(after(hours + 300 * 168), after(hours), rtol=0, atol=1e-5)
    assert not torch.allclose(after(hours + 300 * 168 + 9), after(hours), rtol=0, atol=0.01)


@pytest.fixture(scope="module")
def predictor(town):
    return NextPOI("tailrank", device="cpu").fit(town, epochs=4)


def test_beats_counting(predictor):
    assert predictor.metrics["test"]["mrr"] > predictor.metrics["markov"]["mrr"]


@pytest.mark.parametrize("pretrained", [True, False])
def test_the_share_left_to_other_pois_is_calibrated(predictor, town, pretrained):
    """On the kind of step that each trains on: one after the crowd's check-ins, or one among them."""
    if not pretrained:
        predictor = NextPOI("tailrank", device="cpu", pretrained=False).fit(town, epochs=4)
    history, model = predictor.run.history, predictor.run.model
    steps = history.steps[
        predictor.run.part[history.steps + 1] == (RunPart.TEST if pretrained else RunPart.FITTED)
    ]
    with torch.no_grad():
        scores = model.scores(history, steps)
    on_candidates = (scores.value - scores.logsumexp()[scores.step]).exp().sum() - math.fsum(
        (-scores.logsumexp()[scores.step]).exp().tolist()
    )
    hits = (scores.poi == history.poi[steps + 1][scores.step]).sum()
    assert hits / len(steps) < 0.85
    assert float(on_candidates) == pytest.approx(int(hits), abs=0.05 * len(steps))


def test_a_new_user_at_a_new_poi_and_the_reasons(predictor, town):
    start = town["time"].max()
    trajectory = [
        (poi, hours, 0.0027 * (poi == "desk"))
        for poi, hours in zip(["cafe", "desk"] * 3, [0, 1, 24, 25, 73], strict=False)
    ]
    rows = [
        ("new", poi, start + timedelta(hours=hours), 10 + north, 10.0) for poi, hours, north in trajectory
    ]
    history = pl.DataFrame(rows, ["user", "poi", "time", "lat", "lon"], orient="row")
    assert predictor.predict(history.head(1))["poi"][0] == "cafe"
    reasons = dict(predictor.predict(history, k=10_000, explain=True).select("poi", "evidence").rows())
    assert list(reasons)[:2] in (["desk", "cafe"], ["cafe", "desk"])
    dates = [f"{start + timedelta(hours=hours):%Y-%m-%d}" for hours in (25, 73)]
    moves = "went there from the last place 2 times; 300 m from the last place"
    assert reasons["desk"] == f"visited 2 times, last on {dates[0]}; {moves}"
    assert reasons["cafe"] == f"visited 3 times, and the last check-in was there, on {dates[1]}"
    assert re.fullmatch(r"[\d,.]+ km from the last place", list(reasons.values())[-1])


def test_no_coordinates(town):
    with pytest.warns(UserWarning, match="No check-in has coordinates"):
        model = NextPOI("tailrank", device="cpu").fit(town.drop("lat", "lon"), epochs=2)
    assert model.metrics["test"]["mrr"] > 0.8 * model.metrics["markov"]["mrr"]
    reasons = model.predict(users=["3"], k=10_000, explain=True)["evidence"]
    assert reasons[-1] == "no evidence for it"
    assert not model.predict(explain=True)["evidence"].str.contains("m from").any()


def test_other_models_cannot_explain(village):
    with pytest.raises(InputError, match="tailrank"):
        NextPOI("markov").fit(village).predict(explain=True)


def test_chance_on_random_visits(town, tmp_path):
    random = np.random.default_rng(0)
    places = town.select("poi", "lat", "lon").unique(maintain_order=True).head(300)
    write_snap(town.with_columns(places[random.integers(300, size=len(town))]), tmp_path / "a.txt")
    ranks = NextPOI("tailrank", device="cpu").fit(tmp_path / "a.txt", "paper", epochs=3).score().ranks
    assert ranks.mean() == pytest.approx(150.5, abs=3 * 87 / len(ranks) ** 0.5)
    assert (ranks <= 10).double().mean() < 0.06


def test_nearest_pois_of_a_user_among_thousands_of_their_own():
    poi, zeros = torch.arange(3000), torch.zeros(3000, dtype=torch.int32)
    position = torch.stack([10 + poi.double() / 1e4, poi.double() * 0], dim=1)
    checkins = Checkins((poi >= 2900).long(), poi, poi.double(), zeros, position, zeros)
    crowd = Crowd(count_crowd(checkins, 3000))
    found = crowd.nearest(checkins.user[[0, -1]].numpy(), crowd.counts.place[[0, -1]], 64)
    assert found.tolist() == [list(range(2900, 2964)), list(range(2899, 2835, -1))]
