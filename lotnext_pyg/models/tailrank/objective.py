"""What TailRank is trained to do."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.data import Checkins, Query, Shortlist
from lotnext_pyg.models.tailrank.counts import HOUR
from lotnext_pyg.models.tailrank.crowd import Crowd
from lotnext_pyg.models.tailrank.evidence import Evidence
from lotnext_pyg.models.tailrank.features import EDGE_NAMES
from lotnext_pyg.models.tailrank.network import logsumexp_by

# A step whose target is no candidate counts this much, so that the network is spent on ranking. That
# raises all odds by a known factor, which scoring takes out again.
MISS_WEIGHT = 0.2
_PRIME = 2**31 - 1
_DRAWS = 12  # POIs drawn by popularity for each step, from which it learns to score a shortlist
_SHORTLIST_WEIGHT = 0.2
_OWN = EDGE_NAMES.index("visits")
_OTHERS = EDGE_NAMES.index("others_visits")


def known_visits(evidence: Evidence) -> Tensor:
    """``[E]``: each candidate's visits by the user so far, and by others in the fitted part."""
    return evidence.edge_features[:, _OWN] + evidence.edge_features[:, _OTHERS]


class TrainingQuestions:
    """Training steps as questions.

    Half are told the time, and each has its target and some draws shortlisted.
    """

    def __init__(self, history: Checkins, steps: Tensor, crowd: Crowd, seed: int) -> None:
        device = steps.device
        starts = torch.from_numpy(crowd.counts.starts[HOUR])
        self.target = history.poi[steps + 1]
        self.visits = torch.from_numpy(crowd.visits).to(device)
        self.total_visits = int(starts[-1])
        # By a hash of the step, so that a batch teaches the same however processes share it.
        hashes = (
            steps.cpu()[:, None] * 2_654_435_761 + torch.arange(_DRAWS + 1) * 805_459_861 + seed
        ) % _PRIME
        chances = (hashes * hashes % _PRIME * 48_271 % _PRIME).double() / _PRIME
        self.drawn = (
            torch.searchsorted(starts, (chances[:, 1:] * self.total_visits).long(), right=True) - 1
        ).to(device)

        each = torch.arange(len(steps), device=device)[:, None]
        keys = (each << 32 | torch.cat([self.drawn, self.target[:, None]], dim=1)).unique()
        unknown = torch.full((len(keys), 2), torch.nan, dtype=torch.float64, device=device)
        told = Query.of_steps(history, steps, with_time=True)
        time = told.time.masked_fill(chances[:, 0].to(device) < 0.5, torch.nan)  # type: ignore[union-attr]
        self.query = Query(
            history, steps, time, told.utc_offset, Shortlist(keys >> 32, keys & 0xFFFFFFFF, unknown)
        )

    def loss(self, evidence: Evidence, odds: Tensor) -> Tensor:
        """The mean over the steps, given the network's log odds for the evidence of ``query``."""
        question = evidence.question
        count = len(self.target)
        is_target = evidence.poi == self.target[question]
        own = odds.masked_fill(evidence.added, -torch.inf)
        log_total = logsumexp_by(own, question, count)

        # Which other POI it was does not count here, so the size of the catalogue cannot affect it.
        hit = (is_target & ~evidence.added).to(odds.dtype)
        weight = MISS_WEIGHT + (1 - MISS_WEIGHT) * odds.new_zeros(count).index_add(0, question, hit)
        among_own = (weight * F.softplus(log_total)).sum() - (odds * hit).sum()

        # Noise-contrastive estimation gives any other POI its probability with no sum over the catalogue.
        # A POI that nobody is known to have visited must stay out: it is here only because it is the target.
        at = (evidence.added & (known_visits(evidence) > 0)).nonzero()[:, 0]
        question = question[at]
        poi = evidence.poi[at]
        log_probability = (
            odds[at]
            + math.log(MISS_WEIGHT)
            - F.softplus(log_total.detach() + math.log(MISS_WEIGHT))[question]
        )
        visits = self.visits[poi.clamp(max=len(self.visits) - 1)].clamp(min=1)
        contrast = log_probability - (_DRAWS * visits / self.total_visits).log()
        draws = (self.drawn[question] == poi[:, None]).sum(1)
        among_others = (is_target[at] * F.softplus(-contrast) + draws * F.softplus(contrast)).sum()
        return (among_own + _SHORTLIST_WEIGHT * among_others) / count
