"""Runs the manual's Python blocks, and its `lotnext` commands, page by page in an empty folder."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from lotnext_pyg.io.simulator import write_snap

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def runnable(page):
    blocks = BLOCK.findall(page.read_text())
    return [
        (kind, code) for kind, code in blocks if kind != "sh" or re.search("^lotnext ", code, re.MULTILINE)
    ]


@pytest.mark.parametrize("page", [*filter(runnable, PAGES)], ids=lambda page: page.name)
def test_code_runs(page, lotnext, village, tmp_path, monkeypatch):
    """A block that opens with `# name.py` or `# name.toml` is saved under that name."""
    write_snap(village, "checkins.txt")
    for name, rows in {"train": village[:1400], "val": village[1400:1600], "test": village[1600:]}.items():
        rows.write_csv(f"{name}.csv")
    monkeypatch.setattr(sys, "path", list(sys.path))
    names = {"__name__": "page"}
    for kind, code in runnable(page):
        if file := re.match(r"# (\w+\.(py|toml))\n", code):
            (tmp_path / file[1]).write_text(code)
        elif kind == "python":
            sys.path.append(str(tmp_path))  # as when a script there is run
            exec(compile(code, str(page), "exec"), names)
            sys.path.remove(str(tmp_path))
        else:
            for command in re.findall("^lotnext (.*)", code, re.MULTILINE):
                lotnext(*shlex.split(command, comments=True))


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
