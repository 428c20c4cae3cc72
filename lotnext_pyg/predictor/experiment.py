"""From a checked table to a trained, tested and saved run."""

import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

import lotnext_pyg
from lotnext_pyg.data import Split, protocols
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.files import remove_scratch
from lotnext_pyg.io import read_checkins
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.encoding import Ids, split_table
from lotnext_pyg.io.parts import join_parts
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, Settings, model_name
from lotnext_pyg.predictor.folder import checked_files, is_run, open_run, save_run
from lotnext_pyg.predictor.run import CONTEXT, FITTED, TEST, Run
from lotnext_pyg.predictor.scoring import held_out
from lotnext_pyg.training import fit
from lotnext_pyg.training.checkpoints import CHECKPOINT, Checkpoints, require_same
from lotnext_pyg.training.distributed import on_writer, shared_ranks


@dataclass(frozen=True)
class Prepared:
    """One split, on which any number of models can be trained."""

    split: Split
    ids: Ids
    times: TimeConvention

    @classmethod
    def of(
        cls,
        checkins: "Source | Prepared",
        protocol: str = "time",
        *,
        validation: Source | None = None,
        test: Source | None = None,
        min_poi_visits: int = 0,
        min_user_visits: int = 0,
    ) -> "Prepared":
        """What is already prepared stays as it is."""
        if isinstance(checkins, Prepared):
            return checkins
        table = read_checkins(checkins)
        if test is not None:
            zone = TimeConvention.of(table).timezone
            middle = None if validation is None else read_checkins(validation, timezone=zone)
            table = join_parts(table, middle, read_checkins(test, timezone=zone))
        elif validation is not None:
            raise InputError("A validation part needs a test part too: give --test")
        if table["lat"].count() == 0:
            message = (
                "No check-in has coordinates, so no distance is used. To name them: --columns lat=A,lon=B"
            )
            warnings.warn(message, InputWarning, 3)
        return cls(
            *split_table(table, protocol, min_poi_visits=min_poi_visits, min_user_visits=min_user_visits),
            TimeConvention.of(table),
        )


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
        split, ids = self.data.split, self.data.ids
        result = fit(
            self.kind,
            self.settings,
            split,
            device=self.device,
            seed=self.seed,
            epochs=self.epochs,
            refit=self.refit,
            progress=progress,
            checkpoints=checkpoints,
        )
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
