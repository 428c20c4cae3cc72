"""Options that several commands share."""

import inspect
import json
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from lotnext_pyg.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from lotnext_pyg.io.options import ReadingOptions
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.predictor.prepared import Prepared

Data = Annotated[
    str, Argument(help="Check-ins: a file (CSV, Parquet, JSON, xlsx and more), a folder or a glob.")
]
RunFolder = Annotated[Path, Argument(help="A saved run.")]
Device = Annotated[str, Option(help="auto (a usable CUDA card, else the CPU), cpu, cuda or cuda:N.")]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, help="One seed gives one result on a CPU.")]
ModelName = Annotated[str, Option(help="tailrank, lotnext, a baseline, or package.module:Class.")]
OwnModel = Annotated[
    str | None,
    Option("--model", metavar="MODULE:CLASS", help="For a run of your own model: the code to import."),
]
Epochs = Annotated[int | None, Option(min=0, help="Fit this many; else validation chooses.")]
Refit = Annotated[bool, Option(help="Fit on the validation part too.")]
WithTime = Annotated[bool, Option("--with-time", help="Tell the models each target's time.")]
LimitedHistory = Annotated[
    bool,
    Option(
        "--limited-history", help="Under trajectory, read only a user's fitted rows and the present trip."
    ),
]
Venues = Annotated[
    str | None, Option(metavar="FILE", help="A table of venues: poi, lat, lon, name, category, closed.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
AsJson = Annotated[bool, Option("--json", help="Write JSON.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spell out each parameter whose type is a dataclass as one option for each field."""
    own = inspect.signature(command).parameters
    groups = {name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)}

    @wraps(command)
    def spelled_out(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})  # type: ignore[operator]
        command(**given)

    parameters = [one for name, one in own.items() if name not in groups]
    parameters += [one for group in groups.values() for one in inspect.signature(group).parameters.values()]  # type: ignore[arg-type]
    keywords = [one.replace(kind=one.KEYWORD_ONLY) for one in parameters]
    spelled_out.__annotations__ = {one.name: one.annotation for one in keywords}
    spelled_out.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return spelled_out


@dataclass(frozen=True)
class Reading:
    """The options that say how to read a file of check-ins."""

    columns: Annotated[
        str | None, Option(metavar="ROLE=NAME,...", help="As in user=Member,poi=X+Y,time=Day+Clock.")
    ] = None
    pois: Annotated[str | None, Option(metavar="FILE", help="A table of each POI's coordinates.")] = None
    timezone: Annotated[str | None, Option(help="Where the check-ins were made, as in Europe/Paris.")] = None
    time_format: Annotated[str | None, Option(help="A strftime pattern, or s or ms for Unix times.")] = None
    encoding: Annotated[str | None, Option(help="The text encoding, if not UTF-8.")] = None
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Drop and count unreadable rows.")] = False

    def options(self) -> "ReadingOptions":
        from lotnext_pyg.io.options import ReadingOptions

        pairs = [pair.partition("=") for pair in self.columns.split(",")] if self.columns else []
        if not all(equals for _, equals, _ in pairs):
            raise InputError(f"Cannot read --columns {self.columns}: write it as user=Member,poi=Shop")
        columns = {role.strip(): name.strip() for role, _, name in pairs}
        return ReadingOptions(
            columns=columns, timezone=self.timezone, time_format=self.time_format, encoding=self.encoding
        )

    def read(self, data: str, remembered: "ReadingOptions | None" = None) -> "pl.DataFrame":
        from lotnext_pyg.io.reader import read_table

        return read_table(data, self.options(), remembered, pois=self.pois, skip_bad_rows=self.skip_bad_rows)

    def read_later(self, data: str, predictor: "NextPOI") -> "pl.DataFrame":
        """Read as the run's own check-ins were, where these options do not say otherwise."""
        from lotnext_pyg.io.options import ReadingOptions

        table = self.read(data, predictor.run.remembered)
        table = predictor.run.times.conform(table, self.skip_bad_rows)
        ReadingOptions().attach_to(table)  # its columns are settled
        return table


@dataclass(frozen=True)
class Filtering:
    """The options that drop rare POIs and users."""

    min_poi_visits: Annotated[int, Option(min=0, help="First drop POIs with fewer check-ins.")] = 0
    min_user_visits: Annotated[int, Option(min=0, help="Then drop users with fewer check-ins.")] = 0


@dataclass(frozen=True)
class Splitting(Filtering):
    """The options that say which check-ins are fitted, and which are tested."""

    protocol: Annotated[
        str, Option(help="time, paper, trajectory, leave-last-out, or all to hold nothing out.")
    ] = "time"
    validation: Annotated[str | None, Option(metavar="FILE", help="A given validation part.")] = None
    test: Annotated[
        str | None, Option(metavar="FILE", help="A given test part; DATA is then for training.")
    ] = None

    def prepare(self, data: str, reading: Reading) -> "Prepared":
        from lotnext_pyg.io.options import ReadingOptions
        from lotnext_pyg.predictor.prepared import prepare

        train = reading.read(data)
        files = {"validation": self.validation, "test": self.test}
        tables = {
            part: reading.read(file, ReadingOptions.of(train))
            for part, file in files.items()
            if file is not None
        }
        options: dict[str, Any] = vars(self) | tables
        return prepare(train, **options)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"Cannot read {path} as TOML: {error}") from None
    values |= values.pop("settings") if isinstance(values.get("settings"), dict) else {}
    if isinstance(values.get("columns"), dict):
        values["columns"] = ",".join(f"{role}={name}" for role, name in values["columns"].items())
    return {name.replace("-", "_"): value for name, value in values.items()}


def _as_defaults(context: Context, path: Path | None) -> Path | None:
    context.default_map = None if path is None else _read_config(path)
    return path


@dataclass(frozen=True)
class ModelSettings:
    """The options that give a model's settings."""

    config: Annotated[
        Path | None,
        Option(callback=_as_defaults, is_eager=True, help="Options and model settings, as TOML. Flags win."),
    ] = None
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A model setting. May be repeated.")
    ] = None

    def values(self, context: Context) -> dict[str, Any]:
        """The file's keys that name no option, then ``--set``."""
        options = {parameter.name for parameter in context.command.params}
        settings = {name: value for name, value in (context.default_map or {}).items() if name not in options}
        for assignment in self.assignments or []:
            for name, value in _assigned(assignment).items():
                known = settings.get(name)
                settings[name] = (
                    known | value if isinstance(known, dict) and isinstance(value, dict) else value
                )
        return settings


def _assigned(assignment: str) -> dict[str, Any]:
    """``NAME=VALUE`` as TOML. A value that is not TOML is text."""
    name, _, text = (part.strip() for part in assignment.partition("="))
    spellings = [assignment, f"{name} = {json.dumps(text, ensure_ascii=False)}"] if text else [assignment]
    for spelling in spellings:
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(spelling)
    raise InputError(f"Cannot read --set {assignment}: write it as window=10 or denoise=false")


def require_new(path: Path | None, overwrite: bool) -> None:
    """Refuse an output file that exists, unless it may be overwritten."""
    if path is not None and path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose a new file, or replace it with --overwrite")
