"""Where a run starts: reading data for a trained model or a new one, and then making the model to train."""

import dataclasses
import fnmatch
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from torchgat import nn
from torchgat.data.config import DataConfig
from torchgat.data.dataset import Dataset
from torchgat.data.expectation import Expectation
from torchgat.data.heads import main_head
from torchgat.data.sources.base import Source
from torchgat.errors import InputError, TorchGATError
from torchgat.models import heads
from torchgat.models.describe import annotate, annotations_of, declared_inputs
from torchgat.models.outputs import Output, probe_output
from torchgat.models.program import Program, Value
from torchgat.models.receptive_field import gathers_at_source
from torchgat.models.recipes import recipe_of
from torchgat.models.rewrite.graph_call import has_own_inputs, with_graph_call
from torchgat.models.served import run_labels
from torchgat.models.zoo import new_body
from torchgat.spec.reading import as_names
from torchgat.spec.recipe import Recipe, Target
from torchgat.train.config import ModelConfig
from torchgat.train.served import with_heads_in_use
from torchgat.train.tasks import Task, task_of


@dataclass(frozen=True)
class Start:
    """The `model` that exists already, if any, and what may change about it."""

    model: torch.nn.Module | None = None
    title: str = "the model"
    new_head: bool = False  # It is to learn other labels.
    is_fine_tuned: bool = False  # It is to be trained anew, so its graph may be prepared otherwise than before.
    notes: tuple[str, ...] = ()

    def taking_graphs(self, inputs: Mapping[str, str] | None = None) -> "Start":
        """With the call of a graph model, if the model is an op graph that has inputs of its own."""
        if self.model is None or not has_own_inputs(self.model):
            if inputs:
                raise InputError("model.inputs: needs a model.init_from that takes the inputs of an op graph")
            return self
        model, forms = with_graph_call(self.model, inputs or {}, "--model.inputs")
        fed = ", ".join(f"{key} as {form}" for key, form in forms.items())
        return dataclasses.replace(self, model=model, notes=(f"The graph is fed to {self.title}: {fed}",))

    def read(self, config: DataConfig, with_labels: bool = True) -> Task:
        """The data of `config` as this model takes it, and where in it the labels are."""
        data = self.dataset(config, with_labels)
        return task_of(data, None if data.recipe.served.heads else self._output)

    def dataset(
        self, config: DataConfig, with_labels: bool, source: Callable[[DataConfig, Recipe], Source] | None = None
    ) -> Dataset:
        if with_labels and config.ids is not None:
            raise InputError("data.ids: is for predict; training and scoring take the rows of the data's splits")
        expected = self._expectation(config)
        return Dataset(config, expected, with_labels, source and source(config, expected.recipe))

    def model_for(self, task: Task, config: ModelConfig) -> torch.nn.Module:
        """The model to train or score: this one, perhaps frozen in part or with a new head, or else a new one."""
        if self.model is None:
            if config.new_head or config.freeze:
                raise InputError(f"model.{'new_head' if config.new_head else 'freeze'}: needs model.init_from")
            return _new_model(task, config)
        _freeze(self.model, as_names(config.freeze), self.title)
        if self.new_head:
            return _with_new_head(self.model, task, config)
        return self.model

    @cached_property
    def _output(self) -> Output | None:
        """None for a model that does not declare its inputs, or cannot run on made-up ones. Scoring will tell."""
        if self.model is None or not self._inputs:
            return None
        try:
            return probe_output(self.model)
        except TorchGATError:
            return None

    @property
    def _inputs(self) -> frozenset[str]:
        declared = None if self.model is None else declared_inputs(self.model)
        return frozenset(declared.inputs if declared else ())

    def _expectation(self, config: DataConfig) -> Expectation:
        if self.model is None:
            return Expectation()
        recipe = recipe_of(self.model)
        if recipe.receiver_tag is None:
            recipe = recipe.replace(receiver_tag="source" if gathers_at_source(self.model) else "target")
        if self.new_head:
            recipe = recipe.replace(target=Target())
        if self.is_fine_tuned:
            for edit in ("undirected", "normalize_features", "add_self_loops"):
                if getattr(config, edit) is not None:
                    recipe = recipe.replace(edits=recipe.edits.replace(**{edit: None}))
        recipe, label_fault = with_heads_in_use(recipe, config, self.new_head)
        width = None
        if recipe.served.heads:
            main = main_head(recipe.served.heads)
            width = None if main is None else main.width
            return Expectation(recipe, False, self._inputs, width, run_labels, label_fault)
        if not self.new_head and not recipe.target.names and self._output is not None:
            width = self._output.width
        return Expectation(recipe, is_new=False, inputs=self._inputs, width=width, label_fault=label_fault)


def _new_model(task: Task, config: ModelConfig) -> torch.nn.Module:
    data = task.data
    task.split("train")
    is_left_open = config.edge_features is None
    config = config.filled_for(data.config)
    if is_left_open and not config.edge_features and any(map(data.sample.features, data.sample.ends)):
        warnings.warn(
            f"{data.name}: the edges' features are not used, as this config is from when model.conv gat took none. "
            "Set model.edge_features to true to use them",
            stacklevel=2,
        )
    _check_hops(data.config.sampled_hops, config.depth)
    body = new_body(data.sample.schema, config, data.recipe)
    try:
        scores = task.head(body, config.pooling)
    except TypeError as error:
        if config.conv_options is None:
            raise
        raise InputError(f"model.conv_options: {error}") from error
    return body.build(_in_label_units(body.program, scores, task))


def _with_new_head(model: torch.nn.Module, task: Task, config: ModelConfig) -> torch.nn.Module:
    task.split("train")
    output = probe_output(model)
    program, scores = heads.with_new_last_layer(model, output.width, task.width)
    result = _in_label_units(program, task.read_out(program, scores, output, config.pooling), task)
    kept = {key: fact for key, fact in annotations_of(model).items() if key == "graph"}
    call = program.module_call(result)
    if isinstance(model, nn.GAT) and result == scores and call is not None:  # It stays a plain GAT.
        annotate(call[1], **kept)
        return call[1]
    return program.build(result, kept)


def _in_label_units(program: Program, scores: Value, task: Task) -> Value:
    if task.labels.kind != "regression":
        return scores
    return heads.in_label_units(program, scores, task.labels.values[task.split("train")])


def _freeze(model: torch.nn.Module, patterns: Sequence[str], title: str) -> None:
    """Keep training off the weights that each pattern matches, by their own name or that of a layer around them."""
    weights = dict(model.named_parameters())
    for pattern in patterns:
        names = [name for name in weights if any(fnmatch.fnmatchcase(name, each) for each in (pattern, f"{pattern}.*"))]
        if not names:
            layers = dict.fromkeys(name.rpartition(".")[0] or name for name in weights)
            raise InputError(f"model.freeze: nothing in {title} matches {pattern!r}; it has {', '.join(layers)}")
        for name in names:
            weights[name].requires_grad_(False)


def _check_hops(hops: int | None, layers: int) -> None:
    """With fewer hops, the first layers would meet neighbours in `test` that they never had in training."""
    if hops is not None and hops < layers:
        raise InputError(f"data.fan_out: expected a hop for each of model.num_layers {layers}, found {hops}")
