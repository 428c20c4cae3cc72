"""Check-ins that are read, numbered and split."""

import warnings
from dataclasses import dataclass

from lotnext_pyg.data import Split
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.forking import require_own_threads
from lotnext_pyg.io import read_checkins
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.encoding import Ids, decode, split_table
from lotnext_pyg.io.parts import join_parts
from lotnext_pyg.io.sources import Source
from lotnext_pyg.io.statistics import describe


@dataclass(frozen=True)
class Prepared:
    """One split, on which any number of models can be trained, and the ids behind its numbers."""

    split: Split
    ids: Ids
    times: TimeConvention

    def statistics(self) -> dict[str, object]:
        """The paper's Table 1 for the check-ins that the protocol kept."""
        counts = describe(decode(self.split.checkins, self.ids, "UTC"))
        return counts | {"scored_steps": len(self.split.test.steps)}


def prepare(
    checkins: Source | Prepared,
    protocol: str = "time",
    *,
    validation: Source | None = None,
    test: Source | None = None,
    min_poi_visits: int = 0,
    min_user_visits: int = 0,
) -> Prepared:
    """Read and split check-ins, for ``NextPOI.fit`` or for a training loop of your own.

    Args:
        checkins: Anything that ``read_checkins`` takes. What is already prepared stays as it is.
        protocol: ``"time"``, ``"paper"``, ``"trajectory"`` or ``"all"``; see ``docs/protocols.md``.
        validation: A given validation part.
        test: A given test part. ``checkins`` is then the training part.
        min_poi_visits: First drop the POIs with fewer check-ins.
        min_user_visits: Then drop the users with fewer check-ins.
    """
    require_own_threads()
    if isinstance(checkins, Prepared):
        return checkins
    table = read_checkins(checkins)
    if test is not None:
        zone = TimeConvention.of(table).timezone
        middle = None if validation is None else read_checkins(validation, timezone=zone)
        table = join_parts(table, middle, read_checkins(test, timezone=zone))
    elif validation is not None:
        raise InputError("A validation part needs a test part too: give --test")
    if table["lat"].count() == 0:
        message = "No check-in has coordinates, so no distance is used. To name them: --columns lat=A,lon=B"
        warnings.warn(message, InputWarning, 3)
    split, ids = split_table(table, protocol, min_poi_visits=min_poi_visits, min_user_visits=min_user_visits)
    return Prepared(split, ids, TimeConvention.of(table))
