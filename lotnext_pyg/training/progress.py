"""Progress, on standard error."""

from collections.abc import Iterable
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")


def track(items: Iterable[T], description: str, *, show: bool = True) -> Iterable[T]:
    """Iterate under a progress bar, which is drawn only on a terminal and gone when done.

    Args:
        items: What to iterate over.
        description: The bar's label.
        show: Whether to draw it at all.
    """
    console = Console(stderr=True)
    if not (show and console.is_terminal):
        return items
    return progress.track(items, description, console=console, transient=True, refresh_per_second=4)
