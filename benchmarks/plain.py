"""The baseline: LoTNext written the plain way, with dense logits, the full graph and F.cross_entropy."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import scatter

from lotnext_pyg import LoTNext
from lotnext_pyg.nn.long_tail_loss import sample_weights


class PlainLoTNext(LoTNext):
    replayable = False

    def _embed(self, poi: Tensor) -> Tensor:
        conv = self.visit_conv
        users = self.user_embedding.weight
        pois = self.poi_embedding.weight
        user, visited = self.visit_index
        hidden = F.leaky_relu(conv.score_source(users[user]) + conv.score_target(pois[visited]), 0.2)
        score = conv.score_out(hidden)[:, 0].sigmoid()
        keep = score >= conv.threshold
        for node in (user, visited):
            keep = keep | (score == scatter(score.detach(), node, reduce="max")[node])
        weight = self.visit_count * (keep + 0.4 * (score - score.detach()))
        out_degree = 1 + scatter(weight.detach(), user, dim_size=len(users))
        in_degree = 1 + scatter(weight.detach(), visited, dim_size=len(pois))
        messages = (weight * (out_degree[user] * in_degree[visited]).rsqrt())[:, None] * conv.lin(users)[user]
        by_visits = scatter(messages, visited, dim_size=len(pois)) + conv.lin(pois) / in_degree[:, None]
        by_moves = self.move_conv(pois, self.move_index, self.move_weight)
        return F.embedding(poi, (F.leaky_relu(by_visits, 0.2) + F.leaky_relu(by_moves, 0.2)) / 2)

    def joint_loss(self, hidden: Tensor, next_poi: Tensor, next_hour: Tensor) -> Tensor:
        logits = self.poi_head(hidden)
        adjusted = F.cross_entropy(logits + self.long_tail.alpha, next_poi, reduction="none")
        losses = [
            F.cross_entropy(logits, next_poi),
            (sample_weights(hidden, self.poi_head.weight[next_poi]) * adjusted).mean(),
            F.mse_loss(self.time_head(hidden)[:, 0], next_hour / 168),
        ]
        return self.loss_weights(torch.stack(losses))


def dense_ranks(x: Tensor, weight: Tensor, bias: Tensor, target: Tensor) -> Tensor:
    logits = F.linear(x, weight, bias)
    return 1 + (logits > logits.gather(1, target[:, None])).sum(1)
