"""A model's settings, checked when they are made."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from lotnext_pyg.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the training loop needs. A model's own settings subclass this, and may change the defaults."""

    learning_rate: float = 0.01
    weight_decay: float = 0.0
    batch_size: int = 256
    max_epochs: int = 30
    patience: int = 3  # epochs without a better validation MRR before the search stops
    average_epochs: float = 1.0  # the span of the running mean of the weights; 0 turns it off
    # What `lotnext tune` tries, beside the defaults.
    choices: ClassVar[dict[str, tuple[Any, ...]]] = {
        "learning_rate": (0.001, 0.003, 0.01, 0.03),
        "weight_decay": (0.0, 1e-5, 1e-3, 0.1),
    }

    def __post_init__(self) -> None:
        for field in fields(self):
            value, kind = getattr(self, field.name), type(field.default)
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise InputError(
                    f"The setting {field.name} takes a value of type {kind.__name__}, not {value!r}"
                )
            if kind in (int, float) and not 0 <= value < float("inf"):
                raise InputError(f"The setting {field.name} must be finite and not negative, not {value!r}")
            if "dropout" in field.name and value > 1:
                raise InputError(f"The setting {field.name} must lie in [0, 1], not {value!r}")
        self.require_positive("learning_rate", "max_epochs", "patience")

    def require_positive(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) == 0:
                raise InputError(f"The setting {name} must be above 0")

    def require_multiple(self, name: str, factor: int) -> None:
        if getattr(self, name) % factor:
            raise InputError(f"The setting {name} must be a multiple of {factor}")

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        if unknown := sorted(values.keys() - set(names)):
            raise InputError(f"Unknown setting {unknown[0]!r}: choose from {', '.join(names)}")
        return cls(**values)
