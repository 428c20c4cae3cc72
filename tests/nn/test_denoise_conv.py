"""The layer's mathematics, on every input format."""

import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GCNConv, SAGEConv
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import coalesce, is_undirected, to_undirected

from lotnext_pyg import LongTailDenoiseConv
from lotnext_pyg.nn import denoise_conv, edge_mlp
from lotnext_pyg.nn.rewiring import rewired_targets, sample_pairs
from lotnext_pyg.ops import use_backend

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def layer(*channels, **options):
    """Eq. 6 as printed, set to prune about half of the edges of standard normal features."""
    conv = LongTailDenoiseConv(*channels, scorer="mlp", **options)
    with torch.no_grad():
        conv.score_out.bias.zero_()
        conv.score_out.weight -= conv.score_out.weight.mean()
        conv.bias.normal_()
    return conv


def graph(sources=9, targets=13, edges=50, channels=(5, 3)):
    """The last node on each side has no edge."""
    x = torch.randn(sources, channels[0]), torch.randn(targets, channels[1])
    edge_index = torch.stack([torch.randint(sources - 1, (edges,)), torch.randint(targets - 1, (edges,))])
    return x, edge_index, torch.rand(edges) + 0.5


@pytest.fixture(params=["small", "large"])
def _either_path(request, monkeypatch):
    """Send a small graph down the path that large ones take."""
    if request.param == "large":
        monkeypatch.setattr(denoise_conv, "_FUSED_VALUES", 1)
        monkeypatch.setattr(edge_mlp, "_CPU_CHUNK_VALUES", 7 * 32)


def dense_output(conv, x, edge_index, edge_weight):
    adjacency = reference.dense(edge_index, edge_weight, (len(x[0]), len(x[1])))
    score = reference.edge_scores(conv, *x)
    keep = reference.pruned(adjacency, score, conv.threshold, conv.fallback) != 0
    kept = adjacency * (keep + 0.4 * (score - score.detach()))
    out_degree, in_degree = (kept.detach().sum(dim) + conv.root_weight for dim in (1, 0))
    scale = (out_degree[:, None] * in_degree).rsqrt().nan_to_num(posinf=0)
    out = (kept * scale).T @ conv.lin(x[0]) + conv.bias
    return out + conv.lin_root(x[1]) / in_degree[:, None] if conv.root_weight else out


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("fallback", ["both", "source", "destination"])
@pytest.mark.parametrize("root_weight", [True, False])
@pytest.mark.parametrize("threshold", [0.0, 0.5, 1.0])
def test_output_and_gradients_match_dense_float64(fallback, root_weight, threshold):
    conv = layer((5, 3), 4, fallback=fallback, root_weight=root_weight, threshold=threshold).double()
    x, edge_index, edge_weight = graph()
    *x, edge_weight = inputs = [values.double().requires_grad_() for values in (*x, edge_weight)]
    outs = conv(tuple(x), edge_index, edge_weight), dense_output(conv, x, edge_index, edge_weight)
    assert_close(*outs)
    actual, expected = (torch.autograd.grad(out.sin().sum(), [*inputs, *conv.parameters()]) for out in outs)
    assert_close(actual, expected)
    assert all(gradient.any() for gradient in actual)


def test_without_pruning_it_is_a_gcn():
    conv, gcn = LongTailDenoiseConv(5, 4, threshold=0), GCNConv(5, 4)
    gcn.lin.weight = conv.lin.weight
    x, edge_index = torch.randn(13, 5), to_undirected(torch.combinations(torch.arange(12))[::3].T)
    assert_close(conv(x, edge_index), gcn(x, edge_index))
    assert_close(conv((x, x.clone()), edge_index), gcn(x, edge_index))


def sparse(edge_index, weight, size):
    return torch.sparse_coo_tensor(edge_index.flip(0), weight, size[::-1], check_invariants=True)


FORMATS = {
    "int32": lambda index, weight, size: (index.int(), weight),
    "sized": lambda index, weight, size: (EdgeIndex(index, sparse_size=size), weight),
    "unsized": lambda index, weight, size: (EdgeIndex(index), weight),
    "sorted": lambda index, weight, size: (EdgeIndex(index, sort_order="col").fill_cache_(), weight),
    "coo": lambda *graph: (sparse(*graph), None),
    "csr": lambda *graph: (sparse(*graph).to_sparse_csr(), None),
    "csc": lambda *graph: (sparse(*graph).to_sparse_csc(), None),
    "SparseTensor": lambda index, weight, size: (SparseTensor.from_edge_index(index, weight, size).t(), None),
}


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("bipartite", [True, False])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sparse] * (name == "SparseTensor")) for name in FORMATS]
)
def test_every_format_gives_one_result(name, bipartite):
    size = (9, 13) if bipartite else (13, 13)
    x, edge_index, edge_weight = graph(*size)
    edge_index, edge_weight = coalesce(edge_index, edge_weight, sort_by_row=False)
    conv, x = (layer((5, 3), 4), x) if bipartite else (layer(5, 4), x[0])
    expected, (_, expected_alpha) = conv(x, edge_index, edge_weight, return_attention_weights=True)
    adj, weight = FORMATS[name](edge_index, edge_weight, size)
    fused = []
    conv.register_message_and_aggregate_forward_hook(lambda *_: fused.append(True))
    out, (returned, alpha) = conv(x, adj, weight, return_attention_weights=True)

    assert returned is adj
    assert fused or name != "SparseTensor"
    assert_close(out, expected)
    assert_close(alpha.sort().values, expected_alpha.sort().values)
    assert_close(*(torch.autograd.grad(one.sin().sum(), list(conv.parameters())) for one in (out, expected)))


@given(seed=st.integers(0, 1000), edges=st.integers(1, 90))
def test_ties_go_the_same_way_in_any_order(seed, edges):
    torch.manual_seed(seed)
    conv, (_, edge_index, _) = layer((5, 3), 4, threshold=1), graph(edges=edges)
    x, order = (torch.randn(1, 5).expand(9, -1), torch.randn(1, 3).expand(13, -1)), torch.randperm(edges)
    source, target = edge_index
    lowest = [j == target[source == i].min() or i == source[target == j].min() for i, j in edge_index.T]
    assert conv.edge_scores(x, edge_index[:, order])[1].equal(torch.tensor(lowest)[order])


def test_repeated_edges_add_up():
    conv, (x, edge_index, edge_weight) = layer((5, 3), 4), graph()
    assert_close(
        conv(x, edge_index.repeat(1, 2), edge_weight.repeat(2)), conv(x, edge_index, 2 * edge_weight)
    )


def test_a_score_equal_to_the_threshold_is_kept():
    conv, (x, edge_index, _) = layer((5, 3), 4), graph()
    conv.score_out.weight.data.zero_()
    score, keep = conv.edge_scores(x, edge_index)
    assert score.eq(0.5).all()
    assert keep.all()


@pytest.mark.usefixtures("_either_path")
def test_attention_weights():
    conv, (x, edge_index, _) = layer((5, 3), 4, threshold=0.55), graph()
    score, keep = conv.edge_scores(x, edge_index)
    assert_close(score, reference.edge_scores(conv, *x)[tuple(edge_index)])
    assert (keep & (score < 0.55)).any()
    assert not keep.all()
    assert_close(conv(x, edge_index, return_attention_weights=True)[1][1], score.where(keep, 0))
    assert conv(x, edge_index, return_attention_weights=False).equal(conv(x, edge_index))


def test_no_edges():
    conv, (x, edge_index, edge_weight) = layer((5, 3), 4), graph(edges=0)
    assert_close(conv(x, edge_index, edge_weight), conv.lin_root(x[1]) + conv.bias)
    assert conv.edge_loss(x, edge_index) == 0
    assert conv((x[0][:0], x[1][:0]), edge_index).shape == (0, 4)


def test_targets_without_features():
    conv, (x, edge_index, _) = layer((5, 3), 4), graph()
    expected = conv((x[0], torch.zeros(13, 3)), edge_index)
    assert_close(conv((x[0], None), edge_index, size=(9, 13)), expected)
    assert_close(conv((x[0], None), EdgeIndex(edge_index), size=(9, 13)), expected)
    assert_close(conv((x[0], None), EdgeIndex(edge_index, sparse_size=(9, 13))), expected)


@pytest.mark.usefixtures("_either_path")
def test_reversed_flow():
    conv, reverse = layer((5, 3), 4), layer((5, 3), 4, flow="target_to_source")
    reverse.load_state_dict(conv.state_dict())
    x, edge_index, edge_weight = graph()
    assert_close(reverse(x, edge_index.flip(0), edge_weight), conv(x, edge_index, edge_weight))


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("threshold", [0.5, 1.0])
def test_symmetric_pruning_keeps_a_graph_undirected(symmetric, threshold):
    data = Data(x=torch.randn(40, 5), edge_index=to_undirected(torch.randint(40, (2, 150))))
    pruned = layer(5, 4, symmetric=symmetric, threshold=threshold).prune(data)
    assert 0 < pruned.num_edges < data.num_edges
    assert is_undirected(pruned.edge_index) == symmetric


def test_pruned_hetero_data_gives_the_same_output():
    conv, (x, edge_index, edge_weight), data = layer((5, 3), 4), graph(), HeteroData()
    data["user"].x, data["poi"].x = x
    data["user", "poi"].edge_index, data["user", "poi"].edge_weight = edge_index, edge_weight
    expected, kept = conv(x, edge_index, edge_weight), conv.prune(data)["user", "poi"]
    conv.threshold = 0
    assert len(kept.edge_weight) < data.num_edges == 50
    assert_close(conv(x, kept.edge_index, kept.edge_weight), expected)


def test_edge_loss_finds_noise_without_labels():
    group = torch.arange(400) % 4
    x = (torch.eye(4)[group] + 0.1 * torch.randn(400, 4)).requires_grad_()
    source, target = torch.randint(400, (2, 2000))
    target[:1200] += group[source[:1200]] - group[target[:1200]]
    conv, edge_index = LongTailDenoiseConv(4, 4, scorer="mlp"), torch.stack([source, target])
    optimizer = torch.optim.Adam(conv.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        conv.edge_loss(x, edge_index).backward()
        optimizer.step()
    assert (conv.edge_scores(x, edge_index)[1] == (group[source] == group[target])).float().mean() > 0.95
    assert x.grad is None


@pytest.mark.usefixtures("_either_path")
def test_half_precision_scores_and_counts_in_float32():
    conv, (x, edge_index, edge_weight) = layer((5, 3), 4), graph(edges=20_000)
    expected, (_, expected_alpha) = conv(x, edge_index, edge_weight, return_attention_weights=True)
    with torch.autocast("cpu"):
        out, (_, alpha) = conv(x, edge_index, edge_weight, return_attention_weights=True)
    out.sum().backward()
    assert alpha.equal(expected_alpha)
    assert_close(out, expected.bfloat16(), rtol=0.02, atol=0.02)
    out, (_, alpha) = conv.bfloat16()(
        (x[0].bfloat16(), x[1].bfloat16()), edge_index, return_attention_weights=True
    )
    assert (out.dtype, alpha.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"edge_weight": torch.ones(3)}, ValueError, r"'edge_weight' of shape \[2\], got \[3\]"),
        ({"edge_weight": torch.tensor([1.0, -2])}, ValueError, "negative value -2"),
        ({"edge_weight": torch.tensor([1, torch.nan])}, ValueError, "not finite"),
        ({"edge_weight": torch.tensor([1, torch.inf])}, ValueError, "not finite"),
        ({"edge_index": torch.tensor([[0, 3], [0, 1]])}, IndexError, "source index 3, but there are 3"),
        ({"edge_index": torch.tensor([[0, 1], [0, -1]])}, IndexError, "target index -1"),
        ({"edge_index": torch.zeros(2, 2)}, ValueError, "integers"),
        ({"size": (3, 4)}, ValueError, "'size'"),
        ({"x": torch.zeros(2, 3, 5)}, ValueError, "nodes, channels"),
        ({"x": (torch.zeros(3, 5), torch.zeros(3, 2))}, ValueError, "as a pair"),
    ],
)
def test_bad_inputs(change, error, cause):
    with pytest.raises(error, match=cause):
        layer(5, 4)(**{"x": torch.zeros(3, 5), "edge_index": torch.tensor([[0, 1], [1, 2]])} | change)


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 1.1},
        {"threshold": -0.1},
        {"threshold": torch.nan},
        {"fallback": "x"},
        {"fallback": "source", "symmetric": True},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LongTailDenoiseConv(5, 4, **options)


@given(
    seed=st.integers(0, 999),
    hidden=st.integers(1, 40),
    options=st.sampled_from([{}, {"fallback": "source"}, {"symmetric": True}, {"root_weight": False}]),
)
def test_kernels_and_targets_give_what_plain_torch_gives(seed, hidden, options):
    torch.manual_seed(seed)
    x, edge_index, weight = torch.randn(30, 5).requires_grad_(), torch.randint(30, (2, 200)), torch.rand(200)
    conv = LongTailDenoiseConv(5, 7, hidden_channels=hidden, threshold=0.73, **options)
    targets, upstream = torch.randperm(30)[:9], torch.randn(9, 7)
    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lotnext_pyg.nn.denoise_conv._FUSED_VALUES", 0)
        for backend in ("portable", "numba"):
            with use_backend(backend):
                for out in (
                    conv(x, edge_index, weight)[targets],
                    conv(x, edge_index, weight, targets=targets),
                ):
                    results.append([out, *torch.autograd.grad(out, [x, *conv.parameters()], upstream)])
    for result in results[1:]:
        assert_close(result, results[0], rtol=1e-4, atol=1e-5)


def test_kernels_check_their_indices():
    conv, x = LongTailDenoiseConv(2, 2, validate=False), torch.randn(3, 2)
    with use_backend("numba"), pytest.raises(IndexError, match="target index 3"):
        conv(x, torch.tensor([[0, 1], [2, 3]]))
    conv = LongTailDenoiseConv(2, 2, scorer="mlp", validate=False)
    with use_backend("numba"), pytest.raises(IndexError, match="out of range"):
        conv(x, torch.tensor([[0, 1], [2, 3]]))
    with pytest.raises(IndexError, match="targets"):
        conv(x, torch.tensor([[0], [1]]), targets=torch.tensor([3]))


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("weighted", [False, True])
def test_loops_in_the_graph_are_the_self_term(weighted):
    x, edge_index = torch.randn(13, 5), to_undirected(torch.combinations(torch.arange(12))[::3].T)
    looped = torch.cat([edge_index, torch.tensor([[0, 3, 12]] * 2)], dim=1)
    weight = 0.5 + looped.sum(0) / 7 if weighted else None
    conv, gcn = LongTailDenoiseConv(5, 4, threshold=0), GCNConv(5, 4)
    gcn.lin.weight = conv.lin.weight
    assert_close(conv(x, looped, weight), gcn(x, looped, weight))
    for conv in (LongTailDenoiseConv(5, 4, threshold=1), layer(5, 4), layer(5, 4, aggr="mean")):
        assert_close(conv(x, looped), conv(x, edge_index))


def test_the_mean_with_nothing_pruned_is_sage():
    conv, sage = LongTailDenoiseConv((5, 3), 4, threshold=0, aggr="mean"), SAGEConv((5, 3), 4, bias=False)
    sage.lin_l.weight, sage.lin_r.weight = conv.lin.weight, conv.lin_root.weight
    x, edge_index, _ = graph()
    assert_close(conv(x, edge_index), sage(x, edge_index))


@pytest.mark.usefixtures("_either_path")
def test_labels_teach_the_scorer_to_read_edge_attributes():
    y, (source, target) = torch.randint(2, (300,)), torch.randint(300, (2, 3000))
    x, edge_index = y[:, None] + torch.randn(300, 2), torch.stack([source, target])
    rating = (y[source] == y[target]).float()
    conv = LongTailDenoiseConv(2, 2, edge_dim=1)
    optimizer = torch.optim.Adam(conv.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(conv(x, edge_index, edge_attr=rating), y).backward()
        optimizer.step()
    pruned = conv.prune(Data(x=x, edge_index=edge_index, edge_attr=rating))
    assert pruned.edge_attr.mean() > 0.9
    assert pruned.edge_attr.sum() > 0.8 * rating.sum()
    some = torch.tensor([7, 2])
    assert_close(
        conv(x, edge_index, edge_attr=rating, targets=some), conv(x, edge_index, edge_attr=rating)[some]
    )
    for attr, cause in [(None, "give the layer both"), (rating[1:], "of shape"), (rating / 0, "not finite")]:
        with pytest.raises(ValueError, match=cause):
            conv(x, edge_index, edge_attr=attr)


@given(seed=st.integers(0, 999))
def test_rewiring_stays_inside_each_graph(seed):
    torch.manual_seed(seed)
    graph = torch.randint(5, (60,))
    index = 10 * graph + torch.randint(10, (2, 60))
    shuffled = rewired_targets(index, graph)
    assert (shuffled // 10).equal(graph)
    assert shuffled.sort().values.equal(index[1].sort().values)
    assert not shuffled.equal(index[1])
    sample, partner, valid = sample_pairs(index, index[0] == index[1], graph, 40)
    sample, partner = sample[valid[1]], partner[valid[1]]
    assert len(sample) > 10
    assert graph[sample].equal(graph[partner])
    edges = (100 * index[0] + index[1])[index[0] != index[1]]
    assert not torch.isin(100 * index[0, sample] + index[1, partner], edges).any()
