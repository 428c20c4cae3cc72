import json
import re
import runpy
import tomllib
from unittest.mock import Mock

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, NextPOI, compare, prepare, tune
from lotnext_pyg.data import Part
from lotnext_pyg.evaluation.breakdown import Predictions, breakdown
from lotnext_pyg.io.encoding import decode, split_table
from lotnext_pyg.models.baselines.counting import Popular
from lotnext_pyg.predictor.fitting import Experiment
from lotnext_pyg.study import tuning


def cell(table, model, metric, group="all"):
    return table.filter(model=model, metric=metric, group=group).row(0, named=True)


def test_figures_are_those_of_single_runs(village, tmp_path):
    table = compare(village, tmp_path, ["flashback"], seeds=2, epochs=2, protocol="paper").table
    runs = [NextPOI("flashback").fit(village, "paper", epochs=2, seed=seed).metrics for seed in range(2)]
    ours = cell(table, "flashback", "mrr")
    first, second = (run["test"]["mrr"] for run in runs)
    assert ours["value"] == pytest.approx((first + second) / 2)
    assert ours["seed_std"] == pytest.approx(abs(first - second) / 2**0.5)
    assert ours["difference"] == pytest.approx(ours["value"] - runs[0]["markov"]["mrr"])
    assert cell(table, "markov", "acc@5", "tail")["value"] == pytest.approx(
        runs[0]["markov"]["tail"]["acc@5"]
    )
    sizes = dict(table.select("group", "n").unique().rows())
    assert (
        sizes["revisit"] + sizes["new"]
        == sum(n for name, n in sizes.items() if "visits" in name)
        == sizes["all"]
    )


def test_intervals_resample_users_and_pair_models(split):
    """Half the users are always right. A second model is right on those, and ranks the rest 3rd, not 4th."""
    stage = split.test
    steps = stage.history.first_row.unique()[:, None].add(torch.arange(50)).flatten()
    lucky, best = stage.history.user[steps] % 2 == 0, torch.tensor([0, 1]).expand(len(steps), 2)
    runs = {
        name: [Predictions(torch.where(lucky, 1.0, rank).double(), best)]
        for name, rank in (("a", 4), ("b", 3))
    }
    visits = torch.ones(stage.num_pois).index_fill(0, torch.tensor(0), 100)
    table = pl.DataFrame(breakdown(runs, "a", stage.history, steps, visits, stage.num_pois))
    hits = cell(table, "b", "acc@1")
    assert (hits["low"], hits["value"], hits["high"]) == pytest.approx(
        (0.25, 0.5, 0.75), abs=0.09
    )  # of 12 coins
    assert hits["difference_low"] == hits["difference_high"] == 0
    assert 0 < cell(table, "b", "mrr")["difference_low"] < 1 / 24
    assert cell(table, "b", "ndcg@5")["value"] == pytest.approx(0.75)
    assert [cell(table, "a", name)["value"] for name in ("tail_share@1", "tail_share@10", "coverage@10")] == [
        0,
        0.5,
        2 / stage.num_pois,
    ]


def test_resumes_and_refuses_other_data(village, tmp_path, monkeypatch):
    options = {"models": ["flashback", "popular"], "seeds": 2, "epochs": 1}
    whole, run, calls = compare(village, tmp_path / "whole", **options).table, Experiment.run, []

    def counted(*arguments, **options):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return run(*arguments, **options)

    monkeypatch.setattr(Experiment, "run", counted)
    with pytest.raises(KeyboardInterrupt):
        compare(village, tmp_path / "broken", **options)
    assert_frame_equal(compare(village, tmp_path / "broken", **options).table, whole)
    assert len(calls) == 6 + 1
    with pytest.raises(InputError, match="the data has changed"):
        compare(village.head(-1), tmp_path / "broken", **options)
    with pytest.raises(InputError, match="holds something else"):
        compare(village, tmp_path, **options)


def test_the_test_part_is_ranked_once(village, tmp_path, monkeypatch):
    score, asked = Popular.score, []

    def counted(model, history, steps):
        asked.append(len(steps))
        return score(model, history, steps)

    monkeypatch.setattr(Popular, "score", counted)
    table = compare(village, tmp_path, ["popular"], seeds=1).table
    assert sum(asked) == cell(table, "popular", "mrr")["n"]


def test_labels_stay_text(village, tmp_path):
    compare(village, tmp_path, {"=a|b_c & \\input{x} 5% <i>": "popular"}, seeds=1)
    assert r"=a\textbar{}b\_c \& \textbackslash{}input\{x\} 5\% " in (tmp_path / "comparison.tex").read_text()
    assert r"| =a\|b\_c \& \\input{x} 5% \<i\> |" in (tmp_path / "comparison.md").read_text()
    assert pl.read_csv(tmp_path / "comparison.csv")["model"][0].startswith("'=a")


def test_compare_command(lotnext, village_file, tmp_path):
    options = (
        "--out",
        "out",
        "--seeds",
        1,
        "--epochs",
        1,
        "--set",
        "st-rnn.channels=4",
        "--set",
        "st-rnn.window=5",
    )
    out = lotnext("compare", village_file, "--models", "st-rnn,personal", *options)
    assert re.findall(r"^\| ([\w-]+) \|", out, re.MULTILINE)[:4] == ["Model", "st-rnn", "personal", "markov"]
    settings = json.loads(next(tmp_path.glob("out/runs/st-rnn*/seed-0/model/config.json")).read_text())[
        "settings"
    ]
    assert (settings["channels"], settings["window"]) == (4, 5)
    assert "not among --models" in lotnext("compare", village_file, "--models", "popular", *options, status=2)
    assert "no step is tested" in lotnext(
        "compare", village_file, "--models", "popular", "--out", "new", "--protocol", "all", status=2
    )


def test_tune_resumes_and_never_reads_the_test_part(village, tmp_path):
    split, ids = split_table(village, "time")
    rows, held_out = decode(split.checkins, ids, "UTC"), pl.Series((split.part == Part.TEST).numpy())
    spoiled = rows.with_columns(poi=pl.when(held_out).then(pl.lit("elsewhere")).otherwise("poi"))
    best = tune(rows, tmp_path / "a", "markov", trials=9)
    tune(spoiled, tmp_path / "b", "markov", trials=7)
    assert tune(spoiled, tmp_path / "b", "markov", trials=9) == best
    trials = pl.read_csv(tmp_path / "a/trials.csv")
    assert_frame_equal(trials, pl.read_csv(tmp_path / "b/trials.csv"))
    assert trials.drop("validation_mrr").row(trials["validation_mrr"].arg_max(), named=True) == best
    assert trials["validation_mrr"].n_unique() > 3


def test_a_trial_that_was_interrupted_is_run_again(village, tmp_path, monkeypatch):
    tune(village, tmp_path / "whole", "markov", trials=3)
    for done in range(3):
        with monkeypatch.context() as patch:
            patch.setattr(tuning, "fit", Mock(side_effect=KeyboardInterrupt))
            with pytest.raises(KeyboardInterrupt):
                tune(village, tmp_path / "broken", "markov", trials=3)
        tune(village, tmp_path / "broken", "markov", trials=done + 1)
    assert_frame_equal(*(pl.read_csv(tmp_path / name / "trials.csv") for name in ("whole", "broken")))


def test_tuned_settings_train(lotnext, village_file, tmp_path):
    best = tomllib.loads(
        lotnext("tune", village_file, "--out", "search", "--trials", 2, "--set", "max_epochs=1")
    )
    lotnext("train", village_file, "--out", "run", "--config", "search/best.toml")
    assert best.pop("model") == "tailrank"
    assert best.items() <= json.loads((tmp_path / "run/model/config.json").read_text())["settings"].items()


def test_an_edited_model_is_trained_again(village, tmp_path):
    def figure(sign):
        path = tmp_path / f"edit{sign}.py"
        path.write_text(
            "from lotnext_pyg.models import Model\nimport torch\nclass Mine(Model):\n"
            "    def score(self, history, steps):\n"
            f"        return {sign} * torch.arange(float(self.num_pois)).repeat(len(steps), 1)\n"
        )
        kind = runpy.run_path(str(path), run_name="mine")["Mine"]
        return cell(compare(village, tmp_path / "out", {"mine": kind}, seeds=1).table, "mine", "mrr")["value"]

    assert figure(-1) > 2 * figure(1)


def test_prepared_check_ins_are_not_split_again(village, tmp_path):
    data = prepare(village, "paper")
    for options in ({"protocol": "time"}, {"min_poi_visits": 5}, {"test": village}):
        with pytest.raises(InputError, match="already split"):
            compare(data, tmp_path, **options)
    assert NextPOI("markov").fit(data, "paper").metrics["protocol"] == "paper"


def test_tune_goes_on_after_its_journal_was_cut(village, tmp_path):
    tune(village, tmp_path, "markov", trials=2)
    journal = tmp_path / "optuna.log"
    journal.write_bytes(journal.read_bytes()[:-30])
    tune(village, tmp_path, "markov", trials=4)
    assert len(pl.read_csv(tmp_path / "trials.csv")) == 4
