"""A convolution without attention."""

import torch
from torch import Tensor, nn

from torchgat.errors import InputError
from torchgat.functional import gather
from torchgat.functional.pooling import pool
from torchgat.nn.layer import Layer


class SimpleConv(Layer):
    """TF-GNN's SimpleConv: pool `message_fn(concat(edge feature, sender state, receiver state))` per receiver.

    Row 0 of `edge_index` holds the senders. `reduce_type` is as for `Pool`.
    """

    def __init__(self, message_fn: nn.Module, reduce_type: str = "sum", *, use_receiver_state: bool = True) -> None:
        super().__init__()
        self.message_fn, self.reduce_type, self.use_receiver_state = message_fn, reduce_type, use_receiver_state

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None, receiver_x: Tensor | None = None
    ) -> Tensor:
        if edge_index.dim() != 2 or edge_index.size(0) != 2:
            raise InputError(f"edge_index: expected shape [2, edges], found {list(edge_index.shape)}")
        own = x if receiver_x is None else receiver_x
        inputs = [gather(x, edge_index[0])]
        if edge_attr is not None:
            inputs.insert(0, edge_attr)
        if self.use_receiver_state:
            inputs.append(gather(own, edge_index[1]))
        return pool(self.message_fn(torch.cat(inputs, -1)), edge_index[1], own.size(0), self.reduce_type)
