"""Export to ONNX."""

import dataclasses
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx_ir
import onnxruntime
import torch

from torchgat.atomic import atomic_write
from torchgat.errors import UnsupportedError
from torchgat.export.capture import capture_positional
from torchgat.export.portable import DECOMPOSITIONS
from torchgat.export.subject import Subject, Tensors, exporting, refuse_state_and_control_flow

# The first with a maximum in ScatterElements.
OPSET = 18


def export_onnx(model: torch.nn.Module, path: str | Path, example: Mapping[str, Any] | None = None) -> float:
    """Write `model` as ONNX with open node, edge and graph counts.

    The file is first run in onnxruntime on a graph of another size, and is written only if it agrees with
    PyTorch. Returns the largest difference. `example` is a graph to check on as well; a module of your own
    needs one to show its inputs.
    """
    refuse_state_and_control_flow(model, "ONNX")
    with exporting(model, example, "ONNX") as subject, atomic_write(path) as scratch:
        outputs = list(subject.run(subject.sample))
        program = _translate(subject, outputs)
        _refuse_unsafe_nodes(program.model)
        program.save(scratch)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(scratch, options, providers=["CPUExecutionProvider"])

        def run_file(tensors: Tensors) -> Tensors:
            arrays = session.run(None, {key: tensor.detach().numpy() for key, tensor in tensors.items()})
            return dict(zip(outputs, map(torch.as_tensor, arrays), strict=True))

        return subject.check(run_file, path)


def _translate(subject: Subject, outputs: list[str]) -> torch.onnx.ONNXProgram:
    inputs = subject.interface.inputs
    program = torch.onnx.export(
        capture_positional(subject).run_decompositions(DECOMPOSITIONS),
        input_names=list(inputs),
        # A graph that passes through the model has the same keys on both sides, and ONNX names are unique.
        output_names=[f"output/{key}" if key in inputs else key for key in outputs],
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model = program.model
    _name_open_sizes(model, subject)
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this installation.
    model.graph.metadata_props.clear()
    model.producer_name, model.producer_version = "torchgat", version("torchgat")
    model.metadata_props["torchgat_version"] = version("torchgat")
    model.metadata_props["inputs"] = json.dumps({key: dataclasses.asdict(spec) for key, spec in inputs.items()})
    return program


def _name_open_sizes(model: onnx_ir.Model, subject: Subject) -> None:
    names = {}
    for value, spec in zip(model.graph.inputs, subject.interface.inputs.values(), strict=True):
        for found, size in zip(value.shape or (), spec.shape or (), strict=True):
            if isinstance(size, str):
                names[str(found)] = size
    values = [*model.graph.inputs, *(value for node in model.graph.all_nodes() for value in node.outputs)]
    for value in values:
        if value.shape is not None:
            value.shape = onnx_ir.Shape(
                [size if isinstance(size, int) else names.get(str(size)) for size in value.shape]
            )


def _refuse_unsafe_nodes(model: onnx_ir.Model) -> None:
    for node in model.graph.all_nodes():
        if node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none":
            raise UnsupportedError(
                "the model accumulates with index_add or index_put, which onnxruntime gets wrong on several threads; "
                "use torchgat.functional.segment_sum"
            )
