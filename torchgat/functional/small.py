"""The reference in fewer and cheaper ops, for graphs so small that each op's overhead is all of its cost."""

import torch
from torch import Tensor

from torchgat.functional.backend import is_transformed
from torchgat.functional.dropout import drop_weights
from torchgat.functional.reference import on_edges
from torchgat.kernels.operands import Operands


def suits_small_attention(operands: Operands) -> bool:
    """On the CPU, `index_select` refuses an index out of range, provided that it has something to copy."""
    query, key = operands.query, operands.key
    return (
        query.is_cpu
        and operands.senders.dtype == operands.receivers.dtype == torch.int64
        and query.numel() > 0
        and key.numel() > 0
        and not is_transformed()
    )


def small_attention(operands: Operands, negative_slope: float, dropout: float, seed: Tensor | None) -> Tensor:
    query, key, value, senders, receivers, score_weights, edge_key, edge_value = operands
    queries, keys = query.index_select(0, receivers), on_edges(key, senders, edge_key)
    if score_weights is None:
        scores = queries * keys
    else:
        scores = torch.nn.functional.leaky_relu(queries + keys, negative_slope) * score_weights
    if scores.shape[2] > 1:
        scores = scores.sum(2, keepdim=True)
    values = keys if value is None else on_edges(value, senders, edge_value)

    index, shape = receivers.view(-1, 1, 1), query.shape[:2]
    per_head, zeros = index.expand_as(scores), scores.new_zeros(*shape, 1)
    peaks = zeros.scatter_reduce(0, per_head, scores.detach(), "amax", include_self=False)
    weights = (scores - peaks.index_select(0, receivers)).exp_()
    weights = weights / zeros.scatter_add(0, per_head, weights).index_select(0, receivers)
    if seed is not None:
        weights = drop_weights(weights.squeeze(2), dropout, seed).unsqueeze(2)
    messages = values * weights
    return messages.new_zeros(*shape, messages.shape[2]).scatter_add_(0, index.expand_as(messages), messages)
