"""The one attention op, and the choice of its backend."""

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional.backend import is_transformed, requested_backend
from torchgat.functional.dropout import draw_seed
from torchgat.functional.fused import fused_attention
from torchgat.functional.indices import check_indices
from torchgat.functional.reference import reference_attention
from torchgat.kernels.cpu.variant import has_kernel
from torchgat.kernels.operands import Operands, check_operands

# A smaller graph gains too little from a kernel to be worth waiting for its compilation.
MIN_FUSED_EDGES = 1000


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor | None,
    senders: Tensor,
    receivers: Tensor,
    score_weights: Tensor | None = None,
    edge_key: Tensor | None = None,
    edge_value: Tensor | None = None,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
) -> Tensor:
    """Pool values over each receiver's edges, weighted per head by the softmax of the edges' scores.

    query [N, H, C], key [M, H, C], value [M, H, V], senders and receivers [E] in any order -> [N, H, V].
    An edge from j to i has the key `key[j] + edge_key` and the value `value[j] + edge_value`; with
    `value=None` its key is its value too. Its score is `score_weights . leaky_relu(query[i] + its key)`,
    or without `score_weights` [H, C] the dot product of the two. The 2018 GAT is the first with C = 1.
    `dropout` drops weights after the softmax. A receiver with no edges gets zeros.
    Half precision is computed in float32 and rounded once, at the end.
    """
    if not 0.0 <= dropout <= 1.0:
        raise InputError(f"dropout: expected a probability from 0 to 1, found {dropout}")
    dtype = query.dtype
    for tensor in [key, value, score_weights, edge_key, edge_value]:
        if tensor is not None:
            dtype = torch.promote_types(dtype, tensor.dtype)
    query, key, value = _widen(query), _widen(key), _widen_optional(value)
    score_weights = _widen_optional(score_weights)
    edge_key, edge_value = _widen_optional(edge_key), _widen_optional(edge_value)
    seed = draw_seed(query.device) if dropout > 0 else None

    if not torch.jit.is_scripting():
        operands = Operands(query, key, value, senders, receivers, score_weights, edge_key, edge_value)
        if _takes_kernel(operands):
            return fused_attention(operands, negative_slope, dropout, seed).to(dtype)

    check_indices(senders, key.size(0), "edge_index (senders)")
    check_indices(receivers, query.size(0), "edge_index (receivers)")
    pooled = reference_attention(
        query,
        key,
        value,
        senders.long(),
        receivers.long(),
        score_weights,
        edge_key,
        edge_value,
        negative_slope,
        dropout,
        seed,
    )
    return pooled if pooled.dtype == dtype else pooled.to(dtype)


@torch.jit.unused
def _takes_kernel(operands: Operands) -> bool:
    """Check the operands' shapes and choose the backend. What has no kernel always takes the reference."""
    backend = requested_backend()
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return False
    check_operands(operands)
    features = [tensor for tensor in operands.features.values() if tensor is not None]
    if (
        backend == "reference"
        or not all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in features)
        or not has_kernel(operands)
        or is_transformed()
    ):
        return False
    # Compiled code takes the kernel at any size: one graph then serves all, and its indices are checked.
    return backend == "fused" or torch.compiler.is_compiling() or operands.senders.size(0) >= MIN_FUSED_EDGES


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _widen_optional(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else _widen(tensor)
