"""`predict` against dense scores and plain Python filters."""

import math
import random
from copy import copy
from functools import cache

import polars as pl
import pytest
import torch

from lotnext_pyg import NextPOI
from lotnext_pyg.data import Query, Shortlist
from lotnext_pyg.io.simulator import Preset, simulate
from lotnext_pyg.models import Model
from lotnext_pyg.models.base import answers

pytestmark = pytest.mark.filterwarnings("ignore::lotnext_pyg.errors.InputWarning")
KINDS = ["bar", "park", "shop"]


class Constant(Model):
    def score(self, history, steps):
        return torch.zeros(len(steps), self.num_pois)


@pytest.fixture(scope="module")
def town():
    """Hundreds of POIs have one visit, a few have no place, and each user has a home."""
    table = simulate(Preset(users=10, pois=700, checkins=1500, days=60, spread=1.0, explore=0.5))
    is_home, number = pl.int_range(pl.len()) % 13 == 0, pl.col("poi").cast(int)
    own = {name: table[name][0] + pl.col("user").cast(int) / 50 for name in ("lat", "lon")}
    return table.sort("time").with_columns(
        *(pl.when(is_home).then(own[name]).when(number % 50 > 0).then(name).alias(name) for name in own),
        poi=pl.when(is_home).then(pl.lit("home")).otherwise("poi"),
        category=pl.when(~is_home).then((number % 3).replace_strict(dict(enumerate(KINDS)))),
    )


@cache
def km(one, other):
    if None in (*one, *other):
        return math.inf
    lat, lon, other_lat, other_lon = map(math.radians, (*one, *other))
    across = math.cos(lat) * math.cos(other_lat) * math.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371.0088 * math.asin(math.sqrt(math.sin((lat - other_lat) / 2) ** 2 + across))


def random_lists(draw, users, pois):
    """POIs in one of the forms that `predict` takes, and each user's."""
    size, form = draw.choice([0, 3, 40, 400]), draw.randrange(5)
    if form < 2:
        shared = draw.sample(pois, size)
        return [shared, pl.Series(shared, dtype=pl.String)][form], dict.fromkeys(users, shared)
    lists = {user: draw.sample(pois, size) for user in users[1:]}
    pairs = [(user, poi) for user in lists for poi in lists[user]]
    frame = pl.DataFrame(pairs, {"user": pl.String, "poi": pl.String}, orient="row")
    return [lists, frame, frame.to_pandas()][form - 2], {users[0]: []} | lists


def dense_scores(run, rows, at, shortlist):
    """The model's score for every POI after these check-ins, and its log normaliser."""
    history, ids = run.read(rows)
    history = history.with_catalogue(len(ids.pois))
    extras = {}
    if at is not None:
        extras = {"time": torch.tensor([at], dtype=torch.float64), "utc_offset": history.utc_offset[-1:]}
    if shortlist:
        pois = torch.tensor([ids.pois.index_of(poi) for poi in shortlist])
        places = torch.tensor(
            [[x or math.nan for x in place] for place in shortlist.values()], dtype=torch.float64
        )
        extras["shortlist"] = Shortlist(torch.zeros_like(pois), pois, places)
    with torch.no_grad():
        scores = answers(run.model, Query(history, history.rows[-1:], **extras))
        values = scores.dense(slice(None))[0].double() - scores.logsumexp()
    return dict(zip(ids.pois, values.exp().tolist(), strict=False))


@pytest.mark.parametrize("kind", ["tailrank", "markov", "popular", "lotnext", Constant])
def test_predict_matches_brute_force(town, kind):
    fitted, later = town.head(-60), town.tail(60).filter(pl.col("user") != "0")
    model = NextPOI(kind, device="cpu").fit(fitted, "all", epochs=int(kind == "lotnext"))
    closed = sorted(set(fitted["poi"]) - {"home"})[::9]
    changed = copy(model).forget(["0"]).update(venues=pl.DataFrame({"poi": closed, "closed": True}))
    draw, compared = random.Random(0), 0
    for trial in range(24):
        predictor, is_changed = (changed, True) if trial % 2 else (model, False)
        history = later if draw.random() < 0.4 else None
        counted = fitted.filter(pl.col("user") != "0") if is_changed else fitted
        known = counted if history is None else pl.concat([counted, history])
        ranked = known if predictor.kind.open_catalogue else counted
        venues = {row["poi"]: row for row in ranked.iter_rows(named=True)}
        pois = sorted(set(venues) - set(closed if is_changed else []))
        visits = dict(counted["poi"].value_counts().rows())
        users = [*draw.sample("123456789", 2), "nobody"]
        draw.shuffle(users)

        options, lists = {}, {}
        for name in ("candidates", "exclude"):
            if draw.random() < 0.35:
                options[name], lists[name] = random_lists(draw, users, sorted(set(town["poi"])))
        near = draw.choice(town.select("lat", "lon").drop_nulls().rows())
        for one in (
            {"new_only": True},
            {"exclude_current": True},
            {"categories": draw.sample(KINDS, 2)},
            {"radius_km": draw.choice([0.5, 3, 50])} | draw.choice([{}, {"near": near}]),
            {"at": town["time"].max().timestamp() + draw.uniform(1, 1e6)},
        ):
            options |= one if draw.random() < 0.35 else {}
        k = draw.choice([6, 6, 150, 1000])
        answer = predictor.predict(history, users=users, k=k, **options)
        top = predictor.predict(history, users=users, k=3, explain=kind == "tailrank", **options)
        assert top.select("user", "poi").equals(answer.filter(pl.col("rank") <= 3).select("user", "poi"))

        run = predictor.run if history is None else predictor.run.taking_in(history)[1]
        for user in users:
            rows = known.filter(user=user)
            trajectory, visited = rows.select("lat", "lon").drop_nulls().rows(), rows["poi"].to_list()
            center = options.get("near", trajectory[-1] if trajectory else (None, None))
            place = {poi: (venues[poi]["lat"], venues[poi]["lon"]) for poi in pois}
            place["home"] = [(None, None), *rows.filter(poi="home").select("lat", "lon").rows()][-1]
            barred = set(lists["exclude"][user] if "exclude" in lists else [])
            barred |= set(
                visited if "new_only" in options else visited[-1:] if "exclude_current" in options else []
            )
            wanted = set(lists["candidates"][user] if "candidates" in lists else pois) - barred
            passing = [
                poi
                for poi in pois
                if poi in wanted
                and ("categories" not in options or venues[poi]["category"] in options["categories"])
                and km(place[poi], center) <= options.get("radius_km", math.inf)
            ]
            # Ids order only what nothing else can.
            number = {poi: n for n, poi in enumerate(run.ids.pois)}
            passing.sort(key=lambda poi: (-visits.get(poi, 0), km(place[poi], center), number[poi]))
            got = answer.filter(user=user)
            case = (trial, user, options)
            if visited:
                size = 0
                if "candidates" in options and not isinstance(options["candidates"], list | pl.Series):
                    size = len(passing)
                elif options.keys() & {"candidates", "categories", "near"}:
                    size = 256
                elif options.keys() & {"new_only", "radius_km"}:
                    size = 16
                shortlist = {poi: place[poi] for poi in passing[:size]} if kind == "tailrank" else None
                chance = dense_scores(run, rows, options.get("at"), shortlist)
                passing.sort(key=lambda poi: -chance[poi])
                expected = [chance[poi] for poi in passing[:k]]
                assert got["probability"].to_list() == pytest.approx(expected, rel=1e-4), case
            assert len(set(got["poi"])) == len(got) == len(passing[:k]), case
            assert set(got["poi"]) <= set(passing), case
            for poi, right in zip(got["poi"], passing, strict=False):
                # A batch rounds otherwise than one question does, so only equal scores have a fixed order.
                assert poi == right or (visited and 0 < abs(chance[poi] / chance[right] - 1) < 1e-4), case
            assert got.select("lat", "lon").rows() == [place[poi] for poi in got["poi"]], case
            compared += len(got)
    assert compared > 2000
