"""LoTNext with its parts replaced, as a researcher would."""

import pytest
import torch
import torch_geometric.nn as gnn
from torch.testing import assert_close

from lotnext_pyg import InputError, LongTailDenoiseConv, LongTailLoss, LoTNext, NextPOI, check_model
from lotnext_pyg.models import LoTNextSettings


class Doubling(gnn.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * edge_weight[:, None] * x_j


def hooked():
    conv = gnn.GCNConv(10, 10, normalize=False)
    conv.register_forward_hook(lambda _, inputs, out: out.tanh())
    return conv


CONVS = {
    "gat": lambda: gnn.GATConv(10, 5, heads=2),
    "gat with counts": lambda: gnn.GATConv(10, 10, edge_dim=1),
    "gatv2": lambda: gnn.GATv2Conv(10, 10),
    "graph": lambda: gnn.GraphConv(10, 10),
    "lazy sage": lambda: gnn.SAGEConv((-1, -1), 10),
    "gcn": lambda: gnn.GCNConv(10, 10),
    "gcn with a bias": lambda: gnn.GCNConv(10, 10, normalize=False),
    "gcn by maximum": lambda: gnn.GCNConv(10, 10, normalize=False, aggr="max"),
    "gcn with a hook": hooked,
    "gcn subclass": lambda: Doubling(10, 10, normalize=False),
    "gcn2": lambda: gnn.GCN2Conv(10, 0.1),
    "transformer": lambda: gnn.TransformerConv(10, 10, edge_dim=1),
    "gine": lambda: gnn.GINEConv(torch.nn.Linear(10, 10), edge_dim=1),
    "gen": lambda: gnn.GENConv(10, 10, edge_dim=1, norm="layer"),
    "nn": lambda: gnn.NNConv(10, 10, torch.nn.Linear(1, 100)),
    "cg": lambda: gnn.CGConv(10),
    "cheb": lambda: gnn.ChebConv(10, 10, 2),
    "two layers": lambda: gnn.GraphSAGE(10, 10, 2),
    "denoiser": lambda: LongTailDenoiseConv(10, 10),
}


def with_part(split, name, part, **settings):
    stage = split.test
    settings = LoTNextSettings(dropout=0.0, poi_dropout=0.0, output_dropout=0.0, batch_size=3, **settings)
    model = LoTNext(stage.fitted.num_users, stage.num_pois, settings)
    setattr(model, name, part)
    model.observe(stage.fitted)
    return model, model.batches(stage.fitted)[0]


@pytest.mark.parametrize("place", ["move_conv", "visit_conv"])
@pytest.mark.parametrize("name", CONVS)
def test_any_convolution_trains_as_it_is_evaluated(split, name, place):
    model, batch = with_part(split, place, CONVS[name]())
    parameters, results = list(getattr(model, place).parameters()), []
    for training in (True, False):
        loss = model.train(training).loss(batch)
        results.append([loss, *torch.autograd.grad(loss, parameters)])  # it raises if one is unused
    assert_close(*results, rtol=1e-3, atol=1e-5)


def test_a_gcn_on_the_visits_is_eq_8_with_nothing_pruned(split):
    model, _ = with_part(split, "visit_conv", LongTailDenoiseConv(10, 10, threshold=0))
    expected, gcn = model.embed_pois(), gnn.GCNConv(10, 10)
    gcn.lin.weight = model.visit_conv.lin.weight
    model.visit_conv = gcn
    assert_close(model.embed_pois(), expected)


class Attentive(LoTNext):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.move_conv = gnn.GATv2Conv(-1, 10, dropout=0.2)
        self.visit_conv = gnn.GraphConv(10, 10, aggr="mean")


def test_a_subclass_passes_the_contract():
    check_model(Attentive, epochs=12)


def test_a_replaced_loss_stays_and_is_used(split):
    class Halved(LongTailLoss):
        def forward(self, *arguments):
            return super().forward(*arguments) / 2

    size, alone = split.test.num_pois, {"cross_entropy": False, "time_task": False}
    model, batch = with_part(split, "long_tail", Halved(torch.ones(size), strength=3), **alone)
    assert model.long_tail.alpha.max() == 3
    halved = model.loss(batch)
    model.long_tail = LongTailLoss(split.test.fitted.visits(size), 3)
    assert_close(model.loss(batch), 2 * halved)

    own = LongTailLoss(torch.arange(size))
    expected = own.alpha.clone()
    assert with_part(split, "long_tail", own)[0].long_tail.alpha.equal(expected)


@pytest.mark.parametrize(
    ("name", "part", "cause"),
    [("move_conv", gnn.GATConv(10, 10, heads=2), "20 channels"), ("poi_head", torch.nn.Tanh(), "nn.Linear")],
)
def test_parts_that_cannot_work_are_named(split, name, part, cause):
    model, batch = with_part(split, name, part)
    with pytest.raises(InputError, match=cause):
        model.loss(batch)


@pytest.mark.parametrize("name", ["lotnext", "lightgcn"])
def test_embeddings_come_in_the_callers_ids(village, name):
    predictor = NextPOI(name).fit(village, "all", epochs=1).forget(["3"])
    model, ids = predictor.run.model, predictor.run.ids
    users, pois = predictor.embeddings("user"), predictor.embeddings("poi")
    assert set(users["user"]) == set(village["user"]) - {"3"}
    assert (
        users.filter(user="5")["embedding"][0].to_list()
        == model.embed_users()[ids.users.index_of("5")].tolist()
    )
    poi = pois["poi"][-1]
    assert pois["embedding"][-1].to_list() == model.embed_pois()[ids.pois.index_of(poi)].tolist()
    with pytest.raises(InputError, match="no embed_pois"):
        NextPOI("markov").fit(village).embeddings("poi")
