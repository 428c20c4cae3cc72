"""TailRank: scores candidates from the evidence about them, with no vector for any user or POI."""

from lotnext_pyg.models.tailrank.model import TailRank, TailRankSettings

__all__ = ["TailRank", "TailRankSettings"]
