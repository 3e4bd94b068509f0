"""Which kernel a call gets, and which operands have one."""

import functools
from typing import NamedTuple

from torchgat.kernels.operands import Operands

# Compile time and spills grow with the length of a vector, so heads are taken in groups.
MAX_GROUP_LANES = 128
MAX_GROUP_HEADS = 16
# A smaller graph gains too little from a kernel of its own to be worth waiting for its compilation.
MIN_SPECIALISED_EDGES = 1000
MIN_SPECIALISED_ELEMENTS = 2**15
MAX_INDEX = 2**31 - 1
# Wider edge features are projected faster by a matrix product.
MAX_EDGE_FEATURES = 32


class Variant(NamedTuple):
    """What a kernel is compiled for. Unless `is_specialised`, the general kernel reads all this as it runs."""

    is_specialised: bool
    group_heads: int
    key_channels: int
    value_channels: int
    additive: bool
    has_value: bool
    has_edge_key: bool
    has_edge_value: bool
    has_dropout: bool
    edge_width: int

    @classmethod
    def of(cls, operands: Operands, dropout: float) -> "Variant":
        query, _, value, senders, _, score_weights, edge_key, edge_value, edge_features = operands
        _, heads, key_channels = query.shape
        value_channels = key_channels if value is None else value.shape[2]
        widest, edges = max(key_channels, value_channels), senders.shape[0]
        is_large = edges >= MIN_SPECIALISED_EDGES and edges * heads * widest >= MIN_SPECIALISED_ELEMENTS
        is_specialised = is_large and widest <= MAX_GROUP_LANES
        return cls(
            is_specialised,
            _group_heads(heads, widest) if is_specialised else 1,
            key_channels,
            value_channels,
            score_weights is not None,
            value is not None,
            edge_key is not None,
            edge_value is not None,
            dropout > 0,
            0 if edge_features is None else edge_features.shape[1],
        )

    @property
    def needs_positions(self) -> bool:
        """Whether the kernel must know where each edge stood before the sort."""
        return self.has_edge_key or self.has_edge_value or self.has_dropout

    @property
    def label(self) -> str:
        return "_".join(str(int(field)) for field in self)


@functools.cache
def _group_heads(heads: int, channels: int) -> int:
    most = min(MAX_GROUP_HEADS, MAX_GROUP_LANES // channels)
    return max(size for size in range(1, most + 1) if heads % size == 0)


def has_kernel(operands: Operands) -> bool:
    """Whether the sizes suit a kernel: rows that are not empty, and indices that fit int32."""
    _, heads, key_channels = operands.query.shape
    has_values = operands.value is None or operands.value.shape[2] > 0
    return heads > 0 and key_channels > 0 and has_values and operands.counts_within(MAX_INDEX)
