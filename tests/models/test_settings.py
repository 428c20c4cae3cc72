from __future__ import annotations

import json
import tomllib
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lotnext_pyg import InputError, NextPOI, tune
from lotnext_pyg.cli.options import _assigned
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.models import model_class


class Side(Enum):
    LEFT = "left"
    RIGHT = "right"


@dataclass(frozen=True, kw_only=True)
class Own(model_class("markov").settings_class):
    learning_rate: float = 0.1
    sizes: tuple[int, ...] = (1, 2)
    names: list[str] = field(default_factory=list)
    limit: int | None = 5
    mode: Literal["sum", "None"] = "sum"
    side: Side = Side.LEFT
    folder: Path = Path("a")
    shift: float = -1.0
    choices: ClassVar = {"sizes": ((3,), (4, 5)), "limit": (None, 2), "side": tuple(Side)}


class OwnModel(model_class("markov")):
    settings_class = Own


def test_values_are_converted():
    given = {"sizes": [np.int32(3), 4], "shift": np.float32(-0.5), "side": "right", "folder": "b"}
    settings = Own.of(given | {"limit": "None", "mode": "None"})
    values = (settings.sizes, settings.shift, settings.side, settings.folder, settings.limit, settings.mode)
    assert values == ((3, 4), -0.5, Side.RIGHT, Path("b"), None, "None")
    assert type(settings.sizes[0]) is int


@given(st.lists(st.integers()), st.lists(st.text()), st.none() | st.integers(), st.floats(-1e300, 1e300))
def test_json_round_trip(sizes, names, limit, shift):
    settings = Own(sizes=sizes, names=names, limit=limit, shift=shift)
    assert (list(settings.sizes), settings.limit, settings.shift) == (sizes, limit, shift)
    assert Own.of(json.loads(json.dumps(settings.to_json()))) == settings


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("learning_rate", -1, "not negative"),
        ("learning_rate", float("inf"), "finite"),
        ("shift", float("nan"), "finite"),
        ("shift", True, "type float"),
        ("shift", np.True_, "type float"),
        ("shift", "1", "type float"),
        ("shift", object(), "type float"),
        ("sizes", (1, 2.5), "type tuple"),
        ("batch_size", None, "type int"),
        ("mode", "max", "'sum'"),
    ],
)
def test_bad_values(name, value, cause):
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        Own.of({name: value})


def test_annotations_may_name_local_classes():
    class Local(Enum):
        ONE = 1

    @dataclass(frozen=True, kw_only=True)
    class Inner(Own):
        locals: tuple[Local, ...] = ()

    assert Inner(locals=[1]).locals == (Local.ONE,)


def test_set_takes_bare_text():
    assert _assigned("scorer=agreement") == {"scorer": "agreement"}
    assert _assigned("own.folder=a\\b=c") == {"own": {"folder": "a\\b=c"}}
    assert _assigned("sizes=[1, 2]") == {"sizes": [1, 2]}


def test_tune_resumes_and_reads_back(village_file, tmp_path):
    fixed = {"limit": None, "folder": Path("\U0001f600"), "shift": np.float32(2)}
    for name, held in [("fixed", fixed), ("free", {})]:
        tune(village_file, tmp_path / name, OwnModel, trials=3, fixed=held)
        best = tune(village_file, tmp_path / name, OwnModel, trials=5, fixed=held)
        written = tomllib.loads((tmp_path / name / "best.toml").read_text("utf-8"))
        del written["model"]
        assert Own.of(written) == Own.of(best) == Own.of(held)
        assert len(pl.read_csv(tmp_path / name / "trials.csv")) == 5


@pytest.mark.parametrize("seven", [np.int64(7), np.uint8(7), np.array(7), np.str_("7"), torch.tensor(7)])
def test_ids_may_be_numpy_or_torch(seven):
    for ids in (seven, [seven], seven[None] if hasattr(seven, "view") and seven != "7" else (seven,)):
        assert conform_ids(ids, pl.Series("user", [7, 8])).to_list() == [7]


def test_k_may_be_numpy(village_file):
    predictor = NextPOI("markov").fit(village_file)
    assert predictor.predict(k=np.int64(3)).equals(predictor.predict(k=3))
