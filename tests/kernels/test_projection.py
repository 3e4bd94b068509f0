"""The products for large graphs, against their plain forms."""

from functools import partial
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchgat.functional import dense
from torchgat.functional.projection import head_dots, linear


def with_gradients(function, inputs):
    output = function(*inputs)
    output = torch.stack(output) if isinstance(output, tuple) else output
    return output, torch.autograd.grad(output.sin().mean(), inputs)


@pytest.mark.parametrize("shapes", [[(9000, 3), (128, 3)], [(9000, 3), (128, 3), (128,)]])
def test_a_large_linear_map(shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    torch.testing.assert_close(with_gradients(linear, inputs), with_gradients(torch.nn.functional.linear, inputs))
    with torch.autocast("cpu"):
        assert linear(*inputs).dtype == torch.bfloat16


@given(st.integers(512, 900), st.integers(1, 150), st.integers(1, 128), st.booleans(), st.integers(1, 3))
def test_the_dense_kernel_on_any_sizes(rows, inputs, outputs, has_bias, threads):
    torch.manual_seed(rows)
    tensors = [torch.randn(inputs, rows).T, torch.randn(outputs, inputs) / inputs, torch.randn(outputs)]
    tensors = [tensor.requires_grad_() for tensor in tensors[: 2 + has_bias]]
    with mock.patch.object(torch, "get_num_threads", lambda: threads):
        found = with_gradients(lambda x, weight, bias=None: dense.fused_linear(x, weight, bias), tensors)
    torch.testing.assert_close(found, with_gradients(torch.nn.functional.linear, tensors))


@pytest.mark.parametrize("wanted", [[0], [1], [2], [0, 2], [1, 2]])
def test_the_dense_kernel_with_some_frozen_tensors(wanted):
    tensors = [torch.randn(shape) for shape in [(600, 5), (7, 5), (7,)]]
    leaves = [tensors[place].requires_grad_() for place in wanted]
    outputs = dense.fused_linear(*tensors), torch.nn.functional.linear(*tensors)
    torch.testing.assert_close(*(torch.autograd.grad(output.sin().mean(), leaves) for output in outputs))


def test_a_second_derivative_through_the_dense_kernel():
    def second(function):
        first = torch.autograd.grad(function(*tensors).sin().mean(), tensors, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), tensors)

    tensors = [torch.randn(shape, requires_grad=True) for shape in [(600, 5), (7, 5), (7,)]]
    torch.testing.assert_close(second(dense.fused_linear), second(torch.nn.functional.linear))


def test_the_dense_kernel_keeps_nan_and_infinity_to_their_rows():
    x, weight = torch.randn(601, 5), torch.randn(7, 5)
    x[3, 1], x[600, 4] = torch.inf, torch.nan
    torch.testing.assert_close(dense.fused_linear(x, weight, None), x @ weight.T, equal_nan=True)


def test_head_dots_of_many_nodes():
    def plain(values, *weights):
        return tuple(torch.einsum("nhc,hc->nh", values, weight) for weight in weights)

    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2000, 3, 5), (3, 5), (3, 5)]]
    torch.testing.assert_close(with_gradients(head_dots, inputs), with_gradients(plain, inputs))


def test_head_dots_from_a_narrow_input():
    def dots(x, weight, first, second, folded):
        return head_dots(linear(x, weight).view(-1, 3, 5), first, second, *((x, weight) if folded else ()))

    inputs = [(torch.randn(shape) / 2).requires_grad_() for shape in [(2000, 4), (15, 4), (3, 5), (3, 5)]]
    torch.testing.assert_close(*(with_gradients(partial(dots, folded=folded), inputs) for folded in (True, False)))
