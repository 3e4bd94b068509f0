"""The products for large graphs, against their plain forms."""

from functools import partial

import pytest
import torch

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
