"""Questions as a bipartite graph of candidates. Training, evaluation and prediction all use this."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.data import Query
from lotnext_pyg.data.checkins import WEEK_HOURS, local_time
from lotnext_pyg.errors import InputError
from lotnext_pyg.geo import places_km
from lotnext_pyg.jit import in_parallel, thread_count
from lotnext_pyg.models.tailrank.candidates import MOST, NEAREST, Candidates, choose_candidates
from lotnext_pyg.models.tailrank.crowd import Crowd
from lotnext_pyg.models.tailrank.features import (
    ASKED_EDGE,
    ASKED_STEP,
    EDGE,
    STEP,
    describe_asked,
    describe_steps,
)
from lotnext_pyg.models.tailrank.features.names import CROWD_COUNTS, LATELY_SCALE
from lotnext_pyg.models.tailrank.features.others import SAMPLES_READ
from lotnext_pyg.models.tailrank.histories import Histories, histories_of

_STEPS_A_THREAD = 24  # fewer are not worth waking a thread
_LONGEST_WAIT_WEEKS = 4


@dataclass(frozen=True)
class Evidence:
    """N questions, and E edges from each to its candidates, grouped by question."""

    starts: Tensor  # [N + 1] into the edges
    question: Tensor  # [E]
    poi: Tensor  # [E]
    added: Tensor  # [E] whether only the shortlist made it a candidate
    step_features: Tensor  # [N, F] of STEP
    edge_features: Tensor  # [E, F] of EDGE
    asked_step_features: Tensor | None  # of ASKED_STEP and ASKED_EDGE, if any question is told the time
    asked_edge_features: Tensor | None

    def to(self, device: torch.device) -> Self:
        columns = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(None if values is None else values.to(device) for values in columns))  # type: ignore[arg-type]


def gather_evidence(query: Query, crowd: Crowd) -> Evidence:
    """Choose each question's candidates, add its shortlist, and describe them all. This runs on the CPU."""
    histories = histories_of(query.history)
    rows = query.steps.cpu().contiguous().numpy()
    _require_in_range(query)
    workers = min(thread_count(), 1 + len(rows) // _STEPS_A_THREAD)
    found, question = _candidates(query, histories, crowd, rows, workers)
    steps = np.zeros(len(rows), STEP)
    edges = np.zeros(len(question), EDGE)
    in_parallel(describe_steps, workers, histories, crowd.counts, found, steps, edges)
    asked: list[Tensor | None] = [None, None]
    if query.time is not None:
        records = np.zeros(len(rows), ASKED_STEP), np.zeros(len(question), ASKED_EDGE)
        moments = _moments(query, histories.hours[rows])
        in_parallel(describe_asked, workers, histories, crowd.counts, found, moments, edges, *records)
        asked = [*map(_as_matrix, records)]
    added = np.arange(len(question)) >= (found.starts[:-1] + found.own_counts)[question]
    indices = map(torch.from_numpy, (found.starts, question, found.pois, added))
    return Evidence(*indices, _as_matrix(steps), _as_matrix(edges), *asked)  # type: ignore[call-arg]


def thinned_crowd(evidence: Evidence, share: float) -> Evidence:
    """Scale the features as if other users had made only this share of their check-ins."""

    def thinned(features: Tensor | None, record: np.dtype) -> Any:
        factors = [share if name in CROWD_COUNTS else 1.0 for name in record.names or ()]
        return None if features is None else features * features.new_tensor(factors)

    return replace(
        evidence,
        step_features=thinned(evidence.step_features, STEP),
        edge_features=thinned(evidence.edge_features, EDGE),
        asked_edge_features=thinned(evidence.asked_edge_features, ASKED_EDGE),
    )


def guess_sampled_features(evidence: Evidence) -> None:
    """Fill in what a run saved without others' visits lacks. Zeros would say that nobody went there."""
    edges = dict(zip(EDGE.names or (), evidence.edge_features.T, strict=True))
    is_shared = (edges["visits"] > 0) & (edges["others_visitors"] > 0)
    shared = edges["visits_lately"].new_zeros(len(evidence.step_features))
    shared.index_add_(0, evidence.question, edges["visits_lately"] * is_shared / LATELY_SCALE)
    # As if the user were equally like each of about as many people as visit their busiest candidate.
    people = torch.ones_like(shared).scatter_reduce_(0, evidence.question, edges["others_visitors"], "amax")
    similarity = (shared / people)[evidence.question]
    edges["similar_users_visits"].copy_(similarity * edges["others_visitors"].clamp(max=SAMPLES_READ))
    edges["similar_users_moves"].copy_(similarity * edges["others_moves"])
    edges["others_moves_from_near"].copy_(edges["others_moves"])


def _require_in_range(query: Query) -> None:
    """The kernels check no index."""
    if ((query.steps < 0) | (query.steps >= len(query.history))).any():
        raise InputError(f"A question's step must be one of the history's {len(query.history):,} rows")
    if query.shortlist is not None:
        question, poi, _ = query.shortlist
        if ((poi < 0) | (poi >= 2**31)).any():
            raise InputError("A shortlist's POIs must be numbered from 0 to 2**31 - 1")
        if ((question < 0) | (question >= len(query.steps))).any() or (question.diff() < 0).any():
            raise InputError("A shortlist's questions must be those of the query, in rising order")


def _as_matrix(records: np.ndarray) -> Tensor:
    return torch.from_numpy(records.view(np.float32).reshape(len(records), records.itemsize // 4))


def _candidates(
    query: Query, histories: Histories, crowd: Crowd, rows: np.ndarray, workers: int
) -> tuple[Candidates, np.ndarray]:
    """The candidates, and each one's question."""
    nearest = crowd.nearest(histories.user[rows], histories.place[rows], NEAREST)
    chosen = np.empty((len(rows), MOST), np.int64)
    own_counts = np.empty(len(rows), np.int64)
    in_parallel(choose_candidates, workers, histories, crowd.counts, rows, nearest, chosen, own_counts)
    question = np.arange(len(rows)).repeat(own_counts)
    pois = chosen[np.arange(MOST) < own_counts[:, None]]

    added_counts = np.zeros_like(own_counts)
    added_places = np.empty((0, 3), np.float32)
    if query.shortlist is not None:
        asker, wanted, position = (values.cpu() for values in query.shortlist)
        own_keys = np.sort(question << 32 | pois)
        keys = asker.numpy() << 32 | wanted.numpy()
        is_new = own_keys[own_keys.searchsorted(keys).clip(max=len(own_keys) - 1)] != keys
        added_counts = np.bincount(asker.numpy()[is_new], minlength=len(rows))
        added_places = places_km(position).numpy()[is_new]
        observed = np.isnan(added_places[:, 0]) & (wanted.numpy()[is_new] < len(crowd.counts.place))
        added_places[observed] = crowd.counts.place[wanted.numpy()[is_new][observed]]
        ends = own_counts.cumsum().repeat(added_counts)
        pois = np.insert(pois, ends, wanted.numpy()[is_new])
        question = np.arange(len(rows)).repeat(own_counts + added_counts)
    sizes = own_counts + added_counts
    found = Candidates(
        rows=rows,
        nearest=nearest,
        starts=np.append(0, sizes.cumsum()),
        pois=pois,
        own_counts=own_counts,
        added_starts=np.append(0, added_counts.cumsum()),
        added_places=added_places,
        most=int(sizes.max(initial=1)),
    )
    return found, question


def _moments(query: Query, last_hours: np.ndarray) -> np.ndarray:
    """``[N, 3]``: hours since 1970, the local hour of the day, and the weekday."""
    time = cast(Tensor, query.time)
    hours = time.cpu().numpy() / 3600
    local = hours if query.utc_offset is None else local_time(time, query.utc_offset).cpu().numpy() / 3600
    # Training sees few waits this long. Whole weeks earlier, the time of day and the weekday are the same.
    spare_weeks = ((hours - last_hours) // WEEK_HOURS - _LONGEST_WAIT_WEEKS + 1).clip(min=0)
    return np.stack([hours - WEEK_HOURS * spare_weeks, local % 24, (local // 24 + 3) % 7], axis=1)
