"""Each POI's latest fitted visits: who came, from where, and where they went next."""

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.jit import kernel
from lotnext_pyg.models.tailrank.trails import QUICK_HOURS, Trails, hours_since_previous, trails_of

USER, FROM, TO, FLAGS = range(4)  # the columns; -1 for no POI
LATEST, CAME_QUICKLY, LEFT_QUICKLY, LEFT_TO_EXPLORE = 1, 2, 4, 8  # LATEST: of this user at this POI
_PER_USER = 8  # so that nobody fills a POI's list, and a step can skip its own user's visits at small cost


def sample_visits(fitted: Checkins, num_pois: int) -> dict[str, Tensor]:
    starts, samples = _sample(trails_of(fitted), fitted.time_order().numpy(), num_pois)
    return {"sample_starts": torch.from_numpy(starts), "samples": torch.from_numpy(samples)}


@kernel()
def _sample(trails: Trails, oldest_first: np.ndarray, num_pois: int) -> tuple[np.ndarray, np.ndarray]:
    rows = len(trails.poi)
    visits, starts = np.zeros(rows, np.int32), np.zeros(num_pois + 1, np.int64)
    for row in range(rows):
        visits[trails.first_visit[row]] = trails.nth_visit[row]
        starts[trails.poi[row] + 1] += trails.nth_visit[row] <= _PER_USER
    starts = starts.cumsum()
    samples, ends = np.empty((starts[-1], 4), np.int32), starts[1:].copy()
    for row in oldest_first:
        later = visits[trails.first_visit[row]] - trails.nth_visit[row]
        if later < _PER_USER:
            ends[trails.poi[row]] -= 1
            sample = samples[ends[trails.poi[row]]]
            sample[USER], sample[FROM], sample[TO] = trails.user[row], -1, -1
            sample[FLAGS] = LATEST * (later == 0) + CAME_QUICKLY * (
                hours_since_previous(trails, row) < QUICK_HOURS
            )
            if row > trails.first_row[row]:
                sample[FROM] = trails.poi[row - 1]
            if row + 1 < rows and trails.user[row + 1] == trails.user[row]:
                sample[TO] = trails.poi[row + 1]
                sample[FLAGS] += LEFT_QUICKLY * (hours_since_previous(trails, row + 1) < QUICK_HOURS)
                sample[FLAGS] += LEFT_TO_EXPLORE * (trails.nth_visit[row + 1] == 1)
    return starts, samples
