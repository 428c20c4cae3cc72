"""A run's folder: what may be written there, and what a write must clear away."""

import os
import shutil
import warnings
from contextlib import AbstractContextManager, suppress
from glob import escape
from pathlib import Path
from tempfile import TemporaryFile

import torch

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.files import remove_scratch
from lotnext_pyg.models import Model
from lotnext_pyg.predictor.atomic_files import CHECKSUMS, Store
from lotnext_pyg.predictor.run_files import (
    CONFIG,
    PRIVATE,
    REQUIRED,
    WEIGHTS,
    read_config,
    run_from_files,
    run_to_files,
)
from lotnext_pyg.predictor.run_state import Run
from lotnext_pyg.training.checkpoints import CHECKPOINT

REPORT = "report.html"
_REPORT_MARK = b"next-place report</title>"


class RunFolder:
    """A folder that holds a run, or may come to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.checkpoint = self.path / CHECKPOINT
        self._store = Store(self.path, (*REQUIRED, *PRIVATE), PRIVATE)

    def has_run(self) -> bool:
        """Whether a run was saved here, be it sound or damaged."""
        return CONFIG.encode() in self.revision() or all(
            (self.path / name).is_file() for name in (CONFIG, WEIGHTS)
        )

    def is_begun(self) -> bool:
        """Whether this is the folder of a run, be it whole, damaged or still in training."""
        return any((self.path / name).exists() for name in (CHECKSUMS, CONFIG, CHECKPOINT))

    def revision(self) -> bytes:
        """A value that changes whenever the run does; empty if there is none."""
        return self._store.listing()

    def locked(self) -> AbstractContextManager[None]:
        """Keep other writers out of the run that is here."""
        self._require_run()
        return self._store.locked()

    def require_free(self, overwrite: bool = False) -> None:
        """Raise unless a run can be written here, and would replace nothing but a run that may go."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} already exists, and is not a run. Choose a new folder")
        if self.checkpoint.exists() or self.has_run():
            if not overwrite:
                advice = "go on with --resume" if self.checkpoint.exists() else "choose a new folder"
                raise InputError(
                    f"{self.path} already exists, and holds a run. Replace it with --overwrite, or {advice}"
                )
        elif self.path.exists() and self._holds_other_work():
            raise InputError(f"{self.path} already exists, and is not a run. Choose a new folder")
        for folder in {(self.path / name).parent for name in (*self._store.names, CHECKPOINT)}:
            nearest = next(one for one in (folder, *folder.parents) if os.path.lexists(one))
            try:
                TemporaryFile(dir=nearest).close()
            except OSError as error:
                raise InputError(
                    f"Cannot write in {nearest}: {error.strerror}. Choose another folder"
                ) from None

    def _holds_other_work(self) -> bool:
        if any(os.path.lexists(self.path / name) for name in (*self._store.names, CHECKSUMS)):
            return True
        if self.path.samefile(Path.cwd()):
            return False
        # A new volume has lost+found, the shell may have opened a log, and a killed write leaves our folders.
        harmless = {"lost+found", "model", "history", "checkpoints"}
        return any(entry.name not in harmless and entry.suffix != ".log" for entry in self.path.glob("[!.]*"))

    def load(self, device: torch.device, model: str | type[Model] | None = None) -> tuple[Run, bytes]:
        """The run, and its ``revision``."""
        files, revision = self.read()
        return run_from_files(files, self.path, device, model), revision

    def read(self) -> tuple[dict[str, bytes], bytes]:
        """The run's files, checked, and its ``revision``."""
        self._require_run()
        files, revision = self._store.read()
        if CONFIG in files:
            read_config(files, self.path)
        if self._store.strangers(revision) or not files.keys() >= set(REQUIRED):
            raise InputError(f"The run in {self.path} is damaged: {CHECKSUMS} does not list its files")
        return files, revision

    def _require_run(self) -> None:
        if not (self.has_run() or (self.path / CONFIG).exists()):
            advice = (
                "Its training has not ended: go on with --resume"
                if self.checkpoint.exists()
                else f"It has no {CONFIG}"
            )
            raise InputError(f"{self.path} is not a saved run. {advice}")

    def save(self, run: Run, *, overwrite: bool, expected: bytes | None, advice: str) -> bytes:
        """Write the run, and return its ``revision``.

        What is here must have the ``expected`` one, if given.
        """
        self.require_free(overwrite)
        files = run_to_files(run)
        with self._store.locked():
            self.require_free(overwrite)
            if expected is not None and self.revision() not in (expected, b""):
                raise InputError(
                    f"Something else has changed the run in {self.path}, and that would be lost. {advice}"
                )
            # These go first: after a kill just past the write, nothing would say that they must.
            self._remove_copies(run.erased)
            return self._store.write(files)

    def _remove_copies(self, erased: bool) -> None:
        """Delete what else may show the old run's people."""
        report = self.path / REPORT
        remove_scratch(report)
        if report.is_file() and _REPORT_MARK in report.read_bytes():
            report.unlink()
        if not erased:
            return
        if self.checkpoint.exists():
            message = (
                f"Deleted {self.checkpoint}, which held what was to be forgotten. That training cannot be "
                "resumed"
            )
            warnings.warn(message, InputWarning, 5)
        self.remove_checkpoint()
        # Release 0.1.0 left these beside the run when it was killed.
        whole = self.path.resolve()
        remove_scratch(whole)
        for copy in whole.parent.glob(f"{escape(whole.name)}.replaced-[0-9]*"):
            if copy.name.rpartition("-")[2].isdigit() and (copy / CHECKSUMS).is_file():
                shutil.rmtree(copy)

    def remove_checkpoint(self) -> None:
        remove_scratch(self.checkpoint)
        self.checkpoint.unlink(missing_ok=True)
        with suppress(OSError):  # it holds other files
            self.checkpoint.parent.rmdir()
