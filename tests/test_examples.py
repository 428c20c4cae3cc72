import re
import runpy
import sys
from pathlib import Path

import polars as pl
import pytest
from safetensors.torch import load_file

from lotnext_pyg import NextPOI
from lotnext_pyg.datasets import Gowalla
from lotnext_pyg.models.tailrank.network import CandidateNetwork
from lotnext_pyg.report import metrics_table


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_gowalla_loop_gives_the_packages_run(example, lotnext, village_file, capsys):
    model = NextPOI("lotnext", device="cpu").fit(village_file, "paper")
    metrics = model.metrics
    expected = metrics_table({"lotnext": metrics["test"], "markov": metrics["markov"]})
    assert expected in example("train_gowalla.py", "--data", village_file, "--device", "cpu", "--out", "run")
    assert lotnext("predict", "run", "--device", "cpu") == model.predict().write_csv()
    with pytest.raises(SystemExit, match="2"):
        example("train_gowalla.py", "--data", village_file, "--out", "run")
    output = capsys.readouterr()
    assert "already exists" in output.err
    assert output.out == ""


def test_gowalla_downloads_and_filters(example, server, village, village_file, monkeypatch, tmp_path):
    server.body = village_file.read_bytes()
    monkeypatch.setattr(Gowalla, "url", f"{server.url}/checkins.txt.gz")
    out = example("train_gowalla.py", "--root", tmp_path, "--epochs", 1)
    kept = village.filter(pl.len().over("poi") >= 10).filter(pl.len().over("user") >= 101)
    assert 0 < len(kept) < len(village)
    assert ["Check-ins", f"{len(kept):,}", "1,823,598", "9,361,228"] in map(str.split, out.splitlines())


def test_gowalla_names_a_missing_file(example, capsys):
    with pytest.raises(SystemExit, match="2"):
        example("train_gowalla.py", "--data", "absent.txt")
    assert capsys.readouterr().err == "Error: absent.txt does not exist\n"


def test_planted_noise(example):
    gcn, denoised, taught = (
        [float(figure) for figure in re.findall(r"0\.\d+", line)]
        for line in example("planted_noise.py").splitlines()
    )
    for accuracy, noise_pruned, true_pruned in (denoised, taught):
        assert accuracy > gcn[0]
        assert noise_pruned > 3 * true_pruned


def test_link_prediction(example):
    assert float(re.search(r"0\.\d+", example("link_prediction.py"))[0]) > 0.6


def test_the_papers_study(example, village_file, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    options = "--out", tmp_path, "--models", "personal", "--seeds", 1, "--max-epochs", 1
    out = example("../benchmarks/paper.py", village_file, *options)
    mrr = NextPOI("lotnext", max_epochs=1, time_task=False).fit(village_file, "paper").metrics["test"]["mrr"]
    assert re.search(rf"w/o L._Aux.* {mrr:.4f} ", out)
    assert re.findall(r"^## Table (\d)", out, re.MULTILINE) == list("1235")
    assert sorted(file.stem[-1] for file in tmp_path.glob("figure-*.png")) == list("13456")


def test_pretraining_on_any_folder(example, village, tmp_path):
    (tmp_path / "cities").mkdir()
    village.write_csv(tmp_path / "cities/first.csv")
    village.drop("lat", "lon").write_parquet(tmp_path / "cities/second.parquet")
    options = "--out", tmp_path / "weights", "--leave-out", "second", "--steps", 12_000, "--channels", 16
    out = example("pretrain_tailrank.py", tmp_path / "cities", *options)
    popular = NextPOI("popular").fit(village).metrics["test"]["mrr"]
    assert float(re.search(r"second: validation MRR (0\.\d+)", out)[1]) > popular
    CandidateNetwork(16).load_state_dict(load_file(tmp_path / "weights"))


def test_the_published_benchmark(example, village, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    (tmp_path / "split").mkdir()
    parts = {"train": village[:1400], "val": village[1400:1600], "test": village[1600:]}
    for name, rows in parts.items():
        rows.write_csv(tmp_path / f"split/{name}.csv")
    options = "--out", tmp_path / "out", "--models", "personal", "--seeds", 1
    with pytest.raises(SystemExit, match="False"):
        example("../benchmarks/published.py", tmp_path / "split", *options)
    plain, told, limited, both = capsys.readouterr().out.split("\n## ")[1:]
    model = NextPOI("personal").fit(
        parts["train"], "trajectory", validation=parts["val"], test=parts["test"], refit=False
    )
    assert f"] | {model.evaluate()['mrr']:.4f} [" in plain
    assert f"] | {model.evaluate(limited_history=True)['mrr']:.4f} [" in limited
    assert "personal" not in told + both  # it cannot use the time
