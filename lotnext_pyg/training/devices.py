"""Where to run."""

import os

import torch

from lotnext_pyg.errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """``"auto"`` is CUDA when present, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # under torchrun, each process has its own
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}: choose auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"Cannot use {device}: torch sees {torch.cuda.device_count()} CUDA devices")
    return device
