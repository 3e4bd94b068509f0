"""Cheaper forms of the linear steps that feed attention: on the nodes in place of the edges, and as one product."""

import math
from dataclasses import replace
from typing import Any

from torchgat.models.rewrite.operands import PER_EDGE, Operands
from torchgat.models.rewrite.proof import replace_if_proved
from torchgat.models.rewrite.rowwise import PROJECTIONS, LinearStep, as_linear, reshaped
from torchgat.models.rewrite.spellings import SELECTIONS
from torchgat.models.rewrite.steps import Node, StepGraph, ancestors
from torchgat.models.rewrite.terms import RECEIVER, SENDER, Edges

_PRODUCTS = (*PROJECTIONS, "reduce")
# Up to this width, a product with a full matrix costs little more than reading its rows.
_MAX_NARROW = 32


def move_products_to_nodes(graph: StepGraph, edges: Edges) -> None:
    """Of the work that stays on the edges, do the projections on the nodes, where that leaves less to gather."""
    for node in reversed(graph.live()):
        linear = _product_before_biases(graph, node) if node.rows == edges.receivers.rows else None
        if linear is None:
            continue
        terms = edges.terms(node)
        gathers = len({RECEIVER, SENDER} & set(terms))
        if 0 < gathers * _width(node) <= _width(linear.source):
            moved = edges.total(terms)
            if node not in ancestors([moved]):
                replace_if_proved(graph, node, moved)


def _product_before_biases(graph: StepGraph, node: Node) -> LinearStep | None:
    """The product that `node` is, or adds biases to. Those are cheaper on the nodes as well."""
    linear = as_linear(graph, node)
    if linear is not None and linear.offset is not None:
        return _product_before_biases(graph, linear.source)
    return linear if node.calls(*_PRODUCTS) else None


def merge_narrow_products(graph: StepGraph) -> None:
    """Make one matrix product of each chain of linear steps on narrow rows that ends in a product."""
    for node in reversed(graph.live()):
        if not node.calls(*_PRODUCTS) or node.replacement is not None or len(set(node.rows)) < 2:
            continue
        steps = _linear_chain(graph, node, _MAX_NARROW)
        is_plain = node.calls("matrix_product") and all(step.is_reshape for step in steps[:-1])
        if steps and not is_plain and _width(node) <= _width(steps[0].source) * 2:
            replace_if_proved(graph, node, _as_one_product(graph, node, steps))


def mark_narrow_products(graph: StepGraph) -> None:
    """Beside fused attention, these and their biases take much of a small model's time."""
    for node in graph.live():
        if node.is_float and node.calls("matrix_product") and not any(node.args[2:]):
            _mark_product(graph, node)
        else:
            _take_bias_into_product(graph, node)


def _mark_product(graph: StepGraph, node: Node) -> None:
    rows, matrix = node.args[:2]
    has_open_rows = rows.rank == matrix.rank == 2 and len(set(rows.rows)) > 1
    if has_open_rows and 0 < _width(rows) <= _MAX_NARROW and 0 < _width(node) <= _MAX_NARROW:
        replace_if_proved(graph, node, graph.call("narrow_product", rows, matrix))


def _take_bias_into_product(graph: StepGraph, node: Node) -> None:
    step = as_linear(graph, node)
    if step is None or step.offset is None or step.source.row_shape != node.row_shape:
        return
    product = reshaped(graph, step.source.current, [_width(node)])
    if not product.calls("narrow_product"):
        return
    rows, matrix, *earlier = product.args
    bias = graph.call("reshape_rows", step.offset, [-1])
    if earlier:
        bias = graph.call("add", earlier[0], bias)
    biased = graph.call("narrow_product", rows, matrix, bias)
    replace_if_proved(graph, node, reshaped(graph, biased, node.row_shape or []))


def merge_edge_sums(graph: StepGraph) -> None:
    """Make one step of each sum of a narrow product and gathered rows, as an update of the edges has."""
    for node in reversed(graph.live()):
        if not node.calls("add") or not node.is_float or node.row_shape is None or node.replacement is not None:
            continue
        terms, flat = _summands(node), [_width(node)]
        gathers = [term for term in terms if _gathers_rows(term)]
        others = [reshaped(graph, term, flat) for term in terms if term not in gathers]
        if not gathers or len(others) != 1 or not others[0].calls("narrow_product") or len(others[0].args) > 2:
            continue
        tables = [reshaped(graph, term.args[0], flat) for term in gathers]
        total = graph.call("edge_sum", *others[0].args, tables, [term.args[1] for term in gathers])
        replace_if_proved(graph, node, reshaped(graph, total, node.row_shape))


def _summands(node: Node) -> list[Node]:
    """What `node` adds up, without broadcasting."""
    if not node.calls("add"):
        return [node]
    for term in node.args:
        if not isinstance(term, Node) or (term.rows, term.row_shape) != (node.rows, node.row_shape):
            return [node]
    return [*_summands(node.args[0]), *_summands(node.args[1])]


def _gathers_rows(node: Node) -> bool:
    return node.calls("gather") and list(node.args[2:]) in ([0, 0], [None, 0]) and node.args[1].rank == 1


def with_edge_features(graph: StepGraph, operands: Operands) -> Operands | None:
    """`operands` with the projection of the edges' features left to the op, which then stores nothing per edge."""
    if operands.score == PER_EDGE or operands.sorted_for:
        return None
    changes: dict[str, Any] = {}
    sources = set()
    for name in ("key", "value"):
        on_edges = operands.features[f"edge_{name}"]
        if on_edges is None:
            continue
        steps = _linear_chain(graph, on_edges.current, math.inf)
        if all(step.is_reshape for step in steps) or _width(steps[0].source) > _MAX_NARROW:
            return None
        sources.add(steps[0].source)
        changes[f"edge_{name}"], bias = _matrix_and_bias(graph, steps)
        if bias is not None:
            changes[name] = graph.call("add", operands.features[name], bias)
    if len(sources) != 1:
        return None
    source = sources.pop()
    return replace(operands, edge_features=reshaped(graph, source, [_width(source)]), **changes)


def _linear_chain(graph: StepGraph, node: Node, max_width: float) -> list[LinearStep]:
    """The linear steps that end in `node`, without those that centre features or pick some ahead of any product.

    As one product, `(x - mean) @ W` would lose the digits that `x` shares with `mean`, and `x[:, :3] @ W` would read
    a NaN in another column.
    """
    steps, results = [], []
    step = as_linear(graph, node)
    while step is not None and 0 < _width(step.source) <= max_width:
        steps.append(step)
        results.append(node)
        node = step.source
        step = as_linear(graph, node)
    steps, results = steps[::-1], results[::-1]
    if node.calls(*PROJECTIONS):
        return steps
    start = 0
    for position, (step, result) in enumerate(zip(steps, results, strict=True)):
        if result.calls(*PROJECTIONS):
            break
        if step.offset is not None or (result.calls(*SELECTIONS) and not step.is_reshape):
            start = position + 1
    return steps[start:]


def _as_one_product(graph: StepGraph, node: Node, steps: list[LinearStep]) -> Node:
    source = steps[0].source
    matrix, bias = _matrix_and_bias(graph, steps)
    rows, matrix = reshaped(graph, source, [_width(source)]), reshaped(graph, matrix, [_width(node)])
    product = reshaped(graph, graph.call("matrix_product", rows, matrix, False, False), node.row_shape or [])
    return product if bias is None else graph.call("add", product, bias)


def _matrix_and_bias(graph: StepGraph, steps: list[LinearStep]) -> tuple[Node, Node | None]:
    """The matrix is what the steps make of the unit vectors. It is computed on each call, as the weights change."""
    source = steps[0].source
    units = graph.call("channel_basis", 1, _width(source), False, source)
    matrix, bias = reshaped(graph, units, source.row_shape or []), None
    for step in steps:
        matrix = step.apply(matrix)
        if bias is not None:
            bias = step.apply(bias)
        if step.offset is not None:
            bias = step.offset if bias is None else graph.call("add", bias, step.offset)
    return matrix, bias


def _width(node: Node) -> int:
    return math.prod(node.row_shape or ())
