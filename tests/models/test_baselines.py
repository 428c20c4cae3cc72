"""The baselines' batched forms against their papers' definitions, written as loops."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import sparse
from torch.testing import assert_close

from lotnext_pyg import NextPOI
from lotnext_pyg.data import context_windows
from lotnext_pyg.geo import distance_km
from lotnext_pyg.models import model_class
from lotnext_pyg.models.baselines.parts import day_slot
from lotnext_pyg.models.baselines.spectral import eigenmap
from lotnext_pyg.training.trainer import Trainer

STEP = 37


@pytest.fixture
def built(split):
    def build(name, **settings):
        kind = model_class(name)
        model = Trainer(kind, kind.settings_class(**settings), split.test, torch.device("cpu"), 0).model
        return model.eval().requires_grad_(False), split.checkins

    return build


def logits(model, history):
    return model.scores(history, torch.tensor([STEP])).dense(slice(None))[0]


def km(history, a, b):
    return float(distance_km(history.position[a], history.position[b]))


def test_flashback(built):
    model, history = built("flashback", distance_decay=1.0)
    rows = range(STEP - 19, STEP + 1)
    states = model.recurrence(model.pois(history.poi[rows]), model.start[None])[0]
    days = [float(history.time[STEP] - history.time[row]) / 86_400 for row in rows]
    weights = torch.tensor(
        [
            (1 + math.cos(2 * math.pi * day)) / 2 * math.exp(-0.1 * day - km(history, row, STEP))
            for row, day in zip(rows, days, strict=True)
        ]
    )
    assert_close(
        logits(model, history),
        model.head(torch.cat([weights @ states / weights.sum(), model.users.weight[0]])),
    )


def test_st_rnn(built):
    model, history = built("st-rnn", window_hours=30.0)
    rows, hours, states = range(STEP - 19, STEP + 1), (history.time / 3600).tolist(), {}

    def blended(matrices, value, last):
        knots = np.expm1(np.linspace(0, np.log1p(last), 8))
        return sum(
            float(np.interp(value, knots, row)) * matrix
            for row, matrix in zip(np.eye(8), matrices, strict=True)
        )

    for i in rows:
        before = min(states, key=lambda j: abs(hours[i] - 30 - hours[j]), default=None)
        total = model.carry(states[before] if hours[i] - 30 >= hours[rows[0]] else model.start)
        for j in (j for j in rows if j <= i and hours[i] - hours[j] <= 30):
            by_time = blended(model.by_time.weight.chunk(8), 60 * (hours[i] - hours[j]), 1800)
            by_distance = blended(model.by_distance.weight.chunk(8, 1), 100 * km(history, i, j), 1e4)
            total = total + by_distance @ by_time @ model.pois.weight[history.poi[j]]
        states[i] = total.sigmoid()
    assert_close(logits(model, history), model.pois.weight @ (states[STEP] + model.users.weight[0]))


def test_deepmove(built):
    model, history = built("deepmove")
    start = int(model.trips.starts(history)[STEP])
    assert 0 < start < STEP
    inputs = model._inputs(history, torch.arange(STEP + 1))
    state, memory = model.current(inputs[start:])[0][-1], model.memory(inputs[:start])[0]
    assert_close(logits(model, history), model.head(torch.cat([state, (memory @ state).softmax(0) @ memory])))


def test_lstpm(built):
    model, history = built("lstpm")
    starts = model.trips.starts(history)
    step = next(row for row in range(20, 40) if row - starts[row] >= 2)
    start, inputs, slots = (
        int(starts[step]),
        model.pois(history.poi[: step + 1]),
        day_slot(history, history.rows),
    )
    states, memory, skipped = model.current(inputs[start:])[0], model.memory(inputs[:start])[0], {}
    for i in range(start, step + 1):
        nearest = min(reversed(skipped), key=lambda j: max(1, km(history, i, j)), default=None)
        skipped[i] = model.skipping(inputs[i], skipped.get(nearest))
    trips = [(starts == first).nonzero()[:, 0] for first in starts[:start].unique()]
    summaries = torch.stack(
        [model.overlap[slots[step], slots[trip]].softmax(0) @ memory[trip] for trip in trips]
    )
    away = torch.tensor([sum(max(1, km(history, step, j)) for j in trip) / len(trip) for trip in trips])
    query = (F.selu(model.read((summaries @ states.mean(0)).softmax(0) @ summaries)) + states[-1]) / 2
    long_term = (summaries @ query / away).softmax(0) @ summaries
    expected = model.head(torch.cat([F.selu(long_term), (F.selu(states[-1]) + F.selu(skipped[step][0])) / 2]))
    assert_close(model.scores(history, torch.tensor([step])).dense(slice(None))[0], expected)


def test_lightgcn(built, split):
    model, history = built("lightgcn")
    fitted, users = split.test.fitted, model.num_users
    graph = torch.zeros(model.num_nodes, model.num_nodes)
    graph[fitted.user, users + fitted.poi] = graph[users + fitted.poi, fitted.user] = 1
    scale = graph.sum(0).clamp(min=1).rsqrt()
    powers = sum(torch.matrix_power(scale[:, None] * graph * scale, layer) for layer in range(4))
    final = powers @ torch.cat([model.users.weight, model.pois.weight]) / 4
    assert_close(logits(model, history), final[users:] @ final[0])
    model.drop_visits()
    assert_close(logits(model, history), final[users:] @ final[0])


def test_getnexts_prior(built, split):
    model, history = built("getnext")
    fitted, flow = split.test.fitted, torch.eye(model.num_pois)
    for row in fitted.steps:
        flow[fitted.poi[row], fitted.poi[row + 1]] += fitted.time[row + 1] - fitted.time[row] <= 86_400
    here, prior = history.poi[STEP], model._nodes()[1]
    state = model(context_windows(history, torch.tensor([STEP]), 20))[0][0]
    row = F.leaky_relu(prior[here, 0] + prior[:, 1], 0.2) * (flow[here] / flow[here].sum() + 1)
    assert_close(logits(model, history), model.head(state) + row)


def test_stan(built):
    model, history = built("stan", window=50)
    model.ends.normal_()
    rows = torch.arange(STEP + 1)
    places, hours = model.places[history.poi[rows]], (history.time[rows] / 3600 / model.longest_hours)

    def gap(distance, time):
        return model.ends[0, 0].lerp(model.ends[0, 1], distance) + model.ends[1, 0].lerp(
            model.ends[1, 1], time.float()
        )

    x = model.users.weight[0] + model.pois(history.poi[rows]) + model.hours(history.hour_of_week[rows])
    query, key, value = model.attention(x).chunk(3, 1)
    states = (
        query @ key.T + gap((places[:, None] - places).norm(dim=2), (hours[:, None] - hours).abs())
    ).softmax(1) @ value
    expected = sum(
        model.positions[j]
        * (model.pois.weight @ states[j])
        * gap((model.places - places[j]).norm(dim=1), hours[-1] - hours[j])
        for j in rows
    )
    assert_close(logits(model, history), expected, atol=1e-4, rtol=1e-3)


def test_snpm_finds_the_nearest_keys_of_the_cluster(built):
    model, history = built("snpm")
    queries, cluster = model._queries(history, torch.arange(60)), model.cluster[history.poi[:60]]
    distance = torch.cdist(queries, model.key(model.coordinates)).masked_fill(
        model.cluster != cluster[:, None], torch.inf
    )
    found = distance.gather(1, model._neighbors(queries, cluster)).sort().values
    assert model.cluster.max() > 0
    assert_close(found, distance.topk(10, largest=False).values, atol=1e-3, rtol=0)


def test_eigenmap_skips_each_components_constant():
    blocks = [np.random.default_rng(size).random((size, size)) ** 8 for size in (30, 40)]
    similar = sparse.csr_array(sparse.block_diag([block + block.T for block in blocks]))
    root = similar.sum(1) ** 0.5
    vectors = np.linalg.eigh(similar.toarray() / root / root[:, None])[1][:, -22:-2]
    ours, expected = eigenmap(similar), F.normalize(torch.from_numpy(vectors).float())
    assert_close(ours @ ours.T, expected @ expected.T, atol=0.01, rtol=0)


def test_graph_flashback_learns_what_follows_and_forgets_a_taste(village):
    predictor = NextPOI("graph-flashback", device="cpu", poi_neighbors=5, graph_epochs=60).fit(
        village, "all", epochs=1
    )
    model, history = predictor.run.model, predictor.run.history
    linked = (model.poi_index[history.poi[history.steps], :-1] == history.poi[history.steps + 1, None]).any(1)
    assert linked.float().mean() > 3 * 6 / model.num_pois
    assert_close(model.poi_weight.sum(1), torch.ones(model.num_pois))
    after = predictor.forget([predictor.run.ids.users[2]]).run.model
    assert (after.user_index.any(1) | after.user_weight.any(1)).tolist() == [user != 2 for user in range(12)]
