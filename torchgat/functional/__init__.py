"""Pure tensor ops, with TensorFlow's semantics and argument order. All are differentiable."""

from torchgat.functional.einsum import einsum
from torchgat.functional.gather import gather
from torchgat.functional.nest import flatten, map_structure, pack_sequence_as
from torchgat.functional.segment import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_softmax,
    segment_sum,
)

__all__ = [
    "einsum",
    "flatten",
    "gather",
    "map_structure",
    "pack_sequence_as",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_softmax",
    "segment_sum",
]
