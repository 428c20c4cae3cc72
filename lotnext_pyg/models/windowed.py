"""Models that read a window of a user's check-ins, and are trained on every step of it at once."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from lotnext_pyg.data import Checkins, WindowLoader, Windows, context_windows
from lotnext_pyg.models.base import Model, Settings
from lotnext_pyg.models.scores import Scores


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    """The settings of a :class:`WindowModel`, beside those of every model.

    Args:
        window: The most check-ins that a step reads.
        batch_size: The windows in a batch. 0 chooses from the size of the data.
        refit_epochs: If validation chose more epochs than this, the final fit goes on from the selected
            weights, for this many on ever later check-ins. Otherwise, or with 0, it starts anew.
    """

    window: int = 20
    batch_size: int = 0
    refit_epochs: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("window")


class WindowModel(Model):
    """A model that reads a window of a user's check-ins. Only ``score_windows`` must be written.

    It is trained on every step of a window at once, so no position may read a later one.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``WindowSettings()``.
    """

    settings_class: ClassVar[type[Settings]] = WindowSettings
    settings: WindowSettings

    @property
    def refit_epochs(self) -> int:  # type: ignore[override]
        """As in its settings."""
        return self.settings.refit_epochs

    def score_windows(self, windows: Windows) -> Scores:
        """The scores at ``windows.steps``."""
        raise NotImplementedError

    def score(self, history: Checkins, steps: Tensor) -> Scores:
        return self.score_windows(context_windows(history, steps, self.settings.window))

    def batches(self, fitted: Checkins) -> list[Windows]:
        return list(WindowLoader(fitted, self.settings.window, self.settings.batch_size))

    def loss(self, batch: Windows) -> Tensor:
        return self.score_windows(batch).cross_entropy(batch.next_poi).mean()
