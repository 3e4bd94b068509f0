"""Checks of a conversion that need no TensorFlow: against the file's own op graph, or against saved outputs."""

import contextlib
import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchgat.convert.conversion import Remark
from torchgat.convert.ops.route import convert_ops
from torchgat.convert.raw_samples import sample_values
from torchgat.errors import FileError, InputError, TorchGATError, UnsupportedError
from torchgat.functional.overrides import overriding
from torchgat.limits import MAX_MADE_VALUES, OverLimit
from torchgat.models.allowance import Allowance
from torchgat.models.compare import TOLERANCE, largest_difference
from torchgat.models.control_flow import While
from torchgat.models.description import Input
from torchgat.models.interface import interface_of
from torchgat.models.large_numbers import large_number_trials
from torchgat.models.predict import predict
from torchgat.models.random_graphs import random_graph, with_small_integers
from torchgat.models.served import served_of
from torchgat.spec.served import Lengths
from torchgat.tfio.source import Source

HALF_PRECISION_TOLERANCE = 5e-2
_MAX_FIXED_ROWS = 1_000_000
_MAX_TOTAL = 1 << 29  # Values computed in one run.
_CALLS_PER_STEP = 200
RUN_ERRORS = (
    ArithmeticError,
    IndexError,
    InputError,
    RuntimeError,
)  # What a model raises on inputs that do not suit it.


class Disagreement(TorchGATError):
    """A converted model does not give TensorFlow's numbers."""


def prove_layers(model: torch.nn.Module, source: Source) -> str:
    """Compare `model` with the op graph of the Keras SavedModel that it came from. Returns a line for the user."""
    try:
        return _prove_layers(model, source)
    except UnsupportedError as error:
        return not_compared(error)


def _prove_layers(model: torch.nn.Module, source: Source) -> str:
    oracle = convert_ops(source)
    offered = oracle.offered
    assert offered is not None
    columns = [column for column in served_of(model).columns if not isinstance(column, Lengths)]
    ids = {key for column in columns for key in column.outputs}
    ours = {key: spec for key, spec in interface_of(model).inputs.items() if key not in ids}
    needed = {*ours, *(column.key for column in columns)}
    if not needed <= set(offered.inputs) or max(offered.fixed_sizes.values(), default=0) > _MAX_FIXED_ROWS:
        return "Not compared with the op graph: its signature takes other inputs, or only very large ones."
    inputs, samples = {}, {}
    for key, spec in offered.inputs.items():
        readers = [column for column in columns if column.key == key]
        if readers or spec.dtype == "string":
            samples[key] = sample_values(readers, spec.dtype == "string")
            inputs[key] = Input("int64", spec.shape, below=len(samples[key]))
        elif key in ours:  # Only the layers know how many rows an embedding has.
            inputs[key] = dataclasses.replace(spec, below=spec.below or ours[key].below)
        else:
            inputs[key] = spec
    differences: list[tuple[float, str]] = []
    for seed in range(3):
        graph: dict[str, Any] = random_graph(inputs, seed, size=4 + 2 * seed, fixed=offered.fixed_sizes)
        graph |= {key: values[graph[key].numpy()] for key, values in samples.items()}
        try:
            graph, expected = _on_suitable_integers(oracle.model, inputs, graph)
        except RUN_ERRORS as error:
            if differences:
                break  # The graphs grow, and a model that pads them has a limit.
            return f"Not compared with the op graph, which does not run on a random graph: {error}"
        try:
            found = trial(model, graph)
        except RUN_ERRORS as error:
            raise FileError(f"{source.path}: its layers do not run on the inputs that it declares: {error}") from error
        if len(found) != len(expected):
            return "Not compared with the op graph: its signature has other outputs."
        differences.append(_difference(found, expected))
    for large in large_number_trials(oracle.model, partial(predict, oracle.model), inputs, graph):
        try:
            differences.append(_difference(trial(model, large.graph), large.expected))
        except RUN_ERRORS as error:
            raise Disagreement(
                f"{source.path}: its op graph runs on large numbers, but not its layers: {error}"
            ) from error
    return verdict(max(differences), HALF_PRECISION_TOLERANCE if oracle.half_precision else TOLERANCE, source)


def _on_suitable_integers(
    oracle: torch.nn.Module, inputs: Mapping[str, Input], graph: dict[str, Tensor]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """A graph on which `oracle` runs, and its outputs. An integer may become an index, so 0 and 1 are tried too."""
    with contextlib.suppress(*RUN_ERRORS):
        return graph, trial(oracle, graph)
    graph = with_small_integers(inputs, graph)
    return graph, trial(oracle, graph)


def _difference(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> tuple[float, str]:
    """A signature may name the outputs otherwise than the config does. Each then has to equal one of ours."""
    if set(expected) <= set(found):
        return largest_difference(found, expected)
    nearest = []
    for key, value in expected.items():
        nearest.append(min(largest_difference({key: ours}, {key: value}) for ours in found.values()))
    return max(nearest)


def check_outputs(
    model: torch.nn.Module, graph: Mapping[str, Any], expected: Mapping[str, Tensor], tolerance: float
) -> str:
    """Compare `model` on `graph` with outputs that the user saved from TensorFlow."""
    found = predict(model, graph)
    if len(found) == len(expected) == 1:
        found = dict(zip(expected, found.values(), strict=True))
    if not expected or not set(expected) <= set(found):
        raise InputError(f"--check: expected arrays named {', '.join(found)}, found {', '.join(expected) or 'none'}")
    # TF1 models often carry a leading batch axis of 1.
    shaped = {key: value[0] if value.shape == (1, *found[key].shape) else value for key, value in expected.items()}
    for key, value in shaped.items():
        if value.shape != found[key].shape:
            raise Disagreement(
                f"--check: {key!r} has shape {list(found[key].shape)}, but TensorFlow's {list(value.shape)}"
            )
    difference, output = largest_difference(found, shaped)
    if difference > tolerance:
        raise Disagreement(
            f"--check: {output!r} differs from TensorFlow's by {difference:.2g}; at most {tolerance:g} is allowed"
        )
    return f"Largest difference from TensorFlow's saved outputs: {difference:.1e}."


def trial(model: torch.nn.Module, graph: Mapping[str, Any], total: int = _MAX_TOTAL) -> dict[str, Tensor]:
    """`predict`, but it raises an `UnsupportedError` where the file's ops might run for ever or fill memory."""
    parts = list(model.modules())
    if any(isinstance(part, While) for part in parts):
        raise OverLimit("it holds a loop, which need not end")
    weights = [tensor.numel() for tensor in model.state_dict().values()]
    steps = len(parts) + sum(len(part.graph.nodes) for part in parts if isinstance(part, torch.fx.GraphModule))
    allowance = Allowance(max([MAX_MADE_VALUES, *weights]), total + 4 * sum(weights), _CALLS_PER_STEP * steps)
    with allowance, overriding(backend="reference"):
        return predict(model, graph)


def not_compared(error: TorchGATError) -> str:
    return f"Not compared with the op graph: {' '.join(str(error).split())[:300]}"


def verdict(worst: tuple[float, str], tolerance: float, source: Source) -> str:
    difference, output = worst
    if difference > tolerance:
        raise Disagreement(
            f"{source.path}: on a random graph, the converted layers and the file's own op graph differ by "
            f"{difference:.2g} in {output!r}, and at most {tolerance:g} is allowed. The architecture does not tell the "
            'whole model, as when an activation of its own has a Keras name. Convert it with route="ops" (--route ops).'
        )
    return Remark(f"Largest difference from the file's op graph on random graphs: {difference:.1e}.")
