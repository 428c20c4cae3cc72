"""Next-place prediction from check-ins, as an extension of PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lotnext_pyg import forking  # noqa: F401 - it must see every fork

if TYPE_CHECKING:
    from lotnext_pyg.errors import InputError
    from lotnext_pyg.io import read_checkins
    from lotnext_pyg.models import LoTNext
    from lotnext_pyg.nn import LongTailDenoiseConv, LongTailLoss
    from lotnext_pyg.predictor import NextPOI, prepare
    from lotnext_pyg.study import backtest, check_model, compare, export_questions, tune

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "LoTNext",
    "LongTailDenoiseConv",
    "LongTailLoss",
    "NextPOI",
    "backtest",
    "check_model",
    "compare",
    "export_questions",
    "prepare",
    "read_checkins",
    "tune",
]

# Imported on first use: the layer must not load polars, and `--help` must not load torch.
_MODULES = {
    "InputError": "errors",
    "LoTNext": "models",
    "LongTailDenoiseConv": "nn",
    "LongTailLoss": "nn",
    "NextPOI": "predictor",
    "check_model": "study",
    "compare": "study",
    "backtest": "study",
    "export_questions": "study",
    "prepare": "predictor",
    "read_checkins": "io",
    "tune": "study",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
