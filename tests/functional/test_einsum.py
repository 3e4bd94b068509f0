import pytest
import torch

from torchgat import TorchGATError
from torchgat.functional import einsum


def test_attention_logits_by_hand():
    features, kernel = torch.tensor([[[1.0, 2.0], [3.0, 4.0]]]), torch.tensor([[1.0, 10.0], [100.0, 1000.0]])
    assert einsum("...ik,ki->...i", features, kernel).tolist() == [[201.0, 4030.0]]


def test_gradients():
    operands = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 2, 3), (3, 2))]
    assert torch.autograd.gradcheck(lambda a, b: einsum("...ik,ki->...i", a, b), operands)


@pytest.mark.parametrize(
    ("equation", "shapes", "cause"),
    [("...ik,ki->...i", [(3, 2, 4), (1, 2)], "'k' stands for both 4 and 1"), ("...i->i", [(3, 2)], "ellipsis")],
)
def test_what_tensorflow_refuses_is_not_broadcast(equation, shapes, cause):
    with pytest.raises(TorchGATError, match=cause):
        einsum(equation, *map(torch.ones, shapes))


def test_a_misfit_shows_the_shapes():
    with pytest.raises(TorchGATError, match=r"\[\[2, 3\], \[4, 5\]\]"):
        einsum("ab,bc->ac", torch.ones(2, 3), torch.ones(4, 5))
