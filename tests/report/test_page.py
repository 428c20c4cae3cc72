import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from lotnext_pyg import NextPOI
from lotnext_pyg.report.figures import trajectory_maps
from lotnext_pyg.report.page import write_report

MARK = "<script>$x^$&"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def marked(village):
    return NextPOI("lotnext", device="cpu").fit(village.with_columns(pl.col("user", "poi") + MARK), epochs=2)


def test_a_page_names_nobody_unless_asked(marked, lotnext, tmp_path):
    marked.save(tmp_path / "run")
    lotnext("report", "run")
    page = Page(tmp_path / "run/report.html")
    assert MARK not in page.text
    assert [link[:11] for link in page.links] == ["data:image/"] * 5
    assert f"{marked.metrics['test']['mrr']:.4f}" in page.text

    lotnext("report", "run", "--user", "3" + MARK, "--out", "mine.html")
    page = Page(tmp_path / "mine.html")
    assert (page.text.count(MARK), len(page.links)) == (11, 6)
    assert "script" not in page.tags
    assert "no check-in of the user 'nobody'" in lotnext("report", "run", "--user", "nobody", status=2)


def test_a_run_with_no_test_part_and_no_coordinates(village, tmp_path):
    with pytest.warns(UserWarning, match="coordinates"):
        predictor = NextPOI("markov").fit(village.drop("lat", "lon"), "all")
    write_report(predictor, tmp_path / "page.html", user="3")
    page = Page(tmp_path / "page.html")
    assert "no held-out check-ins" in page.text
    assert len(page.links) == 1


@pytest.mark.parametrize(("command", "library"), [("report", "jinja2"), ("tune", "optuna")])
def test_a_missing_extra_is_named(command, library, lotnext, village_file, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "lotnext_pyg.report.page")
    assert f"pip install 'lotnext-pyg[{command}]'" in lotnext(command, village_file, "--out", "x", status=2)


def test_names_and_categories_stay_text(village, tmp_path):
    venues = village.select("poi").unique().with_columns(name=pl.lit("A" + MARK), category=pl.lit("B" + MARK))
    write_report(NextPOI().fit(village, "all", epochs=0, venues=venues), tmp_path / "page.html", user="3")
    page = Page(tmp_path / "page.html")
    assert page.text.count("A" + MARK) == page.text.count("B" + MARK) == 10
    assert "script" not in page.tags


def test_the_map_zooms_to_the_suggestions():
    trajectory = np.array([[48.0, 9.0], [47.0, 8.0]])
    suggested = np.array([*([47.0 + n // 2 * 1e-3, 8.0] for n in range(8)), [np.nan, np.nan], [47.5, 8.0]])
    close, whole = trajectory_maps(trajectory, trajectory, suggested).axes
    assert np.ptp(close.get_ylim()) < 1 < 100 < np.ptp(whole.get_ylim())
    assert len({text.get_position() for text in close.texts}) == 8
    assert [text.get_text() for text in whole.texts] == [*"12345678", "10"]
