"""The parts of a 2018 GAT. They compare by identity: equal parts are the same tensor in TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass

from torchgat.models.rewrite.steps import Node


class NotUnderstood(Exception):
    """Why a graph is no 2018 GAT. With a `step`, the reason is a sentence about that step, without its subject."""

    def __init__(self, reason: str, step: Node | None = None) -> None:
        super().__init__(reason)
        self.step = step


def require(condition: object, reason: str, step: Node | None = None) -> None:
    if not condition:
        raise NotUnderstood(reason, step)


@dataclass(frozen=True, eq=False)
class Dropout:
    rate: float  # 0 if it is fed.
    fed: bool


@dataclass(frozen=True)
class Activation:
    name: str
    slope: float | None = None

    def __str__(self) -> str:
        return self.name if self.slope is None else f"{self.name}({self.slope:g})"


@dataclass(frozen=True, eq=False)
class Linear:
    """`product + bias`, where the step `product` multiplies each node's row of `source` by `kernel`."""

    product: Node
    source: Node
    kernel: Node
    bias: Node | None = None

    @property
    def in_channels(self) -> int:
        return self.product.args[0].samples[0].size(-1)

    @property
    def channels(self) -> int:
        return self.product.samples[0].size(-1)


@dataclass(frozen=True, eq=False)
class Head:
    """`activation(attention over projection + bias + residual)`. `receiver` and `sender` score an edge's ends."""

    earlier: Layer | None  # The layer that it reads, or None for the features.
    projection: Linear
    receiver: Linear
    sender: Linear
    negative_slope: float
    dropouts: dict[str, Dropout | None]  # By the names of `GATConv`'s options.
    bias: Node | None = None
    residual: Linear | None = None
    identity_residual: bool = False
    activation: Activation | None = None

    def weights(self) -> dict[str, Node]:
        """The variables, by the name of the `GATConv` parameter of which each is this head's part."""
        weights = {
            "weight": self.projection.kernel,
            "receiver_attention": self.receiver.kernel,
            "receiver_bias": self.receiver.bias,
            "sender_attention": self.sender.kernel,
            "sender_bias": self.sender.bias,
            "bias": self.bias,
            "residual_weight": self.residual.kernel if self.residual else None,
            "residual_bias": self.residual.bias if self.residual else None,
        }
        return {name: variable for name, variable in weights.items() if variable}


@dataclass(frozen=True, eq=False)
class Layer:
    """Heads that read the same input."""

    heads: tuple[Head, ...]
    merge: str  # "concat" or "mean"; or "sum" or "stack", on the way to a mean.


def layers_up_to(last: Layer) -> list[Layer]:
    layers = [last]
    while layers[-1].heads[0].earlier is not None:
        layers.append(layers[-1].heads[0].earlier)
    return layers[::-1]
