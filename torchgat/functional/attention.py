"""The one attention op, and the choice of its backend."""

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional.backend import requested_backend
from torchgat.functional.dropout import draw_seed
from torchgat.functional.fused import fused_attention, has_kernel, projects_in_kernel
from torchgat.functional.indices import as_indices, check_indices
from torchgat.functional.overrides import attend_by_override, overrides
from torchgat.functional.reference import edge_terms, on_reference, reference_attention, with_edge_terms
from torchgat.kernels.operands import Operands, Options, check_operands
from torchgat.kernels.torch_internals import is_transformed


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
    edge_features: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Pool values over each receiver's edges, weighted per head by the softmax of the edges' scores.

    query [N, H, C], key [M, H, C], value [M, H, V], senders and receivers [E] in any order -> [N, H, V].
    An edge from j to i has the key `key[j] + edge_key` and the value `value[j] + edge_value`; with
    `value=None` its key is its value too. Its score is `score_weights . leaky_relu(query[i] + its key)`,
    or without `score_weights` [H, C] the dot product of the two. The 2018 GAT is the first with C = 1.
    Given `edge_features` [E, F], `edge_key` and `edge_value` are matrices [F, H, C] that project those.
    `relu` applies a ReLU to the result.
    `dropout` drops weights after the softmax. A receiver with no edges gets zeros.
    Half precision is computed in float32 and rounded once, at the end.
    """
    if not 0.0 <= dropout <= 1.0:
        raise InputError(f"dropout: expected a probability from 0 to 1, found {dropout}")
    dtype, mixed = query.dtype, False
    for tensor in [key, value, score_weights, edge_key, edge_value, edge_features]:
        if tensor is not None and tensor.dtype != dtype:
            dtype, mixed = torch.promote_types(dtype, tensor.dtype), True
    if mixed or dtype != torch.float32:
        query, key, value = _widen(query), _widen(key), _widen_optional(value)
        score_weights, edge_features = _widen_optional(score_weights), _widen_optional(edge_features)
        edge_key, edge_value = _widen_optional(edge_key), _widen_optional(edge_value)
    seed = draw_seed(query.device) if dropout > 0 else None

    if not torch.jit.is_scripting():
        operands = Operands(query, key, value, senders, receivers, score_weights, edge_key, edge_value, edge_features)
        pooled = _on_best_backend(operands, Options(negative_slope, dropout, seed, relu, value is key))
    else:
        senders = as_indices(senders, "edge_index (senders)")
        receivers = as_indices(receivers, "edge_index (receivers)")
        if edge_features is not None:
            edge_key, edge_value = edge_terms(edge_features, edge_key), edge_terms(edge_features, edge_value)
        pooled = reference_attention(
            query, key, value, senders, receivers, score_weights, edge_key, edge_value, negative_slope, dropout, seed
        )
        if relu:
            pooled = pooled.relu()
    return pooled if pooled.dtype == dtype else pooled.to(dtype)


@torch.jit.unused
def _on_best_backend(operands: Operands, options: Options) -> Tensor:
    if overrides.attend is not None and options.seed is None:
        operands = with_edge_terms(operands)
        overridden = attend_by_override(operands, options.negative_slope)
        if overridden is not None:
            return overridden.relu() if options.relu else overridden
    backend = requested_backend()
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return _checked_reference(operands, options)
    check_operands(operands)
    if operands.edge_features is not None and not projects_in_kernel(operands.edge_features):
        operands = with_edge_terms(operands)
        # Under autocast the product is in half precision, for which there is no kernel.
        edge_key, edge_value = _widen_optional(operands.edge_key), _widen_optional(operands.edge_value)
        operands = operands._replace(edge_key=edge_key, edge_value=edge_value)
    if backend != "reference" and has_kernel(operands) and not is_transformed():
        return fused_attention(operands, options)
    return _checked_reference(operands, options)


def _checked_reference(operands: Operands, options: Options) -> Tensor:
    check_indices(operands.senders, operands.key.size(0), "edge_index (senders)")
    check_indices(operands.receivers, operands.query.size(0), "edge_index (receivers)")
    return on_reference(operands, options)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _widen_optional(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else _widen(tensor)
