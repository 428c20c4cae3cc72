"""Each POI's latest fitted visits: who came, from where, and where they went next."""

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.jit import kernel
from lotnext_pyg.models.tailrank.tally import starts_of
from lotnext_pyg.models.tailrank.trails import QUICK_HOURS, Trails, hours_since_previous, trails_of

USER, FROM, TO, FLAGS = range(4)  # the columns; -1 for no POI
LATEST, CAME_QUICKLY, LEFT_QUICKLY, LEFT_TO_EXPLORE = 1, 2, 4, 8  # LATEST: of this user at this POI
_PER_USER = 8  # so that nobody fills a POI's list, and a step can skip its own user's visits at small cost


def sample_visits(fitted: Checkins, num_pois: int) -> dict[str, Tensor]:
    trails = trails_of(fitted)
    starts = starts_of(torch.from_numpy(trails.poi[trails.nth_visit <= _PER_USER]), num_pois)
    samples = torch.empty((int(starts[-1]), 4), dtype=torch.int32)
    oldest_first, visits = fitted.time_order().numpy(), np.empty(len(fitted), np.int32)
    _sample(trails, oldest_first, visits, starts[1:].clone().numpy(), samples.numpy())
    return {"sample_starts": starts, "samples": samples}


@kernel(error_model="numpy", _nrt=False)
def _sample(
    trails: Trails, oldest_first: np.ndarray, visits: np.ndarray, ends: np.ndarray, samples: np.ndarray
) -> None:
    """Fill each POI's part of ``samples`` backwards from its entry in ``ends``."""
    rows = len(trails.poi)
    for row in range(rows):
        visits[trails.first_visit[row]] = trails.nth_visit[row]
    for n in range(rows):
        row = oldest_first[n]
        later = visits[trails.first_visit[row]] - trails.nth_visit[row]
        if later >= _PER_USER:
            continue
        ends[trails.poi[row]] -= 1
        at, flags = ends[trails.poi[row]], LATEST if later == 0 else 0
        if hours_since_previous(trails, row) < QUICK_HOURS:
            flags |= CAME_QUICKLY
        samples[at, USER] = trails.user[row]
        samples[at, FROM] = trails.poi[row - 1] if row > trails.first_row[row] else -1
        samples[at, TO] = -1
        if row + 1 < rows and trails.user[row + 1] == trails.user[row]:
            samples[at, TO] = trails.poi[row + 1]
            if hours_since_previous(trails, row + 1) < QUICK_HOURS:
                flags |= LEFT_QUICKLY
            if trails.nth_visit[row + 1] == 1:
                flags |= LEFT_TO_EXPLORE
        samples[at, FLAGS] = flags
