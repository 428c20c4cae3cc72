"""The test that every model must pass, inside the package or outside."""

from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch

from lotnext_pyg.models import Model
from lotnext_pyg.predictor import NextPOI
from lotnext_pyg.predictor.run import Run
from lotnext_pyg.predictor.scoring import held_out

_USERS, _POIS, _CHECKINS, _FAVORITES = 12, 60, 101, 3
_CHANCE = sum(1 / rank for rank in range(1, _POIS + 1)) / _POIS


def check_model(model: str | type[Model], *, epochs: int = 20, device: str = "cpu", **settings: Any) -> None:
    """Train the model on small made-up data, and raise an ``AssertionError`` that names any fault.

    It must learn a planted pattern; score at chance on random visits; never read a later check-in or the
    target's time, place or category; score a step alike in any batch; give one result for one seed on a CPU;
    serve a new user and POI; and predict the same once saved and loaded.
    """

    def trained(table: pl.DataFrame, epochs: int) -> NextPOI:
        return NextPOI(model, device=device, **settings).fit(table, "paper", epochs=epochs)

    table = _visits(planted=True)
    predictor = trained(table, epochs)
    _check_causal(predictor.run)
    _check_batches(predictor.run)
    mrr = predictor.metrics["test"]["mrr"]
    _require(
        mrr > 2 * _CHANCE, f"did not learn a planted pattern: MRR {mrr:.3f}, where chance is {_CHANCE:.3f}"
    )
    random = [trained(_visits(planted=False), min(epochs, 3)) for _ in range(2)]
    mrr = random[0].metrics["test"]["mrr"]
    _require(
        mrr < 1.6 * _CHANCE, f"has MRR {mrr:.3f} on random visits, where chance is {_CHANCE:.3f}: it leaks"
    )
    _require(
        device != "cpu" or random[0].predict().equals(random[1].predict()), "gives two results for one seed"
    )
    _check_serving(predictor, table, device)


def _require(holds: bool | torch.Tensor, fault: str) -> None:
    if not holds:
        raise AssertionError(f"The model {fault}")


def _visits(planted: bool) -> pl.DataFrame:
    """If planted, each user mostly goes round three POIs, which some others share."""
    random = np.random.default_rng(0)
    user, nth = np.arange(_USERS).repeat(_CHECKINS), np.tile(np.arange(_CHECKINS), _USERS)
    poi = random.integers(_POIS, size=len(user))
    if planted:
        poi = np.where(random.random(len(user)) < 0.85, user % 4 * _FAVORITES + nth % _FAVORITES, poi)
    lat, lon = (np.array([48.8, 2.3]) + 0.05 * random.random((_POIS, 2)))[poi].T
    time = 1_700_000_000 + 8 * 3600 * nth + random.integers(4 * 3600, size=len(user))
    return pl.DataFrame({"user": user, "poi": poi, "time": time, "lat": lat, "lon": lon, "category": poi % 5})


@torch.no_grad()
def _check_causal(run: Run) -> None:
    history = run.on_device
    for back in (1, 7, 19):
        cut = history.last_row - back
        later, steps = history.rows > cut, (history.rows == cut).nonzero()[:, 0]
        changed = replace(
            history,
            poi=(history.poi + later * (1 + history.rows % 7)) % run.model.num_pois,
            time=history.time + 4e5 * later,
            position=history.position + later[:, None],
            category=history.category + later,
        )
        before, after = (run.model.scores(rows, steps).dense(slice(None)) for rows in (history, changed))
        _require(
            before.allclose(after, 1e-5, 1e-5), "looks ahead: changing later check-ins changed its scores"
        )


@torch.no_grad()
def _check_batches(run: Run) -> None:
    steps = held_out(run).steps[:30].to(run.device)
    scores = run.model.scores(run.on_device, steps)
    together = scores.dense(slice(None))
    alone = torch.cat(
        [run.model.scores(run.on_device, step).dense(slice(None)) for step in steps[::6].split(1)]
    )
    _require(together[::6].allclose(alone, 1e-3, 1e-3), "lets the steps of a batch affect each other")
    values, pois = scores.topk(5)
    _require(
        values.allclose(together.topk(5).values, 1e-4, 1e-4)
        and values[:, 0].allclose(scores.at(pois[:, 0]), 1e-4, 1e-4)
        and scores.logsumexp().allclose(together.logsumexp(1), 1e-4, 1e-4),
        "has scores whose topk, at, logsumexp and dense disagree",
    )


def _check_serving(predictor: NextPOI, table: pl.DataFrame, device: str) -> None:
    stranger = table.tail(2).with_columns(user=-1, poi=pl.Series([0, -1]), lat=None, lon=None, category=99)
    for rows in (stranger.head(1), stranger):
        _require(len(predictor.predict(rows, k=3)) == 3, "has no answer for a new user")
    with TemporaryDirectory() as folder:
        predictor.save(f"{folder}/run")
        loaded = NextPOI.load(f"{folder}/run", device=device)
        before, after = (one.predict()["probability"] for one in (predictor, loaded))
        _require(
            np.allclose(before, after, 1e-4),
            "predicts differently once saved and loaded. Keep all its state in parameters and buffers",
        )
        loaded.forget([0]).save(f"{folder}/bare", history=False)
        bare = NextPOI.load(f"{folder}/bare", device=device)
        _require(len(bare.predict(table.tail(5), k=3)) == 3, "has no answer once saved without its history")
