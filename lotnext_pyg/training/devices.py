"""Where to run."""

import torch

from lotnext_pyg.errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """``"auto"`` is CUDA when present, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}: choose auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"Cannot use {device}: torch sees {torch.cuda.device_count()} CUDA devices")
    return device
