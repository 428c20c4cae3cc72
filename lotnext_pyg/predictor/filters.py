"""Which POIs may be suggested."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.errors import InputError, InputWarning, NotFiniteError
from lotnext_pyg.geo import distance_km, unit_vectors, within_km
from lotnext_pyg.io.encoding import as_tensor
from lotnext_pyg.models import Scores
from lotnext_pyg.predictor.run import known_numbers

_MASKED_SCORES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Filters:
    candidates: Iterable[Any] | None = None
    exclude: Iterable[Any] | None = None
    new_only: bool = False
    near: tuple[float, float] | None = None
    radius_km: float | None = None

    def __post_init__(self) -> None:
        if self.radius_km is not None and not self.radius_km >= 0:
            raise InputError(f"The radius must be 0 km or more, not {self.radius_km}")
        if self.near is not None:
            if len(self.near) != 2 or not (abs(self.near[0]) <= 90 and abs(self.near[1]) <= 180):
                raise InputError(f"near takes a latitude and a longitude in degrees, not {self.near}")
            if self.radius_km is None:
                raise InputError("near needs a radius: give radius_km")


class Sieve:
    """Filters, applied to one catalogue. Where fewer than k POIs pass, the other scores are ``-inf``."""

    def __init__(
        self, filters: Filters, pois: pl.Series, places: Tensor, personal: Tensor, device: torch.device
    ) -> None:
        masks = [as_tensor(pois.is_not_null())] if pois.has_nulls() else []
        if filters.candidates is not None:
            numbers, unknown = known_numbers(filters.candidates, pois)
            if len(unknown):
                message = f"The model cannot rank {len(unknown):,} of the candidates, such as {unknown[0]!r}"
                warnings.warn(message, InputWarning, 5)
            masks.append(torch.zeros(len(pois), dtype=torch.bool).index_fill_(0, numbers, True))
        if filters.exclude is not None:
            masks.append(
                torch.ones(len(pois), dtype=torch.bool).index_fill_(
                    0, known_numbers(filters.exclude, pois)[0], False
                )
            )
        if filters.near is not None and filters.radius_km is not None:
            center = unit_vectors(torch.tensor([filters.near], dtype=torch.float64))
            masks.append(within_km(center, unit_vectors(places), filters.radius_km)[0] | personal)
        self.allowed = torch.stack(masks).all(0).nonzero()[:, 0].to(device) if masks else None
        self.filters = filters
        # A personal POI is within the radius, or not, for each user apart.
        self.personal = personal.to(device) if filters.radius_km is not None and personal.any() else None
        self.size, self.new_only = len(pois), filters.new_only
        self.own_radius = filters.radius_km if filters.near is None else None
        self.points = None if self.own_radius is None else unit_vectors(places.to(device))

    def topk(self, scores: Scores, k: int, history: Checkins, steps: Tensor) -> tuple[Tensor, Tensor]:
        if self.allowed is None:
            return self._topk(scores, min(k, self.size), self.size, history, steps)
        if len(self.allowed) == 0:
            return steps.new_empty(len(steps), 0).float(), steps.new_empty(len(steps), 0)
        values, pois = self._topk(
            scores.among(self.allowed), min(k, len(self.allowed)), len(self.allowed), history, steps
        )
        return values, self.allowed[pois]

    def topk_for_nobody(self, scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The best of one row of scores, for a user with no check-in."""
        pois = torch.arange(self.size, device=scores.device) if self.allowed is None else self.allowed
        if self.personal is not None:
            scores = scores.masked_fill(self.personal, -torch.inf)
        values, order = scores[pois].sort(descending=True, stable=True)
        return values[None, :k] if self.own_radius is None else values[None, :k] - torch.inf, pois[
            order[None, :k]
        ]

    def _topk(
        self, scores: Scores, k: int, size: int, history: Checkins, steps: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.new_only and self.own_radius is None and self.personal is None:
            return scores.topk(k)
        best, height = [], max(1, _MASKED_SCORES // self.size)
        for start in range(0, len(steps), height):
            values = scores.dense(slice(start, start + height))
            if not values.sum().isfinite():
                raise NotFiniteError("Cannot rank: a score is NaN or infinite")
            barred = self._barred(history, steps[start : start + height])
            best.append(
                values.masked_fill(barred if size == self.size else barred[:, self.allowed], -torch.inf).topk(
                    k
                )
            )
        return torch.cat([values for values, _ in best]), torch.cat([pois for _, pois in best])

    def _barred(self, history: Checkins, steps: Tensor) -> Tensor:
        sizes = steps - history.first_row[steps] + 1
        step = torch.repeat_interleave(sizes)
        rows = torch.arange(len(step), device=step.device) + (steps + 1 - sizes.cumsum(0))[step]
        if self.points is not None and self.own_radius is not None:
            # From the user's last known place. With none, its position is NaN, and nothing is near.
            placed = rows.where(history.position[rows, 0].isfinite(), -1)
            last = history.first_row[steps].scatter_reduce(0, step, placed, "amax")
            centers = history.position[last]
            barred = ~within_km(unit_vectors(centers), self.points, self.own_radius)
        else:
            barred = torch.zeros(len(steps), self.size, dtype=torch.bool, device=steps.device)
            centers = history.position.new_tensor(self.filters.near or (0, 0)).expand(len(steps), 2)
        if self.personal is not None and self.filters.radius_km is not None:
            barred[:, self.personal] = True
            is_near = distance_km(history.position[rows], centers[step]) <= self.filters.radius_km
            own = is_near & torch.isin(history.poi[rows], self.personal.nonzero()[:, 0])
            barred[step[own], history.poi[rows][own]] = False
        if self.new_only:
            ranked = history.poi[rows] < self.size
            barred[step[ranked], history.poi[rows][ranked]] = True
        return barred
