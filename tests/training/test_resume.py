import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lotnext_pyg import InputError, LoTNext, NextPOI
from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.training import selection
from lotnext_pyg.training.trainer import Trainer


def train(table, out, model="lotnext", settings=None, **options):
    model = NextPOI(model, device="cpu", max_epochs=3, **(settings or {}))
    return model.fit(table, out=out, **options)


def result(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    del metrics["seconds"]
    return metrics, (folder / "model/weights.safetensors").read_bytes()


def failing(monkeypatch, owner, name, error, after):
    original, calls = getattr(owner, name), iter(range(10**6))

    def call(*arguments):
        if next(calls) == after:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"refit": False},
        {"settings": {"refit_epochs": 2}},
        {"model": "tailrank"},
        {"model": "tailrank", "settings": {"pretrained": False}},
    ],
)
def test_interrupted_after_every_epoch(village, tmp_path, monkeypatch, options):
    monkeypatch.setattr(selection, "is_clear_gain", lambda before, after: True)
    curve = train(village, tmp_path / "whole", **options).metrics["curve"]
    for _ in range(sum(entry["loss"] is not None for entry in curve) - 1):
        with monkeypatch.context() as patch:
            failing(patch, Trainer, "epoch", KeyboardInterrupt, after=1)
            with pytest.raises(KeyboardInterrupt):
                train(village, tmp_path / "run", resume=True, **options)
    train(village, tmp_path / "run", resume=True, **options)
    assert result(tmp_path / "run") == result(tmp_path / "whole")
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.mark.parametrize("after", [0, 1, 4])
def test_a_full_disk(village, tmp_path, monkeypatch, after):
    train(village, tmp_path / "whole", epochs=2)
    with monkeypatch.context() as patch:
        failing(patch, Path, "write_bytes", OSError(errno.ENOSPC, "No space left on device"), after)
        with pytest.raises(OSError, match="No space"):
            train(village, tmp_path / "run", epochs=2)
    train(village, tmp_path / "run", epochs=2, resume=True)
    assert result(tmp_path / "run") == result(tmp_path / "whole")


def test_a_checkpoint_that_cannot_be_written(village, tmp_path):
    resource = pytest.importorskip("resource")
    train(village, tmp_path / "whole", epochs=2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*last\.safetensors"):
            train(village, tmp_path / "run", epochs=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    train(village, tmp_path / "run", epochs=2, resume=True)
    assert result(tmp_path / "run") == result(tmp_path / "whole")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_killed_at_20_random_moments(village_file, tmp_path):
    script = Path(__file__).with_name("kill_and_resume.py")
    subprocess.run(
        [sys.executable, script, village_file, tmp_path],
        check=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert len(runs := list(tmp_path.glob("killed-*"))) == 20
    assert all(result(run) == result(tmp_path / "whole") for run in runs)
    assert not list(tmp_path.glob(".*"))


@pytest.fixture
def stopped(village, tmp_path, monkeypatch):
    """A run whose loss stopped being finite in its second epoch."""
    with monkeypatch.context() as patch:
        loss, calls = LoTNext.loss, iter(range(99))
        patch.setattr(LoTNext, "loss", lambda *given: loss(*given) * (1 if next(calls) < 4 else float("nan")))
        with pytest.raises(NotFiniteError, match="epoch 2"):
            train(village, tmp_path / "run", epochs=3)
    return tmp_path / "run"


def test_the_last_good_checkpoint_stays(village, stopped, tmp_path):
    with pytest.raises(InputError, match="training has not ended"):
        NextPOI.load(stopped)
    with pytest.raises(InputError, match="--resume"):
        train(village, stopped, epochs=3)
    train(village, stopped, epochs=3, resume=True)
    train(village, tmp_path / "whole", epochs=3)
    assert result(stopped) == result(tmp_path / "whole")


@pytest.mark.parametrize("finished", [False, True])
def test_changes_are_refused(village, stopped, finished):
    if finished:
        train(village, stopped, epochs=3, resume=True)
    for table, options, cause in [
        (village.head(-1), {}, "data has changed"),
        (village, {"seed": 1}, "seed was 0"),
        (village, {"settings": {"window": 5}}, "window was 20"),
        (village, {"model": "tailrank"}, "model was 'lotnext'"),
    ]:
        with pytest.raises(InputError, match=cause):
            train(table, stopped, epochs=3, resume=True, **options)
    assert train(village, stopped, epochs=1, overwrite=True).metrics["epochs"] == 1


def test_a_damaged_checkpoint(village, stopped):
    file = stopped / "checkpoints/last.safetensors"
    content = file.read_bytes()
    for damaged in (content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            train(village, stopped, epochs=3, resume=True)
