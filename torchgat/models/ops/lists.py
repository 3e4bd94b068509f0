"""TensorFlow's tensor lists, as `tf.map_fn` and `TensorArray` use them: one tensor, with the items stacked."""

import torch
from torch import Tensor

from torchgat.errors import InputError


def reserve_list(length: int, like: Tensor) -> Tensor:
    """The items' shape is known only once one is set. Until then, a rank that no list has marks the list."""
    return like.new_zeros([length] + [0] * 12)


def set_list_item(items: Tensor, index: int, item: Tensor) -> Tensor:
    if items.dim() == 13:
        items = item.new_zeros([items.size(0)] + list(item.shape))
    if not 0 <= index < items.size(0):
        raise InputError(f"a tensor list of {items.size(0)} has no item {index}")
    return torch.cat([items[:index], item.unsqueeze(0), items[index + 1 :]])


def stack_list(items: Tensor, item_shape: list[int]) -> Tensor:
    if items.dim() == 13:
        return items.new_zeros([items.size(0)] + [max(size, 0) for size in item_shape])
    return items
