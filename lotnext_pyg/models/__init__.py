"""One contract, and the models that fulfil it."""

from lotnext_pyg.models.base import Model, Settings
from lotnext_pyg.models.lotnext import LoTNext, LoTNextSettings
from lotnext_pyg.models.registry import MODELS, model_class, model_name
from lotnext_pyg.models.scores import DenseScores, LinearScores, Scores, SparseScores

__all__ = [
    "MODELS",
    "DenseScores",
    "LinearScores",
    "LoTNext",
    "LoTNextSettings",
    "Model",
    "Scores",
    "Settings",
    "SparseScores",
    "model_class",
    "model_name",
]
