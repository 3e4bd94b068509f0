"""Attention in plain torch. This defines the fused kernels' result, and is what gets exported.

N receivers, M senders, E edges, H heads, C channels of a key, V channels of a value.
Indices are in range by the time they get here.
"""

import torch
from torch import Tensor

from torchgat.functional.dropout import draw_seed, drop_weights
from torchgat.functional.relu import rectified
from torchgat.functional.segment import reduce_rows, softmax_rows
from torchgat.kernels.operands import Operands, Options


def reference_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor | None,
    senders: Tensor,
    receivers: Tensor,
    score_weights: Tensor | None,
    edge_key: Tensor | None,
    edge_value: Tensor | None,
    negative_slope: float,
    dropout: float,
    seed: Tensor | None = None,
) -> Tensor:
    """The op of `attention.attention`, which documents the arguments."""
    keys = on_edges(key, senders, edge_key)
    scores = edge_scores(query.index_select(0, receivers), keys, score_weights, negative_slope)
    values = keys if value is None else on_edges(value, senders, edge_value)
    return softmax_pool(scores, values, receivers, query.size(0), dropout, seed)


def on_reference(operands: Operands, options: Options) -> Tensor:
    """The reference, called as the kernels are."""
    query, key, value, senders, receivers, score_weights, edge_key, edge_value, _ = with_edge_terms(operands)
    negative_slope, dropout, seed, relu, _ = options
    senders, receivers = senders.long(), receivers.long()
    pooled = reference_attention(
        query, key, value, senders, receivers, score_weights, edge_key, edge_value, negative_slope, dropout, seed
    )
    return rectified(pooled) if relu else pooled


def with_edge_terms(operands: Operands) -> Operands:
    """The same call with any edge features projected, so that each edge has its own terms."""
    features = operands.edge_features
    if features is None:
        return operands
    edge_key, edge_value = edge_terms(features, operands.edge_key), edge_terms(features, operands.edge_value)
    return operands._replace(edge_key=edge_key, edge_value=edge_value, edge_features=None)


def edge_terms(features: Tensor, matrix: Tensor | None) -> Tensor | None:
    """features [E, F] times matrix [F, H, C] -> [E, H, C]."""
    if matrix is None:
        return None
    return (features @ matrix.flatten(1)).view(features.size(0), matrix.size(1), matrix.size(2))


def on_edges(node_term: Tensor, senders: Tensor, edge_term: Tensor | None) -> Tensor:
    """Each edge's sender row [E, H, C], plus the edge's own term."""
    rows = node_term.index_select(0, senders)
    return rows if edge_term is None else rows + edge_term


def edge_scores(queries: Tensor, keys: Tensor, score_weights: Tensor | None, negative_slope: float) -> Tensor:
    """queries, keys [E, H, C] -> [E, H]: additive with `score_weights` [H, C], else their dot product."""
    if score_weights is None:
        return (queries * keys).sum(2)
    return (torch.nn.functional.leaky_relu(queries + keys, negative_slope) * score_weights).sum(2)


def softmax_pool(
    scores: Tensor,
    values: Tensor,
    receivers: Tensor,
    num_receivers: int,
    dropout: float,
    seed: Tensor | None = None,
) -> Tensor:
    """Sum each receiver's values [E, H, V], weighted by the softmax of their scores [E, H].

    A receiver with no edges gets zeros. Values 2 and 6 with scores log 3 and 0 pool to 3.
    Without a `seed`, dropout draws one.
    """
    weights = softmax_rows(scores, receivers, num_receivers)
    if dropout > 0:
        weights = drop_weights(weights, dropout, draw_seed(weights.device) if seed is None else seed)
    return reduce_rows(values * weights.unsqueeze(2), receivers, num_receivers, "sum")
