"""What a kernel is specialised for, and which operands have a kernel."""

from typing import NamedTuple

from torchgat.kernels.operands import Operands

# Compile time and spills grow with the length of a vector, so heads are taken in groups.
MAX_GROUP_LANES = 128
MAX_GROUP_HEADS = 16
MAX_CHANNELS = 1024
MAX_INDEX = 2**31 - 1


class Variant(NamedTuple):
    group_heads: int
    key_channels: int
    value_channels: int
    additive: bool
    has_value: bool
    has_edge_key: bool
    has_edge_value: bool
    has_dropout: bool

    @classmethod
    def of(cls, operands: Operands, dropout: float) -> "Variant":
        _, heads, value_channels = operands.output_shape
        key_channels = operands.query.size(2)
        most = max(1, min(MAX_GROUP_HEADS, MAX_GROUP_LANES // max(key_channels, value_channels)))
        return cls(
            group_heads=max(size for size in range(1, most + 1) if heads % size == 0),
            key_channels=key_channels,
            value_channels=value_channels,
            additive=operands.score_weights is not None,
            has_value=operands.value is not None,
            has_edge_key=operands.edge_key is not None,
            has_edge_value=operands.edge_value is not None,
            has_dropout=dropout > 0,
        )

    @property
    def needs_positions(self) -> bool:
        """Whether the kernel must know where each edge stood before the sort."""
        return self.has_edge_key or self.has_edge_value or self.has_dropout

    @property
    def label(self) -> str:
        return "_".join(str(int(field)) for field in self)


def has_kernel(operands: Operands) -> bool:
    """Whether the sizes suit a kernel: rows neither empty nor absurdly wide, and indices that fit int32."""
    _, heads, value_channels = operands.output_shape
    return (
        heads > 0
        and 0 < operands.query.size(2) <= MAX_CHANNELS
        and 0 < value_channels <= MAX_CHANNELS
        and operands.counts_within(MAX_INDEX)
    )
