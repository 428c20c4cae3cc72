"""The best POIs for a batch of questions, in one order that depends neither on k nor on chance.

That order is by score, then by visits, then by distance.
"""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.models import Background, Scores, SparseScores
from lotnext_pyg.predictor.catalogue import Catalogue
from lotnext_pyg.predictor.eligibility import MASKED_AT_ONCE, Eligibility, Pairs
from lotnext_pyg.predictor.position import log_likelihood, nearby_pois
from lotnext_pyg.ragged import contains, index_within

_SHORTLIST = 256  # the most visited of the POIs that were asked about, which a model scores one by one
_SHORTLIST_AROUND_USER = 16  # there, a model's own candidates are most of the answer
_SPARE = 256  # the most POIs that are fetched beyond k, to make up for those that do not pass
_FOLLOWS_VISITS: WeakKeyDictionary[Background, bool] = WeakKeyDictionary()


class Suggestions(NamedTuple):
    """E pairs of a question and a POI, each with its score."""

    question: np.ndarray  # [E] in rising order
    poi: np.ndarray
    value: np.ndarray

    def take(self, which: np.ndarray) -> "Suggestions":
        return Suggestions(self.question[which], self.poi[which], self.value[which])


def best_pois(
    eligible: Eligibility,
    k: int,
    ask: Callable[[Pairs | None], Scores],
    shortlists: bool,
    device: torch.device,
) -> Suggestions:
    """Each question's ``k`` best POIs in order, with their log probabilities.

    Args:
        eligible: The questions, of which all or none have a position, and their filters.
        k: The most for each.
        ask: The model's scores, given the pairs that are asked about.
        shortlists: Whether the model has any use for those pairs.
        device: Where the scores are.
    """
    has_position = np.isfinite(eligible.questions.position[0, 0])
    pairs = nearby_pois(eligible) if has_position else eligible.own_candidates()
    scores = ask((pairs or _shortlist(eligible)) if shortlists else None)
    if pairs is not None:
        found = _of_pairs(scores, pairs, device)
    elif isinstance(scores, SparseScores) and _follows_visits(scores.background, eligible.catalogue):
        found = _among_sparse(scores, eligible, k)
    else:
        found = _among_all(scores, eligible, k, device)
    if not np.isfinite(found.value).all():
        raise NotFiniteError("Cannot rank: a score is NaN or infinite")

    if has_position:
        found = found._replace(value=found.value + log_likelihood(eligible, found.question, found.poi))
        log_total = np.full(len(eligible.questions), -np.inf)
        np.logaddexp.at(log_total, found.question, found.value)
    else:
        log_total = _array(scores.logsumexp())
    found = found.take(found.value >= _kth_values(found, len(eligible.questions), k)[found.question])
    distance = eligible.distances(found.question, found.poi)
    found = found.take(
        np.lexsort((found.poi, distance, -eligible.catalogue.visits[found.poi], -found.value, found.question))
    )
    found = found.take(index_within(found.question) < k)
    return found._replace(value=found.value - log_total[found.question])


def _array(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def _of_pairs(scores: Scores, pairs: Pairs, device: torch.device) -> Suggestions:
    if len(pairs[0]) == 0:
        return Suggestions(*pairs, np.empty(0))
    return Suggestions(
        *pairs, _array(scores.of_pairs(*(torch.from_numpy(side).to(device) for side in pairs)))
    )


def _shortlist(eligible: Eligibility) -> Pairs | None:
    filters = eligible.filters
    count = len(eligible.questions)
    if eligible.choices.is_narrow or filters.near is not None:
        size = _SHORTLIST
    elif filters.radius_km is not None or filters.new_only:
        size = _SHORTLIST_AROUND_USER
    else:
        return None
    return eligible.most_visited(np.arange(count), np.full(count, size))


def _kth_values(found: Suggestions, count: int, k: int) -> np.ndarray:
    """``[count]``: each question's kth highest value, or ``-inf`` if it has fewer."""
    column = index_within(found.question)
    width = int(column.max(initial=0)) + 1
    if width < k:
        return np.full(count, -np.inf)
    values = np.full((count, width), -np.inf)
    values[found.question, column] = found.value
    return np.partition(values, width - k)[:, width - k]


def _follows_visits(background: Background, catalogue: Catalogue) -> bool:
    if background not in _FOLLOWS_VISITS:
        values = _array(background.values)[catalogue.by_visits]
        falls = np.diff(values)
        _FOLLOWS_VISITS[background] = bool(
            ((falls == 0) | ((falls < 0) & (np.diff(catalogue.visits[catalogue.by_visits]) < 0))).all()
        )
    return _FOLLOWS_VISITS[background]


def _among_sparse(scores: SparseScores, eligible: Eligibility, k: int) -> Suggestions:
    """The model's own candidates that pass, and the most visited others if those may not fill the top k."""
    own = Suggestions(scores.step.cpu().numpy(), scores.poi.cpu().numpy(), _array(scores.value))
    own = own.take(eligible.passes(own.question, own.poi))
    highest = float(scores.background.values[int(eligible.catalogue.by_visits[0])])
    short = np.flatnonzero(_kth_values(own, scores.num_steps, k) <= highest)
    if len(short) == 0:
        return own
    question, poi = eligible.most_visited(
        short, k + np.bincount(own.question, minlength=scores.num_steps)[short]
    )
    is_other = ~contains(np.sort(own.question << 32 | own.poi), question << 32 | poi)
    question = question[is_other]
    poi = poi[is_other]
    background = scores.background.values
    return _joined(
        [own, Suggestions(question, poi, _array(background[torch.from_numpy(poi).to(background.device)]))]
    )


def _among_all(scores: Scores, eligible: Eligibility, k: int, device: torch.device) -> Suggestions:
    """Pairs that hold each question's top k, and all that tie with the last."""
    count = len(eligible.questions)
    size = len(eligible.catalogue)
    allowed = eligible.choices.allowed
    ruled_out = 0 if allowed is None else size - int(allowed.sum())
    found = [Suggestions(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    pending = np.arange(count)
    if eligible.reach_km is None and ruled_out <= _SPARE:
        spare = ruled_out + int(np.bincount(eligible.barred >> 32).max(initial=0))
        values, pois = scores.topk(min(size, k + 1 + min(spare, _SPARE)))
        top = Suggestions(pending.repeat(pois.size(1)), pois.cpu().numpy().ravel(), _array(values).ravel())
        top = top.take(eligible.passes(top.question, top.poi))
        is_done = (_kth_values(top, count, k) > _array(values[:, -1])) | (pois.size(1) == size)
        found.append(top.take(is_done[top.question]))
        pending = pending[~is_done]
    if len(pending) == 0 or len(pool := eligible.pool) == 0:
        return _joined(found)

    scores = scores.among(torch.from_numpy(pool).to(device))
    # Runs of consecutive questions, as `dense` takes a slice.
    height = max(1, MASKED_AT_ONCE // len(pool))
    breaks = (np.diff(pending) > 1) | (np.arange(1, len(pending)) % height == 0)
    for questions in np.split(pending, np.flatnonzero(breaks) + 1):
        values = scores.dense(slice(int(questions[0]), int(questions[-1]) + 1)).cpu()
        if not values.sum().isfinite():
            raise NotFiniteError("Cannot rank: a score is NaN or infinite")
        mask = torch.from_numpy(eligible.mask(questions, pool))
        values = values.where(mask, -torch.inf)
        row, column = np.nonzero(((values >= values.topk(min(k, len(pool))).values[:, -1:]) & mask).numpy())
        found.append(
            Suggestions(questions[row], pool[column], values.numpy()[row, column].astype(np.float64))
        )
    return _joined(found)


def _joined(parts: list[Suggestions]) -> Suggestions:
    whole = Suggestions(*map(np.concatenate, zip(*parts, strict=True)))
    return whole.take(np.argsort(whole.question, kind="stable"))
