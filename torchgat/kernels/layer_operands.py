"""The arguments of a whole layer: those of attention, with inputs and weights for its query, key and value."""

from typing import NamedTuple

from torch import Tensor

from torchgat.kernels.operands import Options


class LayerTensors(NamedTuple):
    """Inputs are [rows, F] and weights [H * C, F]. Edge terms come as `edge_features` and the matrices for them.

    Without `receiver_x`, the receivers are the first rows of `x`. Without `value_weight`, the key is the value.
    """

    senders: Tensor
    receivers: Tensor
    x: Tensor
    receiver_x: Tensor | None
    query_weight: Tensor
    query_bias: Tensor | None
    key_weight: Tensor
    key_bias: Tensor | None
    value_weight: Tensor | None
    value_bias: Tensor | None
    score_weights: Tensor | None
    edge_key: Tensor | None
    edge_value: Tensor | None
    edge_features: Tensor | None


# All but the indices are floats, which have gradients.
FIRST_FLOAT = LayerTensors._fields.index("x")


class LayerSettings(NamedTuple):
    """With `scores_from_values`, as in the layer of 2018, a head's query and key are one number each: the product of
    its value with its row of a weight [H, C], plus a bias [H]. Only a small layer takes that.
    """

    num_receivers: int
    heads: int
    channels: int
    query_scale: float
    options: Options
    scores_from_values: bool = False
