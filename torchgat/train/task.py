"""What is learned: the loss, the metrics and the optimizer around a model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torchmetrics
from lightning.pytorch import LightningModule
from torch import Tensor

from torchgat.data.graphs import CONTEXT, READOUT, GraphData, select_graphs
from torchgat.errors import InputError, TorchGATError
from torchgat.models.describe import annotate, annotations_of, declared_inputs
from torchgat.models.interface import Interface, interface_of
from torchgat.models.layerwise import predict_layerwise
from torchgat.models.storage import CHECKPOINT_KEY, file_header
from torchgat.nn import regularization_loss
from torchgat.train.batches import Batch, Part
from torchgat.train.datamodule import GraphDataModule
from torchgat.train.feeding import LABELS, PREPROCESSING, model_inputs
from torchgat.train.heads import LABEL_SCALE
from torchgat.train.objectives import OBJECTIVES, ClassWeights, Objective, RawOutputs, class_weights
from torchgat.train.outputs import GRAPHS, main_output, probe_output


class GraphTask(LightningModule):
    """Predicting the labels of a data module with `model`, which errors call `source`. It is trained in place.

    With `embeds`, the model's output is passed on as it is.
    """

    objective: Objective

    def __init__(
        self,
        model: torch.nn.Module,
        learning_rate: float = 0.005,
        weight_decay: float = 0.0,
        source: str = "model",
        class_weights: ClassWeights = None,
        embeds: bool = False,
    ) -> None:
        super().__init__()
        for name, value in (("learning_rate", learning_rate), ("weight_decay", weight_decay)):
            if not 0 <= value < math.inf:
                raise InputError(f"model.{name}: expected a finite number from 0, found {value}")
        self.model, self.source, self.class_weights, self.embeds = model, source, class_weights, embeds
        self.optimizer_options: dict[str, Any] = {"lr": learning_rate, "weight_decay": weight_decay}
        self.metrics = torch.nn.ModuleDict()
        self.is_layerwise = False
        self._seed = int(torch.randint(2**31, ()))
        self._header: dict[str, str] | None = None
        self._interface: Interface | None = None
        self._idle: list[Tensor] = []

    def setup(self, stage: str) -> None:
        data: GraphDataModule = self.trainer.datamodule  # type: ignore[attr-defined]
        if data.fan_out is not None and data.piece == CONTEXT and data.graphs.labels is not None:
            raise InputError(f"data.fan_out: samples around labelled nodes, but {data.name} labels whole graphs")
        if stage != "predict":
            data.split({"fit": "train", "validate": "val"}.get(stage, stage))
        self._check_inputs(data)
        data.piece = self._labelled_piece(data)
        self.objective = self._objective(data, training=stage == "fit")
        self.is_layerwise = stage != "fit" and data.fan_out is not None and GRAPHS not in self.output.rows
        if stage != "predict":
            for split in ("train", "val", "test"):
                metrics = {"loss": torchmetrics.MeanMetric(nan_strategy="disable"), **self.objective.metrics()}
                self.metrics.update({f"{split}_{name}": metric for name, metric in metrics.items()})
        if stage == "fit":
            self._prepare_training(data)

    def teardown(self, stage: str) -> None:
        for weight in self._idle:
            weight.requires_grad_(True)
        self._idle = []

    def inputs_of(self, graphs: GraphData) -> dict[str, Tensor]:
        return model_inputs(self.model, graphs)

    def forward(self, part: Part) -> Tensor:
        """The scores [R, K] of the rows that count."""
        output = main_output(self._call(part.inputs))
        if part.roots is not None and self._scores_every_node:
            output = output[part.roots]
        if len(output) != part.num_rows:
            raise InputError(f"{self.source}: expected {part.num_rows} rows of output, found {len(output)}")
        output = output[part.rows.to(output.device)].to(self.device, torch.promote_types(output.dtype, torch.float32))
        if not self._wants_logits:
            return output
        # A second softmax or sigmoid would flatten the loss and the probabilities.
        if self.output.squashed_by == "softmax":
            output = output.clamp(min=torch.finfo(output.dtype).tiny).log()
        elif self.output.squashed_by == "sigmoid":
            output = output.logit(torch.finfo(output.dtype).eps)
        binary = output.size(1) == 1 and len(self.objective.names) == 2
        return torch.cat([torch.zeros_like(output), output], 1) if binary else output

    def epoch_seed(self, *more: int) -> int:
        """All that is random in an epoch follows from this, so a resumed run needs no device's random state."""
        return int(np.random.SeedSequence([self._seed, self.current_epoch, *more]).generate_state(1)[0])

    def on_fit_start(self) -> None:
        self._seed = self.trainer.strategy.broadcast(self._seed)

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(self.epoch_seed(1 + self.global_rank))

    def on_train_start(self) -> None:
        self.train()  # A loaded model is in eval mode, and Lightning would leave its dropout off.
        for module in self.model.modules():
            learns = [weight.requires_grad for weight in module.parameters(recurse=False)]
            if learns and not any(learns) and any(True for _ in module.buffers(recurse=False)):
                module.eval()  # A frozen batch normalisation keeps its statistics too.

    def training_step(self, batch: Batch) -> Tensor:
        return self._score(batch, "train")

    def validation_step(self, batch: Batch) -> None:
        self._score(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self._score(batch, "test")

    def predict_step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        scores = self(batch.part)
        if self._anywhere(not scores.isfinite().all()):
            raise TorchGATError(f"{self.source}: its output holds NaN or infinity")
        return batch.part.positions, scores

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self._trainable, **self.optimizer_options)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = self._header = self._header or file_header(self.model)
        checkpoint["seed"] = self._seed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._seed = checkpoint.get("seed", self._seed)
        # Otherwise the stored rate would silently win over one given for the resumed run.
        for optimizer in checkpoint.get("optimizer_states", []):
            for group in optimizer["param_groups"]:
                group.update(self.optimizer_options)

    def _score(self, batch: Batch, split: str) -> Tensor:
        assert batch.labels is not None
        scores = self(batch.part)
        losses = self.objective.losses(scores, batch.labels, training=split == "train")
        penalty = regularization_loss(self.model) if split == "train" else 0.0
        loss = losses.sum() * batch.weight + penalty
        if self._anywhere(not loss.isfinite()):
            value = "not finite in another process" if loss.isfinite() else loss.item()
            advice = "try a lower model.learning_rate" if self.global_step else "check the features and the weights"
            when = f" in epoch {self.current_epoch}" if self.trainer.state.fn == "fit" else ""
            raise TorchGATError(f"{self.source}: {split}_loss is {value}{when}; {advice}")
        compared = self.objective.compared(scores.detach(), batch.labels)
        for name, metric in self.metrics.items():
            if name.startswith(split):
                assert isinstance(metric, torchmetrics.Metric)
                if len(scores):
                    metric.update(*([(losses + penalty).detach()] if name.endswith("loss") else compared))
                self.log(
                    name,
                    metric,
                    batch_size=len(scores),
                    on_step=False,
                    on_epoch=True,
                    metric_attribute=f"metrics.{name}",
                )
        return loss

    def _anywhere(self, failed: bool) -> bool:
        """So that all processes stop together, each with the reason."""
        return self.trainer.strategy.reduce_boolean_decision(failed, all=False)

    def _call(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if self.is_layerwise:
            return predict_layerwise(self.model, inputs)
        # Not in `setup`, after which the trainer's precision may change the model's dtype.
        self._interface = self._interface or interface_of(self.model, inputs)
        return self._interface.call(self.model, self._interface.prepare(inputs))

    def _check_inputs(self, data: GraphDataModule) -> None:
        inputs = self.inputs_of(data.graphs if data.graphs.num_graphs == 1 else select_graphs(data.graphs, [0]))
        try:
            interface, self._interface = interface_of(self.model, inputs), None
            x = interface.inputs.get("x")
            if x and x.shape and "x" in inputs and isinstance(x.shape[-1], int) and x.shape[-1] != inputs["x"].size(-1):
                raise InputError(f"it takes {x.shape[-1]} features per node, the data has {inputs['x'].size(-1)}")
            if data.fan_out is None:  # Else this might copy features that are too large for memory.
                interface.prepare(inputs)
            self.output = probe_output(self.model, interface)
        except TorchGATError as error:
            raise self._misfit(data, str(error)) from error

    def _labelled_piece(self, data: GraphDataModule) -> str:
        """The piece of the data that the model is to score."""
        graphs, rows = data.graphs, self.output.rows
        nodes = [piece for piece in graphs.node_pieces if piece != READOUT and rows & {piece, "nodes"}]
        self._scores_every_node = bool(nodes)
        if GRAPHS in rows:  # With fan_out it is a model of roots, which is given a subgraph for each node.
            pieces = [CONTEXT] if data.fan_out is None else graphs.node_pieces
        elif nodes:
            pieces = [CONTEXT] * (graphs.root in nodes) + nodes
        elif READOUT in graphs.node_pieces:
            pieces = [CONTEXT] * bool((graphs.tensors[f"{READOUT}/#size"] == 1).all()) + [READOUT]
        else:  # Its inputs do not say; each batch checks the count.
            pieces = [data.piece] if data.piece else []
        if data.piece in pieces:
            return data.piece
        if not pieces:
            raise self._misfit(data, "its output has a row for neither each node nor each graph")
        if graphs.labels is None:
            return pieces[0]
        found, wanted = (piece.replace(CONTEXT, GRAPHS) for piece in (" or ".join(pieces), data.piece))
        advice = "to train it on sampled roots, set data.fan_out" if GRAPHS in rows else "see model.new_head"
        raise self._misfit(data, f"it scores {found}, but the labels are those of {wanted}; {advice}")

    def _objective(self, data: GraphDataModule, training: bool) -> Objective:
        width, self._wants_logits = self.output.width, False
        if self.embeds or data.kind is None:
            return RawOutputs("embedding" if self.embeds else "output", width)
        binary = data.kind == "multiclass" and width == 1
        names = data.label_names or [str(number) for number in range(2 if binary else width)]
        if len(names) != (2 if binary else width):
            what = "classes" if data.kind == "multiclass" else "labels"
            raise self._misfit(data, f"it scores {width} {what}, the data has {len(names)}; see model.new_head")
        if data.kind == "multiclass" and len(names) < 2:
            raise InputError(f"{data.name}: has only one class")
        self._wants_logits = data.kind != "regression"
        weights = None
        if training and data.graphs.labels is not None:
            weights = class_weights(self.class_weights, data.graphs.labels, data.split("train"))
        if data.kind == "regression" and (scale := annotations_of(self.model).get(LABEL_SCALE)):
            weights = 1 / torch.tensor(scale)
        return OBJECTIVES[data.kind](names, weights)

    def _prepare_training(self, data: GraphDataModule) -> None:
        trainable = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        if not trainable.keys() - self.output.unused:
            raise InputError(f"{self.source}: has no trainable weights")
        self._trainable = list(trainable.values())
        if declared_inputs(self.model) is not None:
            annotate(self.model, **{PREPROCESSING: data.preprocessing, LABELS: data.label_names})
            self._header = file_header(self.model)
        if self.trainer.world_size > 1:  # DDP would wait for the gradient of a weight that the output does not use.
            self._idle = [trainable[name].requires_grad_(False) for name in self.output.unused if name in trainable]

    def _misfit(self, data: GraphDataModule, reason: str) -> InputError:
        return InputError(f"{self.source} does not fit {data.name}: {reason}")
