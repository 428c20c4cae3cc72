"""From an edge's agreement to its log odds of being real, by comparison with random pairs."""

import math
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from lotnext_pyg.nn.agreement import NUM_COSINES
from lotnext_pyg.nn.arrays import Array, arange, at_least, at_most, bin_sums, cast, namespace, to_tensor
from lotnext_pyg.nn.edges import is_eager
from lotnext_pyg.ops.backends import is_transformed

SAMPLE_SIZE = 4096
_ENOUGH_EDGES = 1024  # a graph with this many is calibrated on itself
_MOMENTUM = 0.1
# Cuts are tried at these scores, in standard deviations of the random pairs'.
_LOWEST_CUT = -3.0
_CUT_STEP = 0.125
_CUTS = 64
_OVERLAP = 0.6  # scores that lie closer than this, on average, tell too little about one edge
_WORTH_SLOPE = 2.0  # past that, how fast a noisy edge comes to cost more than a real one gains
_LEAST_SHIFT = 0.1  # between edges and random pairs, in standard deviations; a smaller one may be chance
_CHANCE_SHIFT = 6.0  # the same in a small sample, over the root of its size
_WARY = 4.0  # further log odds where the ends are no more alike than chance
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

    def __init__(self, trusts_mlp: bool = False) -> None:
        super().__init__()
        self.trusts_mlp = trusts_mlp
        self.register_buffer("running_moments", torch.zeros(2, 1 + NUM_COSINES, 1 + NUM_COSINES))
        self.register_buffer("running_counts", torch.zeros(2, _CUTS))
        self.register_buffer("noise_share", torch.zeros(()), persistent=False)

    def reset_parameters(self) -> None:
        for values in self.buffers():
            values.zero_()

    def forward(self, cosines: Array, samples: Array, valid: Array, pooled: bool, learn: bool) -> Array:
        """Return each edge's ``[E]`` log odds of being real.

        Args:
            cosines: ``[4, E]``
            samples: ``[2, 4, S]``: the cosines of some edges, and of as many random pairs.
            valid: ``[2, S]``: 1 for the entries that count, and 0 for the others.
            pooled: Whether the edges are those of several graphs.
            learn: Whether training updates the running statistics with them.
        """
        # As in torch, features that are not finite give such scores, and no warning.
        with nullcontext() if isinstance(cosines, Tensor) else np.errstate(all="ignore"):
            return self._log_odds(cosines, samples, valid, pooled, learn and self.training)

    def _log_odds(self, cosines: Array, samples: Array, valid: Array, pooled: bool, learn: bool) -> Array:
        xp = namespace(cosines)
        is_first = _load(self.running_counts, like=cosines)[0, -1] == 0
        stands_alone = is_first if pooled else is_first | (valid[0].sum() >= _ENOUGH_EDGES)

        def steadied(current: Array, buffer: Tensor) -> Array:
            running = _load(buffer, like=current)
            if learn:
                running = xp.where(is_first, current, running + _MOMENTUM * (current - running))
                _store(buffer, running)
            return xp.where(stands_alone, current, running)

        rows = xp.concatenate([xp.ones_like(samples[:, :1]), samples], 1)
        moments = steadied((rows * valid[:, None]) @ rows.swapaxes(1, 2), self.running_moments)
        weight, offset, separation, shifts = _discriminant(moments)
        counts = steadied(_counts_under_cuts(_scores(samples, weight) - offset, valid), self.running_counts)
        real, random = counts / at_least(counts[:, -1:], 1e-6)

        noise = _noise_share(real, random, counts[0, -1])
        # Not the last cosine: a shared neighbour lifts it even with random features, and few edges have one.
        least_shift = at_least(_CHANCE_SHIFT / at_least(counts[0, -1], 1.0) ** 0.5, _LEAST_SHIFT)
        relevance = at_most(at_least(abs(shifts[:-1]).max() / least_shift - 1, 0.0), 1.0)
        # With weak features many real edges look random too, so they cannot support a high estimate.
        noise = xp.minimum(noise, 0.35 + 0.4 * separation)
        # How far real edges lie from random pairs. If they overlap, pruning costs more than it gains.
        distance = separation / (1 - noise)
        worth_of_noise = at_most(at_least(_WORTH_SLOPE * (distance - _OVERLAP), 0.0), 1.5) * relevance
        gains = (1 + worth_of_noise) * noise * random - real
        prunes = (gains.max() > _LEAST_GAIN) & (relevance > 0)
        if not torch.compiler.is_exporting():
            _store(self.noise_share, noise * (prunes | (worth_of_noise > 0)))

        cut = offset + _LOWEST_CUT + _CUT_STEP * cast(gains.argmax(), like=gains)
        log_odds = xp.tanh((_scores(cosines, weight) - cut) * (distance / _MOST_LOG_ODDS)) * _MOST_LOG_ODDS
        uncut = _UNDECIDED + 3 * at_least(separation - _OVERLAP, 0.0)  # high on a graph that is plainly clean
        if not self.trusts_mlp:  # with unlike neighbours, it would only memorise the labels
            uncut = uncut + _WARY * (1 - at_most(at_least(shifts[2] / _LEAST_SHIFT, 0.0), 1.0))
        return xp.where(prunes, log_odds, at_most(uncut, _MOST_LOG_ODDS))


def _load(buffer: Tensor, like: Array) -> Array:
    if isinstance(like, Tensor):
        return buffer.to(like.dtype)
    return buffer.to(torch.float32 if like.dtype == np.float32 else torch.float64).numpy()


def _store(buffer: Tensor, values: Array) -> None:
    if not (is_eager() and is_transformed()):  # torch.func allows no change to a captured tensor
        buffer.copy_(to_tensor(values))


def _scores(cosines: Array, weight: Array) -> Array:
    # A matrix product would round differently from edge to edge, and their order would then break ties.
    return (cosines * weight[:, None]).sum(-2)


def _counts_under_cuts(scores: Array, valid: Array) -> Array:
    """``[2, cuts]``: how many of the ``[2, S]`` scores lie under each cut. The last one takes in all."""
    xp = namespace(scores)
    bins = (scores - _LOWEST_CUT) / _CUT_STEP + 1
    bins = xp.where(xp.isnan(bins), 0.0, bins).clip(0.0, _CUTS - 1.0)
    return xp.stack([bin_sums(bins[kind], valid[kind], _CUTS) for kind in range(2)]).cumsum(1)


def _discriminant(moments: Array) -> tuple[Array, Array, Array, Array]:
    """Fisher's weights and an offset, which give random pairs a mean of 0 and a variance of 1.

    Also the edges' mean score, and how far each cosine of theirs lies above the random pairs', in deviations.
    """
    xp = namespace(moments)
    moments = moments / at_least(moments[:, :1, :1], 1e-6)
    means = moments[:, 0, 1:]
    covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None, :]
    difference = means[0] - means[1]
    ridge = 1e-6 * _identity(moments)
    weight = _solve(covariances.sum(0) + ridge, difference)
    of_random = covariances[1] + ridge
    weight = weight / xp.sqrt(at_least(weight @ of_random @ weight, 1e-20))
    shifts = difference / (covariances[1] + ridge).diagonal() ** 0.5
    return weight, means[1] @ weight, difference @ weight, shifts


def _identity(like: Array) -> Array:
    nth = arange(NUM_COSINES, like)
    return cast(nth[:, None] == nth, like)


def _solve(matrix: Array, vector: Array) -> Array:
    if isinstance(matrix, Tensor) and is_eager():
        return torch.linalg.solve_ex(matrix, vector).result
    # ONNX has no solver, and NumPy's raises on a singular matrix.
    xp = namespace(matrix)
    system = xp.concatenate([matrix, vector[:, None]], 1)
    for row, is_pivot in enumerate(_identity(matrix)):
        scaled = system[row] / system[row, row]
        system = xp.where(is_pivot[:, None] > 0, scaled, system - system[:, row, None] * scaled)
    return system[:, -1]


def _noise_share(real: Array, random: Array, sample_size: Array) -> Array:
    """Among low scores, edges are about this share as frequent as random pairs.

    Real edges that score low inflate that ratio, the less the lower the score. So it is taken at two
    quantiles, and carried on downwards. A small sample gets the benefit of the doubt.
    """
    xp = namespace(real)
    quantiles = at_most(xp.stack([(random < 0.2).sum(), (random < 0.5).sum()]), _CUTS - 1)
    low, middle = real[quantiles] / at_least(random[quantiles], 1e-6)
    doubt = at_most(20 / at_least(sample_size, 1), 1)
    return at_least(at_most(xp.minimum(low, 2 * low - middle), 0.8) - doubt, 0)
