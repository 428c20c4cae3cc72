"""``NextPOI``, the one class that most programs need."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl
import torch

from lotnext_pyg.data import Stage
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.forking import require_own_threads
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, model_class
from lotnext_pyg.predictor import changes, scoring
from lotnext_pyg.predictor.experiment import Experiment
from lotnext_pyg.predictor.filters import Filters
from lotnext_pyg.predictor.folder import RunFolder
from lotnext_pyg.predictor.prepared import Prepared, prepare
from lotnext_pyg.predictor.run import Run
from lotnext_pyg.predictor.suggest import suggest
from lotnext_pyg.predictor.wrapping import wrapped
from lotnext_pyg.training import choose_device
from lotnext_pyg.training.distributed import on_writer

_CHANGING = threading.Lock()  # or one of two updates at once would be lost


class NextPOI:
    """Predicts where each user checks in next. Threads may share one.

    Check-ins are anything that ``read_checkins`` takes. Call that first if a file needs options: a model
    that is fitted on its result reads later files in the same way.

    Args:
        model: A model's name, ``package.module:Class``, or the class.
        device: ``"auto"`` is a usable CUDA card, and otherwise the CPU.
        settings: Any of the model's settings.
    """

    def __init__(
        self, model: str | type[Model] = "lotnext", *, device: str = "auto", **settings: Any
    ) -> None:
        self.kind = model_class(model)
        self.settings = self.kind.settings_class.of(settings)
        self.device = choose_device(device)
        self._run: Run | None = None
        self._is_new = False  # a model that was just fitted builds on no saved run, so may replace any
        self._revisions: dict[Path, bytes] = {}  # of each folder, when it was last read or written

    @property
    def run(self) -> Run:
        require_own_threads()
        if self._run is None:
            raise InputError("The model has not been fitted: call fit, or NextPOI.load")
        return self._run

    @property
    def metrics(self) -> dict[str, Any]:
        """What ``metrics.json`` holds: the record of training and of its one test."""
        return self.run.metrics

    def fit(
        self,
        checkins: Source | Prepared,
        protocol: str = "time",
        *,
        validation: Source | None = None,
        test: Source | None = None,
        epochs: int | None = None,
        refit: bool = True,
        seed: int = 0,
        min_poi_visits: int = 0,
        min_user_visits: int = 0,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        progress: bool = False,
    ) -> Self:
        """Train, and score the protocol's test part once. ``protocol="all"`` holds nothing out.

        With ``test``, and perhaps ``validation``, that split stands and ``checkins`` is the training part.
        With ``out``, keep checkpoints in that folder and save the run there. ``resume`` goes on from them.
        """
        if resume and (out is None or overwrite):
            raise InputError("resume needs the run's folder as out, and cannot go with overwrite")
        if out is not None:
            on_writer(lambda: RunFolder(out).require_free(resume or overwrite))
        data = prepare(
            checkins,
            protocol,
            validation=validation,
            test=test,
            min_poi_visits=min_poi_visits,
            min_user_visits=min_user_visits,
        )
        experiment = Experiment(data, self.kind, self.settings, self.device, seed, epochs, refit)
        if out is None:
            self._run = experiment.run(progress)
        else:
            self._run, revision = experiment.run_in(Path(out), resume=resume, progress=progress)
            self._remember(out, revision)
        self._is_new = True
        return self

    @classmethod
    def from_model(
        cls, model: Model, data: Prepared, stage: Stage, *, epochs: int = 0, seed: int = 0
    ) -> Self:
        """Wrap a copy of a model that your own loop trained, and score the test part once.

        Args:
            model: The trained model. The copy stays on its device.
            data: What ``prepare`` returned.
            stage: The stage whose ``fitted`` check-ins it learned from: ``data.split.test``, or
                ``data.split.validation`` if it never saw the validation part.
            epochs: Only for the run's record.
            seed: Only for the run's record.
        """
        require_own_threads()
        device = next(
            (values.device for values in (*model.parameters(), *model.buffers())), torch.device("cpu")
        )
        return cls._of(wrapped(model, data, stage, device, epochs, seed))

    @classmethod
    def _of(cls, run: Run) -> Self:
        predictor = cls(type(run.model), device=str(run.device))
        predictor.settings = run.model.settings
        predictor._run = run
        return predictor

    def evaluate(self, checkins: Source | None = None) -> dict[str, Any]:
        """Metrics on later check-ins, or on the held-out part. ``"markov"`` holds the baseline's.

        Check-ins that are not later than the fitted ones are left out, and ``"left_out"`` then counts them.
        """
        return self.score(checkins).summary

    def score(self, checkins: Source | None = None) -> scoring.Scored:
        """As ``evaluate``. The result's ``table`` has each prediction's ``user, time, poi, rank``."""
        if checkins is not None:
            return scoring.later(self.run, checkins)
        scored = scoring.held_out(self.run)
        if len(scored.steps) == 0:
            raise InputError(
                "The run has no held-out check-ins: it was trained on all, updated since, or saved without "
                "its history. Give later check-ins to score"
            )
        return scored

    def predict(
        self,
        history: Source | None = None,
        *,
        users: Iterable[Any] | None = None,
        k: int = 10,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        near: tuple[float, float] | None = None,
        radius_km: float | None = None,
        new_only: bool = False,
        explain: bool = False,
    ) -> pl.DataFrame:
        """Each user's ``k`` likeliest next POIs: ``user, rank, poi, probability, lat, lon, known_user``.

        Filters apply before the top ``k``, and change no ``probability``: that is always over all POIs.

        Args:
            history: Check-ins to read beside the saved ones. The run does not keep them.
            users: By default those of ``history``, or else all.
            candidates: Suggest only these POIs.
            exclude: Never suggest these.
            near: The ``(lat, lon)`` that ``radius_km`` is measured from; by default each user's last place.
            radius_km: Suggest only POIs within this distance.
            new_only: Suggest only POIs that the user has not visited.
            explain: Add ``evidence``, in plain words. It needs the ``tailrank`` model.
        """
        filters = Filters(
            candidates=candidates, exclude=exclude, near=near, radius_km=radius_km, new_only=new_only
        )
        return suggest(self.run, history, users, k, filters, explain)

    @torch.no_grad()
    def embeddings(self, of: Literal["user", "poi"]) -> pl.DataFrame:
        """The learned vectors, in your own ids.

        Args:
            of: ``"user"`` or ``"poi"``. The model needs the method ``embed_users`` or ``embed_pois``.

        Returns:
            A row for each fitted user or POI, with its id and an ``embedding`` column of arrays.
        """
        if of not in ("user", "poi"):
            raise InputError(f"Embeddings are of 'user' or 'poi', not {of!r}")
        run = self.run
        if not hasattr(run.model, f"embed_{of}s"):
            raise InputError(f"{type(run.model).__name__} has no embed_{of}s method. The lotnext model has")
        vectors = getattr(run.model, f"embed_{of}s")().detach().cpu().clone().numpy()
        ids = run.ids.users if of == "user" else run.ids.pois
        return pl.DataFrame({of: ids[: len(vectors)], "embedding": vectors}).drop_nulls(of)

    def update(self, checkins: Source) -> Self:
        """Take in new check-ins with no training. ``docs/runs.md`` says what each model makes of them."""
        return self._change(changes.updated, checkins)

    def forget(self, users: Iterable[Any]) -> Self:
        """Remove these users' ids, check-ins, counts and vectors. What shared weights learned stays."""
        return self._change(changes.without_users, users)

    @staticmethod
    def check_output(path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Raise now what ``save`` would raise about this folder, so that no training is wasted."""
        RunFolder(path).require_free(overwrite)

    def save(
        self, path: str | os.PathLike[str], *, history: bool | None = None, overwrite: bool = False
    ) -> None:
        """Write the run to a folder, in one step. Other files there stay as they are.

        Args:
            path: A new folder, or with ``overwrite`` that of a run. If this object read or wrote that run,
                and something else has changed it since, saving is an error.
            history: Whether to store people's check-ins. By default it does, unless the run was once saved
                without them.
            overwrite: Replace the run that is there.
        """
        with _CHANGING:
            run, expected = self.run, None if self._is_new else self._revisions.get(Path(path).resolve())
        if history is None and not run.keeps_history and len(run.history):
            message = (
                "This run stores no check-ins, so those added since are not saved. Pass history=True to "
                "store them"
            )
            warnings.warn(message, InputWarning, 2)
        keeps_history = run.keeps_history if history is None else history
        run = replace(run, keeps_history=True) if keeps_history else changes.without_history(run)
        advice = "Load it again, or make the change inside NextPOI.editing"
        self._remember(path, RunFolder(path).save(run, overwrite=overwrite, expected=expected, advice=advice))

    def _change(self, change: Callable[..., Run], *arguments: Any) -> Self:
        with _CHANGING:
            self._run = change(self.run, *arguments)
            self._is_new = False
        return self

    def _remember(self, path: str | os.PathLike[str], revision: bytes) -> None:
        self._revisions = self._revisions | {
            Path(path).resolve(): revision
        }  # a copy of this object keeps its own

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: str = "auto", model: str | type[Model] | None = None
    ) -> Self:
        """Open a saved run.

        Args:
            path: Its folder.
            device: Where the model runs.
            model: The class of a model from outside the package, or ``package.module:Class``. A run never
                imports code by itself.
        """
        require_own_threads()
        run, revision = RunFolder(path).load(choose_device(device), model)
        loaded = cls._of(run)
        loaded._remember(path, revision)
        return loaded

    @classmethod
    @contextmanager
    def editing(
        cls, path: str | os.PathLike[str], *, device: str = "cpu", model: str | type[Model] | None = None
    ) -> Iterator[Self]:
        """Load a run, yield it, and save it if it changed. Other writers wait meanwhile; readers do not.

        The arguments are those of ``load``.
        """
        with RunFolder(path).locked():
            loaded = cls.load(path, device=device, model=model)
            before = loaded.run
            yield loaded
            if loaded.run is not before:
                loaded.save(path, overwrite=True)

    def forget_history(self) -> Self:
        """Remove everyone's check-ins, as ``save(history=False)`` does for the saved copy."""
        return self._change(changes.without_history)
