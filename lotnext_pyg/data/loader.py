"""The loader for a training loop of one's own."""

from collections.abc import Iterator

from lotnext_pyg.data.checkins import Checkins
from lotnext_pyg.data.windows import Windows, training_windows
from lotnext_pyg.errors import InputError


class WindowLoader:
    """Yields shuffled batches of windows, in which every step is scored once an epoch.

    Args:
        checkins: The check-ins to train on.
        window: The most check-ins in a window.
        batch_size: The windows in a batch. 0 chooses from 32 to 200, by the size of the data.
    """

    def __init__(self, checkins: Checkins, window: int = 20, batch_size: int = 0) -> None:
        if window < 1 or batch_size < 0:
            raise InputError("window must be at least 1, and batch_size must not be negative")
        if len(checkins.steps) == 0:
            raise InputError("Nothing to learn from: no user has two check-ins in the part to be fitted")
        self.checkins = checkins
        self.window = window
        # The paper's 200 windows would give a small data set too few updates an epoch.
        self.batch_size = batch_size or min(200, max(32, len(checkins) // 4000))

    def __len__(self) -> int:
        return -(-len(self.checkins.steps) // (self.batch_size * self.window))

    def __iter__(self) -> Iterator[Windows]:
        return iter(training_windows(self.checkins, self.window, self.batch_size))
