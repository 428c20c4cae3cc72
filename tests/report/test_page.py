import sys
from html.parser import HTMLParser

import polars as pl
import pytest

from lotnext_pyg import NextPOI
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
    return NextPOI(device="cpu").fit(village.with_columns(pl.col("user", "poi") + MARK), epochs=2)


def test_a_page_names_nobody_unless_asked(marked, lotnext, tmp_path):
    marked.save(tmp_path / "run")
    lotnext("report", "run")
    page = Page(tmp_path / "run/report.html")
    assert MARK not in page.text
    assert [link[:11] for link in page.links] == ["data:image/"] * 4
    assert f"{marked.metrics['test']['mrr']:.4f}" in page.text

    lotnext("report", "run", "--user", "3" + MARK, "--out", "mine.html")
    page = Page(tmp_path / "mine.html")
    assert (page.text.count(MARK), len(page.links)) == (11, 5)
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
