"""Models that read a window of a user's check-ins, and are trained on every step of it at once."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from lotnext_pyg.data import Checkins, WindowLoader, Windows, context_windows
from lotnext_pyg.models.base import Model, Settings
from lotnext_pyg.models.scores import Scores


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    window: int = 20
    batch_size: int = 0  # windows; 0 chooses from the size of the data

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("window")


class WindowModel(Model):
    """Only ``score_windows`` must be written. No position of a window may read a later one."""

    settings_class: ClassVar[type[Settings]] = WindowSettings
    settings: WindowSettings

    def score_windows(self, windows: Windows) -> Scores:
        """The scores at ``windows.steps``."""
        raise NotImplementedError

    def score(self, history: Checkins, steps: Tensor) -> Scores:
        return self.score_windows(context_windows(history, steps, self.settings.window))

    def batches(self, fitted: Checkins) -> list[Windows]:
        return list(WindowLoader(fitted, self.settings.window, self.settings.batch_size))

    def loss(self, batch: Windows) -> Tensor:
        return self.score_windows(batch).cross_entropy(batch.next_poi).mean()
