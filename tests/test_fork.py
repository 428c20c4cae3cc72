"""Forked workers run every parallel kernel after their parent has."""

import multiprocessing
import re
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import lotnext_pyg
from lotnext_pyg import LongTailDenoiseConv
from lotnext_pyg.data import Query
from lotnext_pyg.models.tailrank import TailRank
from lotnext_pyg.models.tailrank.evidence import gather_evidence
from lotnext_pyg.ops import linear_logsumexp, linear_rank, linear_topk

pytestmark = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


def in_forked_worker(work):
    loader = DataLoader([0], num_workers=1, collate_fn=work, multiprocessing_context="fork", timeout=60)
    return next(iter(loader))


@pytest.fixture
def _three_threads(monkeypatch):
    """The kernels use threads even in a worker, where torch itself has one."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


@pytest.mark.usefixtures("_three_threads")
def test_the_layer_and_the_ops():
    conv, index = LongTailDenoiseConv(20, 128).eval(), torch.randint(500, (2, 140_000))
    x, weight = torch.randn(500, 20, requires_grad=True), torch.randn(30_000, 20)

    def work(_):
        outputs = [conv(x, index), linear_logsumexp(x, weight)]
        outputs += [torch.autograd.grad(out.sum(), x)[0] for out in outputs]
        outputs += [linear_rank(x, weight, None, torch.arange(500)), linear_topk(x, weight, None, 3)[0]]
        return [out.detach() for out in outputs]

    expected = work(None)
    torch.testing.assert_close(in_forked_worker(work), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.usefixtures("_three_threads")
def test_tailrank_features(split):
    stage = split.test
    model = TailRank(stage.fitted.num_users, stage.num_pois)
    model.observe(stage.fitted)

    def work(_):
        query = Query.of_steps(stage.history, stage.steps[:50], with_time=True)
        return list(vars(gather_evidence(query, model.crowd)).values())

    expected = work(None)
    torch.testing.assert_close(in_forked_worker(work), expected, rtol=0, atol=0, equal_nan=True)


def test_no_kernel_starts_numbas_own_pool():
    for path in Path(lotnext_pyg.__file__).parent.rglob("*.py"):
        assert not re.search(r"\bprange\b", path.read_text()), path
