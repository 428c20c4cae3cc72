import math
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch

from lotnext_pyg import InputError, NextPOI, read_checkins
from lotnext_pyg.data import Checkins
from lotnext_pyg.data.protocols import TEST
from lotnext_pyg.geo import distance_km
from lotnext_pyg.io.encoding import decode, split_table
from lotnext_pyg.io.simulator import Preset, simulate, write_snap
from lotnext_pyg.models.tailrank import TailRank
from lotnext_pyg.models.tailrank.crowd import Crowd, count_crowd
from lotnext_pyg.models.tailrank.evidence import CONSIDERS, candidate_graph
from lotnext_pyg.models.tailrank.features import EDGE, EDGE_NAMES, STEP_NAMES


@pytest.fixture(scope="module")
def town():
    """Large enough for every list of candidates to be cut."""
    return simulate(Preset(users=14, pois=700, checkins=4000, days=90, spread=1.5, explore=0.6))


def observed(stage):
    model = TailRank(stage.fitted.num_users, stage.num_pois)
    model.observe(stage.fitted)
    return model


def evidence(table, user, nths, path):
    """From a file: at the user's nth check-ins, the step's features and each candidate's, by its id."""
    write_snap(table.sort("time", maintain_order=True), path)
    split, ids = split_table(read_checkins(path), "paper")
    steps = (split.checkins.user == ids.users.index_of(user)).nonzero()[nths, 0]
    graph = candidate_graph(split.checkins, steps, observed(split.test).crowd)
    edges = zip(graph[CONSIDERS].edge_index.T.tolist(), graph[CONSIDERS].edge_attr.tolist(), strict=True)
    return graph["step"].x.tolist(), {(step, ids.pois[poi]): values for (step, poi), values in edges}


def moved(table, rows, seed=0):
    """These rows at other POIs, half of them new ones right beside old ones."""
    other = table.select("poi", "lat", "lon").sample(len(table), shuffle=True, seed=seed)
    other = other.with_columns(
        poi=pl.when(pl.int_range(pl.len()) % 2 == 0).then("poi").otherwise("new " + pl.col("poi"))
    )
    return table.with_columns(
        pl.when(rows).then(other[name]).otherwise(name).alias(name) for name in other.columns
    )


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_the_users_later_checkins_change_nothing(town, share, tmp_path):
    user = town["user"].mode()[0]
    cut = int(share * len(town.filter(user=user)))
    changed = moved(town, (pl.col("user") == user) & (pl.int_range(pl.len()).over("user") > cut))
    before, after = (
        evidence(table, user, list(range(cut - 8, cut + 2)), tmp_path / "a.txt") for table in (town, changed)
    )
    assert before != after
    assert before[0][:-1] == after[0][:-1]
    assert {key: values for key, values in before[1].items() if key[0] < 9} == {
        key: values for key, values in after[1].items() if key[0] < 9
    }


def test_other_users_test_checkins_change_nothing(town, tmp_path):
    split, ids = split_table(town, "paper")
    table, held_out = decode(split.checkins, ids, "UTC"), pl.Series((split.part >= TEST).numpy())
    nths, others = list(range(0, len(town.filter(user="3")), 5)), table["user"] != "3"
    before = evidence(table, "3", nths, tmp_path / "a.txt")
    assert evidence(moved(table, held_out & others), "3", nths, tmp_path / "a.txt") == before
    assert evidence(moved(table, ~held_out & others), "3", nths, tmp_path / "a.txt") != before


def test_decoys_do_not_change_the_top_10(town, tmp_path):
    """POIs that are in the catalogue only because someone goes there in the test part."""
    split, ids = split_table(town, "paper")
    table, held_out = decode(split.checkins, ids, "UTC"), pl.Series((split.part >= TEST).numpy())
    decoyed = moved(table, held_out & (table["user"] != "3"))
    tops = []
    for rows in (table, decoyed):
        write_snap(rows.sort("time", maintain_order=True), tmp_path / "a.txt")
        tops.append(
            NextPOI("tailrank", device="cpu").fit(tmp_path / "a.txt", "paper", epochs=1).predict(users=["3"])
        )
    assert decoyed["poi"].n_unique() > table["poi"].n_unique() + 100
    assert tops[0]["poi"].equals(tops[1]["poi"])


def test_features_against_plain_counting(town):
    stage = split_table(town, "paper")[0].test
    history, fitted, steps = (
        stage.history,
        stage.fitted,
        torch.cat([stage.history.steps[::211], stage.steps[::97]]),
    )
    graph = candidate_graph(history, steps, observed(stage).crowd)
    assert graph.validate()
    assert (graph["step"].x.shape[1], graph[CONSIDERS].edge_attr.shape[1]) == (
        len(STEP_NAMES),
        len(EDGE_NAMES),
    )
    assert graph["step"].x.any(0).all()
    assert graph[CONSIDERS].edge_attr.any(0).all()
    places = history.poi_positions(stage.num_pois)
    for n, step in enumerate(steps.tolist()):
        trail = history.poi[history.first_row[step] : step + 1].tolist()
        others = fitted[fitted.user != history.user[step]]
        visits = Counter(others.poi.tolist())
        moves = Counter(
            zip(others.poi[others.steps].tolist(), others.poi[others.steps + 1].tolist(), strict=True)
        )
        visitors = Counter(poi for _, poi in set(zip(others.user.tolist(), others.poi.tolist(), strict=True)))
        own = graph[CONSIDERS].edge_index[0] == n
        pois = graph[CONSIDERS].edge_index[1, own].tolist()
        edges = graph[CONSIDERS].edge_attr[own].numpy().view(EDGE).ravel()
        assert len(set(pois)) == len(pois)
        assert set(trail[-128:]) <= set(pois) <= {*trail, *visits}
        expected = {
            "visits": [trail.count(poi) for poi in pois],
            "moves": [list(pairwise(trail)).count((trail[-1], poi)) for poi in pois],
            "steps_since_last": [trail[::-1].index(poi) if poi in trail else 0 for poi in pois],
            "others_visits": [visits[poi] for poi in pois],
            "others_visitors": [visitors[poi] for poi in pois],
            "others_moves": [moves[trail[-1], poi] for poi in pois],
            "others_moves_back": [moves[poi, trail[-1]] for poi in pois],
        }
        assert {name: edges[name].tolist() for name in expected} == expected
        np.testing.assert_allclose(
            edges["distance"] / 100, distance_km(places[pois], history.position[step]), atol=2e-3
        )


@pytest.fixture(scope="module")
def predictor(town):
    return NextPOI("tailrank", device="cpu").fit(town, epochs=4)


def test_beats_counting(predictor):
    assert predictor.metrics["test"]["mrr"] > predictor.metrics["markov"]["mrr"]


def test_the_share_left_to_other_pois_is_calibrated(predictor):
    history, model = predictor.run.history, predictor.run.model
    steps = history.steps[predictor.run.part[history.steps + 1] == 0]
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
    trail = [
        (poi, hours, 0.0027 * (poi == "desk"))
        for poi, hours in zip(["cafe", "desk"] * 3, [0, 1, 24, 25, 73], strict=False)
    ]
    rows = [("new", poi, start + timedelta(hours=hours), 10 + north, 10.0) for poi, hours, north in trail]
    history = pl.DataFrame(rows, ["user", "poi", "time", "lat", "lon"], orient="row")
    assert predictor.predict(history.head(1))["poi"][0] == "cafe"
    reasons = dict(predictor.predict(history, k=10_000, explain=True).select("poi", "evidence").rows())
    assert list(reasons)[:2] in (["desk", "cafe"], ["cafe", "desk"])
    assert reasons["desk"] == "visited 2 times, last 2 days ago; went there from here 2 times; 300 m away"
    assert reasons["cafe"] == "visited 3 times, is here now"
    assert list(reasons.values())[-1] == "no evidence for it"


def test_no_coordinates(town):
    with pytest.warns(UserWarning, match="No check-in has coordinates"):
        model = NextPOI("tailrank", device="cpu").fit(town.drop("lat", "lon"), epochs=2)
    assert model.metrics["test"]["mrr"] > 0.8 * model.metrics["markov"]["mrr"]
    assert not model.predict(explain=True)["evidence"].str.contains("away").any()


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
