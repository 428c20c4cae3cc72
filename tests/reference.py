"""The paper's equations in plain, dense float64, written apart from the package."""

import math

import torch


def leaky(x):
    return torch.where(x > 0, x, 0.2 * x)


def edge_scores(conv, x_source, x_target):
    """Eq. 6 for every pair: [sources, targets]."""
    pairs = torch.cat(
        [x_source[:, None].expand(-1, len(x_target), -1), x_target.expand(len(x_source), -1, -1)], -1
    )
    first = torch.cat([conv.score_source.weight, conv.score_target.weight], dim=1)
    hidden = leaky(pairs @ first.T + conv.score_source.bias)
    return (hidden @ conv.score_out.weight[0] + conv.score_out.bias).sigmoid()


def pruned(adjacency, score, threshold, fallback="both"):
    """Eq. 7, with the per-node fallback."""
    score = score.masked_fill(adjacency == 0, -1)
    passed = score >= threshold
    keep = passed.clone()
    for i in range(score.size(0)):
        if fallback != "destination" and not passed[i].any():
            keep[i, score[i].argmax()] = True
    for j in range(score.size(1)):
        if fallback != "source" and not passed[:, j].any():
            keep[score[:, j].argmax(), j] = True
    return adjacency * keep


def gcn(adjacency, x):
    """Eq. 8 with self-loops, before the weights; row i gathers from the columns."""
    adjacency = adjacency + torch.eye(len(adjacency))
    scale = adjacency.sum(1).rsqrt().diag()
    return scale @ adjacency @ scale @ x


def dense(edge_index, edge_weight, size):
    return torch.zeros(size, dtype=torch.float64).index_put(
        tuple(edge_index), edge_weight.double(), accumulate=True
    )


def layer_norm(x, norm):
    centered = x - x.mean(-1, keepdim=True)
    return centered / (centered.square().mean(-1, keepdim=True) + 1e-5).sqrt() * norm.weight + norm.bias


def transformer(encoder, x, heads):
    """Eq. 1-2 on one sequence, each step reading only the steps up to itself."""
    x = x + encoder.position[: len(x)]
    for block in encoder.blocks:
        attention = block.self_attn
        projected = (x @ attention.in_proj_weight.T + attention.in_proj_bias).chunk(3, -1)
        mixed = [
            torch.stack(
                [(k[: i + 1] @ q[i] / math.sqrt(q.size(1))).softmax(0) @ v[: i + 1] for i in range(len(x))]
            )
            for q, k, v in zip(*(part.chunk(heads, -1) for part in projected), strict=True)
        ]
        z = layer_norm(x + attention.out_proj(torch.cat(mixed, -1)), block.norm1)
        x = layer_norm(z + block.linear2(block.linear1(z).relu()), block.norm2)
    return x


def haversine_km(a, b):
    (lat1, lon1), (lat2, lon2) = (map(math.radians, point.tolist()) for point in (a, b))
    h = math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0088 * math.asin(math.sqrt(h))


def spatial_attention(z, position, beta, pairwise):
    """Eq. 3-4 on one sequence."""

    def near(j, k):
        return math.exp(-beta * haversine_km(position[j], position[k])) + 1e-10

    out = []
    for k in range(len(z)):
        weights = [near(j, k) if pairwise else sum(near(i, j) for i in range(j + 1)) for j in range(k + 1)]
        out.append(sum(weight * z[j] for j, weight in enumerate(weights)) / sum(weights))
    return torch.stack(out)


def cross_entropies(logits, target):
    return -(logits.exp() / logits.exp().sum(1, keepdim=True)).log()[range(len(target)), target]


def long_tail_loss(x, weight, bias, target, frequencies, tau):
    """Eq. 9-14."""
    frequencies = frequencies.double().clamp(min=1)
    alpha = tau * (1 - (frequencies + 1e-12).log() / (frequencies.max() + 1e-12).log())
    cosine = ((x * weight[target]).sum(1) / x.norm(dim=1) / weight[target].norm(dim=1)).detach()
    xi = torch.where(cosine > 0, 1, 1 - cosine)
    mean = (xi + 1e-12).log().mean().exp()
    phi = torch.where(xi - mean <= 0, 1, 1 + xi - mean)
    return (phi * cross_entropies(x @ weight.T + bias + alpha, target)).mean()


def communities(noise=1.0, nodes=800, channels=32, classes=8, degree=5):
    """Features, edges within classes and `noise` times as many random ones, and which those are."""
    y, real = torch.arange(nodes) % classes, nodes * degree // 2
    source, target = torch.randint(nodes, (2, real + int(noise * real)))
    is_noise = torch.arange(len(source)) >= real
    target = target.where(is_noise, target - y[target] + y[source])
    edges = torch.stack([source, target])[:, source != target]
    x = torch.randn(classes, channels)[y] + 0.7 * torch.randn(nodes, channels)
    return x, torch.cat([edges, edges.flip(0)], dim=1), is_noise[source != target].repeat(2)
