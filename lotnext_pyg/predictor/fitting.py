"""From a checked table to a trained, tested and saved run."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

import lotnext_pyg
from lotnext_pyg.data.trips import require_trips
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, Settings, model_name
from lotnext_pyg.predictor.evaluating import Evaluation, held_out
from lotnext_pyg.predictor.forgetting import without_history
from lotnext_pyg.predictor.personal_pois import find_personal
from lotnext_pyg.predictor.prepared import Prepared
from lotnext_pyg.predictor.run_files import METRICS, run_from_files
from lotnext_pyg.predictor.run_folder import RunFolder
from lotnext_pyg.predictor.run_state import Run, RunPart
from lotnext_pyg.predictor.updating import with_venues
from lotnext_pyg.training import Callback, Fit, fit
from lotnext_pyg.training.checkpoints import Checkpoints, require_same
from lotnext_pyg.training.distributed import on_writer, shared_ranks


class Outcome(NamedTuple):
    """What an experiment gives."""

    run: Run
    test: Evaluation
    revision: bytes = b""  # of the folder that it was saved in


@dataclass(frozen=True)
class Experiment:
    """One model, on one split, with one seed. The options are those of ``NextPOI.fit``."""

    data: Prepared
    kind: type[Model]
    settings: Settings
    device: torch.device
    _: KW_ONLY
    seed: int = 0
    epochs: int | None = None
    refit: bool = True
    with_time: bool = False
    limited_history: bool = False
    venues: Source | None = None  # a venue table, which the run takes in only once it has been tested
    top: int = 1  # above 1, testing also finds each step's best POIs

    def __post_init__(self) -> None:
        if self.limited_history:
            require_trips(self.data.split.protocol)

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
            "limited_history": self.limited_history,
            "fixed_epochs": self.epochs,
            "data_hash": self.data.split.digest,
            "ids_hash": self.data.ids.digest,
        }

    def run(
        self,
        out: Path | None = None,
        *,
        resume: bool = False,
        history: bool = True,
        progress: bool = False,
        callbacks: Sequence[Callback] = (),
    ) -> Outcome:
        """Train and test. With a folder, keep checkpoints there, and save the run over any that it has.

        Args:
            out: That folder.
            resume: Go on from its checkpoint, or open its run if training has ended.
            history: Whether the saved run has the check-ins.
            progress: Report each epoch on standard error.
            callbacks: Functions that are given each epoch.
        """
        if out is not None:
            folder = RunFolder(out)
            if finished := on_writer(lambda: _finished(folder, resume)):
                return self._reopened(out, *finished)
            revision_before = on_writer(folder.revision)
        trained = fit(
            self.kind,
            self.settings,
            self.data.split,
            device=self.device,
            seed=self.seed,
            epochs=self.epochs,
            refit=self.refit,
            with_time=self.with_time,
            progress=progress,
            callbacks=callbacks,
            checkpoints=None if out is None else Checkpoints(out, self.identity | self.settings.to_json()),
        )
        outcome = self.tested(trained)
        if out is None:
            return outcome

        def save() -> bytes:
            saved = outcome.run if history else replace(without_history(outcome.run), erased=False)
            advice = "To replace it, go on with --resume"
            revision = folder.save(saved, overwrite=True, expected=revision_before, advice=advice)
            folder.remove_checkpoint()
            return revision

        return outcome._replace(revision=on_writer(save))

    def _reopened(self, out: Path, files: dict[str, bytes], revision: bytes) -> Outcome:
        """A saved run, if it is this experiment's."""
        before_these_options = {"with_time": False, "limited_history": False}
        require_same(before_these_options | json.loads(files[METRICS]), self.identity, out)
        run = run_from_files(files, out, self.device, self.kind)
        chosen = run.metrics.get("chosen_settings", {})
        left_open = {name: chosen[name] for name in self.settings.ranking_choices() if name in chosen}
        require_same(run.model.settings.to_json(), self.settings.to_json() | left_open, out)
        if "ids_hash" not in run.metrics and run.ids.digest != self.data.ids.digest:
            require_same({"ids_hash": None}, self.identity, out)
        return Outcome(run, self._test_of(run), revision)

    def _test_of(self, run: Run) -> Evaluation:
        test = held_out(run, self.with_time, self.limited_history)
        return replace(test, ranker=shared_ranks, top=self.top)

    def tested(self, trained: Fit) -> Outcome:
        """The run of a trained model, with its figures on the test part."""
        split = self.data.split
        ids = self.data.ids
        fitted = trained.stage.fitted
        part = torch.full_like(split.part, RunPart.CONTEXT)
        if split.opens_trip is not None:
            part[split.opens_trip] = RunPart.TRIP_START
        part[split.is_fitted(self.refit)] = RunPart.FITTED
        part[split.is_tested(self.refit)] = RunPart.TEST
        positions = fitted.poi_positions(len(ids.pois))
        positions = positions.where(positions.isfinite(), split.checkins.poi_positions(len(ids.pois)))
        personal = find_personal(split.checkins, ids.pois, positions)
        run = Run(
            model=trained.model,
            device=self.device,
            ids=ids,
            positions=positions.masked_fill(personal[:, None], torch.nan),
            personal=personal,
            visits=fitted.visits(len(ids.pois)),
            venues=self.data.venues,
            history=split.checkins,
            part=part,
            whole=True,
            fitted_until=float(fitted.time.max()),
            times=self.data.times,
            reading=self.data.reading,
            metrics=self.identity,
        )
        test = self._test_of(run)
        metrics = self.identity | {
            "version": lotnext_pyg.__version__,
            "counts": {
                "users": len(ids.users),
                "pois": len(ids.pois),
                "checkins": len(split.checkins),
                "fitted": len(fitted),
                "ranked_pois": trained.model.num_pois,
            },
            "pretrained": trained.model.starts_trained,
            "epochs": trained.epochs,
            "chosen_settings": trained.chosen_settings,
            "seconds": {"train": trained.seconds},
            "test": test.metrics,
            "markov": test.markov,
            "curve": trained.curve,
        }
        run = replace(run, metrics=metrics)
        return Outcome(run if self.venues is None else with_venues(run, self.venues), test)


def _finished(folder: RunFolder, resume: bool) -> tuple[dict[str, bytes], bytes] | None:
    """The files of a run that has nothing left to resume. Otherwise, make the folder ready to train in."""
    if resume and folder.has_run() and not folder.checkpoint.exists():
        return folder.read()
    if not resume:
        folder.remove_checkpoint()
    return None
