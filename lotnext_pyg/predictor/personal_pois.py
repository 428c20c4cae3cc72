"""POIs such as ``home``, whose place is each user's own and is never given to another."""

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.io.encoding import as_tensor, numbers_of
from lotnext_pyg.io.scatter import is_own_label, personal_pois

_SAME_DEGREES = 1e-4  # about 10 m


def find_personal(checkins: Checkins, pois: pl.Series, positions: Tensor) -> Tensor:
    """``[POIs]``: which are personal. ``positions`` is where each POI was first seen, ``[POIs, 2]``."""
    doubtful = checkins.visits(len(pois)) > 0
    labels = pois.filter(doubtful.numpy())
    doubtful[doubtful.clone()] = as_tensor(pl.select(is_own_label(pl.lit(labels))).to_series())
    doubtful[checkins.poi[is_elsewhere(checkins, positions)]] = True
    rows = checkins[doubtful[checkins.poi] & checkins.position[:, 0].isfinite()]
    lat, lon = rows.position.T.contiguous().numpy()
    table = pl.DataFrame(
        {"user": rows.user.numpy(), "poi": pois.gather(rows.poi.numpy()), "lat": lat, "lon": lon}
    )
    found = as_tensor(numbers_of(personal_pois(table), pois))
    return torch.zeros_like(doubtful).index_fill_(0, found, True)


def is_elsewhere(checkins: Checkins, positions: Tensor) -> Tensor:
    """``[M]``: whether a row has a position, and ``positions`` does not have its POI there."""
    agrees = (positions[checkins.poi].sub_(checkins.position).abs_() < _SAME_DEGREES).all(1)
    return checkins.position[:, 0].isfinite() & ~agrees


def own_positions(checkins: Checkins, personal: Tensor, user: Tensor, poi: Tensor) -> Tensor:
    """``[N, 2]``: where each user last was at that personal POI; NaN if they never were."""
    rows = checkins[personal[checkins.poi] & checkins.position[:, 0].isfinite()]
    if len(rows) == 0:
        return rows.position.new_full((len(user), 2), torch.nan)
    keys, order = (rows.user * len(personal) + rows.poi).sort(stable=True)
    wanted = user * len(personal) + poi
    last = torch.searchsorted(keys, wanted, right=True) - 1
    return rows.position[order[last]].where((keys[last] == wanted)[:, None], torch.nan)


def without_borrowed_positions(checkins: Checkins, pois: Tensor) -> Checkins:
    """Clear the positions that were filled in from the first visitor of these POIs, a ``[POIs]`` mask."""
    rows = checkins.rows[pois[checkins.poi] & checkins.position[:, 0].isfinite()]
    position = checkins.position.clone()
    for poi in checkins.poi[rows].unique():
        visits = rows[checkins.poi[rows] == poi]
        first = visits[checkins.time[visits].argmin()]
        is_copy = (position[visits] == position[first]).all(1)
        position[visits[is_copy & (checkins.user[visits] != checkins.user[first])]] = torch.nan
    return Checkins(**checkins.columns() | {"position": position})
