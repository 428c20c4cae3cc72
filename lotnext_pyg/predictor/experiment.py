"""From a checked table to a trained, tested and saved run."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

import lotnext_pyg
from lotnext_pyg.data import protocols
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, Settings, model_name
from lotnext_pyg.predictor.changes import with_venues, without_history
from lotnext_pyg.predictor.folder import RunFolder
from lotnext_pyg.predictor.personal import find_personal
from lotnext_pyg.predictor.prepared import Prepared
from lotnext_pyg.predictor.run import CONTEXT, FITTED, TEST, Run
from lotnext_pyg.predictor.run_files import METRICS, run_from_files
from lotnext_pyg.predictor.scoring import held_out
from lotnext_pyg.training import Fit, fit
from lotnext_pyg.training.checkpoints import Checkpoints, require_same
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
    with_time: bool = False
    venues: Source | None = None  # a venue table, which the run takes in only once it has been tested

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result."""
        return {
            "model": model_name(self.kind),
            "model_version": self.kind.version,
            "protocol": self.data.split.protocol,
            "seed": self.seed,
            "refit": self.refit,
            "with_time": self.with_time,
            "fixed_epochs": self.epochs,
            "data_hash": self.data.split.digest,
            "ids_hash": self.data.ids.digest,
        }

    def run_in(
        self, path: Path, *, resume: bool, progress: bool = False, history: bool = True
    ) -> tuple[Run, bytes]:
        """Train with checkpoints, save, and return the run and its revision.

        Unless resumed, it replaces any.
        """
        folder = RunFolder(path)
        identity = self.identity | self.settings.to_json()
        if finished := on_writer(lambda: _finished(folder, resume)):
            require_same({"with_time": False} | json.loads(finished[0][METRICS]), self.identity, path)
            run = run_from_files(finished[0], path, self.device, self.kind)
            require_same(run.metrics | run.model.settings.to_json(), identity, path)
            if "ids_hash" not in run.metrics and run.ids.digest != self.data.ids.digest:
                require_same({"ids_hash": None}, identity, path)
            return run, finished[1]
        before = on_writer(folder.revision)
        run = self.run(progress, Checkpoints(path, identity))

        def save() -> bytes:
            saved = run if history else replace(without_history(run), erased=False)
            revision = folder.save(
                saved, overwrite=True, expected=before, advice="To replace it, go on with --resume"
            )
            folder.remove_checkpoint()
            return revision

        return run, on_writer(save)

    def run(self, progress: bool = False, checkpoints: Checkpoints | None = None) -> Run:
        result = fit(
            self.kind,
            self.settings,
            self.data.split,
            device=self.device,
            seed=self.seed,
            epochs=self.epochs,
            refit=self.refit,
            with_time=self.with_time,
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
        personal = find_personal(split.checkins, ids.pois, places)
        visits, until = fitted.visits(len(ids.pois)), float(fitted.time.max())
        run = Run(
            model=result.model,
            device=self.device,
            ids=ids,
            places=places.masked_fill(personal[:, None], torch.nan),
            personal=personal,
            visits=visits,
            venues=self.data.venues,
            history=split.checkins,
            part=part,
            whole=True,
            fitted_until=until,
            times=self.data.times,
            reading=self.data.reading,
            metrics={},
        )
        scored = held_out(run, self.with_time, shared_ranks)
        metrics = self.identity | {
            "version": lotnext_pyg.__version__,
            "counts": {
                "users": len(ids.users),
                "pois": len(ids.pois),
                "checkins": len(split.checkins),
                "fitted": len(fitted),
                "ranked_pois": result.model.num_pois,
            },
            "pretrained": result.model.starts_trained,
            "epochs": result.epochs,
            "seconds": {"train": result.seconds},
            "test": scored.metrics,
            "markov": scored.markov,
            "curve": result.curve,
        }
        run = replace(run, metrics=metrics)
        return run if self.venues is None else with_venues(run, self.venues)


def _finished(folder: RunFolder, resume: bool) -> tuple[dict[str, bytes], bytes] | None:
    """The files of a run that has nothing left to resume. Otherwise, make the folder ready to train in."""
    if resume and folder.has_run() and not folder.checkpoint.exists():
        return folder.read()
    if not resume:
        folder.remove_checkpoint()
    return None
