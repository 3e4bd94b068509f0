"""Capturing a model with `torch.export`, its node, edge and graph counts left open."""

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shape_config

from torchgat.export.subject import Subject


class _Positional(torch.nn.Module):
    """The model with one argument per input and one result per output, as ONNX has them."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.model, self.interface = subject.model, subject.interface

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.interface.call(self.model, dict(zip(self.interface.inputs, tensors, strict=True))).values())


def capture_positional(subject: Subject) -> ExportedProgram:
    fixed = subject.interface.fixed_sizes
    open_axes = tuple(
        {axis: Dim.DYNAMIC for axis, size in enumerate(spec.shape or ()) if isinstance(size, str) and size not in fixed}
        for spec in subject.interface.inputs.values()
    )
    # Otherwise sizes 0 and 1 would be special cases that the captured graph does not cover.
    with shape_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        return torch.export.export(
            _Positional(subject).eval(),
            tuple(subject.sample.values()),
            dynamic_shapes=(open_axes,),
            prefer_deferred_runtime_asserts_over_guards=True,
        )
