"""A candidate's evidence in plain words."""

from datetime import UTC, datetime

import numpy as np

from lotnext_pyg.data import Query
from lotnext_pyg.data.checkins import local_time
from lotnext_pyg.geo import distance_km
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK
from lotnext_pyg.models.tailrank.counts import ANY, HOUR
from lotnext_pyg.models.tailrank.crowd import Crowd
from lotnext_pyg.models.tailrank.evidence import gather_evidence
from lotnext_pyg.models.tailrank.features import ASKED_EDGE, EDGE
from lotnext_pyg.models.tailrank.histories import Histories, histories_of
from lotnext_pyg.models.tailrank.samples import TO, USER

NO_EVIDENCE = "no evidence for it"
_FEWEST_OTHERS = 3  # a count of fewer people could point to one of them
_USUAL_SHARE = 0.3  # of the visits, within an hour of the asked time, for that time to have mattered


def explain_shortlist(query: Query, crowd: Crowd) -> list[str]:
    """One line for each entry of the query's shortlist. Times count from the asked one, or are dates."""
    assert query.shortlist is not None
    question, poi, position = (values.cpu() for values in query.shortlist)
    evidence = gather_evidence(query, crowd)
    histories = histories_of(query.history)
    steps = query.steps.cpu()
    keys, order = (evidence.question << 32 | evidence.poi).sort()
    at = order.numpy()[keys.numpy().searchsorted((question << 32 | poi).numpy())]
    edges = evidence.edge_features.numpy()[at].view(EDGE).ravel()
    busy_then = np.zeros(len(at), bool)
    if evidence.asked_edge_features is not None:
        busy_then = (
            evidence.asked_edge_features.numpy()[at].view(ASKED_EDGE).ravel()["others_share_at_hours"] > 30
        )
    distances = distance_km(query.history.position[query.steps].cpu()[question], position).tolist()
    offsets = query.history.utc_offset[query.steps].tolist()
    times = [np.nan] * len(steps) if query.time is None else query.time.tolist()
    asked_offsets = offsets if query.utc_offset is None else query.utc_offset.tolist()
    read_rows = [
        np.arange(max(histories.first_row[row], row - LOOK_BACK + 1), row + 1) for row in steps.tolist()
    ]
    has_clocks = [not _are_dates(histories, rows) for rows in read_rows]

    lines = []
    for n, (asker, candidate, edge) in enumerate(zip(question.tolist(), poi.tolist(), edges, strict=True)):
        row = int(steps[asker])
        time = times[asker]
        facts = []
        user = histories.user[row]
        clock = local_time(time, asked_offsets[asker]) / 3600 % 24
        read = read_rows[asker]
        if edge["visits"]:
            visits = read[histories.poi[read] == candidate]
            offset = int(query.history.utc_offset[visits[-1]])
            when = _when(3600 * histories.hours[visits[-1]], offset, time if has_clocks[asker] else np.nan)
            last = f"and the last check-in was there, {when}" if edge["is_here"] else f"last {when}"
            facts.append(f"visited {_count(edge['visits'], 'time')}, {last}")
            usual = int((abs((histories.clock[visits] - clock + 12) % 24 - 12) <= 1).sum())
            if has_clocks[asker] and usual >= max(2, _USUAL_SHARE * len(visits)):
                facts.append(f"{usual:,} of those visits were around {_clock(clock)}")
        if edge["moves"]:
            facts.append(f"went there from the last place {_count(edge['moves'], 'time')}")
        # People are counted, not their moves: most of those could be one person's.
        movers = _movers(crowd, user, histories.poi[row], candidate) if edge["others_moves"] else 0
        if movers >= _FEWEST_OTHERS:
            facts.append(f"at least {movers:,} other users went there from the last place")
        elif edge["others_visitors"] >= _FEWEST_OTHERS:
            facts.append(f"visited by {_count(edge['others_visitors'], 'other user')}")
        if (
            busy_then[n]
            and has_clocks[asker]
            and edge["others_visitors"] >= 3 * _FEWEST_OTHERS
            and _several_came(crowd, user, candidate, int(clock))
        ):
            facts.append(f"busy around {_clock(clock)}")
        if np.isfinite(km := distances[n]) and not edge["is_here"]:
            facts.append(
                f"{round(km * 100) * 10} m from the last place"
                if km < 0.995
                else f"{km:,.1f} km from the last place"
            )
        lines.append("; ".join(facts) or NO_EVIDENCE)
    return lines


def _are_dates(histories: Histories, rows: np.ndarray) -> bool:
    """Whether most of these check-ins are at midnight, and so have no time of day."""
    is_midnight = (histories.clock[rows] == 0) | (histories.hours[rows] % 24 == 0)
    return bool(is_midnight.mean() > 0.5)


def _visits_of_others(crowd: Crowd, user: int, poi: int) -> np.ndarray:
    """Their rows of the samples; none for a new POI, or in a run that was saved without its history."""
    starts = crowd.counts.sample_starts[poi : poi + 2]
    samples = crowd.counts.samples[slice(*starts) if len(starts) == 2 else slice(0)]
    return samples[samples[:, USER] != user]


def _movers(crowd: Crowd, user: int, here: int, poi: int) -> int:
    """How many other users are known to have made this move."""
    samples = _visits_of_others(crowd, user, here)
    return len(np.unique(samples[samples[:, TO] == poi, USER]))


def _several_came(crowd: Crowd, user: int, poi: int, hour: int) -> bool:
    """Whether enough people came in this hour or one beside it that it is not one person's routine."""
    starts = crowd.counts.own_starts[HOUR]
    keys = poi * ANY + np.arange(hour - 1, hour + 2) % 24
    people = 0
    for other in np.unique(_visits_of_others(crowd, user, poi)[:, USER]):
        own = crowd.counts.own_keys[starts[other] : starts[other + 1]]
        people += bool((own.searchsorted(keys, "right") > own.searchsorted(keys)).any())
        if people == _FEWEST_OTHERS:
            return True
    return False


def _when(seconds: float, offset: int, asked: float) -> str:
    if np.isnan(asked):
        return f"on {datetime.fromtimestamp(local_time(round(seconds), offset), UTC):%Y-%m-%d}"
    minutes = (asked - seconds) / 60
    if minutes < 90:
        return f"{_count(minutes, 'minute')} ago"
    return f"{_count(minutes / 60, 'hour') if minutes < 36 * 60 else _count(minutes / 1440, 'day')} ago"


def _clock(hours: float) -> str:
    minutes = round(60 * hours) % 1440
    return f"{minutes // 60:02}:{minutes % 60:02}"


def _count(number: float, noun: str) -> str:
    return f"{round(number):,} {noun}{'' if round(number) == 1 else 's'}"
