"""What a model is asked."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from torch import Tensor

from lotnext_pyg.data.checkins import Checkins


class Shortlist(NamedTuple):
    """POIs that the caller is asking about, and that a model should score one by one.

    Args:
        question: ``[S]``: each entry's question, in rising order.
        poi: ``[S]``: its POI, distinct within a question.
        position: ``[S, 2]`` degrees. NaN leaves it to what the model has observed.
    """

    question: Tensor
    poi: Tensor
    position: Tensor


@dataclass(frozen=True)
class Query:
    """N questions: where does this user check in next? The target's time reaches a model only through this.

    Args:
        history: The users' check-ins.
        steps: ``[N]``: each question's last known row. It may read its user's rows up to that one.
        time: ``[N]`` Unix seconds at which the check-in is made, NaN for a question that is not told.
        utc_offset: ``[N]`` minutes, for those times.
        shortlist: The POIs that matter. A model that scores every POI has no use for it.
    """

    history: Checkins
    steps: Tensor
    time: Tensor | None = None
    utc_offset: Tensor | None = None
    shortlist: Shortlist | None = None

    @classmethod
    def of_steps(cls, history: Checkins, steps: Tensor, with_time: bool) -> Self:
        """The questions of a protocol.

        The offset is the last known one, as the target's would hint at its place.
        """
        if not with_time:
            return cls(history, steps)
        return cls(history, steps, history.time[steps + 1], history.utc_offset[steps])
