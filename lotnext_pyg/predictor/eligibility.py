"""Which POIs pass the filters for each question, at a cost that does not grow with the catalogue."""

from bisect import bisect_right
from functools import cached_property

import numpy as np
import torch
from scipy.spatial.distance import cdist

from lotnext_pyg.data import Checkins
from lotnext_pyg.geo import chord_km, points_km
from lotnext_pyg.predictor.catalogue import Catalogue
from lotnext_pyg.predictor.filters import Choices, Filters
from lotnext_pyg.predictor.personal_pois import own_positions
from lotnext_pyg.predictor.questions import Questions
from lotnext_pyg.ragged import contains, index_within, ranges

Pairs = tuple[np.ndarray, np.ndarray]  # questions, in rising order, and POIs
_LOW_BITS = 0xFFFFFFFF
MASKED_AT_ONCE = 1 << 22


class Eligibility:
    """The filters, applied to one batch of questions. ``history`` is on the CPU."""

    def __init__(
        self,
        questions: Questions,
        history: Checkins,
        catalogue: Catalogue,
        filters: Filters,
        choices: Choices,
    ) -> None:
        self.questions = questions
        self.history = history
        self.catalogue = catalogue
        self.filters = filters
        self.choices = choices
        self.reach_km = None if filters.radius_km is None else chord_km(filters.radius_km)

    @cached_property
    def whereabouts(self) -> np.ndarray:
        """``[N, 3]``: ``near``, or else the user's position, or else their last known place; NaN if none."""
        questions = self.questions
        if self.filters.near is not None:
            return points_km(np.array([self.filters.near], np.float64)).repeat(len(questions), 0)
        degrees = questions.position.copy()
        known = self.history.position.numpy()
        pending = np.flatnonzero(np.isnan(degrees[:, 0]) & (questions.stop > questions.start))
        degrees[pending] = known[questions.stop[pending] - 1]
        if len(pending := pending[np.isnan(degrees[pending, 0])]):
            rows, owner = ranges(questions.start[pending], questions.stop[pending])
            placed = np.isfinite(known[rows, 0])
            degrees[pending[owner[placed]]] = known[rows[placed]]  # the last assignment stands
        return points_km(degrees)

    @cached_property
    def barred(self) -> np.ndarray:
        """The pairs that are ruled out one by one, as ``question << 32 | poi`` in rising order."""
        questions = self.questions
        keys = [np.empty(0, np.int64)]
        if self.filters.new_only or self.filters.exclude_current:
            start = (
                questions.start if self.filters.new_only else np.maximum(questions.start, questions.stop - 1)
            )
            rows, question = ranges(start, questions.stop)
            keys.append(question << 32 | self.history.poi.numpy()[rows])
        if self.choices.own_exclusions is not None:
            question, poi = self._of_users(self.choices.own_exclusions)
            keys.append(question << 32 | poi)
        barred = np.sort(np.concatenate(keys))
        return barred[(np.diff(barred, prepend=-1) != 0) & (barred & _LOW_BITS < len(self.catalogue))]

    def own_candidates(self) -> Pairs | None:
        """The pairs that pass, if each user has a list of candidates."""
        if self.choices.own_candidates is None:
            return None
        question, poi = self._of_users(self.choices.own_candidates)
        passes = self.passes(question, poi)
        return question[passes], poi[passes]

    def _of_users(self, keys: np.ndarray) -> Pairs:
        user = self.questions.user
        at, question = ranges(keys.searchsorted(user << 32), keys.searchsorted(user + 1 << 32))
        return question, keys[at] & _LOW_BITS

    def positions(self, question: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """``[E, 2]`` degrees. A personal POI is where that user has it."""
        positions = self.catalogue.positions.numpy()[poi]
        if len(self.catalogue.personal_pois) and (own := self.catalogue.personal[poi]).any():
            asked = map(
                torch.from_numpy, (self.catalogue.personal, self.questions.user[question[own]], poi[own])
            )
            positions[own] = own_positions(self._own_rows, *asked).numpy()
        return positions

    @cached_property
    def _own_rows(self) -> Checkins:
        rows = np.unique(ranges(self.questions.start, self.questions.stop)[0])
        rows = rows[self.history.poi.numpy()[rows] < len(self.catalogue)]  # a model may not rank later POIs
        return self.history[torch.from_numpy(rows)]

    def points(self, question: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """``positions`` as ``[E, 3]`` points."""
        return (
            points_km(self.positions(question, poi))
            if len(self.catalogue.personal_pois)
            else self.catalogue.points.take(poi, 0)
        )

    def distances(self, question: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """``[E]`` km in a straight line from ``whereabouts``; NaN if unknown."""
        gaps = self.points(question, poi) - self.whereabouts.take(question, 0)
        return np.sqrt(np.einsum("ij,ij->i", gaps, gaps))

    def passes(self, question: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """``[E]``, leaving aside the users' own candidates."""
        passes = np.ones(len(poi), bool) if self.choices.allowed is None else self.choices.allowed[poi]
        if self.reach_km is not None:
            passes &= self.distances(question, poi) <= self.reach_km
        if len(self.barred):
            at = np.flatnonzero(passes)
            passes[at] = ~contains(self.barred, question[at] << 32 | poi[at])
        return passes

    @cached_property
    def pool(self) -> np.ndarray:
        """The POIs that may pass for any of these questions, most visited first."""
        catalogue = self.catalogue
        allowed = self.choices.allowed
        if self.reach_km is None:
            return catalogue.by_visits if allowed is None else catalogue.in_order(np.flatnonzero(allowed))
        # Users who stand close together share one search.
        centers = self.whereabouts[np.isfinite(self.whereabouts[:, 0])]
        cell = max(self.reach_km, 0.05) / 2
        if self.filters.near is not None or len(centers) <= 1:
            found = catalogue.around(centers[:1], self.reach_km)
        else:
            found = catalogue.around(np.unique((centers / cell).round(), axis=0) * cell, self.reach_km + cell)
        return catalogue.in_order(found if allowed is None else found[allowed[found]])

    def mask(self, questions: np.ndarray, pois: np.ndarray) -> np.ndarray:
        """``[len(questions), len(pois)]``: ``passes``, for rising questions and a start of the ``pool``."""
        catalogue = self.catalogue
        if self.reach_km is None:
            mask = np.ones((len(questions), len(pois)), bool)
        else:
            mask = (
                cdist(self.whereabouts[questions], catalogue.points.take(pois, 0), "sqeuclidean")
                <= self.reach_km**2
            )
            for column in np.flatnonzero(catalogue.personal[pois]):
                mask[:, column] = (
                    self.distances(questions, pois[column].repeat(len(questions))) <= self.reach_km
                )
        if len(self.barred) and len(pois):
            at, row = ranges(
                self.barred.searchsorted(questions << 32), self.barred.searchsorted(questions + 1 << 32)
            )
            poi = self.barred[at] & _LOW_BITS
            column = np.minimum(catalogue.standing[pois].searchsorted(catalogue.standing[poi]), len(pois) - 1)
            is_among = pois[column] == poi
            mask[row[is_among], column[is_among]] = False
        return mask

    def most_visited(self, questions: np.ndarray, counts: np.ndarray) -> Pairs:
        """For each of these rising questions, the first ``counts`` POIs that pass, by visits and distance."""
        pool = self.pool
        visits = self.catalogue.visits
        found = [np.empty(0, np.int64)]
        size = 2 * int(counts.max(initial=1))
        while len(questions) and len(pool):
            # The cut must not fall among POIs with equal visits.
            fewest = visits[pool[min(size, len(pool)) - 1]]
            pois = pool[: bisect_right(pool, -fewest, key=lambda poi: -visits[poi])]
            is_done = np.empty(len(questions), bool)
            for start in range(0, len(questions), height := max(1, MASKED_AT_ONCE // len(pois))):
                part = slice(start, start + height)
                mask = self.mask(questions[part], pois)
                is_done[part] = (np.count_nonzero(mask, 1) >= counts[part]) | (len(pois) == len(pool))
                done = start + np.flatnonzero(is_done[part])
                found.append(self._first(mask[done - start], questions[done], pois, counts[done]))
            questions = questions[~is_done]
            counts = counts[~is_done]
            size = 4 * len(pois)
        keys = np.sort(np.concatenate(found))
        return keys >> 32, keys & _LOW_BITS

    def _first(
        self, mask: np.ndarray, questions: np.ndarray, pois: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """``question << 32 | poi`` for the first ``counts`` of each row of a ``mask``, by visits and
        distance.
        """
        row, column = np.divmod(np.flatnonzero(mask), len(pois))
        poi = pois[column]
        is_taken = index_within(row) < counts[row]
        visits = self.catalogue.visits[poi]
        fewest = np.zeros(len(questions), np.int64)
        fewest[row[is_taken]] = visits[is_taken]  # the last assignment stands
        tied = np.flatnonzero(visits == fewest[row])
        distance = self.distances(questions[row[tied]], poi[tied])
        poi[tied] = poi[tied[np.lexsort((distance, row[tied]))]]
        return questions[row[is_taken]] << 32 | poi[is_taken]
