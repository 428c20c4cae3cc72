"""The fused paths against plain torch: values, and derivatives of every kind."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

from lotnext_pyg import LongTailDenoiseConv
from lotnext_pyg.nn.edge_mlp import edge_mlp
from lotnext_pyg.nn.edges import Edges
from lotnext_pyg.nn.gather_sum import gather_sum, sums_any_order
from lotnext_pyg.nn.pruning import FALLBACKS, keep_mask
from lotnext_pyg.ops import linear_logsumexp
from lotnext_pyg.ops.backends import use_backend

NODES, EDGES, WIDTH = 300, 9000, 35


def assert_near(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() <= 1e-4 * other.norm()


def derivatives(function, *inputs):
    """First, second, forward-mode, batched and ``torch.func`` derivatives, in one list."""
    torch.manual_seed(1)
    inputs = tuple(one.detach().requires_grad_() for one in inputs)
    tangents = tuple(torch.randn_like(one) for one in inputs)
    everything = tuple(range(len(inputs)))

    def loss(*values):
        return function(*values).square().sum()

    found = [function(*inputs), *torch.autograd.grad(loss(*inputs), inputs)]
    first = torch.autograd.grad(loss(*inputs), inputs, create_graph=True)
    found += torch.autograd.grad(first, inputs, tangents)
    found += torch.autograd.grad(loss(*inputs), inputs, torch.tensor([1.0, 2.0]), is_grads_batched=True)
    found += torch.func.jvp(torch.func.grad(loss, everything), inputs, tangents)[1]
    found += torch.func.jacrev(lambda *values: function(*values).flatten()[:2], everything)(*inputs)
    with forward_ad.dual_level():
        found.append(forward_ad.unpack_dual(function(*map(forward_ad.make_dual, inputs, tangents))).tangent)
    return found


@pytest.mark.parametrize("backend", ["numba", "portable"])
def test_gather_sum(backend):
    source, target = torch.randint(NODES, (2, EDGES))
    inputs = torch.randn(NODES, WIDTH), torch.rand(EDGES)

    def plain(x, weight):
        return torch.zeros(NODES + 2, WIDTH).index_add(0, target, weight[:, None] * x[source])

    with use_backend(backend):
        assert sums_any_order(inputs[0], EDGES) == (backend == "numba")
        target = target if backend == "numba" else target.sort().values
        found = derivatives(lambda x, weight: gather_sum(x, weight, source, target, NODES + 2), *inputs)
        x_alone = derivatives(lambda x: gather_sum(x, inputs[1], source, target, NODES + 2), inputs[0])
    assert_near(found, derivatives(plain, *inputs))
    assert_near(x_alone, derivatives(lambda x: plain(x, inputs[1]), inputs[0]))


@pytest.mark.parametrize("backend", ["numba", "portable"])
def test_edge_mlp(backend):
    source, target = torch.randint(NODES, (2, EDGES))
    inputs = torch.randn(NODES, WIDTH), torch.randn(NODES, WIDTH), torch.randn(WIDTH)
    with use_backend(backend):
        found = derivatives(lambda a, b, weight: edge_mlp((a, b), weight, source, target), *inputs)
    expected = derivatives(lambda a, b, weight: F.leaky_relu(a[source] + b[target], 0.2) @ weight, *inputs)
    assert_near(found, expected)


@pytest.mark.parametrize("options", [{}, {"scorer": "mlp"}])
def test_the_layer(options):
    conv, index = LongTailDenoiseConv(4, 32, **options).eval(), torch.randint(4000, (2, 33000))
    parameters = dict(conv.named_parameters())

    def layer(x, weight, *values):
        return torch.func.functional_call(
            conv, dict(zip(parameters, values, strict=True)), (x, index, weight)
        )

    inputs = torch.randn(4000, 4), torch.rand(33000), *parameters.values()
    found = derivatives(layer, *inputs)
    conv.register_message_forward_hook(lambda *_: None)  # so that every message is made
    with use_backend("portable"):
        assert_near(found, derivatives(layer, *inputs))


def test_sums_do_not_depend_on_the_threads(monkeypatch):
    source, target = torch.randint(NODES, (2, EDGES))
    inputs = torch.randn(NODES, WIDTH, requires_grad=True), torch.rand(EDGES, requires_grad=True)

    def run(workers):
        monkeypatch.setattr("lotnext_pyg.ops.cpu.edges._workers", lambda *_: workers)
        out = gather_sum(*inputs, source, target, NODES)
        return out, *torch.autograd.grad(out, inputs, out)

    assert all(map(torch.equal, run(1), run(3)))


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_keep_mask_with_ties(fallback):
    edges = Edges(torch.randint(3000, (2, EDGES)), None, 3000, 3005)
    logit = torch.tensor([-torch.inf, -2, -1, -0.0, 0, 1, torch.inf])[torch.randint(7, (EDGES,))]
    found = keep_mask(logit > 1, logit, edges, fallback)
    with use_backend("portable"):
        assert found.equal(keep_mask(logit > 1, logit, edges, fallback))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("stray", [-1, NODES, 1 << 40])
def test_each_kernel_refuses_a_stray_index(side, stray):
    x, weight, index = torch.randn(NODES, WIDTH), torch.rand(EDGES), torch.randint(NODES, (2, EDGES))
    index[side, 5000] = stray
    edges = Edges(index, None, NODES, NODES)
    for call in (
        edges.check_values,
        lambda: gather_sum(x, weight, *index, NODES),
        lambda: edge_mlp((x, x), x[0], *index),
        lambda: keep_mask(weight > 0.5, weight, edges, "both"),
    ):
        with pytest.raises(IndexError, match="edge_index"):
            call()


def test_logsumexp_has_right_second_derivatives_or_none():
    x, weight, tangent = torch.randn(5, 3, requires_grad=True), torch.randn(9, 3), torch.randn(5, 3)
    (first,) = torch.autograd.grad(linear_logsumexp(x, weight).sum() + x.pow(3).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        torch.autograd.grad(first.square().sum(), x)

    def transformed(function):
        return torch.func.jvp(function, (x,), (tangent,))[1], torch.func.hessian(function)(x)

    expected = transformed(lambda x: (x @ weight.T).logsumexp(1).sum())
    assert_near(transformed(lambda x: linear_logsumexp(x, weight).sum()), expected)
