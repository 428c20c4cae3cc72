import polars as pl
import pytest
import torch
from torch.testing import assert_close

from lotnext_pyg import InputError, LoTNext, NextPOI, read_checkins
from lotnext_pyg.data import VISITS, Part, TripRule, transition_graph, user_poi_graph
from lotnext_pyg.io.encoding import decode, split_table
from lotnext_pyg.predictor.prepared import prepare


def trajectories(**pois_by_user):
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
    split, ids = split_table(trajectories(short="a" * 100, long="b" * 139 + "c"), "paper")
    # 139 steps: 111 fitted, of which 11 validate; one whole window of the other 28.
    assert (
        split.part.tolist()
        == [Part.TRAIN] * 101 + [Part.VALIDATION] * 11 + [Part.TEST] * 20 + [Part.UNSCORED] * 8
    )
    assert split.validation.steps.tolist() == list(range(100, 111))
    assert split.test.steps.tolist() == list(range(111, 131))
    assert (ids.users.to_list(), ids.pois.to_list(), split.validation.num_pois) == (["long"], ["b", "c"], 2)


def test_time_cuts_the_calendar_and_ranks_only_earlier_pois():
    table = trajectories(u="aaaaaaaabc", v="aaaaaaaaab")
    split, _ = split_table(pl.concat([table, table]).sort("time"), "time")
    assert split.part.tolist() == ([Part.TRAIN] * 8 + [Part.VALIDATION, Part.TEST]) * 2
    assert (split.validation.num_pois, split.test.num_pois, split.checkins.num_pois) == (1, 2, 3)


def test_all_holds_nothing_out(village):
    split = split_table(village, "all")[0]
    assert (len(split.validation.fitted), len(split.test.fitted), len(split.test.steps)) == (1620, 1800, 0)


def test_pois_are_filtered_before_users():
    split, ids = split_table(trajectories(u="aab", v="aaa"), "all", min_poi_visits=2, min_user_visits=3)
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
        split_table(trajectories(u="aab"), **arguments)


def test_graphs_count_visits_and_moves():
    fitted = split_table(trajectories(u="aabab", v="cb"), "all")[0].test.fitted  # numbered a, c, b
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
    held_out = pl.lit(pl.Series((split.part >= Part.TEST).numpy()))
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
    table = trajectories(u="ab").with_columns(
        utc_offset=pl.Series([None, -300])
    )  # Thursday 00:00 and 01:00 UTC
    assert split_table(table, "all")[0].checkins.hour_of_week.equal(torch.tensor([72, 68]))


def at_hours(rows):
    """From (user, POI, hour) and perhaps a trip."""
    table = pl.DataFrame(rows, ["user", "poi", "time", "trip"][: len(rows[0])], orient="row")
    return table.with_columns(time=1_700_000_000 + 3600 * pl.col("time"), lat=1.0, lon=1.0)


def scored(prepared):
    split = prepared.split
    targets = decode(split.checkins[split.test.steps + 1], prepared.ids, "UTC")
    return targets.select("user", "poi", (pl.col("time").dt.epoch("s") - 1_700_000_000) // 3600).rows()


def test_trajectory_scores_the_last_step_of_each_test_trip():
    rows = [("u", "ab"[hour % 2], hour) for hour in range(90)] + [("u", "a", 200)]  # a trip of one point
    rows += [("u", poi, hour) for poi, hour in zip("abarab", (300, 301, 325, 326, 400, 401), strict=True)]
    rows += [("few", "a", hour) for hour in (300, 301)]
    prepared = prepare(at_hours(rows), "trajectory")
    assert len(prepared.split.checkins) == 95
    assert scored(prepared) == [("u", "b", 89), ("u", "a", 325), ("u", "b", 401)]


def test_a_given_split_and_its_trips_stand():
    train = at_hours([("u", poi, hour, "t") for hour, poi in enumerate("abab")])
    validation = at_hours([("u", "a", 5, "v"), ("u", "c", 6, "v")])
    test = [
        ("u", "a", 7, "x"),
        ("u", "b", 8, "x"),
        ("u", "a", 9, "y"),
        ("u", "c", 99, "y"),
        ("u", "new", 100, "y"),
    ]
    test = at_hours([*test, ("u", "a", 101, "z"), ("stranger", "a", 7, "x"), ("stranger", "b", 8, "x")])
    prepared = prepare(train, "trajectory", validation=validation, test=test)
    assert (len(prepared.split.validation.fitted), len(prepared.split.test.fitted)) == (4, 6)
    assert len(prepared.split.checkins) == 14
    assert scored(prepared) == [("u", "b", 8)]  # trip y ends at a new POI, and z has one row
    assert len(scored(prepare(train, test=test))) == 7

    with pytest.raises(InputError, match="2 of the 2 test check-ins are also in an earlier part"):
        prepare(train, validation=validation, test=validation)
    with pytest.warns(UserWarning, match="2 of the 2 test check-ins are older"):
        prepare(train, validation=test, test=validation)
    for options, cause in [
        ({"protocol": "paper"}, "cannot go with"),
        ({"min_poi_visits": 2}, "stands as it is"),
    ]:
        with pytest.raises(InputError, match=cause):
            prepare(train, test=test, **options)


def test_a_trips_target_must_be_known_from_a_fitted_row_that_opens_no_trip():
    train = at_hours([("u", poi, hour, "t") for hour, poi in enumerate(["opener", "a"])])
    validation = at_hours([("u", "a", 5, "v"), ("u", "late", 6, "v")])
    ends = enumerate(["a", "late", "opener"])
    test = at_hours(
        [("u", poi, 10 + 2 * n + nth, end) for n, end in ends for nth, poi in enumerate(["a", end])]
    )
    prepared = prepare(train, "trajectory", validation=validation, test=test)
    assert scored(prepared) == [("u", "a", 11), ("u", "late", 13)]
    assert prepared.split.test_stage(refit=False).steps.equal(prepared.split.test.steps[:1])
    assert NextPOI("markov").fit(prepared, refit=False).metrics["test"]["n"] == 1


def test_the_published_benchmarks_targets(real_data):
    train, validation, test = (real_data / f"getnext-nyc/{name}.csv.gz" for name in ("train", "val", "test"))
    model = NextPOI("markov").fit(train, "trajectory", validation=validation, test=test, refit=False)
    assert model.metrics["test"]["n"] == 1352


def test_leave_last_out():
    split, _ = split_table(trajectories(u="abcd", v="ab", w="aab"), "leave-last-out")
    assert split.part.tolist() == [0, 0, 1, 2, 0, 0, 0, 1, 2]
    assert (split.test.num_pois, split.test.forecasts) == (3, False)


def test_getnexts_own_trips(real_data):
    table = read_checkins(real_data / "getnext-nyc-test.csv.gz")
    earlier = table.with_columns(pl.col("time").dt.offset_by("-1y"))
    between = table.with_columns(pl.col("time").dt.offset_by("-6mo"))
    trips = table.group_by("trip").len().filter(pl.col("len") > 1).height
    assert (
        len(prepare(earlier, "trajectory", validation=between, test=table).split.test.steps) == trips > 1000
    )


def test_trips_open_at_gaps_midnights_and_caps():
    checkins = split_table(trajectories(u="aaaaaa", v="aa").with_columns(utc_offset=-120), "all")[0].checkins
    assert TripRule(each_day=True, longest=3).starts(checkins).tolist() == [0, 0, 2, 2, 2, 5, 6, 6]
    assert TripRule(gap_hours=1).starts(checkins).tolist() == [0] * 6 + [6] * 2
    assert TripRule(gap_hours=0.9).starts(checkins).equal(checkins.rows)
