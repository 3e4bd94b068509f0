import numpy as np
import pytest
import torch

from torchgat import TorchGATError
from torchgat.functional import gather

PARAMS = torch.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("indices", [1, [], [1, 1, 0], [[0, 1], [1, 1]]])
def test_any_axis_and_index_rank(axis, indices):
    indices = torch.tensor(indices, dtype=torch.int32)
    np.testing.assert_array_equal(gather(PARAMS, indices, axis), np.take(PARAMS.numpy(), indices.numpy(), axis))


@pytest.mark.parametrize("axis", [None, 1, 2])
@pytest.mark.parametrize("shape", [(2,), (2, 5), (2, 2, 3)])
def test_batch_dims_pair_up_the_first_axis(axis, shape):
    indices = torch.randint(3, shape)
    expected = np.stack([np.take(p, i, (axis or 1) - 1) for p, i in zip(PARAMS.numpy(), indices.numpy(), strict=True)])
    np.testing.assert_array_equal(gather(PARAMS, indices, axis, batch_dims=1), expected)


@pytest.mark.parametrize("batch_dims", [0, 1])
def test_gradients(batch_dims):
    indices = torch.tensor([[2, 2], [0, 1]])
    assert torch.autograd.gradcheck(lambda p: gather(p, indices, 1, batch_dims), PARAMS.double().requires_grad_())


@pytest.mark.parametrize(("index", "axis", "cause"), [(2, 0, "index 2"), (-1, 0, "index -1"), (0, 3, "axis 3")])
def test_bad_arguments_are_refused(index, axis, cause):
    with pytest.raises(TorchGATError, match=cause):
        gather(PARAMS, torch.tensor([index]), axis)
