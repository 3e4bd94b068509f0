import math

import pytest
import torch

from torchgat import TorchGATError
from torchgat.nn import Activation, Dense, EinsumDense


def test_einsum_dense_by_hand():
    layer = EinsumDense("...ik,ki->...i", (2, 2), 2, bias_axes="i", activation="relu")
    layer.load_state_dict({"kernel": torch.tensor([[1.0, -1.0], [10.0, -1.0]]), "bias": torch.tensor([0.5, 1.0])})
    assert layer(torch.tensor([[[1.0, 2.0], [3.0, 4.0]]])).tolist() == [[21.5, 0.0]]


@pytest.mark.parametrize(
    ("equation", "inputs", "outputs", "bias_axes", "kernel", "bias", "result"),
    [
        ("ab,bc->ac", 4, 3, "c", (4, 3), (3,), (3,)),
        ("abc,cde->abde", (5, 4), (None, 2, 3), "d", (4, 2, 3), (2, 1), (5, 2, 3)),
        ("...x,xy->...y", (5, 4), 3, "y", (4, 3), (3,), (5, 3)),
        ("ab...,bc->ac...", (4, 5), 3, "c", (4, 3), (3, 1), (3, 5)),
    ],
)
def test_einsum_dense_has_keras_shapes(equation, inputs, outputs, bias_axes, kernel, bias, result):
    layer = EinsumDense(equation, inputs, outputs, bias_axes=bias_axes)
    assert (layer.kernel.shape, layer.bias.shape) == (kernel, bias)
    x = torch.ones(7, *torch.atleast_1d(torch.tensor(inputs)))
    assert torch.jit.script(layer)(x).shape == (7, *result)


def test_einsum_dense_does_not_broadcast_a_wrong_width():
    with pytest.raises(TorchGATError, match="x: expected size 4"):
        EinsumDense("ab,bc->ac", 4, 3)(torch.ones(2, 1))


def test_width_zero_gives_the_bias():
    assert Dense(0, 2, bias_initializer="ones")(torch.ones(3, 0)).tolist() == [[1.0, 1.0]] * 3


@pytest.mark.parametrize(
    ("name", "variance"), [("glorot_uniform", 2 / 500), ("he_normal", 2 / 400), ("lecun_uniform", 1 / 400)]
)
def test_initializers_use_keras_fans(name, variance):
    assert Dense(400, 100, kernel_initializer=name).weight.var().item() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize(
    ("name", "expected"), [("leaky_relu", -0.2), ("hard_sigmoid", 0.3), ("gelu", -0.5 * math.erfc(0.5**0.5))]
)
def test_activations_have_keras_constants(name, expected):
    assert Activation(name)(torch.tensor(-1.0)).item() == pytest.approx(expected)
