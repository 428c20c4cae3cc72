"""Link prediction on a check-in file's user-POI graph with as many random edges added, as a mean of 5 seeds.

Held-out links are true edges, ranked against pairs that are not. The messages and the positive examples both
come from the noisy training edges, so no method knows which of them were added. The one exception shows the
most that pruning could gain: it is ``SAGEConv`` with messages along the true edges alone.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import mean, stdev

import torch
import torch.nn.functional as F
from measure import Targets
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv, GCNConv, SAGEConv

from lotnext_pyg import LongTailDenoiseConv, prepare
from lotnext_pyg.data import Checkins

SEEDS = 5
USERS = 300  # a seed's sample of them, which keeps a run to seconds
MIN_VISITS = 10
WIDTH = 32
EPOCHS = 60
JACCARD_CUTS = (0.25, 0.5)  # shares of the edges to drop
OURS = "LongTailDenoiseConv"
PERFECT = "Perfect pruning"
Figures = dict[str, float]


@dataclass(frozen=True)
class Task:
    users: Tensor  # [U, WIDTH]
    pois: Tensor  # [P, WIDTH]
    edges: Tensor  # [2, E], from user to POI: they carry the messages
    added: Tensor  # [E]; for the report alone
    examples: Tensor  # [2, X]: the positive training examples, as noisy as the edges
    validation: Tensor  # [2, 2, V]: true links, and as many other pairs
    test: Tensor


def make_task(checkins: Checkins, depth: int) -> Task:
    everyone = checkins.user.unique()
    checkins = checkins[torch.isin(checkins.user, everyone[torch.randperm(len(everyone))[:USERS]])]
    user, poi = (ids.unique(return_inverse=True)[1] for ids in (checkins.user, checkins.poi))
    visited = torch.zeros(int(user.max()) + 1, int(poi.max()) + 1, dtype=torch.bool)
    visited[user, poi] = True
    true, false = (pairs[torch.randperm(len(pairs))].T for pairs in (visited.nonzero(), (~visited).nonzero()))
    count = true.size(1)
    tenth = count // 10
    if tenth == 0 or false.size(1) < count:
        raise SystemExit("The graph is too small or too dense to add as many edges as it has")
    validation, test, train = torch.stack([true, false[:, :count]]).tensor_split([tenth, 2 * tenth], dim=2)
    order = torch.randperm(2 * train.size(2))
    edges = examples = torch.cat([*train], dim=1)[:, order]
    added = order >= train.size(2)

    position = checkins.position.new_zeros(visited.size(1), 2).index_put_((poi,), checkins.position)
    degree = edges[1].bincount(minlength=len(position)).log1p()
    pois = torch.cat([fourier_features(position), ((degree - degree.mean()) / degree.std())[:, None]], dim=1)
    if depth > 1:  # a second layer would learn to spot an example among the edges, so the two are kept apart
        quarter = len(order) // 4
        examples = edges[:, :quarter]
        edges = edges[:, quarter:]
        added = added[quarter:]
    return Task(torch.zeros(len(visited), WIDTH), pois, edges, added, examples, validation, test)


def fourier_features(position: Tensor) -> Tensor:
    """``[P, WIDTH - 1]``: alike for POIs that are near each other, and 0 where the place is unknown."""
    centred = position - position.nanmedian(0).values
    scaled = centred / centred.norm(dim=1).nanmedian()
    phases = scaled.float() @ (2 * torch.randn(2, WIDTH - 1)) + 2 * torch.pi * torch.rand(WIDTH - 1)
    return phases.cos().nan_to_num()


class BothWays(nn.Module):
    """A bipartite layer for each direction, as `to_hetero` makes."""

    def __init__(self, layer: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.to_users = layer((WIDTH, WIDTH), WIDTH)
        self.to_pois = layer((WIDTH, WIDTH), WIDTH)

    def forward(self, users: Tensor, pois: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        return self.to_users((pois, users), edges.flip(0)), self.to_pois((users, pois), edges)


class OneNodeSet(nn.Module):
    """`GCNConv` takes no bipartite graph, so the POIs are numbered after the users."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = GCNConv(WIDTH, WIDTH, cached=True)

    def forward(self, users: Tensor, pois: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        edges = torch.stack([edges[0], edges[1] + len(users)])
        out = self.conv(torch.cat([users, pois]), torch.cat([edges, edges.flip(0)], dim=1))
        return out[: len(users)], out[len(users) :]


METHODS: dict[str, Callable[[], nn.Module]] = {
    "GCNConv": OneNodeSet,
    # Self-loops mean nothing between two node sets; the residual gives a node its own features instead.
    "GATv2Conv": partial(BothWays, partial(GATv2Conv, add_self_loops=False, residual=True)),
    "SAGEConv": partial(BothWays, SAGEConv),
    "threshold=0": partial(BothWays, partial(LongTailDenoiseConv, aggr="mean", threshold=0)),
    OURS: partial(BothWays, partial(LongTailDenoiseConv, aggr="mean")),
}


def link_logits(users: Tensor, pois: Tensor, links: Tensor) -> Tensor:
    return (users.index_select(0, links[0]) * pois.index_select(0, links[1])).sum(1)


def auc(users: Tensor, pois: Tensor, held_out: Tensor) -> float:
    true, false = (link_logits(users, pois, links) for links in held_out)
    return float(((true[:, None] - false).sign().mean() + 1) / 2)


def pruned_shares(task: Task, keep: Tensor, where: str) -> Figures:
    return {
        f"added edges pruned{where}": float((~keep[task.added]).float().mean()),
        f"true edges pruned{where}": float((~keep[~task.added]).float().mean()),
    }


def encode(task: Task, layers: nn.ModuleList, edges: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The users' and the POIs' vectors going into each layer, and coming out of the last."""
    stages = [(task.users, task.pois)]
    for layer in layers:
        users, pois = layer(*stages[-1], edges)
        stages.append((users, pois) if layer is layers[-1] else (users.relu(), pois.relu()))
    return stages


def train(task: Task, method: str, depth: int, edges: Tensor, seed: int) -> Figures:
    """The figures at the best validation epoch, for layers that pass messages along ``edges``."""
    torch.manual_seed(seed)
    layers = nn.ModuleList(METHODS[method]() for _ in range(depth))
    optimizer = torch.optim.Adam(layers.parameters(), lr=0.01)
    negatives = torch.Generator().manual_seed(seed)
    best = {"validation AUC": 0.0}
    for epoch in range(1, EPOCHS + 1):
        layers.train()
        optimizer.zero_grad()
        out = encode(task, layers, edges)[-1]
        others = torch.randint(len(task.pois), task.examples[1].shape, generator=negatives)
        random = torch.stack([task.examples[0], others])
        F.softplus(link_logits(*out, random) - link_logits(*out, task.examples)).mean().backward()
        optimizer.step()
        if epoch % 5:
            continue
        layers.eval()
        with torch.no_grad():
            *inputs, out = encode(task, layers, edges)
            validation = auc(*out, task.validation)
            if validation > best["validation AUC"]:
                best = {"validation AUC": validation, "test AUC": auc(*out, task.test)}
                if method == OURS:
                    best |= pruning_report(task, layers, inputs)
    return best


def pruning_report(task: Task, layers: nn.ModuleList, inputs: list[tuple[Tensor, Tensor]]) -> Figures:
    figures: Figures = {}
    for number, (layer, (users, pois)) in enumerate(zip(layers, inputs, strict=True), 1):
        _, keep = layer.to_users.edge_scores((pois, users), task.edges.flip(0))
        figures |= pruned_shares(task, keep, f", layer {number} to users")
        _, keep = layer.to_pois.edge_scores((users, pois), task.edges)
        figures |= pruned_shares(task, keep, f", layer {number} to POIs")
    return figures


def jaccard_scores(task: Task) -> Tensor:
    """``[E]``: the user's mean Jaccard similarity to the POI's other visitors, leaving that POI out."""
    user, poi = task.edges
    visits = torch.zeros(len(task.users), len(task.pois))
    visits[user, poi] = 1
    shared = visits @ visits.T
    either = shared.diag()[:, None] + shared.diag() - shared
    similarity = ((shared - 1) / (either - 1).clamp(min=1)).fill_diagonal_(0)
    return (similarity @ visits)[user, poi] / (visits.sum(0)[poi] - 1).clamp(min=1)


def train_after_jaccard(task: Task, depth: int, seed: int) -> Figures:
    scores = jaccard_scores(task)
    runs = []
    for cut in JACCARD_CUTS:
        keep = scores > scores.quantile(cut)
        runs.append(train(task, "SAGEConv", depth, task.edges[:, keep], seed) | pruned_shares(task, keep, ""))
    return max(runs, key=lambda run: run["validation AUC"])


def compare(checkins: Checkins, depth: int, targets: Targets) -> None:
    runs: dict[str, list[Figures]] = {name: [] for name in ["Jaccard filter", PERFECT, *METHODS]}
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        task = make_task(checkins, depth)
        print(f"seed {seed}: {len(task.users)} users, {len(task.pois)} POIs, {len(task.added)} edges")
        runs["Jaccard filter"].append(train_after_jaccard(task, depth, seed))
        runs[PERFECT].append(train(task, "SAGEConv", depth, task.edges[:, ~task.added], seed))
        for method in METHODS:
            runs[method].append(train(task, method, depth, task.edges, seed))

    targets.suite = f"depth {depth}"
    for name, results in runs.items():
        for figure in results[0]:
            targets.figure(f"{name}: {figure}", mean(run[figure] for run in results))
    for peer in (name for name in runs if name != OURS):
        leads = [
            ours["test AUC"] - theirs["test AUC"] for ours, theirs in zip(runs[OURS], runs[peer], strict=True)
        ]
        report = partial(targets.at_least, target=0) if peer in ("SAGEConv", "GATv2Conv") else targets.figure
        report(f"test AUC over {peer}", mean(leads))
        targets.figure("  its standard error", stdev(leads) / SEEDS**0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="check-ins with coordinates")
    parser.add_argument(
        "--depths", type=int, nargs="+", choices=(1, 2), default=(1, 2), help="numbers of layers"
    )
    arguments = parser.parse_args()
    data = prepare(arguments.file, "all", min_poi_visits=MIN_VISITS, min_user_visits=MIN_VISITS)
    targets = Targets()
    for depth in arguments.depths:
        compare(data.split.checkins, depth, targets)
    targets.finish()


if __name__ == "__main__":
    main()
