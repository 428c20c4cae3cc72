"""Where to run."""

import os
import re
import warnings
from functools import cache

import torch

from lotnext_pyg.errors import InputError

_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """``"auto"`` is the first CUDA card that the installed torch can run on, and otherwise the CPU.

    Args:
        name: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    """
    if name == "auto":
        return _first_usable()
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # under torchrun, each process has its own
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}: choose auto, cpu, cuda or cuda:N")
    if device.type == "cuda":
        index = device.index or 0
        if index >= torch.cuda.device_count():
            raise InputError(f"Cannot use {device}: torch sees {torch.cuda.device_count()} CUDA devices")
        if not torch.cuda.is_available():  # cards can be counted with a driver too old to use them
            raise InputError(f"Cannot use {device}: torch cannot start CUDA. Is the driver too old for it?")
        if not _has_kernels(index):
            raise InputError(f"Cannot use {_no_kernels(index)}, or choose the device cpu")
    return device


def _first_usable() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    cards = range(torch.cuda.device_count())
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and any(map(_has_kernels, cards)):
        return choose_device("cuda")  # processes can neither share a card nor mix cards with CPUs
    for index in cards:
        if _has_kernels(index):
            return torch.device("cuda", index)
        _warn_once(f"Not using {_no_kernels(index)}")
    return torch.device("cpu")


def _has_kernels(index: int) -> bool:
    builds = [found for name in torch.cuda.get_arch_list() if (found := _ARCHITECTURE.fullmatch(name))]
    card = torch.cuda.get_device_capability(index)
    # ROCm names its builds otherwise, and they are taken on trust.
    return not builds or any(_runs_on(build, card) for build in builds)


def _runs_on(build: re.Match[str], card: tuple[int, int]) -> bool:
    """A binary (``sm``) serves later cards of its major version, and PTX (``compute``) every later card."""
    kind, major, minor, suffix = build.groups()
    target = (int(major), int(minor))
    if suffix == "a":  # built for one architecture alone
        return card == target
    if kind == "sm" or suffix == "f":
        return card[0] == target[0] and card >= target
    return card >= target


def _no_kernels(index: int) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    return (
        f"cuda:{index} ({torch.cuda.get_device_name(index)}, sm_{major}{minor}): torch {torch.__version__} "
        f"has kernels only for {', '.join(torch.cuda.get_arch_list())}. "
        "Install a build for this card from https://pytorch.org/get-started/locally/"
    )


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)
