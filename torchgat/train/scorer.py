"""Calling a model on a task's data. It needs no trainer, so training and plain prediction share it."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from torchgat.data.graphs import GraphData, as_arguments, ragged_inputs, select_graphs
from torchgat.data.pairs import Pairs
from torchgat.errors import InputError, TorchGATError
from torchgat.models.blocks import FusedBlocks
from torchgat.models.describe import declared_inputs
from torchgat.models.first_rows import FirstRows
from torchgat.models.heads import label_spread
from torchgat.models.interface import Interface, interface_of
from torchgat.models.layerwise import predict_layerwise
from torchgat.models.outputs import Output, main_output, probe_output, unused_weights
from torchgat.models.receptive_field import hops_of, receptive_field
from torchgat.models.recipes import recipe_of
from torchgat.train.batches import Part
from torchgat.train.objectives import OBJECTIVES, Objective, RawOutputs, TwoClasses
from torchgat.train.tasks import Task

Threshold = float | Literal["f1"] | None


def model_inputs(model: torch.nn.Module, graphs: GraphData, pairs: Pairs | None = None) -> dict[str, Tensor]:
    """The inputs that `model` declares or, if `graphs` lack one of them, all that they have, for the error to list."""
    offered = graphs.tensors if graphs.schema.arguments is None else as_arguments(graphs)
    if pairs is not None:
        offered = offered | pairs.inputs(flat=graphs.schema.arguments is None)
    declared = declared_inputs(model)
    tensors = graphs.tensors | offered | ragged_inputs(graphs)
    if declared is None or not declared.inputs or not declared.inputs.keys() <= tensors.keys():
        return offered
    return {key: tensors[key] for key in declared.inputs}


def as_logits(scores: Tensor, output: Output, num_names: int) -> Tensor:
    """A second softmax or sigmoid would flatten the loss and the probabilities."""
    if output.squashed_by == "softmax":
        scores = scores.clamp(min=torch.finfo(scores.dtype).tiny).log()
    elif output.squashed_by == "sigmoid":
        scores = scores.logit(torch.finfo(scores.dtype).eps)
    if scores.size(1) == 1 and num_names == 2:  # One logit stands for two classes.
        return torch.cat([torch.zeros_like(scores), scores], 1)
    return scores


@dataclass(frozen=True)
class _Feed:
    """What a model is called with, and which rows of its output stand for the rows of a `Part.scope`."""

    inputs: dict[str, Tensor]
    num_rows: int
    scope: Tensor
    rows: Tensor


class Scorer:
    """Gives the scores of `model`, which errors call `title`, for parts of the data of `task`.

    With `embeds`, the model's output is passed on as it is.
    """

    def __init__(self, task: Task, model: torch.nn.Module, title: str, embeds: bool = False) -> None:
        self.task = task
        self.model = model
        self.title = title
        self.embeds = embeds
        try:
            self.interface = self._checked_interface()
            self.output = self._probe()
            task.check_output(self.output)
            self.objective = self._objective(embeds)
        except TorchGATError as error:
            raise InputError(f"{title} does not fit {task.data.name}: {error}") from error
        if isinstance(self.objective, TwoClasses):
            self.objective.threshold = recipe_of(model).target.threshold
        self._final_interface: Interface | None = None
        self._first_rows = FirstRows(model)
        self._blocks: FusedBlocks | None = None
        self._feeds: dict[int, _Feed] = {}

    def choose_threshold(self, choice: Threshold, is_fitting: bool = False) -> None:
        """Apply `model.threshold`. Outside of training, None and f1 keep the one that the model carries."""
        objective = self.objective
        if choice not in (None, "f1") and not 0 <= float(choice) <= 1:
            raise InputError(f"model.threshold: expected f1, or a probability from 0 to 1, found {choice}")
        if not isinstance(objective, TwoClasses):
            if choice is not None and not self.embeds:
                raise InputError("model.threshold: is for labels of exactly two classes")
            return
        if is_fitting:
            objective.threshold = None  # A stored one suited the weights as they were.
            objective.seeks_threshold = choice == "f1"
        if choice is not None and choice != "f1":
            objective.threshold = choice
        elif choice == "f1" and not is_fitting and objective.threshold is None:
            raise InputError(f"model.threshold: f1 is for fit, and {self.title} was trained without it; give a number")

    def scores(self, part: Part) -> Tensor:
        """[R, K] for the rows of `part` that count: logits, or values for regression."""
        outputs, num_rows, rows = self._call(part)
        output = self.task.rows_of(main_output(outputs), part, self.output)
        if len(output) != num_rows:
            raise InputError(f"{self.title}: expected {num_rows} rows of output, found {len(output)}")
        output = output.index_select(0, rows.to(output.device))
        output = output.to(self.device, torch.promote_types(output.dtype, torch.float32))
        return as_logits(output, self.output, len(self.objective.names)) if self.objective.takes_logits else output

    def _call(self, part: Part) -> tuple[dict[str, Tensor], int, Tensor]:
        """The model's outputs, how many rows these should make, and those of them that count."""
        num_rows, rows = part.num_rows, part.rows
        if part.is_layerwise:
            outputs = predict_layerwise(self.model, model_inputs(self.model, part.graphs))
        elif part.first_rows is not None and self._first_rows.is_cheaper:
            num_rows = part.first_rows
            outputs = self._first_rows(self._prepared(model_inputs(self.model, part.graphs)), num_rows)
        elif part.scope is None:
            outputs = self._whole(self._prepared(model_inputs(self.model, part.graphs)))
        else:
            feed = self._feed(part, part.scope)
            outputs = self._whole(feed.inputs)
            num_rows, rows = feed.num_rows, feed.rows[torch.searchsorted(feed.scope, rows)]
        return outputs, num_rows, rows

    def _whole(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        # Found at the first step, since a trainer may replace modules after the setup.
        self._blocks = self._blocks or FusedBlocks(self.model)
        return self._blocks(inputs) if self._blocks.suits(inputs) else self.interface.call(self.model, inputs)

    def unused_weights(self) -> list[torch.nn.Parameter]:
        """The trainable weights that do not affect the loss."""
        return unused_weights(self.model, self.interface)

    @property
    def device(self) -> torch.device:
        return next((weight.device for weight in self.model.parameters()), torch.device("cpu"))

    def _feed(self, part: Part, scope: Tensor) -> _Feed:
        """Every step of a split has the same graph, so it is narrowed, checked and moved once."""
        if id(scope) not in self._feeds:
            inputs, num_rows, rows = model_inputs(self.model, part.graphs), part.num_rows, scope
            hops = hops_of(self.model)
            if hops is not None:
                inputs, rows = receptive_field(inputs, scope, hops)
                num_rows = len(inputs["x"])
            self._feeds[id(scope)] = _Feed(self._prepared(inputs), num_rows, scope, rows)
        return self._feeds[id(scope)]

    def _prepared(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        # Found at the first step, since a trainer's precision changes the model's dtype after the setup.
        self._final_interface = self._final_interface or interface_of(self.model, inputs)
        device = self.device
        return {key: tensor.to(device) for key, tensor in self._final_interface.prepare(inputs).items()}

    def _probe(self) -> Output:
        return probe_output(self.model, self.interface)

    def _checked_interface(self) -> Interface:
        graphs = self.task.data.sample
        if graphs.num_graphs > 1:
            graphs = select_graphs(dataclasses.replace(graphs, labels=None), [0])
        inputs = model_inputs(self.model, graphs, self.task.no_pairs)
        interface = interface_of(self.model, inputs)
        if "x" in interface.inputs and "x" in inputs:
            taken, found = (interface.inputs["x"].shape or ["any"])[-1], inputs["x"].size(-1)
            if isinstance(taken, int) and taken != found:
                raise InputError(f"it takes {taken} features per node, the data has {found}")
        if self.task.data.config.fan_out is None:  # Else this might copy features that are too large for memory.
            interface.prepare(inputs)
        return interface

    def _objective(self, embeds: bool) -> Objective:
        target, width = self.task.data.recipe.target, self.output.width
        if embeds or target.kind is None:
            return RawOutputs("embedding" if embeds else "output", width)
        count = 2 if target.kind == "multiclass" and width == 1 else width
        names = target.names or tuple(map(str, range(count)))
        if target.kind == "multiclass" and len(names) < 2:
            raise InputError("the data has only one class")
        if len(names) != count:
            what = "classes" if target.kind == "multiclass" else "labels"
            raise InputError(f"it scores {width} {what}, the data has {len(names)}; see model.new_head")
        spread = label_spread(self.model) if target.kind == "regression" else None
        return OBJECTIVES[target.kind](names, None if spread is None else 1 / spread)
