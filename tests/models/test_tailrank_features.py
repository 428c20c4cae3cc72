from dataclasses import replace

import numpy as np
import pytest
import torch
from plain_features import Question, point, visits_of

from lotnext_pyg import InputError
from lotnext_pyg.data import Query, Shortlist
from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.io.simulator import Preset, simulate
from lotnext_pyg.models.tailrank import TailRank
from lotnext_pyg.models.tailrank.crowd import Crowd, count_crowd
from lotnext_pyg.models.tailrank.evidence import gather_evidence
from lotnext_pyg.models.tailrank.features import ASKED_EDGE, ASKED_STEP, EDGE, STEP

TABLES = {"step": STEP, "edge": EDGE, "asked_step": ASKED_STEP, "asked_edge": ASKED_EDGE}


@pytest.fixture(scope="module")
def town():
    """The history and its fitted part. User 0 has more check-ins than a step reads."""
    table = simulate(Preset(users=30, pois=400, checkins=4500, days=90, spread=1.5, explore=0.4))
    history = split_table(table, "time")[0].checkins
    user = history.user.where(history.user > history.user[1300], 0)
    history = replace(history, user=user, utc_offset=(user % 3 * 330 - 300).int())
    history = history[history.time_order()]
    history = history[history.user.sort(stable=True).indices]
    fitted = (history.time < history.time.quantile(0.8)) & (history.user < history.user.max())
    return history, fitted


def shortlist_for(history, steps):
    """Some known POIs, and two that nobody has visited. Half come with a position."""
    pois = torch.cat([torch.arange(0, history.num_pois, 23), history.num_pois + torch.tensor([0, 10**6])])
    question = torch.arange(len(steps)).repeat_interleave(len(pois))
    position = history.position[steps[question]] + 0.01 * torch.randn(len(question), 2)
    position[1::2] = torch.nan
    return Shortlist(question, pois.repeat(len(steps)), position)


@pytest.mark.parametrize(("unplaced", "shortlisted"), [(0, True), (0.3, False), (1, True)])
def test_every_feature_against_plain_python(town, unplaced, shortlisted):
    history, is_fitted = town
    hidden = torch.rand(len(history), 1) < unplaced
    history = replace(history, position=history.position.masked_fill(hidden, torch.nan))
    fitted = history[is_fitted]
    longest = int(history.last_row[0])
    steps = torch.tensor(
        [0, 1, longest, longest + 1, longest + 3, *range(longest + 50, len(history), 380), len(history) - 1]
    )
    time = history.time[steps] + torch.logspace(1, 8, len(steps))[torch.randperm(len(steps))]
    offset = history.utc_offset[steps] + 60
    shortlist = shortlist_for(history, steps) if shortlisted else None
    crowd = Crowd(count_crowd(fitted, fitted.num_pois))
    evidence = gather_evidence(Query(history, steps, time, offset, shortlist), crowd)

    given = {(n, poi): at for n, poi, at in zip(*(part.tolist() for part in shortlist or ()), strict=True)}
    visits, fitted_visits = visits_of(history), visits_of(fitted)
    expected = {table: [] for table in TABLES}
    for n, step in enumerate(steps.tolist()):
        own = evidence.poi[(evidence.question == n) & ~evidence.added].tolist()
        added = evidence.poi[(evidence.question == n) & evidence.added].tolist()
        plain = Question(visits, step, fitted_visits, own, float(time[n]), int(offset[n]))
        trajectory = [visit.poi for visit in plain.trajectory]
        assert len({*own, *added}) == len(own + added)
        assert {*trajectory[-128:], *(poi for _, poi in plain.nearest)} <= set(own)
        assert all(poi in trajectory or plain.others[poi] for poi in own)
        assert set(added) == {poi for asker, poi in given if asker == n} - set(own)
        places = {poi: plain.place_of(poi) for poi in own}
        for poi in added:
            places[poi] = plain.positions.get(poi, point(given[n, poi]))
            if np.isfinite(given[n, poi][0]):
                places[poi] = point(given[n, poi])
        expected["step"].append(plain.step())
        expected["asked_step"].append(plain.asked_step())
        expected["edge"] += [plain.edge(*candidate) for candidate in places.items()]
        expected["asked_edge"] += [plain.asked_edge(*candidate) for candidate in places.items()]

    wrong = []
    for table, record in TABLES.items():
        assert set(expected[table][0]) == set(record.names)
        for name, values in zip(record.names, getattr(evidence, f"{table}_features").T, strict=True):
            assert values.any() or unplaced == 1, name
            if not np.allclose(values, [row[name] for row in expected[table]], rtol=2e-4, atol=2e-4):
                wrong.append((table, name))
    assert wrong == []


@pytest.mark.parametrize("keeps_visits", [True, False])
def test_new_users_and_pois_with_a_long_shortlist(town, keeps_visits):
    """Run this with NUMBA_BOUNDSCHECK=1 and an empty NUMBA_CACHE_DIR after a change to a kernel."""
    history, _ = town
    fitted = history[(history.user < 20) & (history.poi < 100)]
    model = TailRank(fitted.num_users, fitted.num_pois)
    model.observe(fitted)
    if not keeps_visits:
        model.drop_visits()
    steps = torch.cat([history.first_row.unique(), history.last_row.unique()])
    pois = torch.cat([torch.arange(1500), torch.tensor([2**31 - 1])])
    question = torch.arange(len(steps)).repeat_interleave(len(pois))
    shortlist = Shortlist(
        question, pois.repeat(len(steps)), torch.full((len(question), 2), torch.nan).double()
    )
    query = Query(history, steps, history.time[steps] + 100, shortlist=shortlist)
    evidence = gather_evidence(query, model.crowd)
    assert evidence.starts.diff().tolist() == [len(pois)] * len(steps)
    for table in TABLES:
        features = getattr(evidence, f"{table}_features")
        assert (features.isfinite() & (features >= 0)).all()
    unknown = evidence.edge_features[evidence.poi >= history.num_pois].numpy().view(EDGE)
    assert not any(
        unknown[name].any()
        for name in EDGE.names
        if name.startswith(("others", "visits", "similar_users_visits"))
    )
    few = Shortlist(*(part[::97] for part in shortlist))
    assert len(model.explain(replace(query, shortlist=few))) == len(few.poi)


@pytest.mark.parametrize(
    ("steps", "question", "poi"),
    [
        ([-1], [0], [0]),
        ([10**6], [0], [0]),
        ([5], [0], [-1]),
        ([5], [0], [2**40]),
        ([5], [1], [0]),
        ([5, 6], [1, 0], [0, 0]),
    ],
)
def test_indices_out_of_range_are_refused(town, steps, question, poi):
    history, _ = town
    shortlist = Shortlist(torch.tensor(question), torch.tensor(poi), torch.zeros(len(poi), 2).double())
    with pytest.raises(InputError, match="must be"):
        gather_evidence(
            Query(history, torch.tensor(steps), shortlist=shortlist),
            Crowd(count_crowd(history, history.num_pois)),
        )
