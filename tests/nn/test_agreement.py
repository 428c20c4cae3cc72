"""The default scorer."""

import pytest
import torch
from reference import communities
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import KarateClub
from torch_geometric.utils import is_undirected

from lotnext_pyg import LongTailDenoiseConv
from lotnext_pyg.nn.agreement import neighbor_tables, pair_cosines
from lotnext_pyg.nn.edges import Edges
from lotnext_pyg.nn.rewiring import sample_pairs
from lotnext_pyg.ops import use_backend


def pruned_shares(keep, noise):
    return (~keep[noise]).float().mean(), (~keep[~noise]).float().mean()


@pytest.mark.parametrize("backend", ["portable", "numba"])
@pytest.mark.parametrize("widths", [(5, 5), (5, 19)])
def test_cosines_against_plain_loops(widths, backend):
    sources, targets, index = torch.randn(9, widths[0]), torch.randn(9, widths[1]), torch.randint(9, (2, 40))
    partner, expected = torch.randperm(40), []
    for one, other in enumerate(partner):
        i, j = index[0, one], index[1, other]
        near_i = targets[index[1, (index[0] == i) & (torch.arange(40) != one)]].sum(0)
        near_j = sources[index[0, (index[1] == j) & (torch.arange(40) != other)]].sum(0)
        near_i, near_j = (near / (near @ near + 8).sqrt() for near in (near_i, near_j))
        shared = [sources[i] @ targets[j], near_i @ near_j] if widths[0] == widths[1] else [0, 0]
        expected.append([sources[i] @ near_j, targets[j] @ near_i, *shared])
    with use_backend(backend):
        tables = neighbor_tables(
            sources, targets, Edges(index, None, 9, 9), torch.zeros(40, dtype=torch.bool)
        )
        assert_close(
            pair_cosines(tables, index, index[:, partner]).T, torch.tensor(expected), atol=1e-5, rtol=1e-4
        )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("added", [0.5, 1.0, 2.0])
def test_it_prunes_noise_with_no_training(added, training):
    (x, edge_index, noise), conv = communities(added), LongTailDenoiseConv(32, 4).train(training)
    score, keep = conv.edge_scores(x, edge_index)
    of_noise, of_real = pruned_shares(keep, noise)
    assert of_noise > 0.7
    assert of_real < 0.1
    assert keep[score >= 0.5].all()
    assert conv.noise_share == pytest.approx(noise.float().mean().item(), abs=0.12)


@pytest.mark.parametrize("case", ["clean", "blind", "blind, with repeats", "constant", "tiny"])
def test_it_leaves_alone_what_is_clean_or_cannot_be_judged(case):
    x, edge_index, _ = communities(0, nodes=16 if case == "tiny" else 800)
    x = {"blind": torch.randn_like(x), "constant": torch.full_like(x, 0.1)}.get(case.split(",")[0], x)
    if "repeats" in case:
        edge_index = torch.cat([edge_index, edge_index[:, ::3]], dim=1)
    conv = LongTailDenoiseConv(32, 4)
    assert conv.edge_scores(x, edge_index)[1].all()
    assert conv.noise_share < 0.05


def test_sides_that_share_no_feature_space():
    x, edge_index, noise = communities(1, degree=12)
    keep = LongTailDenoiseConv((32, 7), 4).edge_scores((x, torch.ones(800, 7)), edge_index)[1]
    of_noise, of_real = pruned_shares(keep, noise)
    assert of_noise > 0.7
    assert of_real < 0.15


def test_scores_draw_no_random_number_and_ignore_order_scale_and_back_end():
    (x, edge_index, _), conv = communities(), LongTailDenoiseConv(32, 4).eval()
    order, state = torch.randperm(edge_index.size(1)), torch.get_rng_state()
    score = conv.edge_scores(x, edge_index)[0]
    assert conv.edge_scores(x, edge_index)[0].equal(score)
    assert torch.get_rng_state().equal(state)
    assert_close(conv.edge_scores(x, edge_index[:, order])[0], score[order], atol=1e-4, rtol=0)
    with use_backend("portable"):
        assert_close(conv.edge_scores(x, edge_index)[0], score, atol=1e-4, rtol=0)
    edges = Edges(edge_index, None, 800, 800)
    plain, scaled = (conv.agreement((one, one), edges, None, None, False) for one in (x, 1e4 * x + 5))
    assert_close(plain, scaled, atol=1e-2, rtol=0)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("nodes", "edges"), [(3, 1), (9, 2), (12, 200), (90, 300), (200, 9000), (10**5, 900)]
)
def test_numpy_and_torch_take_the_same_sample(nodes, edges, batched):
    index = torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(edges))
    inputs = index, index[0] == index[1], index[0] % 3 if batched else None
    of_torch = sample_pairs(*inputs, 256)
    of_numpy = sample_pairs(*(None if one is None else one.numpy() for one in inputs), 256)
    assert of_torch.valid.tolist() == of_numpy.valid.tolist()
    for expected, actual in zip(of_torch[:2], of_numpy[:2], strict=True):  # copies of an edge may swap
        assert index[:, expected].equal(index[:, actual])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("nodes", [48, 400])
def test_numpy_and_torch_calibrate_alike(nodes, dtype, monkeypatch):
    graphs = [communities(nodes=nodes, classes=4) for _ in range(2)]

    def results():
        scorer = LongTailDenoiseConv(32, 4).to(dtype).agreement
        log_odds = [
            scorer((x.to(dtype),) * 2, Edges(index, None, nodes, nodes), None, None, True)
            for x, index, _ in graphs
        ]
        return log_odds, list(scorer.buffers())

    of_numpy = results()
    monkeypatch.setattr("lotnext_pyg.nn.agreement_scorer.to_arrays", lambda *tensors: tensors)
    assert_close(of_numpy, results(), atol=2e-3, rtol=1e-3)


def test_symmetric_pruning():
    x, edge_index, _ = communities()
    pruned = LongTailDenoiseConv(32, 4, symmetric=True).prune(Data(x=x, edge_index=edge_index))
    assert pruned.num_edges < 0.7 * edge_index.size(1)
    assert is_undirected(pruned.edge_index)


def test_small_graphs_use_what_training_learned_from_batches():
    graphs = []
    for _ in range(40):
        x, edge_index, noise = communities(nodes=48, classes=4, degree=3)
        graphs.append(Data(x=x + 9 * torch.randn(32), edge_index=edge_index, noise=noise))
    batch, conv = Batch.from_data_list(graphs), LongTailDenoiseConv(32, 4)
    conv(batch.x, batch.edge_index, batch=batch.batch)
    loaded = LongTailDenoiseConv(32, 4).eval()
    loaded.load_state_dict(conv.state_dict())
    out = loaded(batch.x, batch.edge_index, batch=batch.batch)
    assert_close(out[:48], loaded(graphs[0].x, graphs[0].edge_index), atol=1e-4, rtol=1e-4)
    assert_close(loaded.state_dict(), conv.state_dict(), atol=0, rtol=0)
    of_noise, of_real = pruned_shares(
        loaded.edge_scores(batch.x, batch.edge_index, batch=batch.batch)[1], batch.noise
    )
    assert of_noise > 0.6
    assert of_real < 0.15


def test_the_cache_lasts_as_long_as_the_edges():
    (x, edge_index, _), plain = communities(), LongTailDenoiseConv(32, 4)
    cached, calls = LongTailDenoiseConv(32, 4, cached=True), []
    cached.load_state_dict(plain.state_dict())
    cached.agreement.calibration.register_forward_hook(lambda *_: calls.append(1))
    for edges in (edge_index, edge_index.clone(), edge_index[:, ::2]):
        assert cached(x, edges).equal(plain(x, edges))
    assert len(calls) == 2


def test_weights_of_eq_6_alone_give_their_old_outputs():
    x, edge_index, _ = communities()
    old, new = (
        torch.nn.ModuleList([LongTailDenoiseConv(32, 4, scorer=name)]) for name in ("mlp", "agreement")
    )
    assert [name.split(".")[1] for name in old.state_dict()] == [
        *("bias", "score_source", "score_source", "score_target", "score_out", "score_out", "lin")
    ]
    new.load_state_dict(old.state_dict())
    assert (new[0].scorer, new[0].noise_share) == ("mlp", None)
    assert new[0](x, edge_index).equal(old[0](x, edge_index))


@pytest.mark.parametrize("backend", ["portable", "numba"])
def test_copies_of_edges_change_no_score(backend):
    (x, edge_index, _), conv = communities(), LongTailDenoiseConv(32, 4).eval()
    copies = torch.cat([torch.arange(edge_index.size(1)), torch.randint(edge_index.size(1), (9000,))])
    with use_backend(backend):
        score, keep = conv.edge_scores(x, edge_index)
        assert_close(conv.edge_scores(x, edge_index[:, copies])[0], score[copies], atol=1e-4, rtol=1e-4)
    assert keep.float().mean() < 0.7


@pytest.mark.parametrize("seed", range(4))
def test_large_features_prune_no_clean_graph(seed):
    torch.manual_seed(seed)
    x, edge_index, _ = communities(noise=0)
    years = torch.randint(1990, 2025, (len(x), 1))
    for features in (100 * x, torch.cat([x, years], dim=1)):
        _, keep = LongTailDenoiseConv(features.size(1), 4).edge_scores(features, edge_index)
        assert keep.float().mean() > 0.98


def test_chance_seldom_prunes_a_small_graph():
    edge_index = KarateClub()[0].edge_index
    convs = [LongTailDenoiseConv(16, 4) for _ in range(40)]
    kept = [conv.edge_scores(torch.randn(34, 16), edge_index)[1].float().mean() for conv in convs]
    assert sum(kept) / len(kept) > 0.99


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_value_that_is_not_finite_reaches_only_its_neighbors(value):
    (x, edge_index, _), conv = communities(nodes=80), LongTailDenoiseConv(32, 4)
    spoiled = x.clone()
    spoiled[0, 0] = value
    assert conv(spoiled, edge_index).isfinite().all(1).float().mean() > 0.2
    assert conv(x, edge_index).isfinite().all()


def test_the_scorer_follows_the_weights_that_are_loaded():
    x, edge_index, _ = communities(nodes=80)
    trained, conv = LongTailDenoiseConv(32, 4), LongTailDenoiseConv(32, 4, cached=True).eval()
    trained(*communities(nodes=80, noise=2)[:2])
    conv(x, edge_index)
    conv.load_state_dict(trained.state_dict())
    assert conv(x, edge_index).equal(trained.eval()(x, edge_index))
    with pytest.warns(UserWarning, match="now uses scorer='mlp'"):
        conv.load_state_dict(dict(trained.named_parameters()), strict=False)
    conv.load_state_dict(trained.state_dict())
    assert conv(x, edge_index).equal(trained(x, edge_index))


def test_prune_names_what_a_graph_lacks():
    x, edge_index, _ = communities(nodes=80)
    for data in (Data(x=x), Data(edge_index=edge_index)):
        with pytest.raises(ValueError, match="prune needs"):
            LongTailDenoiseConv(32, 4).prune(data)
