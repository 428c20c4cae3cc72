import polars as pl
import pytest
import torch
from torch.testing import assert_close

from lotnext_pyg import InputError, LoTNext, read_checkins
from lotnext_pyg.data import VISITS, transition_graph, user_poi_graph
from lotnext_pyg.data.protocols import TEST, TRAIN, UNSCORED, VALIDATION
from lotnext_pyg.io.encoding import decode, split_table


def trails(**pois_by_user):
    """One check-in an hour for each user, at the POIs given."""
    rows = [(user, poi, hour) for user, pois in pois_by_user.items() for hour, poi in enumerate(pois)]
    table = pl.DataFrame(rows, ["user", "poi", "time"], orient="row")
    return table.sort("time", maintain_order=True).with_columns(
        (pl.col("time") * 3_600_000_000).cast(pl.Datetime("us", "UTC")), lat=1.0, lon=1.0
    )


@pytest.mark.parametrize(
    ("name", "counts"),
    [("gowalla", (241, 15_576, 58_887, 9840)), ("foursquare", (480, 4571, 106_553, 17_760))],
)
def test_paper_counts_on_real_data(real_data, name, counts):
    stage = split_table(read_checkins(real_data / f"{name}-nyc.txt.gz"), "paper")[0].test
    assert (stage.history.num_users, stage.num_pois, len(stage.history), len(stage.steps)) == counts


def test_paper_parts():
    split, ids = split_table(trails(short="a" * 100, long="b" * 139 + "c"), "paper")
    # 139 steps: 111 fitted, of which 11 validate; one whole window of the other 28.
    assert split.part.tolist() == [TRAIN] * 101 + [VALIDATION] * 11 + [TEST] * 20 + [UNSCORED] * 8
    assert split.validation.steps.tolist() == list(range(100, 111))
    assert split.test.steps.tolist() == list(range(111, 131))
    assert (ids.users.to_list(), ids.pois.to_list(), split.validation.num_pois) == (["long"], ["b", "c"], 2)


def test_time_cuts_the_calendar_and_ranks_only_earlier_pois():
    table = trails(u="aaaaaaaabc", v="aaaaaaaaab")
    split, _ = split_table(pl.concat([table, table]).sort("time"), "time")
    assert split.part.tolist() == ([TRAIN] * 8 + [VALIDATION, TEST]) * 2
    assert (split.validation.num_pois, split.test.num_pois, split.checkins.num_pois) == (1, 2, 3)


def test_all_holds_nothing_out(village):
    split = split_table(village, "all")[0]
    assert (len(split.validation.fitted), len(split.test.fitted), len(split.test.steps)) == (1620, 1800, 0)


def test_pois_are_filtered_before_users():
    split, ids = split_table(trails(u="aab", v="aaa"), "all", min_poi_visits=2, min_user_visits=3)
    assert (ids.users.to_list(), len(split.checkins)) == (["v"], 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"protocol": "paper"}, "at least 101 check-ins, and the most that any has is 3"),
        ({"protocol": "time", "min_poi_visits": 9}, "POI filter"),
        ({"protocol": "time", "min_user_visits": 9}, "user filter"),
        ({"protocol": "papr"}, "Unknown protocol"),
    ],
)
def test_nothing_left(arguments, cause):
    with pytest.raises(InputError, match=cause):
        split_table(trails(u="aab"), **arguments)


def test_graphs_count_visits_and_moves():
    fitted = split_table(trails(u="aabab", v="cb"), "all")[0].test.fitted  # numbered a, c, b
    visits, moves = user_poi_graph(fitted, 3), transition_graph(fitted, 3)
    assert visits.validate()
    assert visits[VISITS].edge_index.T.tolist() == [[0, 0], [1, 1], [0, 2], [1, 2]]
    assert visits[VISITS].edge_weight.tolist() == [3, 1, 2, 1]
    assert moves.edge_index.T.tolist() == [[2, 0], [0, 2], [1, 2]]
    assert moves.edge_weight.tolist() == [1, 2, 1]


@pytest.mark.parametrize("protocol", ["paper", "time"])
def test_test_rows_change_no_graph_weight_or_frequency(village, protocol):
    split, ids = split_table(village, protocol)
    kept = decode(split.checkins, ids, "UTC")
    held_out = pl.lit(pl.Series((split.part >= TEST).numpy()))
    changed = kept.with_columns(
        poi=pl.when(held_out).then(pl.col("poi").filter(held_out).first() + "x").otherwise("poi"),
        lat=pl.col("lat") + held_out,
    )
    states = []
    for table in (kept, changed):
        stage = split_table(table.sort("time", maintain_order=True), protocol)[0].test
        model = LoTNext(stage.fitted.num_users, stage.fitted.num_pois)
        model.observe(stage.fitted)
        states.append(dict(model.named_buffers()) | stage.fitted.columns())
    assert {"visit_count", "move_weight", "long_tail.alpha"} <= states[0].keys()
    assert_close(*states, rtol=0, atol=0)


def test_hour_of_week_is_local():
    table = trails(u="ab").with_columns(utc_offset=pl.Series([None, -300]))  # Thursday 00:00 and 01:00 UTC
    assert split_table(table, "all")[0].checkins.hour_of_week.equal(torch.tensor([72, 68]))
