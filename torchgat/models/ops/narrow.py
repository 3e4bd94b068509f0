"""The product of many narrow rows with a small matrix, at which torch's BLAS is several times slower than ours."""

import torch
from torch import Tensor

from torchgat.functional.indices import is_eager
from torchgat.functional.projection import linear


def narrow_product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows [R, I] @ matrix [I, O] + bias [O]."""
    if not torch.jit.is_scripting() and is_eager():
        return linear(rows, matrix.t(), bias)
    product = rows @ matrix
    return product if bias is None else product + bias
