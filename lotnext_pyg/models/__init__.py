"""One contract, and the models that fulfil it."""

from lotnext_pyg.models.base import Model, Settings, build_model
from lotnext_pyg.models.lotnext import LoTNext, LoTNextSettings
from lotnext_pyg.models.registry import MODELS, model_class, model_name
from lotnext_pyg.models.scores import Background, DenseScores, LinearScores, Scores, SparseScores
from lotnext_pyg.models.state import copy_parameters
from lotnext_pyg.models.vectors import UserVectors, Vectors
from lotnext_pyg.models.windowed import WindowModel, WindowSettings

__all__ = [
    "MODELS",
    "Background",
    "DenseScores",
    "LinearScores",
    "LoTNext",
    "LoTNextSettings",
    "Model",
    "Scores",
    "Settings",
    "SparseScores",
    "UserVectors",
    "Vectors",
    "WindowModel",
    "WindowSettings",
    "build_model",
    "copy_parameters",
    "model_class",
    "model_name",
]
