"""Pure tensor ops, with TensorFlow's semantics and argument order. All are differentiable."""

from torchgat.functional.einsum import einsum
from torchgat.functional.gather import gather, gather_nd
from torchgat.functional.nest import flatten, map_structure, pack_sequence_as
from torchgat.functional.scatter import (
    scatter_add,
    scatter_div,
    scatter_max,
    scatter_min,
    scatter_mul,
    scatter_nd,
    scatter_nd_add,
    scatter_nd_sub,
    scatter_nd_update,
    scatter_sub,
    scatter_update,
)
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
    "gather_nd",
    "map_structure",
    "pack_sequence_as",
    "scatter_add",
    "scatter_div",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_nd_sub",
    "scatter_nd_update",
    "scatter_sub",
    "scatter_update",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_softmax",
    "segment_sum",
]
