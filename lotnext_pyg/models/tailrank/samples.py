"""Each POI's latest fitted visits: who came, from where, and where they went next."""

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.jit import kernel
from lotnext_pyg.models.tailrank.counts import starts_of
from lotnext_pyg.models.tailrank.histories import QUICK_HOURS, Histories, histories_of, hours_since_previous

USER, FROM, TO, FLAGS = range(4)  # the columns; -1 for no POI
LATEST = 1  # of this user at this POI
CAME_QUICKLY = 2
LEFT_QUICKLY = 4
LEFT_TO_EXPLORE = 8
_PER_USER = 8  # so that nobody fills a POI's list, and a step can skip its own user's visits at small cost


def sample_visits(fitted: Checkins, num_pois: int) -> dict[str, Tensor]:
    """``sample_starts`` and ``samples`` of ``Counts``, by name."""
    histories = histories_of(fitted)
    starts = starts_of(torch.from_numpy(histories.poi[histories.nth_visit <= _PER_USER]), num_pois)
    samples = torch.empty((int(starts[-1]), 4), dtype=torch.int32)
    oldest_first = fitted.time_order().numpy()
    visits = np.empty(len(fitted), np.int32)
    _sample(histories, oldest_first, visits, starts[1:].clone().numpy(), samples.numpy())
    return {"sample_starts": starts, "samples": samples}


@kernel(error_model="numpy", _nrt=False)
def _sample(
    histories: Histories, oldest_first: np.ndarray, visits: np.ndarray, ends: np.ndarray, samples: np.ndarray
) -> None:
    """Fill each POI's part of ``samples`` backwards from its entry in ``ends``."""
    rows = len(histories.poi)
    for row in range(rows):
        visits[histories.first_visit[row]] = histories.nth_visit[row]
    for n in range(rows):
        row = oldest_first[n]
        later = visits[histories.first_visit[row]] - histories.nth_visit[row]
        if later >= _PER_USER:
            continue
        ends[histories.poi[row]] -= 1
        at = ends[histories.poi[row]]
        flags = LATEST if later == 0 else 0
        if hours_since_previous(histories, row) < QUICK_HOURS:
            flags |= CAME_QUICKLY
        samples[at, USER] = histories.user[row]
        samples[at, FROM] = histories.poi[row - 1] if row > histories.first_row[row] else -1
        samples[at, TO] = -1
        if row + 1 < rows and histories.user[row + 1] == histories.user[row]:
            samples[at, TO] = histories.poi[row + 1]
            if hours_since_previous(histories, row + 1) < QUICK_HOURS:
                flags |= LEFT_QUICKLY
            if histories.nth_visit[row + 1] == 1:
                flags |= LEFT_TO_EXPLORE
        samples[at, FLAGS] = flags
