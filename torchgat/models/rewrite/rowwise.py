"""Steps that treat each row by itself, and so can be applied to other rows: a node's in place of its edges'."""

from collections.abc import Callable
from dataclasses import dataclass

from torchgat.models.rewrite.spellings import RESHAPES, SELECTIONS, unshaped
from torchgat.models.rewrite.steps import Node, StepGraph, ancestors, map_nodes

# These are finite for any finite argument, so they do no harm on a node that has no edges.
ACTIVATIONS = ("elu", "leaky_relu", "relu", "relu6", "selu", "sigmoid", "softplus", "softsign", "tanh")
ELEMENTWISE = (
    *ACTIVATIONS,
    *("add", "bias_add", "subtract", "multiply", "tf_divide", "divide_no_nan", "negative", "abs", "square", "exp"),
    *("tf_maximum", "tf_minimum", "clip", "clamp", "where", "select_rows", "detach", "erf", "sqrt", "rsqrt"),
)
PROJECTIONS = ("matrix_product", "tf_einsum")


@dataclass(frozen=True)
class LinearStep:
    """`apply(source)`, plus `offset`, which is the same for every row."""

    source: Node
    apply: Callable[[Node], Node]
    offset: Node | None = None
    is_reshape: bool = False
    is_negation: bool = False


def row_inputs(node: Node) -> list[Node]:
    """The float tensors that `node` reads row by row. Empty if it mixes rows, as far as is known."""
    shaping = (*RESHAPES, *SELECTIONS, "expand", "tile", "permute", "join", "stack", "reduce", "pad_axis")
    if not node.is_float or not node.calls(*ELEMENTWISE, *shaping, *PROJECTIONS):
        return []
    sources = [source for source in node.inputs if source.is_float and source.rows == node.rows]
    if node.calls(*ELEMENTWISE):
        return [source for source in sources if source.rank == node.rank]
    return sources


def is_shared(operand: Node, result: Node) -> bool:
    """Whether an elementwise step broadcasts `operand` over the rows of its `result`."""
    return operand.rank < result.rank or (set(operand.rows) == {1} and operand.rows != result.rows)


def is_projected(node: Node) -> bool:
    """Whether each column of `node` has been through a product, and so is already rounded to its own size.

    Raw features are exact, and may be far larger than their differences, as coordinates and times are.
    """
    projected: set[Node] = set()
    for step in ancestors([node]):
        sources = [source in projected for source in step.inputs if source.is_float]
        if step.calls("join", "stack"):
            sources = [all(sources)]
        sums_channels = step.calls("reduce") and step.rows == step.args[0].rows
        if step.calls(*PROJECTIONS, "conv2d", "sparse_matmul") or sums_channels or any(sources):
            projected.add(step)
    return node.current in projected


def as_linear(graph: StepGraph, node: Node) -> LinearStep | None:
    """`node` as a linear function of each row of one tensor."""
    shape = node.row_shape
    if not node.is_float or node.kind != "function" or shape is None:
        return None
    if node.calls("add", "bias_add", "subtract", "multiply", "tf_divide"):
        return _with_shared_operand(graph, node, shape)
    source = node.args[0]
    if node.calls("tf_einsum"):
        source = _einsum_rows(node)
    if not isinstance(source, Node) or source.rows != node.rows or source.row_shape is None or not source.is_float:
        return None
    if unshaped(node) is not node:
        return LinearStep(source, lambda rows: reshaped(graph, rows, shape), is_reshape=True)
    if node.calls("expand") and source.rank == node.rank:
        return LinearStep(source, lambda rows: broadcast(graph, rows, shape))
    if node.calls("negative"):
        return LinearStep(source, lambda rows: graph.call("negative", rows), is_negation=True)
    if node.calls("tf_einsum") or _keeps_rows(node, source):
        return LinearStep(source, lambda rows: with_input(graph, node, source, rows))
    return None


def with_input(graph: StepGraph, node: Node, source: Node, rows: Node) -> Node:
    """The step of `node` on `rows` in place of `source`."""
    return graph.call(node.target, *map_nodes(node.args, lambda arg: rows if arg is source.current else arg))


def reshaped(graph: StepGraph, rows: Node, row_shape: list[int]) -> Node:
    while rows.row_shape != row_shape and rows.calls(*RESHAPES) and rows.args[0].rows == rows.rows:
        rows = rows.args[0]
    if rows.row_shape == row_shape:
        return rows
    return graph.call("reshape_rows", rows, [-1, *row_shape])


def broadcast(graph: StepGraph, rows: Node, row_shape: list[int]) -> Node:
    if rows.row_shape == row_shape:
        return rows
    return graph.call("expand", rows, [-1, *row_shape])


def einsum_labels(node: Node) -> tuple[list[str], str]:
    """The labels of an einsum's operands and of its result, with a digit for each axis under an ellipsis."""
    inputs, _, output = node.args[0].replace(" ", "").partition("->")

    def spelled(labels: str, rank: int) -> str:
        elided = rank - len(labels.replace("...", ""))
        return labels.replace("...", "9876543210"[10 - elided :])

    operands = zip(inputs.split(","), node.args[1], strict=True)
    return [spelled(labels, operand.rank) for labels, operand in operands], spelled(output, node.rank)


def _einsum_rows(node: Node) -> Node | None:
    """The only operand that has the result's first axis, if that is its own first."""
    inputs, output = einsum_labels(node)
    holders = [position for position, labels in enumerate(inputs) if output[:1] in labels]
    if len(holders) != 1 or inputs[holders[0]].rfind(output[:1]) != 0:
        return None
    source = node.args[1][holders[0]]
    return source if node.args[1].count(source) == 1 else None


def _keeps_rows(node: Node, source: Node) -> bool:
    match node.target, node.args[1:]:
        case "matrix_product", [other, False, _]:
            return other.rank == 2 and other is not source
        case "reduce", ["sum" | "mean", list(axes), _]:
            return all(isinstance(axis, int) and axis % source.rank for axis in axes)
        case (("take_at" | "select" | "slice_axis" | "equal_part" | "split_part" | "pad_axis"), [int(axis), *_]):
            return axis % source.rank > 0
        case ("permute", [[0, *_]]) | ("tile", [[1, *_]]):
            return True
    return False


def _with_shared_operand(graph: StepGraph, node: Node, shape: list[int]) -> LinearStep | None:
    if node.calls("bias_add") and node.args[2]:  # The channels come first.
        return None
    source, other = node.args[:2]
    if is_shared(source, node) and node.calls("add", "multiply"):
        source, other = other, source
    if is_shared(source, node) or not is_shared(other, node) or source.row_shape is None:
        return None
    if node.calls("multiply", "tf_divide"):
        return LinearStep(source, lambda rows: graph.call(node.target, rows, other))
    offset = graph.call("negative", other) if node.calls("subtract") else other
    return LinearStep(source, lambda rows: broadcast(graph, rows, shape), graph.call("expand", offset, [1, *shape]))
