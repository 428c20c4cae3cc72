"""Each user's likeliest next POIs."""

import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.evaluation import step_batches
from lotnext_pyg.io.encoding import as_tensor, numbers_of
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models.base import catalogue_size
from lotnext_pyg.predictor.filters import Filters, Sieve
from lotnext_pyg.predictor.personal import own_places
from lotnext_pyg.predictor.run import Run

_Best = tuple[Tensor, Tensor, Tensor, list[str]]  # users [n], POIs [n, k], their log probabilities, reasons


@torch.no_grad()
def suggest(
    run: Run, source: Source | None, users: Any, k: int | Integral, filters: Filters, explain: bool
) -> pl.DataFrame:
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise InputError(f"k must be a whole number, at least 1, not {k!r}")
    k = int(k)
    new, ids = (None, run.ids) if source is None else run.read(source)
    names = ids.users
    if users is not None:
        asked = conform_ids(users, names).unique(maintain_order=True)
        if (numbers := numbers_of(asked, names)).has_nulls():
            names = pl.concat([names, asked.filter(numbers.is_null())])
            numbers = numbers_of(asked, names)
        wanted = as_tensor(numbers)
    else:
        wanted = (run.history if new is None else new).user.unique_consecutive()
    if new is None and len(run.history) == 0:
        raise InputError("This run holds no check-ins. Pass the users' recent ones as history")

    if new is None:
        known, history = run.history, run.on_device
        places, personal = run.places, run.personal
        first, after = (run.starts[(wanted + end).clamp(max=len(run.ids.users))] for end in (0, 1))
    else:
        known, _ = run.history[run.rows_of(wanted)].merged(new)
        places, personal = run.places_with(new, ids)
        history = known.to(run.device).with_catalogue(len(ids.pois))
        first, after = (torch.searchsorted(known.user, wanted + end) for end in (0, 1))
    size, seen = catalogue_size(run.model, history), after > first
    if filters.radius_km is not None:
        _explain_missing_places(known, first, after, places, personal, filters)
    sieve = Sieve(filters, ids.pois[:size], places[:size], personal[:size], run.device)
    asking = torch.arange(len(wanted))
    # Users who stand near each other read the same POIs, which then stay in the cache.
    steps = (after[seen] - 1).to(run.device)
    order = (
        history.position[steps]
        .nan_to_num()
        .mul(50)
        .floor()
        .mv(steps.new_tensor([20_000, 1]).double())
        .argsort()
    )
    found = list(_best(run, history, asking[seen][order.cpu()], steps[order], k, sieve, explain))
    if not seen.all():
        count, example = int((~seen).sum()), names[int(wanted[~seen][0])]
        message = f"{count:,} users, such as {example!r}, have no check-in, and get the most visited POIs"
        warnings.warn(message, InputWarning, 4)
        found.append(_most_visited(run, asking[~seen], size, k, sieve, explain))
    found = found or [(asking, asking[:, None], asking[:, None].double(), [])]

    asker, pois, logs = (
        torch.cat([part.cpu() for part in parts]) for parts in list(zip(*found, strict=True))[:3]
    )
    row, column = logs.isfinite().nonzero().T
    poi, user = pois[row, column], wanted[asker[row]]
    position, is_own = places[poi], personal[poi]
    if is_own.any():
        theirs = known if new is not None else known[run.rows_of(wanted)]
        position[is_own] = own_places(theirs, personal, user[is_own], poi[is_own])
    table = pl.DataFrame(
        {
            "user": names.gather(user.numpy()),
            "rank": column.numpy() + 1,
            "poi": ids.pois.gather(poi.numpy()),
            "probability": logs[row, column].double().exp().numpy(),
            "lat": pl.Series(position[:, 0].numpy(), nan_to_null=True),
            "lon": pl.Series(position[:, 1].numpy(), nan_to_null=True),
            "known_user": (user < len(run.ids.users)).numpy(),
        }
    )
    if explain:
        reasons = pl.Series([reason for batch in found for reason in batch[3]], dtype=pl.String)
        table = table.with_columns(evidence=reasons.gather((row * pois.size(1) + column).numpy()))
        # The model's distance to a personal POI that this user lacks is the distance to someone else's.
        is_borrowed = pl.Series((is_own & position[:, 0].isnan()).numpy())
        no_distance = pl.col("evidence").str.replace(r"(; )?[^;]* away", "").str.strip_prefix("; ")
        table = table.with_columns(evidence=pl.when(is_borrowed).then(no_distance).otherwise("evidence"))
    return table if len(wanted) == 1 else table[asker[row].sort(stable=True).indices.numpy()]


def _explain_missing_places(
    known: Checkins, first: Tensor, after: Tensor, places: Tensor, personal: Tensor, filters: Filters
) -> None:
    """Say why a radius finds nothing. Each user's rows of ``known`` run from ``first`` to ``after``."""
    if not (personal.any() or places[:, 0].isfinite().any()):
        raise InputError(
            "A radius needs coordinates, and no POI of this run has any. Leave the radius out, or train with "
            "lat and lon columns, or with --pois"
        )
    # Most users' last row has coordinates, which spares a search of them all.
    if filters.near is None and ((first == after).any() or known.position[after - 1, 0].isnan().any()):
        located = known.position[:, 0].isfinite().nonzero()[:, 0]
        if count := int((torch.searchsorted(located, first) == torch.searchsorted(located, after)).sum()):
            message = (
                f"{count:,} users have no check-in with coordinates to measure the radius from, so they get "
                "no suggestions. Give near to set its centre"
            )
            warnings.warn(message, InputWarning, 5)


def _best(
    run: Run, history: Checkins, asker: Tensor, steps: Tensor, k: int, sieve: Sieve, explain: bool
) -> Iterator[_Best]:
    done = 0
    for batch, scores in step_batches(run.model, history, steps):
        values, pois = sieve.topk(scores, k, history, batch)
        step = torch.arange(len(batch)).repeat_interleave(pois.size(1))
        reasons = run.model.explain(history, batch, step, pois.flatten()) if explain else []
        yield asker[done : done + len(batch)], pois, values - scores.logsumexp()[:, None], reasons
        done += len(batch)


def _most_visited(run: Run, asker: Tensor, size: int, k: int, sieve: Sieve, explain: bool) -> _Best:
    visits = torch.full((size,), 0.5, dtype=torch.float64)
    visits[: len(run.visits)] += run.visits[:size]
    values, pois = sieve.topk_for_nobody((visits / visits.sum()).log().to(run.device), k)
    reasons = (
        [f"visited {int(visits[poi]):,} times by all users" for poi in pois[0].tolist()]
        * len(asker)
        * explain
    )
    return asker, pois.expand(len(asker), -1), values.expand(len(asker), -1), reasons
