"""A split's test steps as questions for code outside the package."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins, Query, Stage
from lotnext_pyg.data.trips import require_trips
from lotnext_pyg.errors import InputError
from lotnext_pyg.files import replacing, write_file
from lotnext_pyg.io.encoding import decode
from lotnext_pyg.io.sources import Source
from lotnext_pyg.io.writer import table_bytes
from lotnext_pyg.predictor.prepared import Prepared, prepare
from lotnext_pyg.ragged import ranges
from lotnext_pyg.study.folder import claim

_MOST_RECENT = 1000  # as many as TailRank reads
_ROWS_AT_ONCE = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Exam:
    """A split's test steps, and the conditions under which they are asked."""

    data: Prepared
    refit: bool
    with_time: bool
    limited_history: bool

    def __post_init__(self) -> None:
        protocol = self.data.split.protocol
        if self.limited_history:
            require_trips(protocol)
        if len(self.stage.steps) == 0:
            raise InputError(f"Nothing to ask: under the protocol {protocol} no step is tested")

    @cached_property
    def stage(self) -> Stage:
        """What may be fitted, and the steps."""
        return self.data.split.test_stage(self.refit)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the questions."""
        return {
            "protocol": self.data.split.protocol,
            "refit": self.refit,
            "with_time": self.with_time,
            "limited_history": self.limited_history,
            "data_hash": self.data.split.digest,
            "ids_hash": self.data.ids.digest,
        }

    @cached_property
    def question_ids(self) -> pl.Series:
        """One for each step. Their prefix keeps answers from being scored under other conditions."""
        prefix = hashlib.sha256(json.dumps(self.identity).encode()).hexdigest()[:6]
        return (f"q{prefix}-" + pl.int_range(len(self.stage.steps), eager=True).cast(pl.String)).alias(
            "question"
        )


def export_questions(
    checkins: Source | Prepared,
    out: str | os.PathLike[str],
    *,
    refit: bool = True,
    with_time: bool = False,
    limited_history: bool = False,
    **splitting: Any,
) -> int:
    """Write what a model may see of a split, so that ``compare(..., answers=...)`` can score outside code.

    The folder gets ``fitted.parquet``, the check-ins to learn from, and ``questions.jsonl``. Each line of
    that has a ``question`` id, its ``user``, and their ``recent`` check-ins since the fitted ones.
    Answer each line by itself: a user's later question may show what followed an earlier one.

    Args:
        checkins: Anything that ``read_checkins`` takes, or what ``prepare`` returned.
        out: A new folder.
        refit: Put the validation part among the fitted check-ins.
        with_time: Give each question ``at``, its target's time.
        limited_history: Under ``trajectory``, ``recent`` is only the present trip.
        splitting: ``protocol``, ``validation``, ``test`` and the filters, as for ``NextPOI.fit``.

    Returns:
        The number of questions.
    """
    data = prepare(checkins, **splitting)
    exam = Exam(data=data, refit=refit, with_time=with_time, limited_history=limited_history)
    folder = Path(out)
    claim(folder, {"study": "questions"} | exam.identity)
    fitted = decode(exam.stage.fitted, data.ids, data.times.zone)
    write_file(folder / "fitted.parquet", table_bytes(fitted, "parquet"), private=True)
    with replacing(folder / "questions.jsonl", private=True) as partial, partial.open("wb") as file:
        for questions in _question_tables(exam):
            questions.write_ndjson(file)
    return len(exam.stage.steps)


def _question_tables(exam: Exam) -> Iterator[pl.DataFrame]:
    """A row for each question, in pieces of bounded size."""
    history = exam.stage.history
    steps = exam.stage.steps
    is_fitted = exam.data.split.is_fitted(exam.refit)
    first = history.first_row[steps]
    if exam.limited_history:
        first = (history.rows * exam.data.split.opens_trip).cummax(0).values[steps]  # type: ignore[operator]
    # Positions among the rows that are not fitted.
    held_out = (~is_fitted).nonzero()[:, 0]
    stop = torch.searchsorted(held_out, steps, right=True)
    start = torch.searchsorted(held_out, first).maximum(stop - _MOST_RECENT)
    rows = _as_text(exam, history[held_out]).drop("user")

    piece = (stop - start + 1).cumsum(0) // _ROWS_AT_ONCE
    for some in torch.arange(len(steps)).split(piece.unique_consecutive(return_counts=True)[1].tolist()):
        positions, question = ranges(start[some].numpy(), stop[some].numpy())
        recent = rows[positions].select(number=pl.Series(question), recent=pl.struct(pl.all()))
        recent = recent.group_by("number").agg("recent")
        table = _headings(exam, some).join(recent, "number", "left", maintain_order="left")
        yield table.drop("number").with_columns(pl.col("recent").fill_null([]))


def _headings(exam: Exam, some: Tensor) -> pl.DataFrame:
    """Each question's ``number`` in its piece, its id, its user, and perhaps its time."""
    history = exam.stage.history
    query = Query.of_steps(history, exam.stage.steps[some], exam.with_time)
    last = history[query.steps]
    if query.time is not None:
        last.time.copy_(query.time)
    table = _as_text(exam, last).select(
        number=pl.int_range(pl.len()), question=exam.question_ids.gather(some.numpy()), user="user", at="time"
    )
    return table if exam.with_time else table.drop("at")


def _as_text(exam: Exam, checkins: Checkins) -> pl.DataFrame:
    table = decode(checkins, exam.data.ids, exam.data.times.zone)
    return table.with_columns(pl.col("time").dt.to_string("iso:strict"))
