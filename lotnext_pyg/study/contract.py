"""The test that every model must pass, inside the package or outside."""

from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch

from lotnext_pyg.models import Model
from lotnext_pyg.models.state import observed_state
from lotnext_pyg.predictor import NextPOI
from lotnext_pyg.predictor.evaluating import held_out
from lotnext_pyg.predictor.run_state import Run, RunPart
from lotnext_pyg.study.training_checks import trains_as_it_evaluates, untrained_parameters
from lotnext_pyg.training.checkpoints import tensor_bytes

_USERS = 12
_POIS = 60
_CHECKINS = 101
_FAVORITES = 3
_CHANCE = sum(1 / rank for rank in range(1, _POIS + 1)) / _POIS


def check_model(model: str | type[Model], *, epochs: int = 20, device: str = "cpu", **settings: Any) -> None:
    """Train the model on small made-up data, and raise an ``AssertionError`` that names any fault.

    It must learn a planted pattern, and score at chance on random visits. Every parameter must get a
    gradient, and with dropout off, training must compute what evaluation does. A step's scores must not
    depend on later check-ins, on how many there are, or on the other steps of its batch. One seed must give
    the same weights on a CPU. It must serve a new user and POI, and predict the same once saved and loaded.

    Args:
        model: A model's name, ``package.module:Class``, or the class.
        epochs: How long it gets to learn the pattern.
        device: Where to run it.
        settings: Any of the model's settings.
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
    if device == "cpu":
        first, second = (
            tensor_bytes(one.run.model.state_dict() | observed_state(one.run.model)) for one in random
        )
        _require(first == second, "gives two results for one seed: its weights differ")
        _require(random[0].predict().equals(random[1].predict()), "gives two results for one seed")
    fitted = predictor.run.on_device[(predictor.run.part == RunPart.FITTED).to(predictor.device)]
    untrained = untrained_parameters(predictor.run.model, fitted)
    _require(not untrained, f"never gives a gradient to {', '.join(untrained)}. Use them, or freeze them")
    _require(
        trains_as_it_evaluates(predictor.run.model, fitted),
        "computes different things in training and in evaluation, with dropout off",
    )
    _check_serving(predictor, table, device)


def _require(holds: bool | torch.Tensor, fault: str) -> None:
    if not holds:
        raise AssertionError(f"The model {fault}")


def _visits(planted: bool) -> pl.DataFrame:
    """If planted, each user mostly goes round three POIs, which some others share."""
    random = np.random.default_rng(0)
    user = np.arange(_USERS).repeat(_CHECKINS)
    nth = np.tile(np.arange(_CHECKINS), _USERS)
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
        later = history.rows > cut
        steps = (history.rows == cut).nonzero()[:, 0]
        changed = replace(
            history,
            poi=(history.poi + later * (1 + history.rows % 7)) % run.model.num_pois,
            time=history.time + 4e5 * later,
            position=history.position + later[:, None],
            category=history.category + later,
        )
        before, after = (run.model.scores(rows, steps).dense(slice(None)) for rows in (history, changed))
        # A GPU may add in any order.
        same = before.equal(after) if run.device.type == "cpu" else before.allclose(after, 1e-5, 1e-5)
        _require(same, "looks ahead: changing later check-ins changed its scores")
        shorter = history[~later].with_catalogue(history.num_pois)
        cut_off = run.model.scores(shorter, shorter.last_row.unique()).dense(slice(None))
        _require(
            before.allclose(cut_off, 1e-5, 1e-5),
            "looks ahead: cutting off later check-ins changed its scores",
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
    # Scores that lie within rounding of each other may come in either order.
    for value, poi in zip(values.T, pois.T, strict=True):
        best = 1 + (together > value[:, None] + 1e-4).sum(1)
        worst = (together >= value[:, None] - 1e-4).sum(1)
        rank = scores.rank(poi)
        _require(((best <= rank) & (rank <= worst)).all(), "has scores whose rank and topk disagree")


def _check_serving(predictor: NextPOI, table: pl.DataFrame, device: str) -> None:
    stranger = table.tail(2).with_columns(user=-1, poi=pl.Series([0, -1]), lat=None, lon=None, category=99)
    for rows in (stranger.head(1), stranger):
        _require(len(predictor.predict(rows, k=3)) == 3, "has no answer for a new user")
    with TemporaryDirectory() as folder:
        predictor.save(f"{folder}/run")
        loaded = NextPOI.load(f"{folder}/run", device=device, model=predictor.kind)
        before, after = (one.predict()["probability"] for one in (predictor, loaded))
        _require(
            np.allclose(before, after, 1e-4),
            "predicts differently once saved and loaded. Keep all its state in parameters and buffers",
        )
        loaded.forget([0]).save(f"{folder}/bare", history=False)
        bare = NextPOI.load(f"{folder}/bare", device=device, model=predictor.kind)
        _require(len(bare.predict(table.tail(5), k=3)) == 3, "has no answer once saved without its history")
