import pytest
import torch

from torchgat import TorchGATError
from torchgat import functional as F

REF, INDICES, UPDATES = torch.tensor([1.0, 8.0, 3.0]), torch.tensor([1, 0, 1]), torch.tensor([2.0, 5.0, 4.0])
EXPECTED = {
    F.scatter_add: [6, 14, 3],
    F.scatter_sub: [-4, 2, 3],
    F.scatter_mul: [5, 64, 3],
    F.scatter_div: [0.2, 1, 3],
    F.scatter_min: [1, 2, 3],
    F.scatter_max: [5, 8, 3],
    F.scatter_update: [5, 4, 3],
}
ND = [F.scatter_nd_add, F.scatter_nd_sub, F.scatter_nd_update]


@pytest.mark.parametrize("op", EXPECTED)
def test_by_hand(op):
    ref = REF.clone()
    for function in (op, torch.jit.script(op)):
        assert function(ref, INDICES, UPDATES).tolist() == pytest.approx(EXPECTED[op])
    assert torch.equal(ref, REF)


def test_a_scalar_update_and_indices_of_any_shape():
    assert F.scatter_add(torch.zeros(3, 2), [[0, 2], [2, 2]], 1.5).tolist() == [[1.5, 1.5], [0, 0], [4.5, 4.5]]


def test_integers_divide_towards_zero():
    assert F.scatter_div(torch.tensor([-7]), [0, 0], torch.tensor([2, 2])).tolist() == [-1]


def test_positions_address_rows_or_cells():
    grid = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert F.gather_nd(grid, [[1, 0], [0, 0]]).tolist() == [3, 1]
    assert F.gather_nd(grid, [[1]]).tolist() == [[3, 4]]
    assert F.gather_nd(grid, [[1], [0]], batch_dims=1).tolist() == [2, 3]
    assert F.scatter_nd([[2], [0], [2]], torch.tensor([1.0, 2.0, 4.0]), [3]).tolist() == [2, 0, 5]
    assert [op(grid, [[1, 0]], torch.tensor([10.0]))[1, 0].item() for op in ND] == [13, -7, 10]


@pytest.mark.parametrize("op", [*EXPECTED, *ND])
def test_gradients(op):
    indices = torch.tensor([2, 0, 1] if "update" in op.__name__ else [2, 0, 2])
    tensors = [torch.rand(rows, 2, dtype=torch.float64).add(0.5).requires_grad_() for rows in (4, 3)]
    assert torch.autograd.gradcheck(lambda ref, rows: op(ref, indices[:, None] if op in ND else indices, rows), tensors)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: F.scatter_add(REF, [3], torch.ones(1)), "index 3 is out of range"),
        (lambda: F.scatter_max(REF, [-1], torch.ones(1)), "index -1 is out of range"),
        (lambda: F.scatter_add(REF, [0, 1], torch.ones(1)), r"expected a scalar or shape \[2\]"),
        (lambda: F.gather_nd(torch.ones(2, 2), [[0, 2]]), "index 2 is out of range"),
        (lambda: F.scatter_nd_add(REF, [[0, 0]], torch.ones(1)), "does not address"),
    ],
)
def test_bad_arguments_are_refused(call, cause):
    with pytest.raises(TorchGATError, match=cause):
        call()
