from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, NextPOI


@pytest.fixture(scope="module")
def predictor(village):
    return NextPOI(device="cpu").fit(village, "all", epochs=3)


def test_predictions_use_the_callers_ids(village):
    best = NextPOI("personal").fit(village, "all").predict(k=1)
    for user, poi, lat in best.select("user", "poi", "lat").rows():
        assert poi in village.filter(user=user)["poi"].mode()
        assert lat == village.filter(poi=poi)["lat"][0]


def test_a_repeated_row_counts_once(predictor, village):
    assert_frame_equal(predictor.predict(village.filter(user="3")), predictor.predict(users=["3"]))


def test_a_newer_checkin_changes_the_answer(predictor, village):
    newer = village.head(1).with_columns(user=pl.lit("3"), time=village["time"].max() + timedelta(hours=1))
    assert not predictor.predict(newer).equals(predictor.predict(users=["3"]))


def test_new_user_at_an_unknown_poi(predictor, village):
    answer = predictor.predict(village.head(1).with_columns(user=pl.lit("new"), poi=pl.lit("new")), k=1000)
    assert answer.select("user", "known_user").unique().rows() == [("new", False)]
    assert answer["probability"].sum() == pytest.approx(1, abs=1e-5)


def test_mistakes(predictor, tmp_path):
    with pytest.raises(InputError, match="nobody"):
        predictor.predict(users=["nobody"])
    with pytest.raises(InputError, match="not been fitted"):
        NextPOI().predict()
    with pytest.raises(InputError, match="not a saved run"):
        NextPOI.load(tmp_path)
    predictor.save(tmp_path)
    (tmp_path / "model/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        NextPOI.load(tmp_path)
