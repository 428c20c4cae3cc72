"""``NextPOI``, the one class that most programs need."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl
import torch

from lotnext_pyg.data import Stage
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.forking import require_own_threads
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.io.reader import read_places
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, model_class
from lotnext_pyg.models.base import note_ignored_time
from lotnext_pyg.models.registry import settings_for
from lotnext_pyg.predictor import evaluating, forgetting, updating
from lotnext_pyg.predictor.filters import Filters, PoiLists
from lotnext_pyg.predictor.fitting import Experiment
from lotnext_pyg.predictor.from_model import wrapped
from lotnext_pyg.predictor.predicting import suggest
from lotnext_pyg.predictor.prepared import Prepared, prepare
from lotnext_pyg.predictor.questions import Asking
from lotnext_pyg.predictor.run_folder import RunFolder
from lotnext_pyg.predictor.run_state import Run
from lotnext_pyg.training import Callback, choose_device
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
        self, model: str | type[Model] = "tailrank", *, device: str = "auto", **settings: Any
    ) -> None:
        self.kind = model_class(model)
        self.settings = settings_for(self.kind, settings)
        self.device = choose_device(device)
        self._run: Run | None = None
        self._is_new = False  # a model that was just fitted builds on no saved run, so may replace any
        self._revisions: dict[Path, bytes] = {}  # of each folder, when it was last read or written

    @property
    def is_fitted(self) -> bool:
        """Whether it was fitted or loaded, and so can predict."""
        return self._run is not None

    @property
    def run(self) -> Run:
        """The trained model, with its ids and check-ins."""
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
        protocol: str | None = None,
        *,
        validation: Source | None = None,
        test: Source | None = None,
        epochs: int | None = None,
        refit: bool = True,
        with_time: bool = False,
        limited_history: bool = False,
        venues: Source | None = None,
        seed: int = 0,
        min_poi_visits: int = 0,
        min_user_visits: int = 0,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        progress: bool = False,
        callbacks: Callback | Iterable[Callback] = (),
    ) -> Self:
        """Train, and score the protocol's test part once.

        Args:
            checkins: Anything that ``read_checkins`` takes, or what ``prepare`` returned.
            protocol: How they are split, by default ``"time"``; see ``docs/protocols.md``. ``"all"`` holds
                nothing out.
            validation: A given validation part.
            test: A given test part. That split then stands, and ``checkins`` is the training part.
            epochs: By default, validation chooses. With 0, a pretrained model only counts the check-ins.
            refit: Take in the validation part too, once it has served.
            with_time: Tell the model each target's time when it is validated and tested.
            limited_history: Under ``trajectory``, a test step reads only its user's fitted check-ins and
                its own trip.
            venues: A table of venues, as for ``update``. It plays no part in training or in the test.
            seed: On a CPU, one seed gives one result.
            min_poi_visits: First drop the POIs with fewer check-ins.
            min_user_visits: Then drop the users with fewer check-ins.
            out: A folder in which to keep checkpoints, and to save the run.
            resume: Go on from that folder's checkpoint.
            overwrite: Replace the run that is there.
            progress: Report each epoch on standard error.
            callbacks: Functions that are each given an ``Epoch`` when it ends, such as ``TensorBoard``.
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
        experiment = Experiment(
            data,
            self.kind,
            self.settings,
            self.device,
            seed=seed,
            epochs=epochs,
            refit=refit,
            with_time=with_time,
            limited_history=limited_history,
            venues=venues,
        )
        if venues is not None:  # so that a fault in it is found before the training
            conform_ids(read_places(venues, remembered=data.reading)["poi"], data.ids.pois)
        folder = None if out is None else Path(out)
        callbacks = [*callbacks] if isinstance(callbacks, Iterable) else [callbacks]
        outcome = experiment.run(folder, resume=resume, progress=progress, callbacks=callbacks)
        self._run = outcome.run
        if folder is not None:
            self._remember(folder, outcome.revision)
        self._is_new = True
        if with_time:
            note_ignored_time(self.run.model)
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

    def evaluate(
        self, checkins: Source | None = None, *, with_time: bool = False, limited_history: bool = False
    ) -> dict[str, Any]:
        """Metrics on later check-ins, or on the held-out part. ``"markov"`` holds the baseline's.

        Args:
            checkins: Those that are not later than the fitted ones are left out, and ``"left_out"`` counts
                them.
            with_time: Tell the model, and the baseline, each target's time.
            limited_history: On the held-out part under ``trajectory``, a step reads only its user's fitted
                check-ins and its own trip.
        """
        return self.score(checkins, with_time=with_time, limited_history=limited_history).summary

    def score(
        self, checkins: Source | None = None, *, with_time: bool = False, limited_history: bool = False
    ) -> evaluating.Evaluation:
        """As ``evaluate``, whose arguments it takes, but for each step.

        Returns:
            An object whose ``table`` has each target's ``user, time, poi, rank, probability``.
        """
        if with_time:
            note_ignored_time(self.run.model)
        if checkins is not None:
            if limited_history:
                raise InputError("A limited history is for the held-out trips, and not for later check-ins")
            return evaluating.later(self.run, checkins, with_time)
        evaluation = evaluating.held_out(self.run, with_time, limited_history)
        if len(evaluation.steps) == 0:
            raise InputError(
                "The run has no held-out check-ins: it was trained on all, updated since, or saved without "
                "its history. Give later check-ins to score"
            )
        return evaluation

    def predict(
        self,
        history: Source | None = None,
        *,
        users: Iterable[Any] | None = None,
        at: str | datetime | float | None = None,
        timezone: str | None = None,
        position: tuple[float, float] | None = None,
        accuracy_m: float | None = None,
        queries: Source | None = None,
        k: int = 10,
        candidates: PoiLists | None = None,
        exclude: PoiLists | None = None,
        categories: Iterable[str] | None = None,
        near: tuple[float, float] | None = None,
        radius_km: float | None = None,
        new_only: bool = False,
        exclude_current: bool = False,
        explain: bool = False,
    ) -> pl.DataFrame:
        """Each question's ``k`` likeliest next POIs: ``user, rank, poi, probability, lat, lon, known_user``.

        ``name`` and ``category`` follow where the run knows any, ``at`` if a time is asked, and ``query``,
        the question's row, if ``queries`` has positions.

        Args:
            history: Check-ins to read beside the saved ones. The run does not keep them.
            users: By default those of ``history``, or else all.
            at: If the user checks in at this time, where? It may not be before their last check-in.
            timezone: Where the asked times are local, as ``"Europe/Paris"``; by default, the run's zone.
            position: The user's ``(lat, lon)`` at that check-in: which place are they at?
            accuracy_m: How far off that position typically is; by default, 50 metres.
            queries: A table with a row for each question: ``user``, and any of ``at, lat, lon, accuracy_m``.
            k: The most POIs for each question.
            candidates: Suggest only these POIs: one list for all, a mapping from each user to theirs, or a
                table of ``user`` and ``poi``.
            exclude: Never suggest these, given in the same ways.
            categories: Suggest only POIs of these categories.
            near: The ``(lat, lon)`` that ``radius_km`` is measured from; by default the position, or else
                each user's last place.
            radius_km: Suggest only POIs within this distance.
            new_only: Suggest only POIs that the user has not visited.
            exclude_current: Never suggest the place of the user's last check-in.
            explain: Add ``evidence``, in plain words. It needs the ``tailrank`` model.
        """
        run = self.run
        asking = Asking(
            users=users, at=at, timezone=timezone, position=position, accuracy_m=accuracy_m, queries=queries
        )
        filters = Filters(
            candidates=candidates,
            exclude=exclude,
            categories=categories,
            near=near,
            radius_km=radius_km,
            new_only=new_only,
            exclude_current=exclude_current,
        )
        return suggest(run, history, asking, k, filters, explain)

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

    def update(self, checkins: Source | None = None, *, venues: Source | None = None) -> Self:
        """Take in new check-ins or venues, with no training.

        ``docs/runs.md`` says what each model makes of them.

        Args:
            checkins: Anything that ``read_checkins`` takes.
            venues: A table of ``poi``, and any of ``lat, lon, name, category, closed``. Its venues are added,
                moved, renamed, closed or opened again. Others stay as they are.
        """
        if checkins is None and venues is None:
            raise InputError("Give check-ins or venues to update with")

        def change(run: Run) -> Run:
            run = run if venues is None else updating.with_venues(run, venues)
            return run if checkins is None else updating.updated(run, checkins)

        return self._change(change)

    def forget(self, users: Iterable[Any]) -> Self:
        """Remove some users' ids, check-ins, counts and vectors. What shared weights learned stays.

        Args:
            users: Their ids.
        """
        return self._change(forgetting.without_users, users)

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
            run = self.run
            expected = None if self._is_new else self._revisions.get(Path(path).resolve())
        if history is None and not run.keeps_history and len(run.history):
            message = (
                "This run stores no check-ins, so those added since are not saved. Pass history=True to "
                "store them"
            )
            warnings.warn(message, InputWarning, 2)
        keeps_history = run.keeps_history if history is None else history
        run = replace(run, keeps_history=True) if keeps_history else forgetting.without_history(run)
        advice = "Load it again, or make the change inside NextPOI.editing"
        self._remember(path, RunFolder(path).save(run, overwrite=overwrite, expected=expected, advice=advice))

    def _change(self, change: Callable[..., Run], *arguments: Any) -> Self:
        with _CHANGING:
            self._run = change(self.run, *arguments)
            self._is_new = False
        return self

    def _remember(self, path: str | os.PathLike[str], revision: bytes) -> None:
        # A new mapping, so that a copy of this object keeps its own.
        self._revisions = self._revisions | {Path(path).resolve(): revision}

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
        return self._change(forgetting.without_history)
