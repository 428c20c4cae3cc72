import io
import json
import subprocess
import sys

import polars as pl
import pytest

from lotnext_pyg.cli import main


@pytest.fixture
def lotnext(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["lotnext", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = capsys.readouterr()
        assert ended.value.code == status, output.err
        return output.err if status else output.out

    return run


def test_train_then_predict(lotnext, village_file, tmp_path):
    out = lotnext("train", village_file, "--out", "run", "--epochs", 2, "--set", "denoise=false")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["model"], metrics["protocol"], metrics["epochs"]) == ("lotnext", "time", 2)
    assert metrics["test"]["n"] == metrics["test"]["head"]["n"] + metrics["test"]["tail"]["n"] == 180
    assert f"{metrics['test']['mrr']:.4f}" in out
    assert f"{metrics['markov']['mrr']:.4f}" in out
    assert json.loads((tmp_path / "run/model/config.json").read_text())["settings"]["denoise"] is False

    predictions = pl.read_csv(io.StringIO(lotnext("predict", "run", "-k", 3)))
    assert predictions.columns == ["user", "rank", "poi", "probability", "lat", "lon", "known_user"]
    assert predictions["rank"].to_list() == [1, 2, 3] * 12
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
