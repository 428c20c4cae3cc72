from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, NextPOI
from lotnext_pyg.errors import InputWarning
from lotnext_pyg.geo import distance_km


def test_predictions_use_the_callers_ids(village):
    numbered = village.with_columns(pl.col("user").cast(pl.Int16), poi="00" + pl.col("poi"))
    best = NextPOI("personal").fit(numbered, "all").predict(k=1)
    assert best["user"].dtype == pl.Int16
    for user, poi, lat in best.select("user", "poi", "lat").rows():
        assert poi in numbered.filter(user=user)["poi"].mode()
        assert lat == numbered.filter(poi=poi)["lat"][0]


def test_a_repeated_row_counts_once(predictor, earlier, later):
    assert_frame_equal(predictor.predict(earlier.filter(user="3")), predictor.predict(users=["3"]))
    assert_frame_equal(predictor.predict(pl.concat([later, later])), predictor.predict(later))


def test_one_user_gets_what_they_get_among_all(predictor):
    alone, among = predictor.predict(users="3", k=3), predictor.predict(k=3).filter(user="3")
    assert_frame_equal(alone, among, rel_tol=1e-4)


def test_predictions_agree_with_ranks(predictor, later):
    first = later.unique("user", keep="first")
    ranks = predictor.score(first).table.join(predictor.predict(k=1000), ["user", "poi"])
    assert len(ranks) > 5
    # Equal probabilities share the mean of their ranks.
    everything = predictor.predict(k=1000).with_columns(
        shared=pl.col("rank").mean().over("user", "probability")
    )
    ranks = ranks.join(everything, ["user", "poi"], suffix="_again")
    assert ranks["rank"].to_list() == ranks["shared"].to_list()


def test_history_changes_the_answer_but_no_state(predictor, later):
    before = predictor.predict(users=["3"])
    assert not predictor.predict(later, users=["3"]).equals(before)
    assert predictor.predict(users=["3"]).equals(before)


def test_threads(predictor, later):
    def ask(n):
        return predictor.predict(later if n % 2 else None, users=[str(n % 12)])

    with ThreadPoolExecutor(4) as pool:
        assert all(answer.equals(ask(n)) for n, answer in enumerate(list(pool.map(ask, range(24)))))


def test_new_user_at_an_unknown_poi(predictor, later):
    answer = predictor.predict(later.head(1).with_columns(user=pl.lit("new"), poi=pl.lit("new")), k=1000)
    assert answer.select("user", "known_user").unique().rows() == [("new", False)]
    assert answer["probability"].sum() == pytest.approx(1, abs=1e-5)
    assert ("new" in answer["poi"]) == predictor.run.model.open_catalogue


def test_a_user_with_no_checkin_gets_the_most_visited(predictor, earlier):
    with pytest.warns(InputWarning, match="nobody"):
        answer = predictor.predict(users=["nobody", "3"], k=1)
    assert answer.select("user", "known_user").rows() == [("nobody", False), ("3", True)]
    assert answer["poi"][0] in earlier["poi"].mode()


def test_a_history_may_leave_out_known_places(predictor, earlier, later):
    known = later.filter(pl.col("poi").is_in(earlier["poi"].implode()))
    assert_frame_equal(predictor.predict(known.drop("lat", "lon")), predictor.predict(known))


@pytest.mark.parametrize("mix", range(1, 16, 2))
def test_filters_apply_before_the_top_k(predictor, earlier, mix):
    everything, own = predictor.predict(users=["3"], k=1000), earlier.filter(user="3")
    places = torch.tensor(everything.select("lat", "lon").rows())

    def near(center):
        return pl.Series((distance_km(places, torch.tensor(center)) <= 3).numpy())

    shortlist, center = everything["poi"].gather_every(2), earlier.select("lat", "lon").row(0)
    choices = [
        ({"candidates": shortlist}, pl.col("poi").is_in(shortlist.implode())),
        ({"exclude": [*shortlist[:3], "unheard of"]}, ~pl.col("poi").is_in(shortlist[:3].implode())),
        ({"new_only": True}, ~pl.col("poi").is_in(own["poi"].implode())),
        ({"radius_km": 3}, near(own.select("lat", "lon").row(-1))),
        ({"radius_km": 3, "near": center}, near(center)),
    ]
    chosen = [choices[n] for n in range(5) if (mix * 7 % 24) >> n & 1]
    for subset in (chosen, chosen[1:]):
        options = {name: value for given, _ in subset for name, value in given.items()}
        expected = everything.filter(True, *(test for _, test in subset)).head(5)
        answer = predictor.predict(users=["3"], k=5, **options)
        if predictor.kind.reads_shortlist:  # what had only the flat share gets a score of its own
            passing = everything.filter(True, *(test for _, test in subset))
            own_candidates = passing.filter(pl.col("probability") > everything["probability"].min())
            kept = predictor.predict(users=["3"], k=1000, **options).join(own_candidates, "poi", "right")
            assert kept["probability"].to_list() == pytest.approx(
                kept["probability_right"].to_list(), rel=1e-4
            )
            assert answer["poi"].is_in(passing["poi"].implode()).all()
        else:
            assert answer["probability"].to_list() == pytest.approx(
                expected["probability"].to_list(), rel=1e-4
            )
        assert answer["rank"].to_list() == list(range(1, len(expected) + 1))


def test_nothing_passes(predictor):
    assert (
        predictor.predict(candidates=[]).schema
        == predictor.predict(users=[]).schema
        == predictor.predict().schema
    )
    assert predictor.predict(near=(-80.0, 0.0), radius_km=1).is_empty()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k": 0}, "at least 1"),
        ({"near": (0, 0)}, "needs a radius"),
        ({"radius_km": -1}, "0 km or more"),
        ({"near": (99, 0), "radius_km": 1}, "latitude"),
    ],
)
def test_mistakes(predictor, options, cause):
    with pytest.raises(InputError, match=cause):
        predictor.predict(**options)


def test_not_fitted():
    with pytest.raises(InputError, match="not been fitted"):
        NextPOI().predict()
