import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata
from torch.testing import assert_close

from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.ops import linear_logsumexp, linear_rank, linear_topk, use_backend

# With no GPU, the Triton kernels run in its interpreter, which is slow. benchmarks/gpu.py checks them on one.
interpreted = pytest.mark.skipif(
    not find_spec("triton") or torch.cuda.is_available(), reason="needs Triton's interpreter"
)
each_backend = pytest.mark.parametrize(
    "backend", ["portable", "numba", pytest.param("triton", marks=interpreted)]
)
shapes = st.tuples(st.integers(1, 37), st.integers(1, 700), st.integers(1, 256))


@pytest.fixture(autouse=True, scope="module")
def _few_programs():
    """So that each Triton program loops over several tiles, even of these small inputs."""
    with pytest.MonkeyPatch.context() as patch:
        if find_spec("triton"):
            patch.setattr("lotnext_pyg.ops.cuda.tiles._PROGRAMS", 4)
        yield


def operands(rows, classes, width, softmaxes=2):
    torch.manual_seed(rows + classes + width)
    x, weight = torch.randn(rows, width), torch.randn(classes, width) / width**0.5
    return x, weight, torch.randn(classes), torch.randn(softmaxes, classes)


def whole_numbers(rows, classes, width):
    """Operands whose scores are exact in float32, with many ties."""
    x, weight, bias, _ = operands(rows, classes, width)
    return x.round(), (weight * width**0.5).round(), bias.round()


def dense_logsumexp(x, weight, bias, offsets):
    return ((x @ weight.T + bias)[:, None] + offsets).logsumexp(-1)


def assert_matches_dense(backend, x, weight, bias, offsets, tolerance=2e-5):
    upstream = torch.randn(len(x), len(offsets))
    results = []
    for function, dtype in [(linear_logsumexp, torch.float32), (dense_logsumexp, torch.float64)]:
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in (x, weight, bias)]
        with use_backend(backend):
            lse = function(*leaves, offsets.to(dtype))
            results.append([lse, *torch.autograd.grad(lse, leaves, upstream.to(dtype))])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual.double(), expected, rtol=0, atol=tolerance * (1 + expected.abs().max().item()))


@each_backend
@given(shape=shapes, softmaxes=st.integers(1, 5))
def test_logsumexp_matches_dense(backend, shape, softmaxes):
    assert_matches_dense(backend, *operands(*shape, softmaxes))


@each_backend
def test_every_width(backend):
    for width in (1, 16, 17, 64, 65, 128, 129, 256) if backend == "triton" else range(1, 257):
        assert_matches_dense(backend, *operands(5, 67, width))


@each_backend
def test_many_tiles_in_rising_order(backend):
    x, weight, _, offsets = operands(131, 1001 if backend == "triton" else 40_001, 20)
    assert_matches_dense(backend, x, weight, torch.linspace(-100, 20, len(weight)), offsets)


@each_backend
@pytest.mark.parametrize("extreme", ["x", "high bias", "low bias", "offsets"])
def test_logits_of_ten_thousand(backend, extreme):
    x, weight, bias, offsets = operands(9, 333, 7)
    x = x * (3e3 if extreme == "x" else 1)
    bias = bias + {"high bias": 1e4, "low bias": -1e4}.get(extreme, 0)
    offsets = offsets.sign() * 1e4 if extreme == "offsets" else offsets
    assert_matches_dense(backend, x, weight, bias, offsets, tolerance=3e-3)  # one ulp at 1e4 is 1e-3
    expected = dense_logsumexp(x.double(), weight.double(), bias.double(), offsets.double())
    with use_backend(backend):
        assert_close(linear_logsumexp(x, weight, bias, offsets).double(), expected, rtol=1e-6, atol=0)


@each_backend
@pytest.mark.parametrize("gap", [14.0, 40.0, 200.0, torch.inf])
def test_second_softmax_lives_where_the_first_vanishes(backend, gap):
    x, weight, bias, _ = operands(6, 200, 3)
    offsets = torch.zeros(2, 200)
    offsets[0, :100] = offsets[1, 100:] = -gap
    assert_matches_dense(backend, x, weight, bias, offsets)


@each_backend
def test_nan_reaches_only_its_own_row(backend):
    x, weight, bias, offsets = operands(6, 100, 4)
    x[2, 1] = torch.nan
    with use_backend(backend):
        assert linear_logsumexp(x, weight, bias, offsets).isnan().all(1).tolist() == [
            i == 2 for i in range(6)
        ]


@each_backend
def test_strided_inputs(backend):
    x, weight, bias, offsets = operands(10, 90, 6)
    assert_matches_dense(backend, x[::2], weight.T.contiguous().T[::2], bias[::2], offsets[:, ::2])


@each_backend
@given(shape=shapes)
def test_rank_is_the_mean_of_tied_ranks(backend, shape):
    x, weight, bias = whole_numbers(*shape)
    target = torch.randint(len(weight), (len(x),))
    expected = rankdata(-(x @ weight.T + bias).numpy(), axis=1)[range(len(x)), target.tolist()]
    with use_backend(backend):
        assert linear_rank(x, weight, bias, target).tolist() == expected.tolist()


@each_backend
def test_best_class_does_not_outrank_itself(backend):
    x, weight, bias, _ = operands(203, 1011 if backend == "triton" else 30_011, 20)
    with use_backend(backend):
        best = linear_topk(x, weight, bias, 1)[1][:, 0]
        assert linear_rank(x, weight, bias, best).unique().tolist() == [1]
    assert best.equal((x.double() @ weight.double().T + bias).argmax(1))


@each_backend
@given(shape=shapes, k=st.integers(1, 5) | st.integers(1, 700))
def test_topk_matches_dense(backend, shape, k):
    x, weight, bias = whole_numbers(*shape)
    k, scores = min(k, len(weight)), x @ weight.T + bias
    with use_backend(backend):
        values, classes = linear_topk(x, weight, bias, k)
    assert values.equal(scores.topk(k).values)
    assert values.equal(scores.gather(1, classes))
    assert all(len(set(row)) == k for row in classes.tolist())


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("operand", range(3))
def test_scores_that_are_not_finite_raise(operand, value):
    inputs = operands(5, 70, 3)[:3]
    inputs[operand].view(-1)[4] = value
    with pytest.raises(NotFiniteError):
        linear_rank(*inputs, torch.zeros(5, dtype=torch.long))
    with pytest.raises(NotFiniteError):
        linear_topk(*inputs, 3)


def test_overflow_raises():
    with pytest.raises(NotFiniteError):
        linear_topk(torch.full((1, 2), 1e30), torch.full((3, 2), 1e30), None, 1)


def test_custom_op_is_registered_correctly():
    x, weight, bias, offsets = operands(5, 70, 3)
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    report = torch.library.opcheck(torch.ops.lotnext_pyg.linear_logsumexp.default, (*leaves, offsets))
    assert set(report.values()) == {"SUCCESS"}
    doubles = [tensor.double() for tensor in leaves]
    assert torch.autograd.gradcheck(lambda *args: linear_logsumexp(*args, offsets), doubles)


@each_backend
def test_half_precision_is_computed_in_float32(backend):
    x, weight, bias, offsets = operands(5, 300, 8)
    expected = dense_logsumexp(x.bfloat16().float(), weight, bias, offsets)
    with use_backend(backend), torch.autocast("cpu"):
        assert_close(linear_logsumexp(x.bfloat16(), weight, bias, offsets), expected)


def test_no_rows():
    x, weight = torch.zeros(0, 3), torch.ones(5, 3, requires_grad=True)
    linear_logsumexp(x, weight).sum().backward()
    assert weight.grad.eq(0).all()
    assert linear_rank(x, weight, None, torch.zeros(0, dtype=torch.long)).shape == (0,)
    assert linear_topk(x, weight, None, 2)[1].shape == (0, 2)


def test_bad_arguments_are_named():
    x, weight, bias, offsets = operands(5, 70, 3)
    with pytest.raises(ValueError, match="weight"):
        linear_logsumexp(x, weight.T)
    with pytest.raises(ValueError, match="bias"):
        linear_logsumexp(x, weight, bias[1:])
    with pytest.raises(ValueError, match="offsets"):
        linear_logsumexp(x, weight, bias, offsets.T)
    with pytest.raises(ValueError, match="no gradient"):
        linear_logsumexp(x, weight, bias, offsets.requires_grad_())
    with pytest.raises(IndexError, match="Targets"):
        linear_rank(x, weight, bias, torch.full((5,), 70))
    with pytest.raises(ValueError, match="k must"):
        linear_topk(x, weight, bias, 71)


def test_calls_from_many_threads_agree():
    inputs = operands(50, 3000, 9)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: linear_logsumexp(*inputs), range(16)))
    assert all(result.equal(results[0]) for result in results)


def test_narrower_vectors_and_torch_thread_count():
    script = (
        "import runpy, sys, torch; torch.set_num_threads(1); tests = runpy.run_path(sys.argv[1]);"
        "tests['assert_matches_dense']('numba', *tests['operands'](9, 1001, 5));"
        "from lotnext_pyg.ops.cpu import simd; print(simd.WIDE, torch.get_num_threads())"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    done = subprocess.run([sys.executable, "-c", script, __file__], env=environment, capture_output=True)
    assert done.stdout.split() == [b"16", b"1"], done.stderr


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_triton_kernels_compile_and_fit_in_each_card():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    lines = subprocess.check_output([sys.executable, script], env=environment, text=True).splitlines()
    assert len(lines) == 5 * 3 * 3
    kilobytes_a_block = {"80": 163, "86": 99, "90": 227}  # A100; RTX 30 and A10; H100
    for line in lines:
        *_, capability, cubin, shared = line.split()
        assert int(cubin) > 0, line
        assert int(shared) <= kilobytes_a_block[capability] * 1024, line
