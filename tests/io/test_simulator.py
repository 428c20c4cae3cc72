import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lotnext_pyg import read_checkins
from lotnext_pyg.io.simulator import simulate
from lotnext_pyg.io.statistics import describe
from lotnext_pyg.report import PAPER_TABLE_1


@pytest.mark.parametrize("preset", ["gowalla", "foursquare"])
def test_presets_have_the_papers_sizes_and_tails(preset):
    actual, paper = describe(simulate(preset)), PAPER_TABLE_1[f"Paper's {preset.title()}"]
    for count in ("users", "pois", "checkins"):
        assert actual[count] == paper[count]
    for share in ("pois_under_100", "pois_under_200"):
        assert 1 - actual[share] == pytest.approx(1 - paper[share], rel=0.1)


def test_seeded():
    assert simulate(seed=1).equals(simulate(seed=1))
    assert not simulate(seed=1).equals(simulate(seed=2))


def test_people_return_and_keep_routines():
    table = simulate()
    assert 0.2 < table.n_unique(["user", "poi"]) / len(table) < 0.5
    favorites = table.group_by("user").agg(
        morning=pl.col("poi").filter(pl.col("time").dt.hour() < 11).mode().min(),
        evening=pl.col("poi").filter(pl.col("time").dt.hour() >= 18).mode().min(),
    )
    assert (favorites["morning"] != favorites["evening"]).mean() > 0.6


def test_written_file_reads_back(village, village_file):
    assert_frame_equal(read_checkins(village_file), village)
