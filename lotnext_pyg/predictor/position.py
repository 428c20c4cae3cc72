"""Which place a user is at, given a position that is only roughly right."""

import numpy as np

from lotnext_pyg.geo import points_km
from lotnext_pyg.predictor.eligibility import Eligibility, Pairs

_MOST = 256  # POIs that are weighed for one question
_LEAST = 64
_REACH = 4.0  # in accuracies
_FEW_ALLOWED = 4096  # up to this many are all weighed, wherever they are
# The error is a Student t, as a phone is now and then wrong by far more than it says.
_FREEDOM = 8.0
_SCALE = 0.85  # between reading the accuracy as one axis's deviation, and as the radius that holds 68%
_LEAST_SCALE_KM = 0.005  # a venue's own coordinates are no better


def log_likelihood(eligible: Eligibility, question: np.ndarray, poi: np.ndarray) -> np.ndarray:
    """``[E]``: of each question's position if the user is at that POI, up to a constant; NaN if it has no
    place.
    """
    questions = eligible.questions
    gaps = eligible.points(question, poi) - points_km(questions.position)[question]
    scale = np.maximum(_SCALE * questions.accuracy_m[question] / 1000, _LEAST_SCALE_KM)
    return -(_FREEDOM + 2) / 2 * np.log1p(np.einsum("ij,ij->i", gaps, gaps) / (_FREEDOM * scale**2))


def nearby_pois(eligible: Eligibility) -> Pairs:
    """For each question, the POIs that pass and that could be the one: by their distance, visits and the
    user's own.
    """
    question, poi = eligible.own_candidates() or _within_reach(eligible)
    weight = log_likelihood(eligible, question, poi)
    passes = eligible.passes(question, poi) & np.isfinite(weight)
    question = question[passes]
    poi = poi[passes]
    weight = weight[passes]

    questions = eligible.questions
    visited = eligible.history.poi.numpy()
    bounds = question.searchsorted(np.arange(len(questions) + 1))
    chosen = [np.empty(0, np.int64)]
    for start, stop, first_row, end_row in zip(
        bounds, bounds[1:], questions.start, questions.stop, strict=False
    ):
        at = np.arange(start, stop)
        if len(at) > _MOST:
            visits = (
                eligible.catalogue.visits[poi[at]] + 1 + 1000 * np.isin(poi[at], visited[first_row:end_row])
            )
            at = at[np.argsort(-weight[at] - np.log(visits), kind="stable")[:_MOST]]
        chosen.append(at)
    at = np.concatenate(chosen)
    return question[at], poi[at]


def _within_reach(eligible: Eligibility) -> Pairs:
    catalogue = eligible.catalogue
    allowed = eligible.choices.allowed
    questions = eligible.questions
    if (eligible.choices.is_narrow or eligible.filters.near is not None) and len(
        eligible.pool
    ) <= _FEW_ALLOWED:
        found = [eligible.pool] * len(questions)
    else:
        least = _LEAST if allowed is None else _LEAST * len(allowed) // max(1, int(allowed.sum()))
        # Some of the nearest may be ruled out for this user alone.
        counts = least + np.bincount(eligible.barred >> 32, minlength=len(questions))
        found = []
        for center, accuracy, count in zip(
            points_km(questions.position), questions.accuracy_m, counts, strict=True
        ):
            reach = max(_REACH * accuracy / 1000, catalogue.reach_of_nearest(center, count) + 1e-6)
            found.append(catalogue.around(center[None], reach))
    return np.arange(len(found)).repeat([len(pois) for pois in found]), np.concatenate(found)
