"""``NextPOI``: fit, predict, save and load, in the caller's own ids."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any, Self

import polars as pl
import torch

import lotnext_pyg
from lotnext_pyg.data import Split, Stage
from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation import evaluate, step_batches
from lotnext_pyg.io import read_checkins
from lotnext_pyg.io.encoding import encode, split_table
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, model_class, model_name
from lotnext_pyg.run import Run, load_run, save_run
from lotnext_pyg.training import choose_device, fit


class NextPOI:
    """Predicts where each user checks in next.

    Args:
        model: A model's name, ``package.module:Class``, or the class.
        device: ``"auto"`` is CUDA when present, and otherwise the CPU.
        settings: Any of the model's settings.
    """

    def __init__(
        self, model: str | type[Model] = "lotnext", *, device: str = "auto", **settings: Any
    ) -> None:
        self.kind = model_class(model) if isinstance(model, str) else model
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
        """What ``metrics.json`` holds."""
        return self.run.metrics

    def fit(
        self,
        checkins: Source,
        protocol: str = "time",
        *,
        epochs: int | None = None,
        refit: bool = True,
        seed: int = 0,
        min_poi_visits: int = 0,
        min_user_visits: int = 0,
        progress: bool = False,
    ) -> Self:
        """Train, and score the protocol's test part once."""
        split, table, ids = split_table(
            read_checkins(checkins), protocol, min_poi_visits=min_poi_visits, min_user_visits=min_user_visits
        )
        fitted = fit(
            self.kind,
            self.settings,
            split,
            device=self.device,
            seed=seed,
            epochs=epochs,
            refit=refit,
            progress=progress,
        )
        model = fitted.model
        test = Stage(fitted.stage.fitted, model.num_pois, split.checkins, split.test.steps)
        metrics = {
            "model": model_name(self.kind),
            "protocol": protocol,
            "seed": seed,
            "refit": refit,
            "version": lotnext_pyg.__version__,
            "data_hash": _data_hash(split),
            "counts": {
                "users": len(ids.users),
                "pois": len(ids.pois),
                "checkins": len(table),
                "fitted": len(test.fitted),
                "ranked_pois": model.num_pois,
            },
            "epochs": fitted.epochs,
            "seconds": {"train": fitted.seconds},
            "test": evaluate(model, test.to(self.device)),
            "markov": evaluate(_markov(test), test),
            "curve": fitted.curve,
        }
        history = table.with_columns(part=split.part.numpy())
        places = history.sort("part", "time").group_by("poi").agg(pl.col("lat", "lon").drop_nulls().first())
        catalogue = ids.pois[: model.num_pois].to_frame().join(places, "poi", "left", maintain_order="left")
        self._run = Run(model, ids.users[: model.num_users], catalogue, history, metrics)
        return self

    @torch.no_grad()
    def predict(
        self, history: Source | None = None, *, users: Sequence[Any] | None = None, k: int = 10
    ) -> pl.DataFrame:
        """Each user's ``k`` likeliest next POIs, after their saved check-ins and any in ``history``.

        The users are ``users``, or else those of ``history``, or else all.
        """
        if k < 1:
            raise InputError(f"k must be at least 1, not {k}")
        run = self.run
        table = run.history.drop("part")
        wanted = table["user"]
        if history is not None:
            recent = read_checkins(history).cast({"user": run.users.dtype, "poi": run.catalogue["poi"].dtype})
            wanted = recent["user"]
            recent = recent.unique(["user", "time", "poi"], maintain_order=True).join(
                table, ["user", "time", "poi"], "anti", maintain_order="left"
            )
            table = pl.concat([table, recent], how="diagonal_relaxed")
        if users is not None:
            wanted = pl.Series("user", users).cast(run.users.dtype)
        table = table.filter(pl.col("user").is_in(wanted.unique().implode())).sort(
            "time", maintain_order=True
        )
        if len(absent := wanted.filter(~wanted.is_in(table["user"].unique().implode()))) or table.is_empty():
            raise InputError(
                f"No check-in is known for the users {absent.head(5).to_list()}: pass some as history"
            )
        ids = run.ids.extended(table)
        checkins = encode(table, ids)[0].to(self.device)
        steps, k = checkins.last_row.unique_consecutive(), min(k, run.model.num_pois)
        pois, probabilities = [], []
        for _, scores in step_batches(run.model, checkins, steps):
            values, best = scores.topk(k)
            pois.append(best.flatten())
            probabilities.append((values - scores.logsumexp()[:, None]).exp().flatten())
        user = checkins.user[steps].repeat_interleave(k).cpu().numpy()
        return run.catalogue[torch.cat(pois).cpu().numpy()].select(
            ids.users.gather(user),
            (pl.int_range(pl.len()) % k + 1).alias("rank"),
            "poi",
            pl.Series("probability", torch.cat(probabilities).double().cpu().numpy()),
            "lat",
            "lon",
            pl.Series("known_user", user < len(run.users)),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run to a new folder. It holds the users' location histories."""
        save_run(self.run, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        run = load_run(path)
        loaded = cls(type(run.model), device=device)
        loaded.settings, loaded._run = run.model.settings, run
        run.model.to(loaded.device)
        return loaded


def _markov(stage: Stage) -> Model:
    baseline = model_class("markov")(stage.fitted.num_users, stage.num_pois)
    baseline.observe(stage.fitted)
    return baseline


def _data_hash(split: Split) -> str:
    digest = hashlib.sha256()
    for column in (*split.checkins.columns().values(), split.part):
        digest.update(column.contiguous().numpy().data)
    return digest.hexdigest()
