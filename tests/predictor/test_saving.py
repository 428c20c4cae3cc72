"""A saved run loses nothing, really forgets, and runs nobody's code."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
from datetime import timedelta
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest
import torch
from safetensors.torch import load

from lotnext_pyg import InputError, NextPOI, compare
from lotnext_pyg.errors import InputWarning
from lotnext_pyg.geo import places_km
from lotnext_pyg.models import Model, build_model
from lotnext_pyg.training.trainer import Trainer

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes, links and fork")
HOME = torch.tensor([12.3456, 65.4321], dtype=torch.float64)


@pytest.fixture(scope="module")
def with_secret(earlier):
    visits = earlier.filter(user="3").with_columns(user=pl.lit("secret user"))
    home = visits.head(9).with_columns(
        pl.col("time") + timedelta(seconds=1),
        poi=pl.lit("secret home"),
        lat=HOME[0].item(),
        lon=HOME[1].item(),
        category=pl.lit("secret clinic"),
    )
    return pl.concat([earlier.with_columns(category=pl.lit("shop")), visits, home], how="diagonal")


@pytest.fixture(scope="module")
def secret_run(with_secret, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret") / "run"
    NextPOI("tailrank", device="cpu").fit(with_secret, "all", epochs=1, out=folder)
    return folder


@pytest.fixture
def run(secret_run, tmp_path):
    return shutil.copytree(secret_run, tmp_path / "run")


def traces(folder):
    """The files under a folder that show the secret user, with tables and tensors decoded."""
    found = []
    for file in (file for file in folder.rglob("*") if file.is_file() and file.stat().st_size):
        content, places = file.read_bytes(), []
        if content.startswith(b"PAR1"):
            content += pl.read_parquet(content).write_csv().encode()
        elif "safetensors" in file.name:
            places = [values for values in load(content).values() if values.shape[1:] == (3,)]
        at_home = any(((values - places_km(HOME)).norm(dim=1) < 0.01).any() for values in places)
        if b"secret" in content or b"12.3456" in content or at_home:
            found.append(file.name)
    return found


def test_the_search_finds_what_is_there(run):
    names = [
        "catalogue.parquet",
        "categories.parquet",
        "checkins.parquet",
        "observed.safetensors",
        "users.parquet",
    ]
    assert sorted(traces(run)) == names


@posix
def test_eight_writers_and_a_reader(earlier, tmp_path):
    NextPOI("markov").fit(earlier, "all", out=tmp_path)
    subprocess.run(
        [sys.executable, Path(__file__).with_name("many_writers.py"), tmp_path], check=True, timeout=200
    )
    expected = set(earlier["user"]) - set("1357") | {f"new {n}" for n in (0, 2, 4, 6)}
    assert set(NextPOI.load(tmp_path).predict(k=1)["user"]) == expected


class Killed(BaseException):
    pass


@pytest.mark.parametrize("everyone", [False, True])
def test_a_kill_at_each_step_leaves_the_old_run_or_the_new(secret_run, tmp_path, monkeypatch, everyone):
    """From the nth change to the disk on, nothing more happens, as after a kill."""
    changed, outcomes = NextPOI.load(secret_run, device="cpu"), set()
    changed = changed.forget_history() if everyone else changed.forget(["secret user"])
    for step in count():
        folder, calls = shutil.copytree(secret_run, tmp_path / str(step) / "run"), count()

        def dying(original, calls=calls, step=step):
            def call(path, *arguments, **options):
                if next(calls) >= step:
                    raise Killed
                return original(path, *arguments, **options)

            return call

        try:
            with monkeypatch.context() as patch:
                for name in ("touch", "write_bytes", "replace", "unlink", "rmdir", "chmod"):
                    patch.setattr(Path, name, dying(getattr(Path, name)))
                changed.save(folder, overwrite=True)
            break
        except Killed:
            pass
        with monkeypatch.context() as patch:  # a reader that may not write
            patch.setattr(
                "lotnext_pyg.predictor.atomic_files.FileLock.acquire", Mock(side_effect=PermissionError)
            )
            rows = len(NextPOI.load(folder, device="cpu").run.history)
        loaded = NextPOI.load(folder, device="cpu")
        assert len(loaded.run.history) == rows
        outcomes.add(rows)
        if rows != len(changed.run.history):
            changed.save(folder, overwrite=True)
        assert traces(folder.parent) == []
    assert outcomes == {len(changed.run.history), len(NextPOI.load(secret_run).run.history)}


def test_saving_over_a_changed_run_is_an_error(run, later):
    first, second = NextPOI.load(run), NextPOI.load(run)
    first.forget(["secret user"]).save(run, overwrite=True)
    with pytest.raises(InputError, match="changed the run"):
        second.update(later).save(run, overwrite=True)
    first.update(later).save(run, overwrite=True)
    assert traces(run) == []


def interrupt(monkeypatch, table, folder):
    epoch = Trainer.epoch
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "epoch", lambda own, number, show: epoch(own, number, show) / (2 - number))
        with pytest.raises(ZeroDivisionError):
            NextPOI("lotnext").fit(table, epochs=2, out=folder, overwrite=True)
    return folder / "checkpoints/last.safetensors"


@posix
def test_only_our_files_are_touched(run, lotnext, later, with_secret, monkeypatch):
    checkpoint = interrupt(monkeypatch, with_secret, run)
    own = [
        run / name for name in ("model/notes.txt", "checkpoints/best.pt", "report.html", "history/march.csv")
    ]
    for file in own:
        later.write_csv(file)
    monkeypatch.chdir(run)
    with (run / "update.log").open("w") as log:
        lotnext("update", ".", "history/march.csv")
        log.write("still here")
    assert Path("update.log").read_text() == "still here"
    assert stat.S_IMODE(checkpoint.stat().st_mode) == 0o600
    lotnext("forget", ".", "3")
    assert not checkpoint.exists()
    lotnext("forget", ".", "--history")
    assert all(file.read_text() == later.write_csv() for file in own)


def test_training_into_the_working_folder(lotnext, earlier, tmp_path):
    earlier.write_csv("data.csv")
    inode = tmp_path.stat().st_ino
    lotnext("train", "data.csv", "--out", ".", "--model", "markov")
    assert (tmp_path.stat().st_ino, Path("data.csv").exists()) == (inode, True)
    assert lotnext("predict", ".").startswith("user,rank")


def test_an_output_that_cannot_be_written_is_refused_before_training(earlier, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("lotnext_pyg.predictor.fitting.fit", None)
    with pytest.raises(InputError, match="Cannot write in"):
        NextPOI("markov").fit(earlier, out=tmp_path / "file/run")


@posix
def test_forgetting_reaches_a_linked_history_and_the_copies_of_0_1_0(run, lotnext, tmp_path):
    shutil.copytree(run, tmp_path / ".run.partial-abcd1234/run")
    (run / "history").rename(tmp_path / "elsewhere")
    (run / "history").symlink_to(tmp_path / "elsewhere")
    lotnext("forget", run, "secret user")
    assert (run / "history").is_symlink()
    assert traces(tmp_path) == []
    (tmp_path / "elsewhere/checkins.parquet").rename(tmp_path / "moved")
    (run / "history/checkins.parquet").symlink_to(tmp_path / "moved")
    assert "is a link" in lotnext("forget", run, "3", status=2)


def test_a_run_without_history_stays_so(run, lotnext, later):
    lotnext("forget", run, "--history")
    assert traces(run) == []
    lotnext("forget", run, "secret user")
    later.write_csv("later.csv")
    assert "stores no check-ins" in lotnext("update", run, "later.csv", status=2)
    updated = NextPOI.load(run).update(later)
    with pytest.warns(InputWarning, match="history=True"):
        updated.save(run, overwrite=True)
    assert not (run / "history").exists()
    updated.save(run, overwrite=True, history=True)
    assert len(NextPOI.load(run).run.history) == len(later)


def test_compare_keeps_no_history(with_secret, tmp_path):
    compare(with_secret, tmp_path, ["personal"], seeds=1)
    assert traces(tmp_path) == []
    kept = compare(with_secret, tmp_path, ["personal"], seeds=1, keep_histories=True)
    assert "secret user" in NextPOI.load(kept.runs["personal"][0]).predict()["user"]


@posix
def test_new_files_are_private_and_old_ones_keep_their_mode_and_owner(secret_run, run, later):
    for name, mode in {
        "history": 0o700,
        "history/checkins.parquet": 0o600,
        "model/observed.safetensors": 0o600,
    }.items():
        assert stat.S_IMODE((secret_run / name).stat().st_mode) == mode
    modes = {run: 0o750, run / "history/checkins.parquet": 0o640, run / "metrics.json": 0o400}
    owner = 4321 if os.geteuid() == 0 else os.geteuid()
    for path, mode in modes.items():
        path.chmod(mode)
        os.chown(path, owner, -1)
    with NextPOI.editing(run) as model:
        model.update(later)
    assert {path: (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid) for path in modes} == {
        path: (mode, owner) for path, mode in modes.items()
    }


def test_a_run_imports_only_what_the_caller_names(run, lotnext, monkeypatch):
    (run / "planted.py").write_text(
        "open('imported', 'w').close()\nfrom lotnext_pyg.models.tailrank import TailRank\nclass "
        "Own(TailRank): pass"
    )
    config = json.dumps(json.loads((run / "model/config.json").read_text()) | {"model": "planted:Own"})
    (run / "model/config.json").write_text(config)
    checksums = json.loads((run / "checksums.json").read_text())
    checksums["model/config.json"] = hashlib.sha256(config.encode()).hexdigest()
    (run / "checksums.json").write_text(json.dumps(checksums))
    monkeypatch.chdir(run)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert "If you trust" in lotnext("predict", ".", status=2)
    assert not Path("imported").exists()
    assert str(run) not in sys.path
    assert lotnext("predict", ".", "--model", "planted:Own").startswith("user,rank")


@pytest.mark.parametrize("finished", [False, True])
def test_resuming_refuses_other_ids_and_another_version(earlier, tmp_path, monkeypatch, finished):
    def resume(table):
        NextPOI("lotnext").fit(table, epochs=2, out=tmp_path, resume=True)

    interrupt(monkeypatch, earlier, tmp_path)
    if finished:
        resume(earlier)
    with pytest.raises(InputError, match="data has changed"):
        resume(earlier.with_columns(user="x" + pl.col("user")))
    monkeypatch.setattr(Model, "version", 2)
    with pytest.raises(InputError, match="version"):
        resume(earlier)


def test_weights_hold_nothing_that_was_observed(predictor, later):
    model = predictor.run.model
    fresh = build_model(type(model), model.num_users, model.num_pois, model.settings)
    fresh.load_state_dict(model.state_dict())
    torch.testing.assert_close(
        predictor.update(later).run.model.state_dict(), fresh.state_dict(), rtol=0, atol=0
    )
