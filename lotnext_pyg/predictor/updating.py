"""A run with more check-ins, or with changed venues."""

import warnings
from dataclasses import replace

import polars as pl
import torch
import torch.nn.functional as F

from lotnext_pyg.errors import InputWarning
from lotnext_pyg.io.columns import NoRowsError
from lotnext_pyg.io.encoding import Ids, as_tensor, extend, numbers_of
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.io.reader import read_places
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models.state import with_weights_of
from lotnext_pyg.predictor import venues
from lotnext_pyg.predictor.personal_pois import without_borrowed_positions
from lotnext_pyg.predictor.run_state import Run, RunPart


def updated(run: Run, source: Source) -> Run:
    """Return the run with these check-ins added. A model with an open catalogue counts them too."""
    try:
        new, wider = run.taking_in(source)
    except NoRowsError:
        return run
    history = run.history
    newly_personal = wider.personal[: len(run.personal)] & ~run.personal
    if newly_personal.any():
        history = without_borrowed_positions(history, newly_personal)
    history, old_row = history.merged(new)
    run = replace(wider, history=history, part=F.pad(run.part, (0, 1), value=RunPart.CONTEXT)[old_row])
    if not (run.model.open_catalogue and run.whole):
        return run
    run = replace(run, part=torch.full_like(run.part, RunPart.FITTED), fitted_until=float(history.time.max()))
    return recounted(run, len(run.ids.users), len(run.ids.pois))


def with_venues(run: Run, source: Source) -> Run:
    """Return the run with this table's venues added, moved, renamed, closed or opened again."""
    table = read_places(source, remembered=run.remembered)
    table = table.with_columns(conform_ids(table["poi"], run.ids.pois))
    ids = Ids(run.ids.users, extend(run.ids.pois, table["poi"]), run.ids.categories)
    added = len(ids.pois) - len(run.ids.pois)
    poi = as_tensor(numbers_of(table["poi"], ids.pois))
    if "closed" in table:
        # With no coordinates, a new id is likelier a slip than an entry of a directory.
        unknown = table.filter(poi.numpy() >= len(run.ids.pois)).filter("closed", pl.col("lat").is_null())
        if len(unknown):
            message = f"{len(unknown):,} of the venues to close were not known, such as {unknown['poi'][0]!r}"
            warnings.warn(message, InputWarning, 2)
    if not run.model.open_catalogue and (unranked := int((poi >= run.model.num_pois).sum())):
        message = (
            f"{type(run.model).__name__} ranks only the POIs that it was trained on, so it cannot suggest "
            f"{unranked:,} of these venues. The tailrank model can"
        )
        warnings.warn(message, InputWarning, 2)
    given = torch.stack([as_tensor(table[name]) for name in ("lat", "lon")], dim=1)
    poi = poi[given[:, 0].isfinite()]
    given = given[given[:, 0].isfinite()]
    positions = F.pad(run.positions, (0, 0, 0, added), value=torch.nan)
    visits = F.pad(run.visits, (0, added))
    has_moved = ((positions[poi] != given).any(1) & (visits[poi] > 0)).any()
    run = replace(
        run,
        ids=ids,
        positions=positions.index_put((poi,), given),
        personal=F.pad(run.personal, (0, added)).index_fill(0, poi, False),
        visits=visits,
        venues=venues.described_by_table(run.venues, table, ids.pois),
    )
    if has_moved and run.model.open_catalogue and run.whole:
        return recounted(run, run.model.num_users, run.model.num_pois)
    return run


def recounted(run: Run, num_users: int, num_pois: int) -> Run:
    """The same weights in a new model of this size, which observes the fitted check-ins."""
    fitted = run.history if (run.part == RunPart.FITTED).all() else run.history[run.part == RunPart.FITTED]
    model = with_weights_of(run.model, num_users, num_pois)
    model.observe(run.located(fitted))
    return replace(run, model=model.to(run.device).eval(), visits=fitted.visits(len(run.ids.pois)))
