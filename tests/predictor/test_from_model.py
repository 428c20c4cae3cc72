import pytest
from torch_geometric.nn import GCNConv, SAGEConv

from lotnext_pyg import InputError, LoTNext, NextPOI, prepare
from lotnext_pyg.training import fit


@pytest.mark.parametrize(("name", "refit"), [("lotnext", True), ("lotnext", False), ("markov", True)])
def test_a_wrapped_model_is_the_one_that_fit_gives(village, name, refit, tmp_path):
    data = prepare(village)
    expected = NextPOI(name, device="cpu").fit(data, epochs=1, refit=refit)
    result = fit(expected.kind, expected.settings, data.split, device=expected.device, epochs=1, refit=refit)
    NextPOI.from_model(result.model, data, result.stage).save(tmp_path)
    loaded = NextPOI.load(tmp_path, device="cpu")
    assert loaded.predict().equals(expected.predict())
    assert loaded.run.part.equal(expected.run.part)
    assert loaded.metrics["test"] == expected.metrics["test"]


@pytest.mark.parametrize(
    ("conv", "cause"),
    [(SAGEConv(10, 10), "could not rebuild"), (GCNConv(10, 10, bias=False, aggr="max"), "score differently")],
)
def test_a_model_that_could_not_be_opened_again_is_refused(village, conv, cause):
    stage = (data := prepare(village)).split.test
    model = LoTNext(stage.fitted.num_users, stage.num_pois)
    model.move_conv = conv
    model.observe(stage.fitted)
    with pytest.raises(InputError, match=cause):
        NextPOI.from_model(model, data, stage)


def test_a_model_of_other_data_is_refused(village):
    data, other = prepare(village), prepare(village.head(500)).split.test
    model = LoTNext(other.fitted.num_users, other.num_pois)
    with pytest.raises(InputError, match="but the stage has"):
        NextPOI.from_model(model, data, data.split.test)
    with pytest.raises(InputError, match="must be data"):
        NextPOI.from_model(model, data, other)
