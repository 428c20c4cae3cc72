"""What everyone did in the fitted part."""

from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lotnext_pyg.data import Checkins, transition_graph
from lotnext_pyg.geo import places_km
from lotnext_pyg.jit import kernel
from lotnext_pyg.models.tailrank.arithmetic import FAR_KM
from lotnext_pyg.models.tailrank.counts import ANY, HOUR, Counts, all_by_others, count_events, starts_of
from lotnext_pyg.models.tailrank.histories import histories_of
from lotnext_pyg.models.tailrank.samples import sample_visits

_MOST_AT_ONE_SPOT = 256  # more is a placeholder, not a place, and would slow every search near it
_WIDEST_SEARCH = 1000
_Map = tuple[KDTree, np.ndarray]  # a tree, and the POIs in it


def count_crowd(fitted: Checkins, num_pois: int) -> dict[str, Tensor]:
    """The arrays of ``Counts``, by name."""
    fitted = fitted.to("cpu")
    place = places_km(fitted.poi_positions(num_pois))
    visits = fitted.visits(num_pois)
    arrays = (
        _list_successors(fitted, place) | count_events(fitted, num_pois) | sample_visits(fitted, num_pois)
    )
    first_visits = torch.from_numpy(histories_of(fitted).nth_visit == 1)
    return arrays | {
        "visitors": fitted.poi[first_visits].bincount(minlength=num_pois).int(),
        "place": place,
        "popular": (-visits).sort(stable=True).indices[: visits.count_nonzero()].int(),
    }


def _list_successors(fitted: Checkins, place: Tensor) -> dict[str, Tensor]:
    moves = transition_graph(fitted, len(place))
    source, target = moves.edge_index
    offsets = place.index_select(0, source).sub_(place.index_select(0, target))
    distance = offsets.square_().sum(1).sqrt_().nan_to_num_(float(FAR_KM))
    del offsets
    # The bits of a positive float sort as it does, and integers sort much faster.
    order = ((-moves.edge_weight.long() << 32) + distance.view(torch.int32)).sort(stable=True).indices
    order = order[source.int()[order].sort(stable=True).indices]
    return {"successor_starts": starts_of(source, len(place)), "successors": target[order].int()}


class Crowd:
    """The ``Counts`` of the fitted part, with a map of its POIs.

    Args:
        arrays: What ``count_crowd`` returned.
    """

    def __init__(self, arrays: dict[str, Tensor]) -> None:
        self.counts = Counts(**{name: array.cpu().numpy() for name, array in arrays.items()})
        self._maps_of_others: dict[int, _Map] = {}

    @cached_property
    def visits(self) -> np.ndarray:
        """``[P]``: each POI's fitted visits."""
        return np.diff(self.counts.starts[HOUR])

    @cached_property
    def typical_visits(self) -> int:
        """The visits of the POI of the median check-in."""
        falling = self.visits[self.counts.popular]
        return int(falling[falling.cumsum().searchsorted(falling.sum() / 2)]) if len(falling) else 0

    @cached_property
    def _map(self) -> _Map:
        place = self.counts.place
        pois = np.flatnonzero(np.isfinite(place).all(1))
        _, spot, sharing = np.unique(
            place[pois].astype(np.float64) @ (1, np.pi, np.e), return_inverse=True, return_counts=True
        )
        pois = pois[sharing[spot] <= _MOST_AT_ONE_SPOT]
        return KDTree(place[pois], balanced_tree=False), pois

    def _map_of_others(self, user: int) -> _Map:
        """Return the map without the POIs that only this user has visited."""
        if (known := self._maps_of_others.get(user)) is None:
            starts = self.counts.own_starts[HOUR, user : user + 2]
            own = self.counts.own_keys[starts[0] : starts[-1]] // ANY if len(starts) else starts
            others = self.visits - np.bincount(own, minlength=len(self.visits))
            pois = self._map[1][others[self._map[1]] > 0]
            known = KDTree(self.counts.place[pois], balanced_tree=False), pois
            self._maps_of_others = dict([*self._maps_of_others.items()][-7:]) | {user: known}
        return known

    def nearest(self, user: np.ndarray, place: np.ndarray, count: int) -> np.ndarray:
        """``[N, count]``: the nearest POIs that other users have visited, padded with -1."""
        found = np.full((len(user), count), -1)

        def search(tree: KDTree, pois: np.ndarray, pending: np.ndarray) -> np.ndarray:
            asked = count + count // 4 + 2
            while len(pending) and len(pois) and asked <= _WIDEST_SEARCH:
                workers = torch.get_num_threads() if len(pending) > 256 else 1
                distance, index = tree.query(place[pending], asked, workers=workers)
                done = np.zeros(len(pending), bool)
                taken_at = np.empty(count)
                _take_known(self.counts, user, pois, pending, distance, index, found, done, taken_at)
                pending = pending[~done]
                asked = 3 * asked
            return pending if len(pois) else pending[:0]

        # A user among very many places of their own needs a tree without them.
        alone = search(*self._map, np.flatnonzero(np.isfinite(place).all(1)))
        for one in np.unique(user[alone]):
            search(*self._map_of_others(int(one)), alone[user[alone] == one])
        return found


@kernel(error_model="numpy", _nrt=False)
def _take_known(
    counts: Counts,
    user: np.ndarray,
    pois: np.ndarray,
    steps: np.ndarray,
    distance: np.ndarray,
    index: np.ndarray,
    found: np.ndarray,
    done: np.ndarray,
    taken_at: np.ndarray,
) -> None:
    """Fill ``found`` from the tree's answers, and mark as ``done`` the steps that had enough of them."""
    for n in range(len(steps)):
        step = steps[n]
        taken = 0
        for column in range(index.shape[1]):
            if index[n, column] == len(pois):  # the tree has no more
                done[n] = True
                break
            poi = pois[index[n, column]]
            if counts.visitors[poi] < 2 and all_by_others(counts, user[step], HOUR, poi) == 0:
                continue
            if taken == found.shape[1]:
                # A tie across the cut is dropped whole, or the POIs' numbers would decide it.
                while taken and taken_at[taken - 1] == distance[n, column]:
                    taken -= 1
                    found[step, taken] = -1
                done[n] = True
                break
            found[step, taken] = poi
            taken_at[taken] = distance[n, column]
            taken += 1
