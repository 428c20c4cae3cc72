"""A trained model in the caller's own ids: fit, evaluate, predict, update, save and load."""

from lotnext_pyg.predictor.nextpoi import NextPOI
from lotnext_pyg.predictor.prepared import Prepared, prepare

__all__ = ["NextPOI", "Prepared", "prepare"]
