"""The errors that a command prints as one message, with no traceback."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_OUT_OF_GPU_MEMORY = re.compile(r"(CUDA|HIP).*out of memory|CU[A-Z]+_STATUS_ALLOC_FAILED")


class InputError(ValueError):
    """A file, table or setting cannot be used. The message names the cause."""


class InputWarning(UserWarning):
    """Part of the input was left out or could not be used. The message says which."""


class NotFiniteError(FloatingPointError):
    """A score or a loss is NaN or infinite."""


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """Whether torch, Triton or a CUDA library said so. Most of them raise a plain ``RuntimeError``."""
    return isinstance(error, RuntimeError) and bool(_OUT_OF_GPU_MEMORY.search(str(error)))


@contextmanager
def reported() -> Iterator[None]:
    """End the program on such an error, a file system's or a full GPU's, with its message and status 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
            yield
    except (InputError, NotFiniteError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except RuntimeError as error:
        if not is_out_of_gpu_memory(error):
            raise
        print(
            "Error: The GPU ran out of memory. Try a smaller batch size, a free card (nvidia-smi shows what "
            "each holds; choose one with --device cuda:N), or --device cpu.\n"
            f"Cause: {str(error).splitlines()[0]}",
            file=sys.stderr,
        )
        raise SystemExit(2) from None


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around the imports that one of the package's extras provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. Install it with: pip install 'lotnext-pyg[{name}]'"
        ) from None
