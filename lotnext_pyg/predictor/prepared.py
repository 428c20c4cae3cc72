"""Check-ins that are read, numbered and split."""

import warnings
from dataclasses import dataclass, field, replace

import polars as pl

from lotnext_pyg.data import Split
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.forking import require_own_threads
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.encoding import Ids, decode, split_table
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.parts import join_parts
from lotnext_pyg.io.reader import read_table
from lotnext_pyg.io.sources import Source
from lotnext_pyg.io.statistics import describe
from lotnext_pyg.predictor.venues import described_by_checkins


@dataclass(frozen=True)
class Prepared:
    """One split, on which any number of models can be trained, and the ids behind its numbers.

    Args:
        split: The check-ins as tensors, each in its part.
        ids: The users', POIs' and categories' own ids.
        times: The zone that the times are in.
        venues: The names and categories that the check-ins give.
        reading: The options that they were read with.
    """

    split: Split
    ids: Ids
    times: TimeConvention
    venues: pl.DataFrame
    reading: ReadingOptions = field(default_factory=ReadingOptions)

    def statistics(self) -> dict[str, object]:
        """The paper's Table 1 for the check-ins that the protocol kept."""
        counts = describe(decode(self.split.checkins, self.ids, "UTC"))
        return counts | {"scored_steps": len(self.split.test.steps)}


def prepare(
    checkins: Source | Prepared,
    protocol: str | None = None,
    *,
    validation: Source | None = None,
    test: Source | None = None,
    min_poi_visits: int = 0,
    min_user_visits: int = 0,
) -> Prepared:
    """Read and split check-ins, for ``NextPOI.fit`` or for a training loop of your own.

    Args:
        checkins: Anything that ``read_checkins`` takes. What is already prepared cannot be split again.
        protocol: ``"time"``, the default; or ``"paper"``, ``"trajectory"``, ``"leave-last-out"`` or
            ``"all"``. See ``docs/protocols.md``.
        validation: A given validation part.
        test: A given test part. ``checkins`` is then the training part.
        min_poi_visits: First drop the POIs with fewer check-ins.
        min_user_visits: Then drop the users with fewer check-ins.
    """
    require_own_threads()
    if isinstance(checkins, Prepared):
        is_split_again = validation is not None or test is not None or min_poi_visits or min_user_visits
        if is_split_again or protocol not in (None, checkins.split.protocol):
            raise InputError(
                f"These check-ins are already split, under the protocol {checkins.split.protocol!r}. "
                "Give the protocol, the parts and the filters to prepare"
            )
        return checkins
    protocol = "time" if protocol is None else protocol
    reading = ReadingOptions.of(checkins)
    # A table that was read before is not judged again as a whole.
    table = read_table(checkins, ReadingOptions(), reading)
    reading = reading or ReadingOptions.of(table) or ReadingOptions()
    if test is not None:
        usual = replace(reading, timezone=reading.timezone or TimeConvention.of(table).timezone)
        middle = None if validation is None else read_table(validation, ReadingOptions(), usual)
        table = join_parts(table, middle, read_table(test, ReadingOptions(), usual))
    elif validation is not None:
        raise InputError("A validation part needs a test part too: give --test")
    if table["lat"].count() == 0:
        message = "No check-in has coordinates, so no distance is used. To name them: --columns lat=A,lon=B"
        warnings.warn(message, InputWarning, 3)
    split, ids = split_table(table, protocol, min_poi_visits=min_poi_visits, min_user_visits=min_user_visits)
    if test is not None and len(split.test.steps) == 0:
        raise InputError(
            "No check-in of the test part can be scored: each is the first of its user or, under the "
            "'trajectory' protocol, no known user's trip of two or more ends at a known POI. If the file "
            "holds only "
            "targets, as STHGCN's test_sample.csv does, train on the whole sample.csv with no --test"
        )
    return Prepared(
        split, ids, TimeConvention.of(table), described_by_checkins(None, table, ids.pois), reading
    )
