"""Dropout of whole rows."""

from torch import Tensor, nn

from torchgat.nn.layer import Layer, check_rates


class ItemDropout(Layer):
    """Drops each node's or edge's whole feature with probability `p`."""

    def __init__(self, p: float) -> None:
        super().__init__()
        check_rates(p=p)
        self.p = float(p)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return x * nn.functional.dropout(x.new_ones([x.size(0)] + [1] * (x.dim() - 1)), self.p)
