"""A run without some people, or without anyone's check-ins."""

import warnings
from dataclasses import replace
from typing import Any

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.data.graphs import count_edges
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.encoding import Ids, as_tensor
from lotnext_pyg.io.ids import without_point
from lotnext_pyg.models import UserVectors
from lotnext_pyg.models.state import rebuilt
from lotnext_pyg.predictor import venues
from lotnext_pyg.predictor.run_state import Run, RunPart, known_numbers
from lotnext_pyg.predictor.updating import recounted


def without_users(run: Run, users: Any) -> Run:
    """Without these users' ids, check-ins, counts and vectors, and whatever only they had."""
    gone, unknown = known_numbers(users, run.ids.users)
    if len(unknown) and run.whole:
        raise InputError(f"The run knows no user {unknown[0]!r}. Nobody was forgotten")
    if len(unknown):
        message = f"The run was saved without its history, and holds nothing under the id {unknown[0]!r}"
        warnings.warn(message, InputWarning, 3)
    if run.ids.users.dtype == pl.String:  # a run of format 1 may hold one person as both 7 and 7.0
        spellings = without_point(run.ids.users)
        is_gone = spellings.is_in(spellings.gather(gone.numpy()).implode()).fill_null(False)
        gone = as_tensor(is_gone).nonzero()[:, 0]
    leaving = torch.isin(run.history.user, gone)
    history = run.history[~leaving]
    part = run.part[~leaving]
    theirs = run.history[leaving]
    if run.whole and not (part == RunPart.FITTED).any():
        raise InputError("That would forget every fitted user. Delete the run instead")

    # A POI that nobody else visited may be someone's home.
    num_pois = len(run.ids.pois)
    positions = run.positions
    listed = as_tensor(run.venues["listed"])
    private = (history.visits(num_pois) == 0) & (theirs.visits(num_pois) > 0) & ~listed
    categories = theirs.category.unique().long()
    categories = categories[~torch.isin(categories, history.category)]
    if run.whole:
        positions = history.poi_positions(num_pois).where(
            ((theirs.visits(num_pois) > 0) & ~listed)[:, None], positions
        )
    else:
        private &= run.visits == 0
        categories = categories[categories >= run.model.num_categories]
    run = _without(replace(run, positions=positions, history=history, part=part), gone, private, categories)
    if run.whole:
        run = replace(run, fitted_until=float(history.time[part == RunPart.FITTED].max()))
        run = recounted(run, run.model.num_users, run.model.num_pois)
    else:
        run = replace(run, model=rebuilt(run.model, run.device))
    run.model.forget(gone[gone < run.model.num_users].to(run.device))
    return run


def without_history(run: Run) -> Run:
    """With no check-in, and no POI or category that one person alone had.

    Users with a vector keep their ids.
    """
    history = run.history
    model = rebuilt(run.model, run.device)
    listed = as_tensor(run.venues["listed"])
    private = (_distinct_users(history, history.poi, len(run.ids.pois)) == 1) & ~listed
    rare = _distinct_users(history, history.category.long(), len(run.ids.categories)) == 1
    if not run.whole:  # its fitted visitors are no longer known
        private &= run.visits == 0
        rare[: model.num_categories] = False
    elif (
        private.any() or run.personal.any() or rare.any()
    ):  # what the model observed may hold their coordinates too
        fitted = run.located(history[run.part == RunPart.FITTED])
        position = fitted.position.masked_fill((private | run.personal)[fitted.poi, None], torch.nan)
        category = fitted.category.masked_fill(rare[fitted.category], 0)
        model.cpu().observe(replace(fitted, position=position, category=category))
    model.to(run.device).drop_visits()
    private[model.num_pois :] = ~listed[model.num_pois :]
    size = len(listed) if listed.any() else model.num_pois
    run = _without(run, history.user[:0], private, rare.nonzero()[:, 0])

    has_vectors = any(isinstance(module, UserVectors) for module in model.modules())
    users = run.ids.users[: model.num_users if has_vectors else 0]
    return replace(
        run,
        model=model,
        ids=Ids(users, run.ids.pois[:size], run.ids.categories),
        positions=run.positions[:size],
        personal=run.personal[:size],
        visits=run.visits.masked_fill(private, 0)[:size],
        venues=run.venues[:size],
        history=history[:0],
        part=run.part[:0],
        whole=False,
        keeps_history=False,
    )


def _distinct_users(history: Checkins, label: Tensor, count: int) -> Tensor:
    """``[count]``: how many users have each label."""
    return count_edges(history.user, label, count)[0][1].bincount(minlength=count)


def _without(run: Run, users: Tensor, is_private_poi: Tensor, categories: Tensor) -> Run:
    ids = Ids(
        _blanked(run.ids.users, users),
        _blanked(run.ids.pois, is_private_poi.nonzero()[:, 0]),
        _blanked(run.ids.categories, categories),
    )
    # With a small set of users, a hash of their ids could confirm a guess at one.
    metrics = run.metrics | {"ids_hash": ids.digest}
    positions = run.positions.masked_fill((is_private_poi | run.personal)[:, None], torch.nan)
    described = venues.without(
        run.venues, pl.Series(is_private_poi.numpy()), run.ids.categories.gather(categories.numpy())
    )
    return replace(run, ids=ids, positions=positions, venues=described, metrics=metrics, erased=True)


def _blanked(ids: pl.Series, numbers: Tensor) -> pl.Series:
    return ids.clone().scatter(numbers.numpy(), None) if len(numbers) else ids
