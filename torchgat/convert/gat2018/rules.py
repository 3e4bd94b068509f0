"""The ops of a GAT. Each rule takes a node and its inputs' values, and returns a value or refuses."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from torchgat.convert.gat2018 import scaling
from torchgat.convert.gat2018.shapes import has_shape
from torchgat.convert.gat2018.terms import (
    SOME_EDGES,
    Activation,
    Adjacency,
    Coefficients,
    EndpointScore,
    Head,
    Input,
    Layer,
    Linear,
    Noise,
    NotUnderstood,
    Number,
    Scaled,
    Scores,
    Tensor,
    Value,
    Variable,
    as_layer,
    require,
)
from torchgat.tfio.graph import Node

T = TypeVar("T")

_ACTIVATION_OPS = ("Elu", "Relu", "Relu6", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh")


def _term(value: Value, kind: type[T]) -> T:
    if not (isinstance(value, Tensor) and isinstance(value.term, kind)):
        raise NotUnderstood
    return value.term


def _tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise NotUnderstood
    return value


# Projections


def _conv2d(node: Node, x: Value, kernel: Value) -> Tensor:
    """A 1-D convolution is written as a 2-D one."""
    plain = node.attrs["strides"] == [1, 1, 1, 1] and not any(node.attrs.get("explicit_paddings", ()))
    require(plain and node.attrs.get("data_format", b"NHWC") == b"NHWC", "has strides, padding or channels first")
    require(_tensor(kernel).shape[:2] == (1, 1), "has a kernel wider than one node")
    return _project(_tensor(x), _tensor(kernel))


def _project(x: Tensor, kernel: Tensor) -> Tensor:
    in_channels, channels = kernel.shape[-2:]
    require(math.prod(kernel.shape) == in_channels * channels and len(kernel.shape) <= len(x.shape))
    require(not isinstance(x.term, Scaled), "reads a scaled tensor")
    if layer := as_layer(x.term):
        batch, nodes = layer.heads[0].projection.batch, layer.heads[0].projection.nodes
    elif isinstance(x.term, Linear):
        batch, nodes = x.term.batch, x.term.nodes
    else:
        require(not isinstance(x.term, Layer), "reads heads that are neither concatenated nor averaged")
        declared = _term(x, Input).shape
        require(len(declared) in (2, 3) and declared[-1] == in_channels)
        batch = (declared[0] or 1) if len(declared) == 3 else 1
        nodes = math.prod(x.shape) // (batch * in_channels)
    require(x.shape[-1] == in_channels and math.prod(x.shape[:-1]) == batch * nodes)
    linear = Linear(x.term, x.dropout, batch, nodes, in_channels, channels, _term(kernel, Variable))
    return Tensor(linear, (*x.shape[:-1], channels))


def _matmul(node: Node, a: Value, b: Value) -> Tensor:
    _require_untransposed(node)
    a, b = _tensor(a), _tensor(b)
    if isinstance(b.term, Variable):
        return _project(a, b)
    score = _term(a, Coefficients).scores.receiver
    require(has_shape(a.shape, score.batch, score.nodes, score.nodes))
    return Tensor(_pool(a, b), np.broadcast_shapes((*a.shape[:-1], 1), b.shape))


def _require_untransposed(node: Node) -> None:
    flags = ("transpose_a", "transpose_b", "adj_x", "adj_y", "adjoint_a", "adjoint_b")
    require(not any(node.attrs.get(flag) for flag in flags), "transposes an operand")


def _pool(coefficients: Tensor, values: Tensor) -> Head:
    scores, projection = _term(coefficients, Coefficients).scores, _term(values, Linear)
    require(has_shape(values.shape, projection.batch, projection.nodes, projection.channels))
    same = scores.receiver.source is projection and scores.sender.source is projection
    require(same, "pools other values than those that the scores come from")
    require(projection.bias is None, "pools a projection that has a bias")
    require(not isinstance(projection.source, Linear), "pools two projections in a row")
    return Head(projection, scores, coefficients.dropout, values.dropout)


# Sums


def _bias_add(node: Node, x: Value, bias: Value) -> Tensor:
    require(node.attrs.get("data_format", b"NHWC") == b"NHWC", "has channels first")
    return _add_bias(_tensor(x), _tensor(bias))


def _add_bias(x: Tensor, bias: Tensor) -> Tensor:
    variable = _term(bias, Variable)
    require(has_shape(bias.shape, x.shape[-1]) and len(bias.shape) <= len(x.shape))
    match x.term:
        case Linear(bias=None, channels=channels) | Head(Linear(channels=channels), bias=None, activation=None):
            require(x.shape[-1] == channels)
            return Tensor(replace(x.term, bias=variable), x.shape)
    raise NotUnderstood


def _add(node: Node, a: Value, b: Value) -> Tensor:
    for first, second in ((a, b), (b, a)):
        if isinstance(first, Tensor) and (total := _add_in_order(first, second)):
            return total
    return _add_n(node, a, b)


def _add_in_order(a: Tensor, b: Value) -> Tensor | None:
    match a.term, b:
        case Noise(0.0, False), Number(offset, fed):
            return Tensor(Noise(offset.item(), fed), a.shape)
        case _, Number(value, False) if value.shape == () and value == 0:  # Python's sum() starts at 0.
            return a
        case _, Tensor(Variable()) as bias:
            return _add_bias(a, bias)
        case Linear(channels=1) as receiver, Tensor(Linear(channels=1) as sender, shape):
            if _is_receiver_side(receiver, a.shape) and _is_sender_side(sender, shape):
                return Tensor(Scores(receiver, sender), np.broadcast_shapes(a.shape, shape))
        case Scores(adjacency=None) as scores, Tensor(Input() as mask, shape, None):
            require(_is_mask(mask, scores.receiver, shape, a.shape), "adds something that is no mask of edges")
            return Tensor(replace(scores, adjacency=Adjacency(mask)), a.shape)
        case Head(activation=None) as head, Tensor(term, shape) if not head.has_residual and shape == a.shape:
            if term is head.projection.source:
                return Tensor(replace(head, identity_residual=True), shape)
            if isinstance(term, Linear) and term.source is head.projection.source:
                return Tensor(replace(head, residual=term), shape)
    return None


def _is_receiver_side(score: Linear, shape: tuple[int, ...]) -> bool:
    return score.nodes > 1 and has_shape(shape, score.batch, score.nodes, 1)


def _is_sender_side(score: Linear, shape: tuple[int, ...]) -> bool:
    return score.nodes > 1 and has_shape(shape, score.batch, 1, score.nodes)


def _is_mask(mask: Input, score: Linear, shape: tuple[int, ...], scores_shape: tuple[int, ...]) -> bool:
    square = len(mask.shape) in (2, 3) and all(size in (None, score.nodes) for size in mask.shape[-2:])
    unmoved = 2 <= len(shape) <= min(3, len(scores_shape)) and min(shape[-2:]) > 1
    return square and unmoved and has_shape(scores_shape, score.batch, score.nodes, score.nodes)


# Merging heads


def _heads(values: tuple[Value, ...], merge: str) -> tuple[Head, ...]:
    """The heads of `values`, which may themselves be partial merges of the same kind."""
    heads: list[Head] = []
    for value in values:
        match value:
            case Tensor(Head() as head):
                heads.append(head)
            case Tensor(Layer(parts, kind)) if kind == merge:
                heads += parts
            case _:
                raise NotUnderstood
    first = heads[0].projection
    require(all(head.projection.source is first.source for head in heads), "merges heads of different inputs")
    require(all(head.projection.channels == first.channels for head in heads), "merges heads of different widths")
    require(len(set(heads)) == len(heads), "merges a head with itself")
    return tuple(heads)


def _common_shape(values: tuple[Value, ...]) -> tuple[int, ...]:
    shapes = {_tensor(value).shape for value in values}
    require(len(shapes) == 1)
    return shapes.pop()


def _add_n(node: Node, *values: Value) -> Tensor:
    return Tensor(Layer(_heads(values, "sum"), "sum"), _common_shape(values))


def _concat(node: Node, *values: Value) -> Tensor:
    parts, axis = values[:-1], values[-1]
    heads, shape = _heads(parts, ""), _common_shape(parts)
    last_axis = isinstance(axis, Number) and axis.value.item() in (-1, len(shape) - 1)
    require(last_axis and shape[-1] == heads[0].projection.channels, "joins heads on another axis than channels")
    return Tensor(Layer(heads, "concat"), (*shape[:-1], shape[-1] * len(heads)))


def _pack(node: Node, *values: Value) -> Tensor:
    require(node.attrs.get("axis", 0) == 0)
    return Tensor(Layer(_heads(values, ""), "stack"), (len(values), *_common_shape(values)))


def _mean(node: Node, x: Value, axes: Value) -> Tensor:
    match x, axes:
        case Tensor(Layer(heads, "stack"), shape), Number(axis) if axis.item() == 0 and shape[0] == len(heads):
            return Tensor(Layer(heads, "mean"), (1,) * node.attrs.get("keep_dims", False) + shape[1:])
    raise NotUnderstood


# Activations and the softmax


def _named_activation(node: Node, x: Value) -> Tensor:
    return _activate(_tensor(x), Activation(node.op.lower()))


def _leaky_relu(node: Node, x: Value) -> Tensor:
    return _leak(_tensor(x), node.attrs.get("alpha", 0.2))


def _maximum(node: Node, a: Value, b: Value) -> Tensor:
    """Before TensorFlow 1.13, a leaky ReLU is `max(slope * x, x)`."""
    for scaled, x in ((_tensor(a), _tensor(b)), (_tensor(b), _tensor(a))):
        match scaled.term:
            case Scaled(inner, slope, False, None) if inner.term is x.term and scaled.shape == x.shape:
                return _leak(x, slope)
    raise NotUnderstood


def _leak(x: Tensor, slope: float) -> Tensor:
    require(-math.inf < slope <= 1, "has a slope above 1, on which TensorFlow's versions disagree")
    shortest = float(str(np.float32(slope)))  # 0.2, not 0.20000000298.
    return _activate(x, Activation("leaky_relu", shortest))


def _activate(x: Tensor, activation: Activation) -> Tensor:
    match x.term:
        case Scores(slope=None, adjacency=adjacency) as scores if not adjacency or adjacency.indices:
            slope = 0.0 if activation.name == "relu" else activation.slope
            require(slope is not None, "activates the scores, which needs a leaky ReLU")
            return Tensor(replace(scores, slope=slope), x.shape)
        case Head(activation=None) as head:
            return Tensor(replace(head, activation=activation), x.shape)
        case Layer(heads, merge) if not any(head.activation for head in heads):
            require(merge == "concat" or len(heads) == 1, "activates heads after adding them up")
            activated = tuple(replace(head, activation=activation) for head in heads)
            return Tensor(Layer(activated, merge, activated_after_merge=True), x.shape)
    raise NotUnderstood


def _softmax(node: Node, x: Value) -> Tensor:
    scores, shape = _term(x, Scores), _tensor(x).shape
    require(scores.adjacency and not scores.adjacency.indices, "attends over all nodes, with no mask of edges")
    require(shape[-1] == scores.sender.nodes, "runs over another axis than the senders")
    return Tensor(Coefficients(scores), shape)


# The sparse variant. A sparse tensor is three inputs: indices, values and dense shape.


def _sparse_multiply(node: Node, indices: Value, values: Value, shape: Value, dense: Value) -> Tensor:
    score, dense_shape = _term(dense, Linear), _tensor(dense).shape
    is_receiver = _is_receiver_side(score, dense_shape)
    require(score.batch == 1 and score.channels == 1 and (is_receiver or _is_sender_side(score, dense_shape)))
    adjacency = Adjacency(_term(values, Input), _term(indices, Input))
    return Tensor(EndpointScore(score, is_receiver, adjacency), (SOME_EDGES,))


def _sparse_add(node: Node, *inputs: Value) -> tuple[Value, ...]:
    indices, a, shape, other_indices, b, _, threshold = inputs
    require(isinstance(threshold, Number) and threshold.value.item() == 0, "drops small scores")
    sender, receiver = sorted((_term(a, EndpointScore), _term(b, EndpointScore)), key=lambda e: e.is_receiver)
    require(receiver.is_receiver and not sender.is_receiver, "adds two scores of the same end of an edge")
    adjacency = receiver.adjacency
    require(adjacency == sender.adjacency)
    require(_term(indices, Input) is adjacency.indices and _term(other_indices, Input) is adjacency.indices)
    return indices, Tensor(Scores(receiver.score, sender.score, None, adjacency), (SOME_EDGES,)), shape


def _sparse_softmax(node: Node, indices: Value, values: Value, shape: Value) -> Tensor:
    scores = _term(values, Scores)
    _require_same_edges(scores, indices)
    return Tensor(Coefficients(scores), (SOME_EDGES,))


def _sparse_reorder(node: Node, indices: Value, values: Value, shape: Value) -> tuple[Value, ...]:
    """The other sparse ops need sorted indices, and on those this does nothing."""
    return indices, values


def _sparse_reshape(node: Node, indices: Value, shape: Value, new_shape: Value) -> tuple[Value, ...]:
    """The graph states the size of the fed matrix here. A square one keeps each entry's row and column."""
    sizes = new_shape.value.tolist() if isinstance(new_shape, Number) else []
    require(len(sizes) == 2 and sizes[0] == sizes[1])
    return indices, new_shape


def _sparse_matmul(node: Node, indices: Value, weights: Value, shape: Value, values: Value) -> Tensor:
    _require_untransposed(node)
    _require_same_edges(_term(weights, Coefficients).scores, indices)
    return Tensor(_pool(_tensor(weights), _tensor(values)), _tensor(values).shape)


def _require_same_edges(scores: Scores, indices: Value) -> None:
    require(scores.adjacency and scores.adjacency.indices is _term(indices, Input))


# `tf.cond(training, dropout, identity)`: both branches must be the same tensor, but for dropout.


def _switch(node: Node, x: Value, condition: Value) -> tuple[Value, ...]:
    return x, x


def _merge(node: Node, a: Value, b: Value) -> Tensor:
    a, b = _tensor(a), _tensor(b)
    require(a.term is b.term and a.shape == b.shape, "joins branches that differ in more than dropout")
    return a if a.dropout else b


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_ACTIVATION_OPS, _named_activation),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _matmul),
    **dict.fromkeys(("Add", "AddV2"), _add),
    **dict.fromkeys(("RealDiv", "Div"), scaling.divide),
    "AddN": _add_n,
    "BiasAdd": _bias_add,
    "Cast": scaling.cast,
    "ConcatV2": _concat,
    "Conv2D": _conv2d,
    "Floor": scaling.floor,
    "GreaterEqual": scaling.greater_equal,
    "LeakyRelu": _leaky_relu,
    "Maximum": _maximum,
    "Mean": _mean,
    "Merge": _merge,
    "Mul": scaling.multiply,
    "Pack": _pack,
    "RandomUniform": scaling.random_uniform,
    "SelectV2": scaling.select,
    "Softmax": _softmax,
    "SparseAdd": _sparse_add,
    "SparseDenseCwiseMul": _sparse_multiply,
    "SparseReorder": _sparse_reorder,
    "SparseReshape": _sparse_reshape,
    "SparseSoftmax": _sparse_softmax,
    "SparseTensorDenseMatMul": _sparse_matmul,
    "Switch": _switch,
}
