import gzip
import hashlib
import io
from pathlib import Path
from zipfile import ZipFile

import pytest
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError
from lotnext_pyg.data import VISITS
from lotnext_pyg.datasets import Brightkite, CheckinFile, Foursquare, Gowalla
from lotnext_pyg.datasets.base import CHECKSUMS
from lotnext_pyg.errors import InputWarning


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


def test_a_download_must_match_the_checksum_of_its_address(snap, tmp_path, monkeypatch):
    monkeypatch.setitem(CHECKSUMS, Gowalla.url, f"md5:{hashlib.md5(snap.body).hexdigest()}")
    assert Gowalla(tmp_path / "same")[0]["user"].num_nodes == 12
    snap.body += b"\0"
    with pytest.raises(InputError, match=r"MD5.*does not match.*by hand"):
        Gowalla(tmp_path / "changed")
    assert list((tmp_path / "changed" / "raw").iterdir()) == []


def test_checksums_belong_to_the_public_addresses():
    assert CHECKSUMS.keys() == {Gowalla.url, Foursquare.url}


def test_gowalla_keeps_rows_with_impossible_coordinates(snap, village, tmp_path):
    dirt = b"0\t2010-10-17T01:48:53Z\t405.6\t-73.9\t7\n"
    snap.body = gzip.compress(gzip.decompress(snap.body) + 29 * dirt)
    with pytest.warns(InputWarning, match="Impossible coordinates in 29 of"):
        position = Gowalla(tmp_path)[0][VISITS].pos
    assert len(position) == len(village) + 29
    assert position.isnan().sum(0).tolist() == [29, 29]


def test_transforms_and_force_reload(snap, tmp_path):
    def mark(name):
        def transform(graph):
            graph[name] = True
            return graph

        return transform

    dataset = Gowalla(tmp_path, transform=mark("each_time"), pre_transform=mark("once"))
    assert {"each_time", "once"} <= set(dataset[0].keys())
    with pytest.warns(UserWarning, match="pre_transform"):
        assert {"each_time", "once"} & set(Gowalla(tmp_path)[0].keys()) == {"once"}
    assert "once" not in Gowalla(tmp_path, force_reload=True)[0]


def test_brightkite_drops_rows_with_missing_fields(server, monkeypatch, tmp_path):
    poi = "00e1" + "0" * 28
    rows = f"0\t2010-10-17T01:48:53Z\t39.7\t-104.9\t{poi}\n1\t\t\t\t\n1\t2010-10-16T06:02:04Z\t0.0\t0.0\tab\n"
    server.body = gzip.compress(rows.encode())
    monkeypatch.setattr(Brightkite, "url", f"{server.url}/checkins.txt.gz")
    with pytest.warns(InputWarning, match="Dropped 1 bad rows of 3"):
        assert Brightkite(tmp_path).checkins.select("poi", "lat").rows() == [("ab", None), (poi, 39.7)]


def test_foursquare_sets_share_one_download(server, monkeypatch, tmp_path):
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for name, offset in (("NYC", -240), ("TKY", 540)):
            row = f"4\t49bb\t4bf5\tCafé\t40.7\t-74.0\t{offset}\tTue Apr 03 18:00:09 +0000 2012\r\n"
            archive.writestr(f"dataset_tsmc2014/dataset_TSMC2014_{name}.txt", row.encode("latin-1"))
    server.body = content.getvalue()
    monkeypatch.setattr(Foursquare, "url", f"{server.url}/sets.zip")
    sets = Foursquare(tmp_path), Foursquare(tmp_path, "tky")
    assert [dataset[0][VISITS].utc_offset.item() for dataset in sets] == [-240, 540]
    assert (sets[0].checkins["category"].item(), server.requests) == ("Café", 1)


def test_own_file_is_processed_again_when_it_changes(tmp_path):
    file = tmp_path / "visits.csv"
    for rows in (1, 2):
        file.write_text("who,poi,time\n" + "a,b,2020-01-01\n" * rows)
        assert CheckinFile(tmp_path / "cache", file, columns={"user": "who"})[0].num_edges == rows
    with pytest.raises(InputError, match="not a file"):
        CheckinFile(tmp_path / "cache", tmp_path / "absent.csv")
