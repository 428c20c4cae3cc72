from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError
from lotnext_pyg.data import VISITS
from lotnext_pyg.datasets import Gowalla


@pytest.fixture
def snap(server, village_file, monkeypatch):
    server.body = village_file.read_bytes()
    monkeypatch.setattr(Gowalla, "url", f"{server.url}/checkins.txt.gz")
    return server


def test_downloads_once(snap, village, tmp_path):
    Gowalla(tmp_path)
    dataset = Gowalla(tmp_path)
    assert snap.requests == 1
    assert_frame_equal(dataset.checkins, village)
    edges, ids = dataset[0][VISITS], dataset.ids
    user, poi = edges.edge_index.numpy()
    rows = zip(
        ids.users.gather(user), ids.pois.gather(poi), edges.time.tolist(), *edges.pos.T.tolist(), strict=True
    )
    assert sorted(rows) == sorted(village.with_columns(village["time"].dt.epoch("s")).rows())


@pytest.mark.parametrize("fault", [{"status": 404}, {"cut": 100}])
def test_failed_download_leaves_nothing_and_says_where_the_file_goes(snap, tmp_path, fault):
    vars(snap).update(fault)
    with pytest.raises(InputError, match="by hand") as error:
        Gowalla(tmp_path)
    assert list((tmp_path / "raw").iterdir()) == []
    Path(str(error.value).rpartition("save it as ")[2]).write_bytes(snap.body)
    assert Gowalla(tmp_path)[0]["user"].num_nodes == 12
