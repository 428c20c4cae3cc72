"""From an edge's agreement to its log odds of being real, by comparison with random pairs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.nn.agreement import NUM_COSINES
from lotnext_pyg.nn.edges import is_eager
from lotnext_pyg.ops.backends import is_transformed

SAMPLE_SIZE = 4096
_ENOUGH_EDGES = 1024  # a graph with this many is calibrated on itself
_MOMENTUM = 0.1
# Cuts are tried at these scores, in standard deviations of the random pairs'.
_LOWEST_CUT, _CUT_STEP, _CUTS = -3.0, 0.125, 64
_OVERLAP = 0.6  # scores that lie closer than this, on average, tell too little about one edge
_LEAST_SHIFT = 0.1  # between edges and random pairs, in standard deviations; a smaller one may be chance
_LEAST_GAIN = 0.01  # a cut must gain this share of the edges
_UNDECIDED = math.log(2)  # where the features cannot tell, these log odds leave the choice to Eq. 6
_MOST_LOG_ODDS = 8.0


class Calibration(nn.Module):
    """Takes a graph's edges for a mixture of real ones and random pairs, and finds where to cut between them.

    A large graph is calibrated on itself. Small ones, and batches of graphs, use running statistics as
    ``BatchNorm`` does, which training updates and ``eval()`` leaves alone.
    """

    track_running_stats = True
    running_moments: (
        Tensor  # [2, 5, 5]: for edges and for random pairs, sums of products of 1 and the cosines
    )
    running_counts: Tensor  # [2, cuts]: how many of each score under each cut
    noise_share: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("running_moments", torch.zeros(2, 1 + NUM_COSINES, 1 + NUM_COSINES))
        self.register_buffer("running_counts", torch.zeros(2, _CUTS))
        self.register_buffer("noise_share", torch.zeros(()), persistent=False)

    def reset_parameters(self) -> None:
        for values in self.buffers():
            values.zero_()

    def forward(self, cosines: Tensor, samples: Tensor, valid: Tensor, pooled: bool, learn: bool) -> Tensor:
        """``[E]`` log odds.

        Args:
            cosines: ``[E, 4]``
            samples: ``[2, S, 4]``: the cosines of some edges, and of as many random pairs.
            valid: ``[2, S]``: 1 for the entries that count, and 0 for the others.
            pooled: Whether the edges are those of several graphs.
            learn: Whether training updates the running statistics with them.
        """
        learn = learn and self.training
        is_first = self.running_counts[0, -1] == 0
        stands_alone = is_first if pooled else is_first | (valid[0].sum() >= _ENOUGH_EDGES)

        def steadied(current: Tensor, running: Tensor) -> Tensor:
            if not learn:
                return current.where(stands_alone, running)
            updated = current.where(is_first, torch.lerp(running.to(current.dtype), current, _MOMENTUM))
            _store(running, updated)
            return current.where(stands_alone, updated)

        rows = F.pad(samples, (1, 0), value=1.0)
        moments = steadied((rows * valid[..., None]).mT @ rows, self.running_moments)
        weight, offset, separation, relevance = _discriminant(moments)
        bins = (
            ((samples @ weight - offset - _LOWEST_CUT) / _CUT_STEP + 1).nan_to_num().clamp(0.0, _CUTS - 1.0)
        )
        counts = valid.new_zeros(2, _CUTS).scatter_add(1, bins.long(), valid).cumsum(1)
        counts = steadied(counts, self.running_counts)
        real, random = counts / counts[:, -1:].clamp(min=1e-6)

        noise = _noise_share(real, random, counts[0, -1])
        # With weak features many real edges look random too, so they cannot support a high estimate.
        noise = torch.minimum(noise, 0.35 + 0.4 * separation)
        # How far real edges lie from random pairs. If they overlap, pruning costs more than it gains.
        distance = separation / (1 - noise)
        worth_of_noise = (1.25 * (distance - _OVERLAP)).clamp(0.0, 1.5) * relevance
        gain, cut = ((1 + worth_of_noise) * noise * random - real).max(0)
        prunes = gain > _LEAST_GAIN
        if not torch.compiler.is_exporting():
            _store(self.noise_share, noise * (worth_of_noise > 0))

        # A matrix product would round differently from row to row, and the edge order would then break ties.
        score = (cosines * weight).sum(1) - (offset + _LOWEST_CUT + _CUT_STEP * cut)
        log_odds = (score * (distance / _MOST_LOG_ODDS)).tanh() * _MOST_LOG_ODDS
        uncut = _UNDECIDED + 3 * F.relu(separation - _OVERLAP)  # high on a graph that is plainly clean
        return log_odds.where(prunes, uncut.clamp(max=_MOST_LOG_ODDS))


def _store(buffer: Tensor, values: Tensor) -> None:
    if not (is_eager() and is_transformed()):  # torch.func allows no change to a captured tensor
        buffer.copy_(values)


def _discriminant(moments: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Fisher's weights and an offset, which give random pairs a mean of 0 and a variance of 1.

    Also the edges' mean score, and from 0 to 1, whether the features bear on the edges at all.
    """
    moments = moments / moments[:, :1, :1].clamp(min=1e-6)
    means = moments[:, 0, 1:]
    covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None, :]
    difference = means[0] - means[1]
    ridge = 1e-6 * torch.eye(NUM_COSINES, dtype=means.dtype, device=means.device)
    weight = _solve(covariances.sum(0) + ridge, difference)
    weight = weight * (weight @ (covariances[1] + ridge) @ weight).clamp(min=1e-20).rsqrt()
    # Not the last cosine: a shared neighbour lifts it even with random features, and few edges have one.
    shifts = (difference.square() / (covariances[1] + ridge).diagonal())[:-1]
    relevance = ((shifts.max().sqrt() - _LEAST_SHIFT) / _LEAST_SHIFT).clamp(0.0, 1.0)
    return weight, means[1] @ weight, difference @ weight, relevance


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    if is_eager():
        return torch.linalg.solve_ex(matrix, vector).result
    system = torch.cat([matrix, vector[:, None]], dim=1)  # ONNX has no solver
    for row, is_pivot in enumerate(torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)):
        system = system - (system[:, row] - is_pivot)[:, None] * (system[row] / system[row, row])
    return system[:, -1]


def _noise_share(real: Tensor, random: Tensor, sample_size: Tensor) -> Tensor:
    """Among low scores, edges are about this share as frequent as random pairs.

    Real edges that score low inflate that ratio, the less the lower the score. So it is taken at two
    quantiles, and carried on downwards. A small sample gets the benefit of the doubt.
    """
    quantiles = torch.stack([(random < 0.2).sum(), (random < 0.5).sum()])
    quantiles = quantiles.clamp(max=_CUTS - 1)
    low, middle = real[quantiles] / random[quantiles].clamp(min=1e-6)
    doubt = (20 / sample_size.clamp(min=1)).clamp(max=1)
    return (torch.minimum(low, 2 * low - middle).clamp(max=0.8) - doubt).clamp(min=0)
