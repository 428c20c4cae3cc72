import polars as pl
import pytest
import torch

from lotnext_pyg import InputError, NextPOI, compare, prepare
from lotnext_pyg.evaluation import rank_steps


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize(("name", "epochs"), [("markov", None), ("tailrank", 0), ("sasrec", 1)])
def test_a_step_reads_its_users_fitted_rows_and_its_trip(village, name, epochs, refit):
    data = prepare(village, "trajectory")
    model = NextPOI(name, device="cpu").fit(data, epochs=epochs, refit=refit)
    split = data.split
    history, expected = split.checkins, []
    for step in split.test_stage(refit).steps.tolist():
        start = max(row for row in range(step + 1) if split.opens_trip[row])
        is_visible = (history.rows <= step + 1) & (split.is_fitted(refit) | (history.rows >= start))
        own = history[is_visible & (history.user == history.user[step])]
        expected.append(rank_steps(model.run.model, own, torch.tensor([len(own) - 2])))
    limited = model.score(limited_history=True).ranks
    assert limited.equal(torch.cat(expected))
    assert not limited.equal(model.score().ranks)


def test_it_is_labelled_saved_and_compared(village, tmp_path, lotnext):
    model = NextPOI("personal").fit(village, "trajectory", limited_history=True, out=tmp_path / "run")
    again = NextPOI.load(tmp_path / "run").evaluate(limited_history=True)
    assert again == model.metrics["test"] | {"markov": model.metrics["markov"], "limited_history": True}
    assert "the present trip" in lotnext("evaluate", "run", "--limited-history")
    result = compare(
        village, tmp_path / "out", ["personal"], seeds=1, protocol="trajectory", limited_history=True
    )
    mrr = result.table.filter(model="personal", group="all", metric="mrr")["value"].item()
    assert mrr == pytest.approx(again["mrr"])
    assert pl.read_csv(tmp_path / "out/comparison.csv")["limited_history"].all()


def test_it_needs_trips(village):
    with pytest.raises(InputError, match="has no trips"):
        NextPOI("markov").fit(village, limited_history=True)
