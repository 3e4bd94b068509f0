"""Initial states for nodes that have an id, or nothing at all."""

import torch
from torch import Tensor

from torchgat.functional import gather
from torchgat.nn.initializers import Initializer
from torchgat.nn.layer import Layer, Regularizer


class Embedding(Layer):
    """Maps ids [...] below `input_dim` to rows [..., output_dim]."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        *,
        embeddings_initializer: Initializer = "random_uniform",
        embeddings_regularizer: Regularizer = None,
    ) -> None:
        super().__init__()
        self.weight = self._add_weight(
            "weight", [input_dim, output_dim], embeddings_initializer, embeddings_regularizer
        )

    def forward(self, ids: Tensor) -> Tensor:
        return gather(self.weight, ids)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


class EmptyState(Layer):
    """Rows of width 0. It is a module so that they follow the model's device and dtype."""

    row: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("row", torch.zeros(1, 0))

    def forward(self, num_rows: int) -> Tensor:
        return self.row.new_zeros([num_rows, 0])
