"""Which of a model's steps keep its rows apart, and which pass them along edges."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from torchgat import nn
from torchgat.models.build import Model
from torchgat.models.describe import declared_inputs
from torchgat.models.description import Description
from torchgat.models.functions import FUNCTIONS
from torchgat.spec.keys import PAIRS

# Each row of their result follows from the same row of their input.
_ROW_MODULES = (
    *(nn.Activation, nn.Bias, nn.Dense, nn.Dropout, nn.ItemDropout, nn.PReLU, nn.ReLU),
    *(torch.nn.Dropout, torch.nn.Identity, torch.nn.Linear),
)
_ROW_FUNCTIONS = ("add", "subtract", "multiply", "divide", "cast", "relu", "elu", "tanh", "ones_like")
_INPUT_FUNCTIONS = ("checked_input", "graph_input")
_CONVOLUTIONS = (nn.GAT, nn.GATConv, nn.GATv2Conv, nn.MultiHeadAttentionConv)
_CONV_ARGUMENTS = ("x", "edge_index", "edge_attr", "receiver_x")
_FUNCTION_NAMES = {function: name for name, function in FUNCTIONS.items()}

# In training, their statistics are those of all rows.
BATCH_NORMS = (torch.nn.BatchNorm1d, nn.BatchNormalization)


class Rows(NamedTuple):
    """What the first axis of a value counts, and how many axes it has."""

    name: str
    rank: int


class RowSteps:
    """The steps of `model` in its present mode, in their order and with the output last.

    A `GAT` is one step. Of a module that is neither that nor a model of steps, none are known.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.description = declared_inputs(model) or Description({})
        self.steps = _steps_of(model, self.description)
        calls = [step for step in self.steps if step.op == "call_module"]
        self._modules = {step: model.get_submodule(str(step.target)) for step in calls}
        self.rows: dict[fx.Node, Rows] = {}  # Of the steps that are understood.
        self.partial: set[fx.Node] = set()  # Those that can compute their first rows alone.
        for step in self.steps:
            found = self._whole_rows(step)
            if found is None:
                found = self._computed_rows(step)
                if found is not None:
                    self.partial.add(step)
            if found is not None:
                self.rows[step] = found

    @property
    def result(self) -> fx.Node | None:
        """The step that makes the output, if there is just one."""
        results = self.steps[-1].all_input_nodes if self.steps else []
        return results[0] if len(results) == 1 else None

    def module(self, step: fx.Node) -> torch.nn.Module | None:
        return self._modules.get(step)

    def apply(self, step: fx.Node, inputs: Mapping[str, Tensor], value_of: Callable[[fx.Node], Any]) -> Any:
        """The result of one step, in a call of the model with `inputs`."""
        if step.op == "placeholder":
            return dict(inputs) if self.description.takes_dict else inputs.get(str(step.target))
        if step.op == "get_attr":
            return getattr(self.model, str(step.target))
        function: Any = step.target if step.op == "call_function" else self.module(step)
        return function(*fx.node.map_arg(step.args, value_of), **fx.node.map_arg(step.kwargs, value_of))

    def is_convolution(self, step: fx.Node) -> bool:
        return type(self.module(step)) in _CONVOLUTIONS

    def _whole_rows(self, step: fx.Node) -> Rows | None:
        """The rows of a step that is always computed whole."""
        if function_name(step) == "log_degree":
            receivers = self.rows.get(step.all_input_nodes[1])
            return None if receivers is None else Rows(receivers.name, 2)
        key = input_key(step)
        if key is None:
            return None
        shape = self.description.inputs[key].shape
        return Rows(shape[0], len(shape)) if shape and isinstance(shape[0], str) else None

    def _computed_rows(self, step: fx.Node) -> Rows | None:
        module = self.module(step)
        if self.is_convolution(step):
            arguments = conv_arguments(step)
            taken = _CONV_ARGUMENTS[:3] if isinstance(module, nn.GAT) else _CONV_ARGUMENTS
            is_local = all(_is_row_wise(norm, 2) for norm in _norms_of(module)) and arguments.keys() <= set(taken)
            return self.rows.get(arguments.get("receiver_x", arguments["x"])) if is_local else None
        # Values with other rows or axes would be broadcast.
        found = {self.rows.get(value) for value in step.all_input_nodes}
        given = found.pop() if len(found) == 1 else None
        if given is None:
            return None
        if type(module) is nn.Embedding:
            return Rows(given.name, given.rank + 1)
        if given.rank < 2:
            return None
        if module is not None:
            return given if _is_row_wise(module, given.rank) else None
        joins_columns = function_name(step) == "concat" and step.args[1:] in ((-1,), (given.rank - 1,))
        return given if joins_columns or function_name(step) in _ROW_FUNCTIONS else None


def function_name(step: fx.Node) -> str | None:
    """Its name in `FUNCTIONS`, if the step calls one."""
    return _FUNCTION_NAMES.get(step.target) if callable(step.target) else None


def input_key(step: fx.Node) -> str | None:
    """The key of the input that the step gives, if it does. An op graph also checks the shapes of other tensors."""
    if function_name(step) not in _INPUT_FUNCTIONS or step.all_input_nodes[0].op != "placeholder":
        return None
    return str(step.args[1])


def gathers_at_pairs(step: fx.Node) -> bool:
    """Whether the step takes the rows of the sources, or of the targets, of the pairs that the model scores."""
    if function_name(step) != "gather" or len(step.args) != 2 or len(step.all_input_nodes) != 2:
        return False
    indices = step.all_input_nodes[1]
    if function_name(indices) == "select":
        indices = indices.all_input_nodes[0]
    return (input_key(indices) or "").partition("/")[0] == PAIRS


def conv_arguments(step: fx.Node) -> dict[str, Any]:
    arguments = dict(zip(_CONV_ARGUMENTS, step.args, strict=False)) | dict(step.kwargs)
    return {name: value for name, value in arguments.items() if value is not None}


def _norms_of(conv: Any) -> list[Any]:
    return [block.norm for block in conv.layers] if isinstance(conv, nn.GAT) else []


def _is_row_wise(module: torch.nn.Module, rank: int) -> bool:
    """For an input with `rank` axes. A normalisation over that many would take the rows in."""
    if isinstance(module, BATCH_NORMS):
        return not module.training and getattr(module, "track_running_stats", True)
    if isinstance(module, torch.nn.LayerNorm):
        return len(module.normalized_shape) < rank
    if isinstance(module, nn.LayerNormalization):
        return len(module.shape) < rank
    if isinstance(module, nn.Normalization):
        return module.mean.dim() < rank or (module.mean.dim() == rank and len(module.mean) == 1)
    if type(module) is torch.nn.Sequential:
        return all(_is_row_wise(part, rank) for part in module)
    return type(module) in _ROW_MODULES


def _steps_of(model: torch.nn.Module, description: Description) -> list[fx.Node]:
    if isinstance(model, Model):
        return list(model.graph.nodes)
    if type(model) is not nn.GAT:
        return []
    graph = fx.Graph()
    arguments: dict[str, Any] = {}
    for key in description.inputs.keys() & set(_CONV_ARGUMENTS):
        arguments[key] = graph.call_function(FUNCTIONS["checked_input"], (graph.placeholder(key), key, None))
    graph.output(graph.create_node("call_module", "", (), arguments, "model"))
    return list(graph.nodes)
