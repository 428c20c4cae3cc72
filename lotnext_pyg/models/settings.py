"""A model's settings, checked when they are made."""

import inspect
import json
import math
import re
import sys
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar, Self, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from lotnext_pyg.errors import InputError

_ANY: TypeAdapter[Any] = TypeAdapter(Any, config={"ser_json_inf_nan": "constants"})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the training loop needs. A model's own settings subclass this, and may change the defaults.

    Each value is checked against its annotation and converted to it, as a list to a tuple or text to a path.
    TOML has no null, so the text ``None`` stands for it where the annotation allows it.

    Args:
        learning_rate: The optimizer's rate.
        weight_decay: The optimizer's weight decay.
        batch_size: The steps in a batch.
        max_epochs: The most epochs that validation may choose from.
        patience: The search stops after this many epochs with no better validation MRR.
        min_gain: To renew that patience, the MRR must rise by over this share.
        average_epochs: The span of the running mean of the weights. 0 turns it off.
    """

    learning_rate: float = 0.01
    weight_decay: float = 0.0
    batch_size: int = 256
    max_epochs: int = 30
    patience: int = 3
    min_gain: float = 0.0
    average_epochs: float = 1.0
    # What `lotnext tune` tries, beside the defaults.
    choices: ClassVar[dict[str, tuple[Any, ...]]] = {
        "learning_rate": (0.001, 0.003, 0.01, 0.03),
        "weight_decay": (0.0, 1e-5, 1e-3, 0.1),
    }
    _local_names: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        # Annotations in text may name the locals of the function that defines the class: keep those.
        super().__init_subclass__(**options)
        frame = sys._getframe(1)
        while frame.f_code.co_name in ("__init_subclass__", "__new__") and frame.f_back:
            frame = frame.f_back
        words = re.findall(r"\w+", str(vars(cls).get("__annotations__", "")))
        cls._local_names = cls._local_names | {
            word: frame.f_locals[word] for word in words if word in frame.f_locals
        }

    def __post_init__(self) -> None:
        kind: type = type(self)
        for name, rule in _rules(kind).items():
            object.__setattr__(self, name, rule.checked(getattr(self, name)))
        self.require_positive("learning_rate", "max_epochs", "patience")

    def ranking_choices(self) -> dict[str, tuple[Any, ...]]:
        """Settings that are left for validation to choose after training, each with the values to try.

        The first value is the plain one. Each next one is taken only if it raises the validation MRR.
        """
        return {}

    def require_positive(self, *names: str) -> None:
        """Refuse a value of 0 for any of these settings."""
        for name in names:
            if getattr(self, name) == 0:
                raise InputError(f"The setting {name} must be above 0")

    def require_multiple(self, name: str, factor: int) -> None:
        """Refuse a value of this setting that ``factor`` does not divide."""
        if getattr(self, name) % factor:
            raise InputError(f"The setting {name} must be a multiple of {factor}")

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        """The settings with these values. An unknown name gets a message that lists the known ones."""
        names = [field.name for field in fields(cls)]
        if unknown := sorted(values.keys() - set(names)):
            raise InputError(f"Unknown setting {unknown[0]!r}: choose from {', '.join(names)}")
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """The settings as plain JSON values, from which ``of`` makes equal settings."""
        return {field.name: as_json(getattr(self, field.name)) for field in fields(self)}


@dataclass(frozen=True)
class _Rule:
    """What one setting may be."""

    name: str
    annotation: Any
    adapter: TypeAdapter[Any]
    built_in: bool  # declared by a class of this package, even if a subclass declares it again

    def checked(self, given: Any) -> Any:
        value = self._converted(given)
        if type(value) in (int, float):
            if self.built_in and not 0 <= value < math.inf:
                raise InputError(f"The setting {self.name} must be finite and not negative, not {given!r}")
            if "dropout" in self.name and type(value) is float and not 0 <= value <= 1:
                raise InputError(f"The setting {self.name} must lie in [0, 1], not {given!r}")
        try:
            json.dumps(as_json(value), allow_nan=False)
        except ValueError:
            raise InputError(f"The setting {self.name} must be finite, not {given!r}") from None
        return value

    def _converted(self, given: Any) -> Any:
        # By way of JSON, so a value is what it will be once saved. Strictly, so True and "1" are no numbers.
        try:
            plain = as_json(given)
            with suppress(ValidationError):
                return self.adapter.validate_json(json.dumps(_with_nulls(plain)), strict=True)
            return self.adapter.validate_json(json.dumps(plain), strict=True)
        except (ValueError, TypeError) as error:
            kind = inspect.formatannotation(self.annotation)
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "It cannot be saved"
            raise InputError(
                f"The setting {self.name} takes a value of type {kind}, not {given!r}. {reason}"
            ) from None


@cache
def _rules(kind: type[Settings]) -> dict[str, _Rule]:
    rules = {}
    for field in fields(kind):
        owners = [base for base in kind.__mro__ if field.name in inspect.get_annotations(base)]
        owner = next(base for base in owners if "__dataclass_fields__" in vars(base))
        module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        nested = {name: value for name, value in vars(owner).items() if isinstance(value, type)}
        alone = SimpleNamespace(__annotations__={"value": field.type})
        try:
            hints = get_type_hints(alone, module, kind._local_names | nested, include_extras=True)
            annotation = hints["value"]
        except NameError:  # imported for type checkers alone
            annotation = Any if field.default in (None, MISSING) else type(field.default)
        try:
            adapter = TypeAdapter(annotation)
        except PydanticUserError:
            raise InputError(
                f"The setting {field.name} is of type {inspect.formatannotation(annotation)}, which cannot "
                "be saved. Use numbers, text, paths or enums, or tuples or lists of them"
            ) from None
        built_in = any(base.__module__.startswith("lotnext_pyg.") for base in owners)
        rules[field.name] = _Rule(field.name, annotation, adapter, built_in)
    return rules


def as_json(value: Any) -> Any:
    """As JSON values. NumPy's numbers and arrays have ``tolist``."""
    return _ANY.dump_python(value, mode="json", fallback=_listed)


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r} is no JSON value")
    return value.tolist()


def _with_nulls(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_with_nulls(item) for item in plain]
    if isinstance(plain, dict):
        return {key: _with_nulls(item) for key, item in plain.items()}
    return None if plain == "None" else plain
