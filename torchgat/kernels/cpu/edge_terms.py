"""An edge's term of its key or value: its row of a tensor, or the product of its features with a matrix.

The product is made in registers and never stored. `memory.load_span` describes a span.
`width` is the number of features, or 0 for none. Where it is a constant, the loops over them are unrolled.
"""

from typing import Any

from torchgat.kernels.cpu.memory import (
    add_to_span,
    float_at,
    load,
    load_span,
    prefetch,
    prefetch_span,
    store,
    store_span,
)
from torchgat.kernels.cpu.vector import fma, full_like, head_dot, inlined


@inlined
def plus_edge_term(f: Any, width: int, row: Any, terms: int, position: int, span: Any) -> Any:
    """`row` plus the term of the edge at `position`."""
    if not width:
        return row + load_span(terms, position, span, row)
    for feature in range(width):
        factor = full_like(float_at(f.edge_features, position * width + feature), row)
        row = fma(factor, load_span(terms, feature, span, row), row)
    return row


@inlined
def prefetch_edge_term(f: Any, width: int, terms: int, position: int, span: Any, like: Any) -> None:
    if width:
        prefetch(f.edge_features, position * width, 1)
    else:
        prefetch_span(terms, position, span, like)


@inlined
def pass_on_gradient(
    f: Any, width: int, d_term: Any, terms: int, d_terms: int, position: int, span: Any, task: int, group: int
) -> None:
    """Take the gradient of one edge's term to what the term was made of.

    A matrix's gradient has one copy per task, and the features' one per group. Both start as zeros.
    """
    if not width:
        store_span(d_terms, position, span, d_term)
        return
    for feature in range(width):
        factor = full_like(float_at(f.edge_features, position * width + feature), d_term)
        add_to_span(d_terms, task * width + feature, span, factor, d_term)
    if f.d_edge_features:
        for feature in range(width):
            cell = (position * f.groups + group) * width + feature
            share = head_dot(d_term, load_span(terms, feature, span, d_term), 1)
            store(f.d_edge_features, cell, load(f.d_edge_features, cell, 1) + share)
