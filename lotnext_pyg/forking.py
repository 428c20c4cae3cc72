"""A forked process has none of its parent's threads, and must not wait for them."""

import os

from lotnext_pyg.errors import InputError

_owner: int | None = None  # the process that started the threads


def require_own_threads() -> None:
    """Raise in a process that was forked after its parent had worked with tables. Call before such work."""
    global _owner
    if _owner not in (None, os.getpid()):
        raise InputError(
            "This process was forked after its parent had used polars, which would hang here. Load and read "
            "only after the fork (in Gunicorn, leave out --preload), or start processes with 'spawn'"
        )
    _owner = os.getpid()
