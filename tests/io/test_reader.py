import gzip

import pytest
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, read_checkins

ROWS = [
    "007\t2010-01-01T08:00:00Z\t40.5\t-73.5\tb",
    "007\t2010-01-01T09:00:00Z\t40.6\t-73.6\tc",
    "007\t2010-01-01T09:00:00Z\t0\t0\ta",
    "007\t2010-01-02T10:00:00Z\t\t\td",
]
CLEAN = "\n".join(ROWS) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="visits [1].txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_checkins(tmp_path / name)

    return read


def test_ids_stay_text_and_unknown_places_are_null(read):
    table = read(CLEAN)
    assert table.columns == ["user", "poi", "time", "lat", "lon"]
    assert table.drop("time").rows() == [
        ("007", "b", 40.5, -73.5),
        ("007", "c", 40.6, -73.6),
        ("007", "a", None, None),
        ("007", "d", None, None),
    ]
    assert table["time"].dt.epoch("s")[0] == 1_262_332_800


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\n".join(reversed(ROWS)), id="newest first"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0), id="gzip"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="windows"),
        pytest.param("\n" + CLEAN.replace("\n", "\n\n"), id="blank rows"),
        pytest.param(CLEAN.replace("\t", " \t "), id="padded"),
    ],
)
def test_same_table(read, content):
    assert_frame_equal(read(content), read(CLEAN))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        (CLEAN.replace("01-02T", "13-02T"), "line 4: the time '2010-13-02T10:00:00Z'"),
        (CLEAN.replace("40.6", "91"), "line 2: the lat '91'"),
        (CLEAN.replace("-73.5", "west"), "line 1: the lon 'west'"),
        (CLEAN.replace("\tc", "\t"), "line 2: the poi is missing"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cut short"),
        (b"\xff\xfe\x00\x01", "Cannot read"),
    ],
)
def test_bad_files_name_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_checkins(tmp_path / "absent.txt")
