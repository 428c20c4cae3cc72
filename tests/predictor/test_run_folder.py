import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, NextPOI

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("name", ["lotnext-1", "tailrank-1", "lotnext-2", "tailrank-2"])
def test_released_runs_open_whole(name):
    """Never write these fixtures again: they stand for the runs that users have."""
    loaded = NextPOI.load(RELEASED / name, device="cpu")
    expected = pl.read_json(RELEASED / f"{name}.json")
    assert_frame_equal(loaded.predict(k=3), expected, rel_tol=1e-3)
    assert loaded.evaluate()["mrr"] == pytest.approx(loaded.metrics["test"]["mrr"], rel=1e-2)


@pytest.mark.parametrize("name", sorted(file.stem for file in RELEASED.glob("*.json")))
def test_released_runs_give_the_same_suggestions_once_saved_again(name, tmp_path):
    recent = pl.read_parquet(RELEASED / "tailrank-1/history/checkins.parquet").tail(40)
    old = NextPOI.load(shutil.copytree(RELEASED / name, tmp_path / "run"), device="cpu")
    old.save(tmp_path / "run", overwrite=True)
    recent = recent.drop("utc_offset", "part")
    assert NextPOI.load(tmp_path / "run", device="cpu").predict(recent).equals(old.predict(recent))
    if "bare" in name:
        assert_frame_equal(old.predict(recent, k=3), pl.read_json(RELEASED / f"{name}.json"), rel_tol=1e-3)


@pytest.mark.parametrize("harm", ["cut", "alter", "delete"])
def test_any_damaged_file_is_named(harm, tmp_path):
    folder = shutil.copytree(RELEASED / "tailrank-1", tmp_path / "run")
    for file in [file for file in folder.rglob("*") if file.is_file()]:
        content = file.read_bytes()
        middle = len(content) // 2
        file.write_bytes(
            content[:middle] + (bytes([content[middle] ^ 1]) + content[middle + 1 :]) * (harm == "alter")
        )
        if harm == "delete":
            file.unlink()
        with pytest.raises(InputError, match="is damaged" if file.name == "checksums.json" else file.name):
            NextPOI.load(folder)
        file.write_bytes(content)


def test_a_later_format_is_refused(predictor, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lotnext_pyg.predictor.run_files.FORMAT_VERSION", 99)
        predictor.save(tmp_path)
    with pytest.raises(InputError, match="later version"):
        NextPOI.load(tmp_path)


def test_only_a_run_is_overwritten_and_other_files_stay(predictor, later, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="is not a run"):
        predictor.save(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="not a saved run"):
        NextPOI.load(tmp_path)
    predictor.save(tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        predictor.save(tmp_path / "run")
    predictor.update(later).save(tmp_path / "run", overwrite=True)
    assert NextPOI.load(tmp_path / "run").predict().equals(predictor.predict())
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "thesis.txt"]


def test_a_reader_never_sees_half_a_run(earlier, village, tmp_path):
    runs, folder = [NextPOI("markov").fit(table, "all") for table in (earlier, village)], tmp_path / "run"
    runs[0].save(folder)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [runs[n % 2].save(folder, overwrite=True) for n in range(30)])
        while not writing.done():
            loaded = NextPOI.load(folder)
            assert loaded.metrics["counts"]["checkins"] == len(loaded.run.history)
        writing.result()
    assert json.loads((folder / "metrics.json").read_text())["counts"]["checkins"] == len(village)


def test_a_history_written_in_pieces(predictor, tmp_path, monkeypatch):
    monkeypatch.setattr("lotnext_pyg.predictor.run_files._PIECE_ROWS", 97)
    predictor.save(tmp_path / "run")
    loaded, history = NextPOI.load(tmp_path / "run").run.history, predictor.run.history
    assert all(column.equal(getattr(history, name)) for name, column in loaded.columns().items())
