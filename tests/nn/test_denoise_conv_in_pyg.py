"""The layer among PyG's and torch's own tools."""

import copy
import pickle

import onnxruntime
import pytest
import reference
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, Sequential, SimpleConv, to_hetero

from lotnext_pyg import LongTailDenoiseConv
from lotnext_pyg.nn import denoise_conv

VISITS, VISITED = ("user", "visits", "poi"), ("poi", "visited_by", "user")


@pytest.fixture
def inputs():
    return torch.randn(20, 8), torch.randint(20, (2, 90)), torch.rand(90)


@pytest.fixture(params=["agreement", "mlp"])
def conv(inputs, monkeypatch, request):
    """Prunes about half of `inputs`, and fuses whenever it may."""
    monkeypatch.setattr(denoise_conv, "_FUSED_VALUES", 1)
    conv = LongTailDenoiseConv(8, 32, scorer=request.param)
    conv.threshold = conv.edge_scores(*inputs[:2])[0].quantile(0.4999).item()
    return conv


class Net(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).relu()


class Doubled(LongTailDenoiseConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


def test_repr_and_reset(conv):
    assert repr(conv) == "LongTailDenoiseConv(8, 32)"
    for parameter in conv.parameters():
        parameter.data.fill_(7)
    conv.reset_parameters()
    assert all(parameter.ne(7).all() for parameter in conv.parameters())


def test_lazy_channels(conv, inputs):
    lazy = LongTailDenoiseConv(-1, 32, threshold=conv.threshold)
    lazy(*inputs)
    lazy.load_state_dict(conv.state_dict())
    assert_close(lazy(*inputs), conv(*inputs))


def test_pickle_and_deepcopy(conv, inputs):
    for twin in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert twin(*inputs).equal(conv(*inputs))


def test_a_subclass_message_is_used(conv, inputs):
    doubled, plain = Doubled(8, 32, root_weight=False), LongTailDenoiseConv(8, 32, root_weight=False)
    doubled.load_state_dict(plain.state_dict())
    assert_close(doubled(*inputs), 2 * plain(*inputs))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("aggr", ["mean", "max", "std", ["mean", "max"]])
def test_other_aggregations_read_the_kept_edges_alone(inputs, aggr, flow, monkeypatch):
    monkeypatch.setattr(denoise_conv, "_FUSED_VALUES", 1)
    x, edge_index, _ = inputs
    conv = LongTailDenoiseConv(8, 32, root_weight=False, aggr=aggr, flow=flow, scorer="mlp", threshold=0.73)
    keep = conv.edge_scores(x, edge_index)[1]
    assert 0 < keep.sum() < len(keep)
    expected = SimpleConv(aggr, flow=flow)(conv.lin(x), edge_index[:, keep])
    assert_close(conv(x, edge_index), conv.lin_aggr(expected) if isinstance(aggr, list) else expected)


def test_the_mean_is_the_same_in_a_sampled_batch():
    x, edge_index = (torch.randn(30, 8), torch.randn(40, 3)), torch.randint(30, (2, 300))
    conv = LongTailDenoiseConv((8, 3), 4, aggr="mean", fallback="destination", scorer="mlp", threshold=0.73)
    weight, sampled = torch.rand(300), edge_index[1] < 5
    whole = conv(x, edge_index, weight)
    assert_close(conv((x[0], x[1][:5]), edge_index[:, sampled], weight[sampled]), whole[:5])


@pytest.mark.parametrize("hetero", [False, True])
def test_a_pruned_batch_comes_apart_into_the_pruned_graphs(conv, hetero):
    graphs = [
        Data(
            x=torch.randn(n, 8), edge_index=torch.randint(n, (2, 6 * n)), edge_attr=torch.randn(6 * n, 2), y=n
        )
        for n in (5, 9, 14)
    ]
    if hetero:
        graphs = [HeteroData({"a": {"x": one.x}, ("a", "to", "a"): one.to_dict()}) for one in graphs]
    conv(torch.randn(50, 8), torch.randint(50, (2, 300)))
    batch = Batch.from_data_list(graphs)
    conv.threshold = 0.999  # these features are random, so the default would prune nothing
    pruned = conv.eval().prune(batch)
    assert pruned.num_edges < batch.num_edges == sum(one.num_edges for one in batch.to_data_list())
    for piece, graph in zip(pruned.to_data_list(), graphs, strict=True):
        piece, alone = piece.edge_stores[0], conv.prune(graph).edge_stores[0]
        assert piece.edge_index.equal(alone.edge_index)
        assert piece.edge_attr.equal(alone.edge_attr)


def test_edge_loss_inside_to_hetero():
    class Taught(Net):
        def forward(self, x, edge_index, edge_weight):
            return self.conv(x, edge_index, edge_weight), self.conv.edge_loss(x, edge_index, edge_weight)

    x = {"user": torch.randn(5, 8), "poi": torch.randn(7, 3)}
    edge_index, weight = torch.stack([torch.randint(5, (20,)), torch.randint(7, (20,))]), torch.rand(20)
    edges = {VISITS: edge_index, VISITED: edge_index.flip(0)}
    model = to_hetero(Taught(LongTailDenoiseConv((-1, -1), 4)), (list(x), list(edges)))
    model(x, edges, dict.fromkeys(edges, weight))
    torch.manual_seed(1)
    losses = model(x, edges, dict.fromkeys(edges, weight))[1]
    torch.manual_seed(1)
    assert_close(
        losses["poi"], model.conv["__".join(VISITS)].edge_loss((x["user"], x["poi"]), edge_index, weight)
    )
    sum(losses.values()).backward()
    assert all(conv.score_out.weight.grad.any() for conv in model.conv.values())


def test_sequential(conv, inputs):
    model = Sequential("x, edge_index", [(conv, "x, edge_index -> x"), torch.nn.ReLU()])
    assert model(*inputs[:2]).equal(conv(*inputs[:2]).relu())


def test_hetero_wrappers():
    x = {"user": torch.randn(5, 8), "poi": torch.randn(7, 3)}
    edge_index = torch.stack([torch.randint(5, (20,)), torch.randint(7, (20,))])
    edges = {VISITS: edge_index, VISITED: edge_index.flip(0)}
    model = to_hetero(Net(LongTailDenoiseConv((-1, -1), 4)), (list(x), list(edges)))
    out = model(x, edges)
    convs = {edge_type: model.conv["__".join(edge_type)] for edge_type in edges}
    assert_close(out["poi"], convs[VISITS]((x["user"], x["poi"]), edge_index).relu())
    assert_close(out, {name: value.relu() for name, value in HeteroConv(convs)(x, edges).items()})


def test_explainer_credits_only_kept_edges_into_the_node(conv, inputs):
    x, edge_index, _ = inputs
    explainer = Explainer(
        Net(conv),
        GNNExplainer(epochs=3),
        explanation_type="model",
        edge_mask_type="object",
        model_config={"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"},
    )
    node = edge_index[1].mode().values
    relevant = conv.edge_scores(x, edge_index)[1] & (edge_index[1] == node)
    assert explainer(x, edge_index, index=int(node)).edge_mask.gt(0).equal(relevant)


@pytest.mark.sparse
@pytest.mark.parametrize("conv", ["mlp"], indirect=True)  # agreement reads the whole neighbourhood
@pytest.mark.parametrize("hops", [1, 2])
def test_neighbor_loader(conv, inputs, hops):
    x, edge_index, edge_weight = inputs
    data = Data(x=x, edge_index=edge_index, edge_weight=edge_weight)
    batch = next(iter(NeighborLoader(data, [-1] * hops, batch_size=4)))
    assert_close(
        conv.edge_scores(batch.x, batch.edge_index)[0], conv.edge_scores(x, edge_index)[0][batch.e_id]
    )
    # Degrees are the subgraph's, so the batch equals the full graph cut down to its edges.
    expected = conv(x, edge_index[:, batch.e_id], edge_weight[batch.e_id])[batch.n_id]
    assert_close(conv(batch.x, batch.edge_index, batch.edge_weight), expected)


@pytest.mark.parametrize("conv", ["agreement"], indirect=True)  # it runs all that "mlp" does
def test_compile_as_one_graph(conv, inputs):
    outs = torch.compile(conv, fullgraph=True)(*inputs), conv(*inputs)
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(out.sin().sum(), list(conv.parameters())) for out in outs))


@pytest.mark.parametrize("conv", ["agreement"], indirect=True)
def test_export_and_onnx_take_other_graphs(conv, inputs):
    nodes, edges = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    program = torch.export.export(conv.eval(), inputs, dynamic_shapes=({0: nodes}, {1: edges}, {0: edges}))
    other = torch.randn(31, 8), torch.randint(31, (2, 140)), torch.rand(140)
    assert_close(program.module()(*other), conv(*other))

    model = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(model)
    feed = {port.name: value.numpy() for port, value in zip(session.get_inputs(), other, strict=True)}
    assert_close(torch.from_numpy(session.run(None, feed)[0]), conv(*other))

    # On this graph, the agreement does the pruning.
    x, edge_index, _ = reference.communities(channels=8)
    other = x, edge_index, torch.rand(edge_index.size(1))
    feed = {port.name: value.numpy() for port, value in zip(session.get_inputs(), other, strict=True)}
    same = torch.from_numpy(session.run(None, feed)[0]).isclose(conv(*other), atol=1e-4).all(1)
    assert conv.noise_share > 0.3
    assert same.float().mean() > 0.99  # a score at the threshold may round either way
