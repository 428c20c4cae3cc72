"""How the Numba kernels are compiled and launched."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba


def _can_cache() -> bool:
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:  # the package's folder and the user's are both read-only, as in some containers
        return False
    return True


CACHE = _can_cache()

# For functions that allocate nothing. With reference counting on, each array taken from a tuple costs an
# atomic operation, over which the threads then fight. Inlined, as a call copies each tuple of arrays.
inner = numba.njit(cache=CACHE, nogil=True, error_model="numpy", forceinline=True, _nrt=False)

# Numba's fallback thread pool aborts the process when two threads enter it at once.
_LAUNCH = threading.Lock()


@contextmanager
def torch_threads() -> Iterator[int]:
    """Hold Numba's pool, sized as ``torch.get_num_threads()``, and yield that size."""
    import torch  # the simulator needs none

    with _LAUNCH:
        wanted = torch.get_num_threads()
        threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
        numba.set_num_threads(threads)
        # Starting Numba's pool resizes the OpenMP pool that it shares with torch.
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)
        yield threads
