"""A run with more check-ins, or with fewer people."""

from dataclasses import replace
from typing import Any

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.encoding import Ids
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, UserVectors, build_model
from lotnext_pyg.predictor.run import CONTEXT, FITTED, Run, known_numbers


def updated(run: Run, source: Source) -> Run:
    new, ids = run.read(source)
    history, old_row = run.history.merged(new)
    part = F.pad(run.part, (0, 1), value=CONTEXT)[old_row]
    visits = F.pad(run.visits, (0, len(ids.pois) - len(run.visits)))
    run = replace(run, ids=ids, places=run.places_with(new, ids), visits=visits, history=history, part=part)
    if not (run.model.open_catalogue and run.whole):
        return run
    return _recounted(
        replace(run, part=torch.full_like(part, FITTED), fitted_until=float(history.time.max())),
        len(ids.users),
        len(ids.pois),
    )


def without_users(run: Run, users: Any) -> Run:
    gone, unknown = known_numbers(users, run.ids.users)
    if len(unknown):
        raise InputError(f"The run knows no user {unknown[0]!r}. Nobody was forgotten")
    kept = ~torch.isin(run.history.user, gone)
    history, part = run.history[kept], run.part[kept]
    if run.whole and not (part == FITTED).any():
        raise InputError("That would forget every fitted user. Delete the run instead")
    # A POI that nobody else visited may be someone's home.
    private = (history.visits(len(run.ids.pois)) == 0) & (run.history.visits(len(run.ids.pois)) > 0)
    places = run.places
    if run.whole:
        places = history.poi_positions(len(places)).where(
            run.history[~kept].visits(len(places))[:, None] > 0, places
        )
    else:
        private &= run.visits == 0
    ids = Ids(
        _blanked(run.ids.users, gone), _blanked(run.ids.pois, private.nonzero()[:, 0]), run.ids.categories
    )
    run = replace(
        run, ids=ids, places=places.masked_fill(private[:, None], torch.nan), history=history, part=part
    )
    run = (
        _recounted(run, run.model.num_users, run.model.num_pois)
        if run.whole
        else replace(run, model=rebuilt(run.model, run.device))
    )
    run.model.forget(gone[gone < run.model.num_users].to(run.device))
    return run


def without_history(run: Run) -> Run:
    """Ids stay only for the users who have a vector."""
    model = rebuilt(run.model, run.device)
    model.drop_visits()
    has_vectors = any(isinstance(module, UserVectors) for module in model.modules())
    pois = model.num_pois
    ids = Ids(run.ids.users[: model.num_users * has_vectors], run.ids.pois[:pois], run.ids.categories)
    return replace(
        run,
        model=model,
        ids=ids,
        places=run.places[:pois],
        visits=run.visits[:pois],
        history=run.history[:0],
        part=run.part[:0],
        whole=False,
    )


def _recounted(run: Run, num_users: int, num_pois: int) -> Run:
    fitted = run.history if (run.part == FITTED).all() else run.history[run.part == FITTED]
    model = rebuilt(run.model, run.device)
    model.num_users, model.num_pois = num_users, num_pois
    model.observe(fitted)
    return replace(run, model=model.to(run.device).eval(), visits=fitted.visits(len(run.ids.pois)))


def rebuilt(model: Model, device: torch.device) -> Model:
    """A copy, as threads may still be predicting with the original."""
    with torch.random.fork_rng([]):
        copy = build_model(type(model), model.num_users, model.num_pois, model.settings, model.num_categories)
    copy.restore(model.state_dict())
    return copy.to(device).eval()


def _blanked(ids: pl.Series, numbers: Tensor) -> pl.Series:
    return ids.clone().scatter(numbers.numpy(), None) if len(numbers) else ids
