"""Export to TorchScript."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from torchgat.atomic import atomic_write
from torchgat.export.subject import exporting


def export_torchscript(model: torch.nn.Module, path: str | Path, example: Mapping[str, Any] | None = None) -> float:
    """Write `model` as TorchScript, which `torch.jit.load` and libtorch open without torchgat.

    The file is first run on a test graph, and is written only if it agrees with the model. Returns the largest
    difference. `example` is a graph to check on as well; a module of your own needs one to show its inputs.
    """
    with exporting(model, example, "TorchScript") as subject, atomic_write(path) as scratch:
        # Through a Python file, so that a full disk is an OSError.
        scratch.write_bytes(torch.jit.script(subject.model).save_to_buffer())
        with torch.no_grad():
            return subject.check(lambda tensors: subject.interface.call(torch.jit.load(scratch), tensors), path)
