from datetime import timedelta

import polars as pl
import pytest

from lotnext_pyg import InputError, NextPOI, backtest


@pytest.mark.parametrize("name", ["personal", "tailrank"])
def test_each_period_scores_as_a_fit_on_all_before_it(village, tmp_path, name):
    table = backtest(village, tmp_path, name, periods=3, epochs=0 if name == "tailrank" else None)
    assert table["model"].to_list() == [name, "markov"] * 3
    for row in table.filter(model=name).iter_rows(named=True):
        past = village.filter(pl.col("time") < row["start"])
        week = village.filter(pl.col("time").is_between(row["start"], row["start"] + timedelta(7), "left"))
        expected = NextPOI(name).fit(past, "all", epochs=0).evaluate(week)
        assert (row["n"], row["mrr"]) == pytest.approx((expected["n"], expected["mrr"]))
    assert len(pl.read_csv(tmp_path / "backtest.csv")) == 6
    assert (tmp_path / "backtest.png").read_bytes().startswith(b"\x89PNG")


def test_a_fitted_model_stays_as_it_is_and_sees_none_of_its_own_again(village):
    model = NextPOI("markov").fit(village.head(1200))
    before = model.run
    with pytest.warns(UserWarning, match="1,200 check-ins are not later"):
        table = backtest(village, model=model, days=5, with_time=True)
    assert table["n"].sum() == 600
    assert table["with_time"].all()
    assert model.run is before


def test_too_many_periods(village):
    with pytest.raises(InputError, match="No check-in is older"):
        backtest(village, periods=50)


def test_the_command(lotnext, village, village_file, tmp_path):
    assert lotnext("backtest", village_file, "--model", "popular", "--periods", 2).count("popular") == 2
    village.head(1500).write_csv("past.csv")
    village.tail(300).write_csv("later.csv")
    lotnext("train", "past.csv", "--out", "run", "--model", "personal")
    assert "personal" in lotnext("backtest", "run", "later.csv", "--out", "walk")
    assert pl.read_csv(tmp_path / "walk/backtest.csv").filter(model="markov")["n"].sum() == 300
    assert "is a saved run" in lotnext("backtest", "run", status=2)
