import pytest
import reference
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lotnext_pyg import InputError, LoTNext
from lotnext_pyg.data import context_windows
from lotnext_pyg.models import LoTNextSettings
from lotnext_pyg.ops import use_backend


def build(stage, **settings):
    model = LoTNext(stage.fitted.num_users, stage.num_pois, LoTNextSettings(**settings))
    model.observe(stage.fitted)
    return model


def reference_pois(model, fitted):
    users, pois = model.user_embedding.weight, model.poi_embedding.weight
    visits, moves = users.new_zeros(len(users), len(pois)), users.new_zeros(len(pois), len(pois))
    for row, (user, poi) in enumerate(zip(fitted.user, fitted.poi, strict=True)):
        visits[user, poi] += 1
        if row and fitted.user[row - 1] == user and fitted.poi[row - 1] != poi:
            moves[fitted.poi[row - 1], poi] += 1
    if model.settings.denoise:
        kept = reference.pruned(visits, reference.edge_scores(model.visit_conv, users, pois), 0.5)
        assert 0.2 < kept.count_nonzero() / visits.count_nonzero() < 0.8
        visits = kept
    whole = users.new_zeros(len(users) + len(pois), len(users) + len(pois))
    whole[: len(users), len(users) :] = visits
    visited = (
        reference.gcn(whole + whole.T, torch.cat([users, pois]))[len(users) :] @ model.visit_conv.lin.weight.T
    )
    moved = reference.gcn(moves, pois) @ model.move_conv.lin.weight.T
    return (reference.leaky(visited) + reference.leaky(moved)) / 2


@pytest.mark.parametrize(
    "without", [None, "denoise", "long_tail_loss", "cross_entropy", "time_task", "pairwise_distance"]
)
def test_every_equation_against_plain_float64(split, without):
    fitted = split.test.fitted
    model = build(split.test, batch_size=3, **({without: False} if without else {})).double().eval()
    settings = model.settings
    with torch.no_grad():
        model.loss_weights.logits.normal_()
        scores, _ = model.visit_conv.edge_scores(
            (model.user_embedding.weight, model.poi_embedding.weight), model.visit_index
        )
        model.visit_conv.score_out.bias -= scores.logit().quantile(0.4999)
    batch = model.batches(fitted)[0]

    pois, hidden = reference_pois(model, fitted), []
    for rows in batch.rows:
        rows = rows.unique()
        tokens = torch.cat(
            [pois[fitted.poi[rows]], model.time_embedding.weight[fitted.hour_of_week[rows]]], 1
        )
        z = model.project(reference.transformer(model.encoder, tokens, settings.heads))
        z = reference.spatial_attention(
            z, fitted.position[rows], settings.distance_decay, settings.pairwise_distance
        )
        z = F.pad(z, (0, 0, 0, settings.window - len(rows)))
        hidden.append(torch.cat([z, model.user_embedding.weight[fitted.user[rows[0]]].expand(len(z), -1)], 1))
    hidden, target = torch.cat(hidden)[batch.scored], fitted.poi[batch.steps + 1]
    assert_close(model(batch), hidden, rtol=1e-5, atol=1e-6)

    head, frequencies = model.poi_head, fitted.poi.bincount(minlength=model.num_pois)
    losses = {
        "cross_entropy": reference.cross_entropies(head(hidden), target).mean(),
        "long_tail_loss": reference.long_tail_loss(hidden, head.weight, head.bias, target, frequencies, 1.2),
    }
    if settings.time_task:
        slot = fitted.hour_of_week[batch.steps + 1] / 168
        losses["time_task"] = (model.time_head(hidden)[:, 0] - slot).square().mean()
    losses.pop(without, None)
    weights = len(losses) * model.loss_weights.logits.softmax(0)
    expected = weights @ torch.stack(list(losses.values())) - 10 * weights.log().sum()
    assert_close(model.loss(batch), expected, rtol=1e-6, atol=0)


def test_a_gradient_reaches_every_parameter(split):
    model = build(split.test)
    model.loss(model.batches(split.test.fitted)[0]).backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    assert {
        "visit_conv.score_source.weight",
        "visit_conv.score_out.bias",
        "loss_weights.logits",
    } <= gradients.keys()
    assert [name for name, grad in gradients.items() if grad is None or not grad.any()] == []


def test_a_training_window_cannot_read_its_labels(split):
    model, fitted = build(split.test).eval(), split.test.fitted
    windows = context_windows(fitted, torch.tensor([19]), 20)
    whole = type(windows)(fitted, windows.rows, torch.arange(20))
    assert_close(model(whole), model(context_windows(fitted, torch.arange(20), 20)))


def test_tail_boost_adds_the_adjustment(split):
    model, stage = build(split.test, tail_boost=0.5).eval(), split.test
    scores = model.score(stage.history, stage.steps[:4])
    expected = F.linear(scores.x, model.poi_head.weight, model.poi_head.bias) + 0.5 * model.long_tail.alpha
    assert_close(scores.topk(5)[0], expected.topk(5).values)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"windw": 3}, "Unknown setting 'windw'"),
        ({"window": 0}, "window must be above 0"),
        ({"window": 2.5}, "type int"),
        ({"dropout": -1}, "not negative"),
        ({"threshold": 2}, r"\[0, 1\]"),
        ({"heads": 3}, "divide"),
        ({"cross_entropy": False, "long_tail_loss": False}, "at least one"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(InputError, match=cause):
        LoTNextSettings.of(settings)


def test_the_batchs_pois_give_the_whole_graphs_loss_and_gradients(split):
    model = build(split.test, dropout=0.0, poi_dropout=0.0, output_dropout=0.0, threshold=0.73, batch_size=3)
    batch, results = model.batches(split.test.fitted)[0], []
    for training, backend in [(False, "portable"), (True, "numba")]:
        with use_backend(backend):
            loss = model.train(training).loss(batch)
            results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    assert_close(*results, rtol=1e-4, atol=1e-6)


def test_a_step_reads_no_value_back_from_the_device(split):
    """A meta tensor has no values, so anything that would make a GPU wait raises."""
    fitted, model = split.test.fitted, build(split.test)
    batch = model.batches(fitted)[0]
    batch = type(batch)(fitted.to("meta"), batch.rows.to("meta"), batch.scored.to("meta"))
    model.to("meta").loss(batch).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@torch.no_grad()
def test_the_kept_poi_table_follows_the_weights(split):
    model, stage = build(split.test).eval(), split.test
    before = model.score(stage.history, stage.steps).x
    model.poi_embedding.weight.mul_(2)
    assert not model.score(stage.history, stage.steps).x.allclose(before)
