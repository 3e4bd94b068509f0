"""A ReLU that an in-place op may follow, as it may follow the kernels' own."""

import torch
from torch import Tensor

from torchgat.functional.indices import is_eager


def rectified(x: Tensor) -> Tensor:
    """torch's ReLU keeps its result for backward. `threshold` has the same values and slopes, and keeps its input."""
    if not torch.jit.is_scripting() and x.requires_grad and is_eager():
        return torch.threshold(x, 0.0, 0.0)
    return x.relu()
