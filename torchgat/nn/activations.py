"""Keras's activations, with Keras's constants where torch's differ."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchgat.functional.relu import rectified
from torchgat.kernels.torch_internals import has_hooks
from torchgat.nn.initializers import Initializer
from torchgat.nn.layer import Layer, Regularizer, check_choice

ACTIVATIONS = (
    *("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "gelu_tanh", "swish", "silu", "mish"),
    *("sigmoid", "hard_sigmoid", "tanh", "softplus", "softsign", "exponential", "softmax", "log_softmax"),
    "hard_sigmoid_6",
)


class Activation(Layer):
    """An activation by its Keras name.

    `alpha` is the slope of "leaky_relu" (0.2, where torch has 0.01) or the scale of "elu" (1).
    "hard_sigmoid" is `clip(0.2 x + 0.5, 0, 1)`, and "hard_sigmoid_6" is Keras 3's, with a slope of 1/6.
    "gelu" is exact, and "softmax" runs over the last axis.
    """

    __constants__ = ("name", "alpha")

    def __init__(self, name: str, alpha: float | None = None) -> None:
        super().__init__()
        check_choice("activation", name, ACTIVATIONS)
        self.name = name
        self.alpha = float({"leaky_relu": 0.2, "elu": 1.0}.get(name, 0.0) if alpha is None else alpha)

    def forward(self, x: Tensor) -> Tensor:
        if self.name == "linear":
            pass
        elif self.name == "relu":
            x = rectified(x)
        elif self.name == "relu6":
            x = F.relu6(x)
        elif self.name == "leaky_relu":
            x = F.leaky_relu(x, self.alpha)
        elif self.name == "elu":
            x = F.elu(x, self.alpha)
        elif self.name == "selu":
            x = selu(x)
        elif self.name == "gelu":
            x = F.gelu(x)
        elif self.name == "gelu_tanh":
            x = F.gelu(x, approximate="tanh")
        elif self.name == "swish" or self.name == "silu":
            x = F.silu(x)
        elif self.name == "mish":
            x = x * torch.tanh(F.softplus(x))
        elif self.name == "sigmoid":
            x = torch.sigmoid(x)
        elif self.name == "hard_sigmoid":
            x = (0.2 * x + 0.5).clamp(0.0, 1.0)
        elif self.name == "hard_sigmoid_6":
            x = (x / 6 + 0.5).clamp(0.0, 1.0)
        elif self.name == "tanh":
            x = torch.tanh(x)
        elif self.name == "softplus":
            x = F.softplus(x)
        elif self.name == "softsign":
            x = F.softsign(x)
        elif self.name == "exponential":
            x = torch.exp(x)
        elif self.name == "softmax":
            x = x.softmax(x.dim() - 1)
        elif self.name == "log_softmax":
            x = x.log_softmax(x.dim() - 1)
        return x

    def extra_repr(self) -> str:
        return f"{self.name}, alpha={self.alpha:g}" if self.alpha else self.name


class ReLU(Layer):
    """Keras's ReLU layer: `x` up to `max_value` above `threshold`, and `negative_slope * (x - threshold)` below."""

    def __init__(self, max_value: float | None = None, negative_slope: float = 0.0, threshold: float = 0.0) -> None:
        super().__init__()
        self.max_value = None if max_value is None else float(max_value)
        self.negative_slope, self.threshold = float(negative_slope), float(threshold)

    def forward(self, x: Tensor) -> Tensor:
        above = x if self.max_value is None else x.clamp(0.0, self.max_value)
        return torch.where(x > self.threshold, above, self.negative_slope * (x - self.threshold))


class PReLU(Layer):
    """A leaky ReLU with learned slopes of `shape`, which broadcasts against the last axes."""

    def __init__(
        self, shape: Sequence[int], alpha_initializer: Initializer = "zeros", alpha_regularizer: Regularizer = None
    ) -> None:
        super().__init__()
        self.alpha = self._add_weight("alpha", list(shape), alpha_initializer, alpha_regularizer)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x) - self.alpha * F.relu(-x)


def selu(x: Tensor) -> Tensor:
    """At 0 it has the slope of the positive side, as in TensorFlow. torch takes the other."""
    return torch.where(x < 0, F.selu(x), 1.0507009873554805 * x)


def as_activation(activation: str | nn.Module | None) -> nn.Module:
    return activation if isinstance(activation, nn.Module) else Activation(activation or "linear")


def leaky_slope(activation: nn.Module) -> float | None:
    """The slope below zero, if `activation` is of the family that the fused kernels compute."""
    if isinstance(activation, Activation):
        return {"linear": 1.0, "relu": 0.0, "leaky_relu": activation.alpha}.get(activation.name)
    return activation.negative_slope if isinstance(activation, nn.LeakyReLU) else None


def is_plain(activation: nn.Module | None, name: str) -> bool:
    """Whether calling `activation` is the named function and no more, so that another op may do its work."""
    return type(activation) is Activation and activation.name == name and not has_hooks(activation)
