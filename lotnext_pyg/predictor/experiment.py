"""From a checked table to a trained, tested and saved run."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

import lotnext_pyg
from lotnext_pyg.data import protocols
from lotnext_pyg.files import remove_scratch
from lotnext_pyg.models import Model, Settings, model_name
from lotnext_pyg.predictor.folder import checked_files, is_run, open_run, save_run
from lotnext_pyg.predictor.prepared import Prepared
from lotnext_pyg.predictor.run import CONTEXT, FITTED, TEST, Run
from lotnext_pyg.predictor.scoring import held_out
from lotnext_pyg.training import Fit, fit
from lotnext_pyg.training.checkpoints import CHECKPOINT, Checkpoints, require_same
from lotnext_pyg.training.distributed import on_writer, shared_ranks


@dataclass(frozen=True)
class Experiment:
    data: Prepared
    kind: type[Model]
    settings: Settings
    device: torch.device
    seed: int = 0
    epochs: int | None = None
    refit: bool = True

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result."""
        return {
            "model": model_name(self.kind),
            "protocol": self.data.split.protocol,
            "seed": self.seed,
            "refit": self.refit,
            "fixed_epochs": self.epochs,
            "data_hash": self.data.split.digest,
        }

    def run_in(self, folder: Path, *, resume: bool, progress: bool = False) -> Run:
        """Train with checkpoints, and save. What ``folder`` holds is replaced, unless it is resumed."""
        identity = self.identity | asdict(self.settings)
        if files := on_writer(lambda: _finished(folder, resume)):
            run = open_run(files, folder, self.device)
            require_same(run.metrics | asdict(run.model.settings), identity, folder)
        else:
            run = self.run(progress, Checkpoints(folder, identity))
            on_writer(lambda: save_run(run, folder, overwrite=True))
        on_writer(lambda: remove_scratch(folder))
        return run

    def run(self, progress: bool = False, checkpoints: Checkpoints | None = None) -> Run:
        result = fit(
            self.kind,
            self.settings,
            self.data.split,
            device=self.device,
            seed=self.seed,
            epochs=self.epochs,
            refit=self.refit,
            progress=progress,
            checkpoints=checkpoints,
        )
        return self.tested(result)

    def tested(self, result: Fit) -> Run:
        """The run of a trained model, with its figures on the test part."""
        split, ids = self.data.split, self.data.ids
        fitted, part = result.stage.fitted, torch.full_like(split.part, CONTEXT)
        part[split.part < (protocols.TEST if self.refit else protocols.VALIDATION)] = FITTED
        part[split.part == protocols.TEST] = TEST
        places = fitted.poi_positions(len(ids.pois))
        places = places.where(places.isfinite(), split.checkins.poi_positions(len(ids.pois)))
        visits, until = fitted.visits(len(ids.pois)), float(fitted.time.max())
        run = Run(
            result.model,
            self.device,
            ids,
            places,
            visits,
            split.checkins,
            part,
            True,
            until,
            self.data.times,
            {},
        )
        scored = held_out(run, shared_ranks)
        metrics = self.identity | {
            "version": lotnext_pyg.__version__,
            "counts": {
                "users": len(ids.users),
                "pois": len(ids.pois),
                "checkins": len(split.checkins),
                "fitted": len(fitted),
                "ranked_pois": result.model.num_pois,
            },
            "epochs": result.epochs,
            "seconds": {"train": result.seconds},
            "test": scored.metrics,
            "markov": scored.markov,
            "curve": result.curve,
        }
        return replace(run, metrics=metrics)


def _finished(folder: Path, resume: bool) -> dict[str, bytes] | None:
    """The files of a run that has nothing left to resume. Otherwise, make the folder ready to train in."""
    if resume and is_run(folder) and not (folder / CHECKPOINT).exists():
        return checked_files(folder)
    (folder / CHECKPOINT).parent.mkdir(parents=True, exist_ok=True)  # fail now, not after an epoch
    if not resume:
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return None
