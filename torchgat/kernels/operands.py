"""The tensors of one attention call, and the checks on their shapes."""

from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from torchgat.errors import InputError


class Operands(NamedTuple):
    """As `functional.attention.attention` documents them."""

    query: Tensor
    key: Tensor
    value: Tensor | None
    senders: Tensor
    receivers: Tensor
    score_weights: Tensor | None
    edge_key: Tensor | None
    edge_value: Tensor | None

    @property
    def features(self) -> dict[str, Tensor | None]:
        """The operands that have a gradient, in the order in which kernels return theirs."""
        return {
            "query": self.query,
            "key": self.key,
            "value": self.value,
            "score_weights": self.score_weights,
            "edge_key": self.edge_key,
            "edge_value": self.edge_value,
        }

    @property
    def output_shape(self) -> tuple[int, int, int]:
        receivers, heads, _ = self.query.shape
        return receivers, heads, (self.key if self.value is None else self.value).shape[2]

    @property
    def softmax_shape(self) -> tuple[int, int, int]:
        """All that backward needs of the softmax: each receiver's peak score and normaliser, per head."""
        return self.query.size(0), 2, self.query.size(1)

    def counts_within(self, limit: int) -> bool:
        """Whether no count of nodes or edges passes `limit`. Compiled code asks again when it runs and knows them."""
        return torch.compiler.is_compiling() or max(self.query.size(0), self.key.size(0), self.senders.size(0)) <= limit


def check_operands(operands: Operands) -> None:
    """Refuse operands that do not fit together. Nothing is broadcast. Index values are not looked at."""
    query, key, value, senders, receivers, score_weights, edge_key, edge_value = operands
    if query.dim() != 3:
        _refuse_shape("query", query, None, None, None)
    _, heads, channels = query.shape
    if key.shape[1:] != (heads, channels):
        _refuse_shape("key", key, None, heads, channels)
    if value is not None and value.shape[:-1] != (key.size(0), heads):
        _refuse_shape("value", value, key.size(0), heads, None)
    if senders.dim() != 1:
        _refuse_shape("edge_index (senders)", senders, None)
    (edges,) = senders.shape
    check_shape("edge_index (receivers)", receivers, edges)
    check_shape("score_weights", score_weights, heads, channels)
    check_shape("edge_key", edge_key, edges, heads, channels)
    if edge_value is not None:
        if value is None:
            raise InputError("edge_value: needs a value; with value=None an edge's key is its value")
        check_shape("edge_value", edge_value, edges, heads, value.size(2))
    for name, tensor in operands.features.items():
        if tensor is not None and not tensor.dtype.is_floating_point:
            raise InputError(f"{name}: expected floating point numbers, found {tensor.dtype}")


def check_shape(name: str, tensor: Tensor | None, *sizes: int) -> None:
    """An absent tensor passes."""
    if tensor is not None and tensor.shape != sizes:
        _refuse_shape(name, tensor, *sizes)


def _refuse_shape(name: str, tensor: Tensor, *sizes: int | None) -> NoReturn:
    expected = ", ".join("any" if size is None else str(size) for size in sizes)
    raise InputError(f"{name}: expected shape [{expected}], found {list(tensor.shape)}")
