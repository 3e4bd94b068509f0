"""Reading rows by index, as TensorFlow does."""

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional.indices import as_indices, check_indices


def gather(params: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0) -> Tensor:
    """`tf.gather`: replace `axis` of `params` by the axes of `indices`. Its gradient is a segment sum.

    The first `batch_dims` axes of both are matched up, not crossed; `axis` defaults to the one after them.
    Params [[1, 2], [3, 4]] with indices [1, 0] give [[3, 4], [1, 2]], or [2, 3] with `batch_dims=1`.
    """
    indices = as_indices(indices, "indices")
    batch = batch_dims + indices.dim() if batch_dims < 0 else batch_dims
    along = batch if axis is None else axis
    along = along + params.dim() if along < 0 else along
    shape, index_shape = list(params.shape), list(indices.shape)
    if not 0 <= batch <= along < params.dim() or shape[:batch] != index_shape[:batch]:
        raise InputError(
            f"gather: axis {along} and batch_dims {batch} do not fit params {shape} and indices {index_shape}"
        )
    check_indices(indices, shape[along], "indices")
    result_shape = shape[:along] + index_shape[batch:] + shape[along + 1 :]
    if batch == 0:
        return params.index_select(along, indices.flatten()).reshape(result_shape)
    picks = indices.unsqueeze(-1).flatten(batch)
    spread = index_shape[:batch] + [1] * (along - batch) + [picks.size(-1)] + [1] * (len(shape) - along - 1)
    shape[along] = picks.size(-1)
    return torch.gather(params, along, picks.reshape(spread).expand(shape)).reshape(result_shape)


def gather_nd(params: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """`tf.gather_nd`: the last axis of `indices` holds positions in the leading axes of `params`.

    Params [[1, 2], [3, 4]] with indices [[1, 0], [0, 0]] give [3, 1].
    """
    indices = as_indices(indices, "indices")
    shape = list(params.shape)
    if not 0 <= batch_dims < indices.dim() or shape[:batch_dims] != list(indices.shape[:batch_dims]):
        raise InputError(f"gather_nd: batch_dims {batch_dims} does not fit {shape} and {list(indices.shape)}")
    positions = flat_positions(indices, shape[batch_dims:])
    rows = params.unsqueeze(batch_dims).flatten(batch_dims, batch_dims + indices.size(-1))
    return gather(rows, positions, batch_dims, batch_dims)


def flat_positions(indices: Tensor, shape: list[int]) -> Tensor:
    """Positions [..., D] in the first D axes of `shape`, as row-major numbers [...]."""
    if indices.dim() == 0 or indices.size(-1) > len(shape):
        raise InputError(f"indices: shape {list(indices.shape)} does not address a tensor of shape {shape}")
    positions = indices.new_zeros(list(indices.shape[:-1]))
    for axis in range(indices.size(-1)):
        along = indices.select(indices.dim() - 1, axis)
        check_indices(along, shape[axis], "indices")
        positions = positions * shape[axis] + along
    return positions
