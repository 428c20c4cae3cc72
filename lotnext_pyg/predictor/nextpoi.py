"""``NextPOI``, the one class that most programs need."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl
import torch

from lotnext_pyg.data import Stage
from lotnext_pyg.errors import InputError
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, model_class
from lotnext_pyg.predictor import changes, scoring
from lotnext_pyg.predictor.experiment import Experiment
from lotnext_pyg.predictor.filters import Filters
from lotnext_pyg.predictor.folder import load_run, require_free, save_run
from lotnext_pyg.predictor.prepared import Prepared, prepare
from lotnext_pyg.predictor.run import Run
from lotnext_pyg.predictor.suggest import suggest
from lotnext_pyg.predictor.wrapping import wrapped
from lotnext_pyg.training import choose_device
from lotnext_pyg.training.distributed import on_writer

_CHANGING = threading.Lock()  # or one of two updates at once would be lost


class NextPOI:
    """Predicts where each user checks in next. Threads may share one.

    Check-ins are anything that ``read_checkins`` takes. Call that first if a file needs options.

    Args:
        model: A model's name, ``package.module:Class``, or the class.
        device: ``"auto"`` is CUDA when present, and otherwise the CPU.
        settings: Any of the model's settings.
    """

    def __init__(
        self, model: str | type[Model] = "lotnext", *, device: str = "auto", **settings: Any
    ) -> None:
        self.kind = model_class(model)
        self.settings = self.kind.settings_class.of(settings)
        self.device = choose_device(device)
        self._run: Run | None = None

    @property
    def run(self) -> Run:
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
            on_writer(lambda: require_free(out, resume or overwrite))
        data = prepare(
            checkins,
            protocol,
            validation=validation,
            test=test,
            min_poi_visits=min_poi_visits,
            min_user_visits=min_user_visits,
        )
        experiment = Experiment(data, self.kind, self.settings, self.device, seed, epochs, refit)
        self._run = (
            experiment.run(progress)
            if out is None
            else experiment.run_in(Path(out), resume=resume, progress=progress)
        )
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
        device = next((values.device for values in model.state_dict().values()), torch.device("cpu"))
        return cls._of(wrapped(model, data, stage, device, epochs, seed))

    @classmethod
    def _of(cls, run: Run) -> Self:
        predictor = cls(type(run.model), device=str(run.device))
        predictor.settings = run.model.settings
        predictor._run = run
        return predictor

    def evaluate(self, checkins: Source | None = None) -> dict[str, Any]:
        """Metrics on later check-ins, or on the held-out part. ``"markov"`` holds the baseline's."""
        scored = self.score(checkins)
        return scored.metrics | {"markov": scored.markov}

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
        with _CHANGING:
            self._run = changes.updated(self.run, checkins)
        return self

    def forget(self, users: Iterable[Any]) -> Self:
        """Remove these users' ids, check-ins, counts and vectors. What shared weights learned stays."""
        with _CHANGING:
            self._run = changes.without_users(self.run, users)
        return self

    @staticmethod
    def check_output(path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Raise now what ``save`` would raise about this folder, so that no training is wasted."""
        require_free(path, overwrite)

    def save(self, path: str | os.PathLike[str], *, history: bool = True, overwrite: bool = False) -> None:
        """Write the run to a folder. Unless ``history`` is false, it holds people's location histories."""
        save_run(self.run if history else changes.without_history(self.run), path, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        return cls._of(load_run(path, choose_device(device)))
