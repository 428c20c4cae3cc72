"""The POIs that may be suggested, indexed by id, by visits and by place."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial import KDTree
from torch import Tensor

from lotnext_pyg.geo import points_km
from lotnext_pyg.io.encoding import numbers_of
from lotnext_pyg.io.ids import conform_ids

_FEW_IDS = 2000  # up to this many are found sooner by a search than by a join


@dataclass(frozen=True, eq=False)
class Catalogue:
    """P POIs. Each index is built when it is first needed."""

    ids: pl.Series  # null for a forgotten one
    positions: Tensor  # [P, 2] degrees; NaN where unknown or personal
    personal: np.ndarray  # [P] whether each user has a place of their own for it
    visits: np.ndarray  # [P]
    venues: pl.DataFrame  # P rows of name, category, listed and closed

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def is_open(self) -> np.ndarray | None:
        """``[P]``: which are neither forgotten nor closed; ``None`` if all are."""
        is_open = (self.ids.is_not_null() & ~self.venues["closed"]).to_numpy()
        return None if is_open.all() else is_open

    @cached_property
    def descriptions(self) -> list[pl.Series]:
        """The names and the categories, each if any POI has one."""
        columns = (self.venues[name] for name in ("name", "category"))
        return [texts for texts in columns if texts.null_count() < len(texts)]

    @cached_property
    def by_visits(self) -> np.ndarray:
        """The POIs, most visited first."""
        return np.argsort(-self.visits, kind="stable")

    @cached_property
    def standing(self) -> np.ndarray:
        """``[P]``: each POI's position in ``by_visits``."""
        standing = np.empty(len(self), np.int64)
        standing[self.by_visits] = np.arange(len(self))
        return standing

    @cached_property
    def points(self) -> np.ndarray:
        """``[P, 3]`` km from the Earth's centre."""
        return points_km(self.positions.numpy())

    @cached_property
    def personal_pois(self) -> np.ndarray:
        return np.flatnonzero(self.personal)

    @cached_property
    def _map(self) -> tuple[KDTree, np.ndarray]:
        placed = np.flatnonzero(np.isfinite(self.points[:, 0]))
        return KDTree(self.points[placed], balanced_tree=False), placed

    @property
    def has_positions(self) -> bool:
        return len(self._map[1]) + len(self.personal_pois) > 0

    def around(self, centers: np.ndarray, km: float) -> np.ndarray:
        """The POIs within a straight line of ``km`` of any of ``[N, 3]`` centres, and the personal ones."""
        tree, placed = self._map
        found = np.fromiter(
            chain.from_iterable(tree.query_ball_point(centers, km, return_sorted=False)), np.int64
        )
        if len(centers) > 1:
            found = np.flatnonzero(np.bincount(found))
        return np.append(placed[found], self.personal_pois)

    def reach_of_nearest(self, center: np.ndarray, count: int) -> float:
        """The km within which ``count`` POIs lie, or all if there are fewer."""
        tree, placed = self._map
        return float(tree.query(center, [min(count, len(placed))])[0][0]) if len(placed) else 0.0

    def in_order(self, pois: np.ndarray) -> np.ndarray:
        """These POIs, most visited first."""
        return self.by_visits[np.sort(self.standing[pois])]

    @cached_property
    def _sorted_ids(self) -> tuple[pl.Series, np.ndarray]:
        order = self.ids.arg_sort(nulls_last=True)[: self.ids.count()]
        return self.ids.gather(order), order.to_numpy().astype(np.int64)

    def numbers(self, given: Iterable[Any]) -> tuple[np.ndarray, pl.Series]:
        """The number of each id, -1 for an unknown one; and the ids in the catalogue's type."""
        is_text = self.ids.dtype == pl.String and type(given) is list and set(map(type, given)) == {str}
        if (
            is_text
        ):  # other spellings take a pass over all ids, so they are tried only for ids that are not found
            ids = pl.Series(self.ids.name, given)
            if ((numbers := self._find(ids)) >= 0).all():
                return numbers, ids
        ids = conform_ids(given, self.ids)
        return self._find(ids), ids

    def _find(self, ids: pl.Series) -> np.ndarray:
        if len(ids) > _FEW_IDS or self.ids.null_count() == len(self):
            return numbers_of(ids, self.ids).fill_null(-1).to_numpy()
        rising, order = self._sorted_ids
        at = np.minimum(rising.search_sorted(ids).to_numpy(), len(order) - 1)
        return np.where((rising[at] == ids).to_numpy(), order[at], -1)

    @cached_property
    def of_category(self) -> dict[str, np.ndarray]:
        """The POIs of each category, whose name is in lower case."""
        labelled = (
            self.venues.select(pl.col("category").str.to_lowercase()).with_row_index("poi").drop_nulls()
        )
        groups = labelled.group_by("category").agg("poi")
        return {name: pois.to_numpy() for name, pois in zip(groups["category"], groups["poi"], strict=True)}
