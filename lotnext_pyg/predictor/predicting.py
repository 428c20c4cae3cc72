"""Each question's likeliest next POIs, as a table."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch

from lotnext_pyg.data import Checkins, Query, Shortlist
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.evaluation.ranks import BatchSizes
from lotnext_pyg.io.encoding import numbers_of
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, Scores
from lotnext_pyg.models.base import answers, note_ignored_time
from lotnext_pyg.predictor.catalogue import Catalogue
from lotnext_pyg.predictor.eligibility import Eligibility, Pairs
from lotnext_pyg.predictor.filters import Choices, Filters
from lotnext_pyg.predictor.questions import Asking, Questions, as_datetimes, asked_times, require_later
from lotnext_pyg.predictor.run_state import Run
from lotnext_pyg.predictor.top_pois import best_pois
from lotnext_pyg.ragged import index_within
from lotnext_pyg.training.distributed import from_all, process

_NO_HISTORY = "no check-in of this user is known, so the most visited places come first"


class _Answers(NamedTuple):
    question: np.ndarray  # [E]; each question's rows are adjacent, and best first
    poi: np.ndarray
    log_probability: np.ndarray
    position: np.ndarray  # [E, 2]
    evidence: np.ndarray  # [E] text, or empty if it is not wanted


_NOTHING = _Answers(
    np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty((0, 2)), np.empty(0, object)
)


@torch.no_grad()
def suggest(
    run: Run, source: Source | None, asking: Asking, k: Any, filters: Filters, explain: bool
) -> pl.DataFrame:
    """The result of ``NextPOI.predict``."""
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise InputError(f"k must be a whole number, at least 1, not {k!r}")
    if source is None and len(run.history) == 0:
        raise InputError("This run holds no check-ins. Pass the users' recent ones as history")
    reading = run.remembered
    if asking.timezone is not None:
        reading = replace(reading, timezone=asking.timezone)
    users, at, position, accuracy = asking.columns(reading)
    known_users = len(run.ids.users)
    numbers = run.user_numbers if users is not None else {}
    new, run = (None, run) if source is None else run.taking_in(source)
    names, user = _asked_users(
        run, users, numbers, distinct=asking.queries is None, default=run.history if new is None else new
    )
    has_own_positions = position.ndim == 2
    choices = Choices.of(filters, run.catalogue, names)

    if new is None:
        history = run.located_history
        on_device = run.on_device
        start, stop = (run.starts.numpy()[np.minimum(user + end, known_users)] for end in (0, 1))
    else:
        history = run.located(run.history[run.rows_of(torch.from_numpy(np.unique(user)))].merged(new)[0])
        on_device = history.to(run.device).with_catalogue(len(run.ids.pois))
        start, stop = (history.user.numpy().searchsorted(user + end) for end in (0, 1))
    time, offset = asked_times(at, history, np.where(stop > start, stop - 1, -1), run.times, reading.timezone)
    position = np.broadcast_to(position, (len(user), 2)).copy()
    accuracy = np.broadcast_to(accuracy, len(user))
    questions = Questions(user, start, stop, time, offset, position, accuracy)
    if at is not None:
        require_later(questions, history, names, run.times.zone)
        note_ignored_time(run.model)

    k = min(int(k), len(run.ids.pois))
    request = _Request(run, history, on_device, filters, choices, k, explain)
    request.check(questions, names)
    found = _joined(from_all(_joined([*request.answer_share(questions)])))
    columns = _columns(found, user, names, known_users, run.catalogue)
    if at is not None:
        columns["at"] = as_datetimes(time[found.question], run.times.zone)
    if explain:
        columns["evidence"] = _with_venues(found, run.catalogue)
    if has_own_positions:  # the user and the time may not tell such questions apart
        columns["query"] = found.question
    return pl.DataFrame(columns)


def _asked_users(
    run: Run, users: Any, known: dict[Any, int], distinct: bool, default: Checkins
) -> tuple[pl.Series, np.ndarray]:
    """All users' ids, with any that are only asked about; and the number of each asked user."""
    names = run.ids.users
    if users is None:
        return names, default.user.unique_consecutive().numpy()
    # A look-up spares a small request the passes through polars that other spellings need.
    if distinct and type(users) is list and all(type(user) in (str, int) and user in known for user in users):
        return names, np.array([known[user] for user in dict.fromkeys(users)], np.int64)
    asked = conform_ids(users, names)
    asked = asked.unique(maintain_order=True) if distinct and len(asked) > 1 else asked
    if (numbers := numbers_of(asked, names)).has_nulls():
        names = pl.concat([names, asked.filter(numbers.is_null()).unique(maintain_order=True)])
        numbers = numbers_of(asked, names)
    return names, numbers.to_numpy()


@dataclass(frozen=True)
class _Request:
    """What all the questions of one call share."""

    run: Run
    history: Checkins
    on_device: Checkins
    filters: Filters
    choices: Choices
    k: int
    explain: bool

    def check(self, questions: Questions, names: pl.Series) -> None:
        """Say why some questions will get no answer, or a poor one."""
        has_position = np.isfinite(questions.position[:, 0])
        if (
            self.filters.radius_km is not None or has_position.any()
        ) and not self.run.catalogue.has_positions:
            raise InputError(
                "A radius needs coordinates, as does a position, and no POI of this run has any. "
                "Leave it out, or train with lat and lon columns, or with --pois"
            )
        if len(unseen := questions.user[questions.stop == questions.start]):
            message = (
                f"{len(unseen):,} users, such as {names[int(unseen[0])]!r}, have no check-in, and get the "
                "most visited POIs"
            )
            warnings.warn(message, InputWarning, 5)
        if self.filters.radius_km is not None and self.filters.near is None:
            count = self._count_unplaced(questions)
            if count:
                message = (
                    f"{count:,} users have no check-in with coordinates to measure the radius from, "
                    "so they get no suggestions. Give near to set its centre"
                )
                warnings.warn(message, InputWarning, 5)

    def _count_unplaced(self, questions: Questions) -> int:
        positions = self.history.position.numpy()
        if (questions.stop > questions.start).all() and np.isfinite(positions[questions.stop - 1]).all():
            return 0
        return int(np.isnan(self._eligibility(questions).whereabouts[:, 0]).sum())

    def _eligibility(self, questions: Questions) -> Eligibility:
        return Eligibility(questions, self.history, self.run.catalogue, self.filters, self.choices)

    def answer_share(self, questions: Questions) -> Iterator[_Answers]:
        """The answers to this process's share of the questions."""
        index, count = process()
        order = np.arange(len(questions))
        if len(order) > 1:  # users who stand near each other read the same POIs, which then stay in the cache
            cell = np.nan_to_num(self._eligibility(questions).whereabouts)
            order = np.lexsort((*(cell // 2).T, *(cell // 64).T))
        order = order[len(order) * index // count : len(order) * (index + 1) // count]
        if self.choices.own_candidates is not None:
            order = order[np.isin(questions.user[order], self.choices.own_candidates >> 32)]
        # A batch's users all have check-ins or all have none, and likewise a position.
        kind = 2 * (questions.stop > questions.start)[order] + np.isfinite(questions.position[order, 0])
        for alike in (order[kind == one] for one in np.unique(kind)):
            sizes = BatchSizes(self.run.model, len(alike))
            for part in sizes:
                found = self._answer(questions[alike[part]], sizes)
                yield found._replace(question=alike[part][found.question])

    def _answer(self, questions: Questions, sizes: BatchSizes) -> _Answers:
        run = self.run
        eligible = self._eligibility(questions)
        has_history = questions.stop[0] > questions.start[0]
        model: Model = run.model if has_history else run.popular
        query = Query(self.on_device, self._tensor(questions.stop - 1))
        if np.isfinite(questions.time).any():
            query = replace(
                query, time=self._tensor(questions.time), utc_offset=self._tensor(questions.utc_offset)
            )

        def about(pairs: Pairs | None) -> Query:
            if pairs is None:
                return query
            return replace(
                query, shortlist=Shortlist(*map(self._tensor, (*pairs, eligible.positions(*pairs))))
            )

        def ask(pairs: Pairs | None) -> Scores:
            scores = answers(model, about(pairs))
            sizes.adapt(scores)
            return scores if has_history else scores.first(len(run.catalogue))

        question, poi, log_probability = best_pois(eligible, self.k, ask, model.reads_shortlist, run.device)
        evidence = []
        if self.explain:
            evidence = model.explain(about((question, poi))) if has_history else [_NO_HISTORY] * len(poi)
        return _Answers(
            question, poi, log_probability, eligible.positions(question, poi), np.array(evidence, object)
        )

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.run.device)


def _joined(parts: list[_Answers]) -> _Answers:
    """Join the parts, in the order of the questions."""
    if len(parts) == 1 and (parts[0].question[1:] >= parts[0].question[:-1]).all():
        return parts[0]
    whole = _Answers(*map(np.concatenate, zip(_NOTHING, *parts, strict=True)))
    order = np.argsort(whole.question, kind="stable")
    return _Answers(*(column[order] if len(column) else column for column in whole))


def _columns(
    found: _Answers, user: np.ndarray, names: pl.Series, known_users: int, catalogue: Catalogue
) -> dict[str, Any]:
    columns = {
        "user": names[user[found.question]],
        "rank": index_within(found.question) + 1,
        "poi": catalogue.ids[found.poi],
        "probability": np.exp(found.log_probability),
        "lat": pl.Series(found.position[:, 0], nan_to_null=True),
        "lon": pl.Series(found.position[:, 1], nan_to_null=True),
        "known_user": user[found.question] < known_users,
    }
    return columns | {texts.name: texts[found.poi] for texts in catalogue.descriptions}


def _with_venues(found: _Answers, catalogue: Catalogue) -> pl.Series:
    """Each line of evidence, after its venue's name and category where they are known."""
    lines = catalogue.venues[found.poi].with_columns(
        evidence=pl.Series(found.evidence.tolist(), dtype=pl.String)
    )
    venue = pl.coalesce(pl.format("{} ({})", "name", "category"), "name", "category")
    return lines.select(pl.concat_str(venue, "evidence", separator=": ", ignore_nulls=True)).to_series()
