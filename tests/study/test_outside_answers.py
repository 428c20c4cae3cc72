import gzip
import json
from dataclasses import replace

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, NextPOI, compare, export_questions, prepare
from lotnext_pyg.data import Part
from lotnext_pyg.errors import InputWarning
from lotnext_pyg.io.encoding import decode


def exported(checkins, folder, **options):
    count = export_questions(checkins, folder, **options)
    questions = [json.loads(line) for line in (folder / "questions.jsonl").read_text().splitlines()]
    assert len(questions) == count
    return questions


def targets_of(data, refit=True):
    stage = data.split.test_stage(refit)
    return decode(stage.history[stage.steps + 1], data.ids, "UTC")


def value(comparison, model, metric):
    return comparison.table.filter(model=model, metric=metric, group="all")["value"].item()


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("protocol", ["time", "paper", "trajectory", "leave-last-out"])
def test_a_question_holds_its_users_past_and_no_more(village, tmp_path, protocol, refit):
    data = prepare(village, protocol)
    questions = exported(data, tmp_path, refit=refit)
    fitted = pl.read_parquet(tmp_path / "fitted.parquet")
    stage = data.split.test_stage(refit)
    rows = decode(stage.history, data.ids, "UTC")
    assert len(fitted) == len(stage.fitted)
    for question, step in zip(questions, stage.steps.tolist(), strict=True):
        assert question.keys() == {"question", "user", "recent"}
        seen = [*fitted.filter(user=question["user"])["poi"], *(row["poi"] for row in question["recent"])]
        assert seen == rows["poi"][int(stage.history.first_row[step]) : step + 1].to_list()


def test_the_last_targets_change_nothing_that_is_exported_but_the_ids(village, tmp_path):
    data = prepare(village, "leave-last-out")
    rows = decode(data.split.checkins, data.ids, "UTC")
    is_target = pl.Series((data.split.part == Part.TEST).numpy())
    moved = rows.with_columns(
        poi=pl.when(is_target).then(pl.lit("secret")).otherwise("poi"),
        time=pl.col("time") + pl.duration(hours=is_target.cast(pl.Int64)),
    )
    for name, table in {"a": rows, "b": moved}.items():
        export_questions(table, tmp_path / name, protocol="leave-last-out")
    assert_frame_equal(
        *(pl.read_ndjson(tmp_path / name / "questions.jsonl").drop("question") for name in "ab")
    )
    assert_frame_equal(*(pl.read_parquet(tmp_path / name / "fitted.parquet") for name in "ab"))


def test_the_time_and_the_limited_history(village, tmp_path):
    data = prepare(village, "trajectory")
    whole = exported(data, tmp_path / "whole")
    limited = exported(data, tmp_path / "limited", with_time=True, limited_history=True)
    assert (
        pl.Series([one["at"] for one in limited])
        .str.to_datetime(time_zone="UTC")
        .equals(targets_of(data)["time"])
    )
    assert sum(len(one["recent"]) for one in limited) < sum(len(one["recent"]) for one in whole)
    for one in limited:
        times = pl.Series([row["time"] for row in one["recent"]], dtype=pl.String).str.to_datetime(
            time_zone="UTC"
        )
        assert (times.diff().dt.total_seconds().drop_nulls() <= 24 * 3600).all()


@pytest.mark.parametrize(
    "name",
    [
        "a.jsonl",
        "a.json",
        "ranks.csv",
        "scores.parquet",
        "ordered.csv",
        "ranks.xlsx",
        "commas.csv",
        "frame",
        "pandas",
        "pandas lists",
        "mapping",
    ],
)
def test_a_models_own_answers_score_as_it_does(village, tmp_path, name):
    data = prepare(village)
    questions = exported(data, tmp_path / "questions")
    run = NextPOI(device="cpu").fit(data, epochs=0)
    best = replace(run.score(), top=10).results.best
    lists = pl.DataFrame(
        {
            "question": [one["question"] for one in questions],
            "pois": [data.ids.pois[row].to_list() for row in best.numpy()],
        }
    )
    rows = lists.explode("pois").rename({"pois": "poi"})
    ranked = rows.with_columns(rank=1 + pl.int_range(pl.len()).over("question")).reverse()
    writers = {
        "a.jsonl": lists.write_ndjson,
        "a.json": ranked.write_json,
        "ranks.csv": ranked.write_csv,
        "scores.parquet": ranked.with_columns(score=1 / pl.col("rank")).drop("rank").write_parquet,
        "ordered.csv": rows.write_csv,
        "commas.csv": lambda path: ranked.select("question", "poi", score=1 / pl.col("rank")).write_csv(
            path, separator=";", decimal_comma=True
        ),
        "ranks.xlsx": ranked.write_excel,
    }
    if name in writers:
        writers[name](tmp_path / name)
    in_memory = {
        "frame": lists,
        "pandas": ranked.to_pandas(),
        "pandas lists": lists.to_pandas(),
        "mapping": dict(lists.rows()),
    }
    answers = {"outside": in_memory.get(name, tmp_path / name)}
    result = compare(
        data, tmp_path / "out", ["tailrank"], answers=answers, against="tailrank", seeds=1, epochs=0
    )
    own = result.table.filter(pl.col("metric").is_in(["acc@1", "acc@10", "ndcg@10"]), model="outside")
    assert own["value"].max() > 0
    assert (own["difference_low"] == 0).all()
    assert (own["difference_high"] == 0).all()
    assert result.answers["outside"] == (0, 0, 0, 0, 10)


def test_faults_in_the_answers_are_counted(village, tmp_path):
    data = prepare(village)
    ids = [one["question"] for one in exported(data, tmp_path / "questions")]
    catalogue = data.ids.pois[: data.split.test.num_pois].to_list()
    known = [
        (question, poi)
        for question, poi in zip(ids, targets_of(data)["poi"], strict=True)
        if poi in catalogue
    ]
    (first, a), (second, b), (third, c) = known[:3]
    answers = [
        {"question": first, "pois": ["no such place", a, a]},
        {"question": second, "pois": ["no such place"]},
        {"question": second, "pois": [b]},
        {"question": third, "pois": [c]},
        {"question": known[3][0], "pois": []},
    ]
    result = compare(data, tmp_path / "out", answers={"mine": answers}, seeds=1)
    assert result.answers["mine"] == (len(ids) - 3, 1, 1, 2, 2)
    assert value(result, "mine", "mrr") == pytest.approx(1.5 / len(ids))
    assert f"| mine | {len(ids) - 3} | 1 | 1 | 2 | 2 |" in (tmp_path / "out/comparison.md").read_text()

    tied = pl.DataFrame({"question": first, "poi": catalogue, "rank": 1})
    result = compare(data, tmp_path / "out", answers={"mine": tied}, seeds=1)
    assert value(result, "mine", "mrr") == pytest.approx(2 / (len(catalogue) + 1) / len(ids))


def test_answers_to_other_questions_are_refused(village, tmp_path):
    told = exported(village, tmp_path / "questions", with_time=True)
    answers = [{"question": told[0]["question"], "pois": ["1"]}]
    with pytest.raises(InputError, match="no question of this comparison"):
        compare(village, tmp_path / "out", answers={"mine": answers})
    (tmp_path / "broken.jsonl").write_text('{"question": "a", "pois": "b"}')
    with pytest.raises(InputError, match="a list of pois"):
        compare(village, tmp_path / "out", answers={"mine": tmp_path / "broken.jsonl"})
    assert not (tmp_path / "out").exists()


def test_the_commands(lotnext, village_file, tmp_path):
    assert "Wrote" in lotnext("questions", village_file, "--out", "asked", "--with-time")
    questions = pl.read_ndjson(tmp_path / "asked/questions.jsonl")
    questions.select("question", poi=pl.col("recent").list.last().struct.field("poi")).write_csv("stay.csv")
    out = lotnext(
        "compare", village_file, "--out", "out", "--with-time", "--seeds", 1, "--answers", "stay.csv"
    )
    assert "told each target's time" in out
    assert "| stay |" in out


@pytest.mark.parametrize("spelling", ["{}", "000{}", "{} Cafe "])
@pytest.mark.parametrize("form", ["tensors", "a.parquet", "a.jsonl.gz", "twice"])
def test_right_answers_score_however_their_ids_were_kept(village, tmp_path, spelling, form):
    data = prepare(village.with_columns(poi=pl.format(spelling, "poi")))
    ids = [one["question"] for one in exported(data, tmp_path / "questions")]
    targets = targets_of(data)["poi"]
    if "Cafe" not in spelling:
        targets = targets.cast(pl.Int64)
    rows = pl.DataFrame({"question": ids, "poi": targets})
    lists = rows.select("question", pois=pl.concat_list("poi"))
    answers = tmp_path / form
    if form == "a.parquet":
        lists.write_parquet(answers)
    elif form == "a.jsonl.gz":
        answers.write_bytes(gzip.compress(lists.write_ndjson().encode()))
    elif form == "twice":
        others = rows.with_columns(pl.col("poi").shuffle(seed=0))
        blocks = [(rows, 1), (others, 2), (others, 1), (rows, 2)]
        answers = pl.concat(block.with_columns(rank=rank) for block, rank in blocks)
    else:
        convert = list if "Cafe" in spelling else torch.tensor
        answers = {question: convert(pois) for question, pois in lists.rows()}
    result = compare(data, tmp_path / "out", answers={"mine": answers}, seeds=1)
    stage = data.split.test
    ranked = (stage.history.poi[stage.steps + 1] < stage.num_pois).double().mean()
    assert value(result, "mine", "acc@1") == pytest.approx(float(ranked))
    assert result.answers["mine"].repeated_questions == len(ids) * (form == "twice")


def test_answers_that_would_be_misread_are_refused(village, tmp_path):
    question = exported(village, tmp_path / "questions")[0]["question"]
    for answers, words in [
        ({question: [["1", 0.9]]}, "plain ids"),
        ([{"question": question, "poi": ["1", "2"]}], "Name it pois"),
        (pl.DataFrame({"question": question, "poi": ["1", "2"], "score": ["1,150", "950"]}), "thousands"),
        (tmp_path / "missing.jsonl", "is not a file"),
    ]:
        with pytest.raises(InputError, match=words):
            compare(village, tmp_path / "out", answers={"mine": answers})
    with pytest.raises(InputError, match="a label for each"):
        compare(village, tmp_path / "out", answers="answers.csv")
    with pytest.warns(InputWarning, match="Most POIs"):
        compare(village, tmp_path / "out", answers={"mine": {question: ["The Corner"]}}, seeds=1)
