import io
import json
import subprocess
import sys

import polars as pl
import pytest


def test_train_then_predict(lotnext, village_file, tmp_path):
    out = lotnext(
        "train", village_file, "--out", "run", "--model", "lotnext", "--epochs", 2, "--set", "denoise=false"
    )
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["model"], metrics["protocol"], metrics["epochs"]) == ("lotnext", "time", 2)
    assert metrics["test"]["n"] == metrics["test"]["head"]["n"] + metrics["test"]["tail"]["n"] == 180
    assert f"{metrics['test']['mrr']:.4f}" in out
    assert f"{metrics['markov']['mrr']:.4f}" in out
    assert json.loads((tmp_path / "run/model/config.json").read_text())["settings"]["denoise"] is False

    predictions = pl.read_csv(io.StringIO(lotnext("predict", "run", "-k", 3)))
    assert predictions.columns == ["user", "rank", "poi", "probability", "lat", "lon", "known_user"]
    assert predictions["rank"].to_list() == [1, 2, 3] * 12
    assert "use --protocol all" in out
    assert "already exists" in lotnext("train", village_file, "--out", "run", status=2)


def test_simulate_then_stats(lotnext):
    lotnext("simulate", "--out", "city.txt.gz")
    figures = json.loads(lotnext("stats", "city.txt.gz", "--json", "--protocol", "paper"))
    assert [figures[key] for key in ("checkins", "users", "pois")] == [30_000, 150, 2000]
    assert figures["scored_steps"] % 20 == 0 < figures["scored_steps"]
    assert "30,000" in lotnext("stats", "city.txt.gz")
    assert "already exists" in lotnext("simulate", "--out", "city.txt.gz", status=2)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, [], "does not exist"),
        ("", [], "is empty"),
        ("u\tnoon\t1\t1\tp\n", [], "noon"),
        ("u\t2010-01-01T00:00:00Z\t1\t1\tp\n", ["--protocol", "paper"], "No check-ins are left"),
        (None, ["--model", "lotnxt"], "Unknown model"),
        (None, ["--set", "window"], "--set window"),
    ],
)
def test_a_mistake_gets_one_message(lotnext, tmp_path, content, options, cause):
    if content is not None:
        (tmp_path / "data.txt").write_text(content)
    message = lotnext("train", "data.txt", "--out", "run", *options, status=2)
    assert cause in message
    assert message.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import lotnext_pyg.cli", {"torch", "polars"}),
        # PyG itself imports Numba where it is installed; our kernels stay unloaded.
        ("from lotnext_pyg import LongTailDenoiseConv", {"polars", "matplotlib", "lotnext_pyg.ops.cpu"}),
        ("import lotnext_pyg.training, lotnext_pyg.models.baselines.counting", {"polars"}),
    ],
)
def test_imports_stay_light(statement, absent):
    script = f"{statement}; import sys; print(*sys.modules)"
    assert absent.isdisjoint(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.fixture
def trained(lotnext, village, tmp_path):
    """A TailRank run on a spreadsheet's export, less its last 100 rows, which are in later.csv."""
    sheet = village.select(
        Member="user", Shop="poi", When=pl.col("time").dt.strftime("%d.%m.%Y %H:%M:%S"), lat="lat", lon="lon"
    )
    sheet.head(-100).write_csv(tmp_path / "first.csv", separator=";", decimal_comma=True)
    sheet.tail(100).write_csv(tmp_path / "later.csv", separator=";", decimal_comma=True)
    (tmp_path / "run.toml").write_text(
        'model = "tailrank"\nprotocol = "all"\nepochs = 5\ntimezone = "Europe/Paris"\nchannels = 8\n'
        '[columns]\nuser = "Member"\npoi = "Shop"\ntime = "When"\n[settings]\nbatch_size = 500\n'
    )
    lotnext(
        "train", "first.csv", "--out", "run", "--config", "run.toml", "--epochs", 1, "--set", "channels=6"
    )
    return ["later.csv", "--columns", "user=Member,poi=Shop,time=When", "--time-format", "%d.%m.%Y %H:%M:%S"]


def test_flags_win_over_the_toml_file(trained, tmp_path):
    config, metrics = (
        json.loads((tmp_path / "run" / name).read_text()) for name in ("model/config.json", "metrics.json")
    )
    assert (config["model"], metrics["protocol"], metrics["epochs"]) == ("tailrank", "all", 1)
    assert (config["settings"]["channels"], config["settings"]["batch_size"]) == (6, 500)


def test_evaluate_update_forget(lotnext, trained, tmp_path):
    figures = json.loads(lotnext("evaluate", "run", *trained, "--json", "--ranks", "ranks.csv"))
    ranks = pl.read_csv(tmp_path / "ranks.csv")
    assert (ranks.columns, figures["n"]) == (["user", "time", "poi", "rank", "probability"], 100)
    assert (1 / ranks["rank"]).mean() == pytest.approx(figures["mrr"])
    assert "markov" in lotnext("evaluate", "run", *trained)
    assert "Added 100 " in lotnext("update", "run", *trained)
    assert "were fitted" in lotnext("evaluate", "run", *trained, status=2)
    lotnext("forget", "run", "3,4")
    assert len(lotnext("predict", "run", "-k", 1).splitlines()) == 1 + 10
    lotnext("forget", "run", "--history")
    assert "holds no check-ins" in lotnext("predict", "run", status=2)


def test_output_formats(lotnext, trained, tmp_path):
    (tmp_path / "short.txt").write_text("1\r\n2\r\n3\r\n")
    asked = ["predict", "run", "--users", "3,5", "--candidates", "@short.txt", "--exclude", "2", "--explain"]
    for name in ("a.parquet", "a.geojson"):
        lotnext(*asked, "--out", name)
    table = pl.read_parquet(tmp_path / "a.parquet")
    assert set(table.select("user", "poi").rows()) == {("3", "1"), ("3", "3"), ("5", "1"), ("5", "3")}
    assert json.loads(lotnext(*asked, "--format", "json")) == table.to_dicts()
    assert pl.read_csv(lotnext(*asked).encode(), schema=table.schema).equals(table)
    point = json.loads((tmp_path / "a.geojson").read_text())["features"][0]
    assert point["geometry"]["coordinates"] == [table["lon"][0], table["lat"][0]]
    assert "already exists" in lotnext(*asked, "--out", "a.parquet", status=2)


def test_predict_from_checkins_with_venues(lotnext, village, village_file, tmp_path):
    lat, lon = village.select("lat", "lon").row(0)
    venue = {"poi": "cafe", "lat": lat, "lon": lon, "name": '=Zoë\'s, "A"', "category": "Cafe"}
    pl.DataFrame([venue]).write_csv(tmp_path / "venues.csv")
    asked = [
        "predict",
        village_file,
        "--venues",
        "venues.csv",
        "--category",
        "cafe",
        "--users",
        3,
        "--explain",
    ]
    table = pl.read_csv(lotnext(*asked).encode())
    assert table.select("poi", "name", "category").rows() == [("cafe", "'" + venue["name"], "Cafe")]
    (point,) = json.loads(lotnext(*asked, "--at", "2010-06-01T19:00Z", "--format", "geojson"))["features"]
    assert point["properties"]["name"] == venue["name"]
    assert point["properties"]["at"] == "2010-06-01T19:00:00+00:00"
    assert point["properties"]["evidence"].startswith(venue["name"] + " (Cafe): ")

    (tmp_path / "pairs.csv").write_text("user,poi\n0,1\n0,2\n1,3\n")
    table = pl.read_csv(lotnext("predict", village_file, "--candidates", "pairs.csv").encode())
    assert set(table.select("user", "poi").rows()) == {(0, 1), (0, 2), (1, 3)}


def test_predict_from_neither_a_run_nor_checkins(lotnext, village_file, tmp_path):
    assert "rnu does not exist. Give the folder of a saved run" in lotnext("predict", "rnu", status=2)
    (tmp_path / "empty").mkdir()
    assert "not a saved run" in lotnext("predict", "empty", status=2)
    assert "no pretrained weights" in lotnext("predict", village_file, "--model", "lotnext", status=2)


@pytest.mark.parametrize("flags", [[], ["--with-time"]])
def test_figures_say_if_they_were_told_the_time(lotnext, village_file, tmp_path, flags):
    texts = [
        lotnext("train", village_file, "--out", "run", "--model", "markov", *flags),
        lotnext("evaluate", "run", *flags),
        lotnext("compare", village_file, "--out", "study", "--models", "markov,popular", *flags),
        (tmp_path / "study/comparison.tex").read_text(),
    ]
    lotnext("report", "run")
    for text in (*texts, (tmp_path / "run/report.html").read_text()):
        assert ("told each target" in text) == bool(flags)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["with_time"] == bool(flags)
    told = json.loads(lotnext("evaluate", "run", "--json", "--with-time"))
    assert (told["mrr"] == metrics["test"]["mrr"]) == bool(flags)
