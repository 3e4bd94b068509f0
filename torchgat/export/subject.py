"""What every export shares: the model as it is captured, sample inputs, and the check of the written file."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError, TorchGATError, UnsupportedError
from torchgat.models.compare import TOLERANCE, largest_difference
from torchgat.models.interface import Interface, interface_of
from torchgat.models.predict import evaluating
from torchgat.models.random_graphs import random_graph

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Subject:
    """A model in eval mode on the CPU. It is captured on `sample` and checked on `probes`, of other sizes."""

    model: torch.nn.Module
    interface: Interface
    sample: Tensors
    probes: list[Tensors]

    def run(self, tensors: Tensors) -> Tensors:
        # A model with state must meet the exported file in the state that the file holds.
        state = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        with torch.no_grad():
            outputs = {key: value.clone() for key, value in self.interface.call(self.model, tensors).items()}
            for buffer, before in state:
                buffer.copy_(before)
        return outputs

    def check(self, run_file: Callable[[Tensors], Tensors], path: str | Path) -> float:
        """The largest difference between the file and PyTorch, which must be within tolerance."""
        difference, output = max(largest_difference(run_file(probe), self.run(probe)) for probe in self.probes)
        if difference > TOLERANCE:
            raise UnsupportedError(
                f"{path} was not written: its {output!r} differs from PyTorch's by {difference:.2g} "
                f"on a test graph, and at most {TOLERANCE:g} is allowed"
            )
        return difference


@contextmanager
def exporting(model: torch.nn.Module, example: Mapping[str, Any] | None, target: str) -> Iterator[Subject]:
    """Prepare `model` without changing it, keep the exporters quiet, and give their failures one type."""
    interface_of(model, example)  # Refuses what is no model, before anything is asked of it.
    if spoiled := [name for name, weight in model.named_parameters() if weight.isnan().any()]:
        raise InputError(f"the model's {spoiled[0]} holds NaN, so an export could not be checked")
    if any(t.device.type != "cpu" or t.dtype in (torch.float16, torch.bfloat16) for t in model.parameters()):
        model = copy.deepcopy(model).to("cpu", torch.float32)
    interface = interface_of(model, example)
    probes = [random_graph(interface.inputs, seed=1, size=11)]
    if example is not None:
        probes.append({key: tensor.cpu() for key, tensor in interface.prepare(example).items()})
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with evaluating(model), warnings.catch_warnings(action="ignore"):
            yield Subject(model, interface, random_graph(interface.inputs, num_graphs=4), probes)
    except TorchGATError:
        raise
    except Exception as error:  # The exporters and runtimes have no common error type.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = " ".join(str(cause).split())[:400]
        raise UnsupportedError(f"the model cannot be exported to {target}: {summary}") from error
    finally:
        logging.disable(level)
