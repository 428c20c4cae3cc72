import torch
from hypothesis import given
from hypothesis import strategies as st

from lotnext_pyg.data import Checkins, WindowLoader, context_windows, training_windows

lengths = st.lists(st.integers(1, 40), max_size=8).map(lambda sizes: torch.tensor([2, *sizes]))


def checkins_of(sizes):
    user = torch.repeat_interleave(sizes)
    return Checkins(user, user, user.double(), user.int(), torch.zeros(len(user), 2), user.int())


@given(sizes=lengths, length=st.integers(1, 25), batch_size=st.integers(1, 9))
def test_an_epoch_holds_every_step_once(sizes, length, batch_size):
    checkins = checkins_of(sizes)
    batches = training_windows(checkins, length, batch_size)
    assert torch.cat([batch.steps for batch in batches]).sort().values.equal(checkins.steps)
    for batch in batches:
        assert len(batch.steps)
        assert checkins.user[batch.rows].diff().eq(0).all()


@given(sizes=lengths, length=st.integers(1, 25))
def test_a_context_is_the_users_last_rows(sizes, length):
    checkins = checkins_of(sizes)
    windows = context_windows(checkins, checkins.rows, length)
    assert windows.steps.equal(checkins.rows)
    for step, rows in enumerate(windows.rows):
        own = [row for row in range(step + 1) if checkins.user[row] == checkins.user[step]]
        assert rows.unique().tolist() == own[-length:]


def test_a_loader_yields_every_step_and_moves_the_checkins_once(split):
    loader = WindowLoader(split.test.fitted, 7, 5)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert torch.cat([batch.steps for batch in batches]).sort().values.equal(loader.checkins.steps)
    first, second = (batch.to("meta") for batch in batches[:2])
    assert first.checkins is second.checkins
    assert {first.rows.device.type, first.scored.device.type, first.checkins.poi.device.type} == {"meta"}
