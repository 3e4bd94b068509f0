"""The arguments of a whole hidden layer, which `functional/fused_block.py` describes."""

from typing import NamedTuple

from torch import Tensor

from torchgat.kernels.operands import Options


class BlockTensors(NamedTuple):
    """`x` is [N, F]. Each weight is [H * C, the width of what it projects], but `score_weights` [H, C]."""

    x: Tensor
    own_weight: Tensor
    own_bias: Tensor
    query_weight: Tensor
    query_bias: Tensor
    key_weight: Tensor
    key_bias: Tensor
    score_weights: Tensor
    edge_weight: Tensor | None
    degree_weight: Tensor | None

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return [
            (self.own_weight, self.own_bias),
            (self.query_weight, self.query_bias),
            (self.key_weight, self.key_bias),
        ]


class BlockEdges(NamedTuple):
    """Senders and receivers [2, E], and features [E, F] that need no gradient."""

    ends: Tensor
    features: Tensor | None


class BlockSettings(NamedTuple):
    """`options` are those of the attention. Without a `seed`, nothing of `x` is dropped."""

    options: Options
    dropout: float
    seed: Tensor | None
