"""A model with its loss, metrics and optimizer, for Lightning."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
import torch
import torchmetrics
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import EMAWeightAveraging
from torch import Tensor

from torchgat.errors import InputError, TorchGATError
from torchgat.models.describe import declared_inputs
from torchgat.models.recipes import attach_recipe, recipe_of
from torchgat.models.storage import CHECKPOINT_KEY, file_header
from torchgat.models.zoo.standard import counts_edges
from torchgat.nn.layer import has_regularizers, regularization_loss
from torchgat.nn.normalization import synchronize_batch_normalization
from torchgat.spec.keys import SPLITS
from torchgat.train.batches import Batch, Batches, Part
from torchgat.train.config import ModelConfig
from torchgat.train.datamodule import GraphDataModule, TaskDataModule
from torchgat.train.flags import section_config
from torchgat.train.metrics import Deferred
from torchgat.train.objectives import Objective, TwoClasses, class_weights
from torchgat.train.pair_scorer import scorer_of
from torchgat.train.schedule import Plateau, Schedule
from torchgat.train.scorer import Scorer
from torchgat.train.several_heads import SeveralHeads
from torchgat.train.unfinished_epoch import UnfinishedEpoch, is_in_mid_epoch, settle_counters

_SPLIT_OF_STAGE = {"fit": "train", "validate": "val", "test": "test"}


class TaskModule(LightningModule):
    """Trains `model` in place, or scores it, on the task of the trainer's data module. Errors call it `title`.

    With `embeds`, predicting passes the model's output on as it is.
    """

    scorer: Scorer
    objective: Objective

    def __init__(self, model: torch.nn.Module, config: ModelConfig, title: str, embeds: bool = False) -> None:
        super().__init__()
        for name, value in (("learning_rate", config.learning_rate), ("weight_decay", config.weight_decay)):
            if not 0 <= value < math.inf:
                raise InputError(f"model.{name}: expected a finite number from 0, found {value}")
        if config.weight_averaging is not None and not 0 <= config.weight_averaging < 1:
            raise InputError(
                f"model.weight_averaging: expected null or a factor from 0 to below 1, found {config.weight_averaging}"
            )
        self.schedule = Schedule(config)
        self.model = model
        self.config = config
        self.title = title
        self.embeds = embeds
        self.metrics = torch.nn.ModuleDict()
        self._seed = int(torch.randint(2**31, ()))
        self._header: dict[str, str] | None = None
        self._idle: list[Tensor] = []
        self._unfinished: UnfinishedEpoch | None = None  # Of the checkpoint that is being resumed.
        self._unlogged: set[str] = set()  # The splits whose metrics Lightning has yet to be told of in this pass.

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning notes the name of each hook here, sixty times a step, and torch would look each over for weights.
        if isinstance(value, str | None) and name in vars(self):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, TaskDataModule):
            raise InputError(
                "datamodule: expected a torchgat.GraphDataModule, as in trainer.fit(module, datamodule=data)"
            )
        if stage in _SPLIT_OF_STAGE:
            data.task.split(_SPLIT_OF_STAGE[stage])
        if data.start.model is not self.model:
            self._check_preparation(data)
        # Lightning does this later, but the unit of a regression's loss is read from the model as it will be stored.
        self.trainer.precision_plugin.convert_module(self.model)
        self.scorer = scorer_of(data.task, self.model, self.title, self.embeds)
        self.objective = self.scorer.objective
        self._adapt_objective(is_fitting=stage == "fit")
        if stage in _SPLIT_OF_STAGE:
            for split in SPLITS:
                metrics = {"loss": torchmetrics.MeanMetric(nan_strategy="disable"), **self.objective.metrics()}
                if split == "train":
                    metrics = {name: metrics[name] for name in metrics if name not in self.objective.held_out_metrics}
                self.metrics.update({f"{split}_{name}": Deferred(metric) for name, metric in metrics.items()})
        if stage == "fit":
            self._prepare_training()

    def teardown(self, stage: str) -> None:
        for weight in self._idle:
            weight.requires_grad_(True)
        self._idle = []

    def forward(self, part: Part) -> Tensor:
        """The scores [R, K] of the rows that count."""
        return self.scorer.scores(part)

    def to(self, *args: Any, **kwargs: Any) -> "TaskModule":
        """A trainer's half precision is for the model alone. In it, a metric could not count past a few hundred."""
        if kwargs.get("dtype") in (torch.float16, torch.bfloat16):
            self.model.to(kwargs.pop("dtype"))
        return super().to(*args, **kwargs)

    def metric_names(self, split: str) -> list[str]:
        return [name for name in self.metrics if name.startswith(f"{split}_")]

    def on_fit_start(self) -> None:
        self._seed = self.trainer.strategy.broadcast(self._seed)

    def on_train_start(self) -> None:
        self.train()  # A loaded model is in eval mode, and Lightning would leave its dropout off.
        for module in self.model.modules():
            learns = [weight.requires_grad for weight in module.parameters(recurse=False)]
            has_statistics = next(module.buffers(recurse=False), None) is not None
            if learns and not any(learns) and has_statistics:
                module.eval()  # A frozen batch normalisation keeps its statistics too.
        unfinished, self._unfinished = self._unfinished, None
        if unfinished is not None:  # Lightning does not start such an epoch again.
            self._go_on_with(unfinished)

    def on_train_epoch_start(self) -> None:
        self._start_epoch(first_step=0)

    def _go_on_with(self, unfinished: UnfinishedEpoch) -> None:
        batches = self.trainer.train_dataloader
        has_other_steps = isinstance(batches, Batches) and batches.has_other_steps
        if not has_other_steps and unfinished.steps < self.trainer.num_training_batches:
            self._start_epoch(unfinished.steps)
            unfinished.restore(self.trainer, self._metrics_of("train"))
            return
        if self.trainer.is_global_zero:
            warnings.warn(
                f"epoch {self.current_epoch} was stopped after {unfinished.steps:,} steps, but the data is now cut "
                "into other steps, so that epoch starts again",
                stacklevel=2,
            )
        self.trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()
        self._start_epoch(first_step=0)

    def _start_epoch(self, first_step: int) -> None:
        self._unlogged.add("train")
        torch.manual_seed(self._epoch_seed(1 + self.global_rank))
        if isinstance(self.trainer.train_dataloader, Batches):
            self.trainer.train_dataloader.shuffle(self._epoch_seed(), first_step)
        if not self.schedule.is_constant:
            for group in self.trainer.optimizers[0].param_groups:
                group["lr"] = self.schedule.rate(self.current_epoch, self.trainer.max_epochs)

    def on_train_epoch_end(self) -> None:
        if self.config.schedule != "plateau" or is_in_mid_epoch(self.trainer):
            return
        if not self.trainer.enable_validation:
            self.schedule.plateau.observe(float(self.trainer.callback_metrics["train_loss"]))
        self.schedule.plateau.end_epoch()

    def on_validation_end(self) -> None:
        if self.trainer.state.fn != "fit" or self.trainer.sanity_checking:
            return
        if self.config.schedule == "plateau":
            self.schedule.plateau.observe(float(self.trainer.callback_metrics["val_loss"]))
        if self.config.threshold == "f1":
            self.keep_threshold(float(self.trainer.callback_metrics["val_threshold"]))

    def keep_threshold(self, threshold: float | None) -> None:
        """Have the model carry it, and so the checkpoints from now on."""
        if threshold is not None and math.isnan(threshold):
            raise InputError("model.threshold: f1 needs rows of both classes in the validation split")
        recipe = self.scorer.task.data.training_recipe
        attach_recipe(self.model, recipe.replace(target=recipe.target.replace(threshold=threshold)))
        declared = declared_inputs(self.model)
        if declared is not None and declared.inputs:  # A module of the user's own has no description to store.
            self._header = file_header(self.model)

    def on_validation_epoch_start(self) -> None:
        self._unlogged.add("val")

    def on_test_epoch_start(self) -> None:
        self._unlogged.add("test")

    def training_step(self, batch: Batch) -> Tensor:
        return self._score(batch, "train")

    def validation_step(self, batch: Batch) -> None:
        self._score(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self._score(batch, "test")

    def predict_step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Row numbers in the data, and their scores."""
        return batch.part.positions, self(batch.part)

    def configure_callbacks(self) -> list[Callback]:
        if self.config.weight_averaging is None or self.trainer.state.fn != "fit":
            return []
        return [EMAWeightAveraging(decay=self.config.weight_averaging)]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Lightning cannot clip the gradients of a fused optimizer in mixed precision.
        fused = not self.trainer.gradient_clip_val and self.device.type in ("cpu", "cuda")
        return torch.optim.Adam(self._trainable, **self._optimizer_options, fused=fused or None)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        """What `optimizer.zero_grad` does, less its wrappers, which a small step feels."""
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._header is not None:
            checkpoint[CHECKPOINT_KEY] = self._header
        checkpoint["seed"] = self._seed
        checkpoint["plateau"] = dataclasses.asdict(self.schedule.plateau)
        unfinished = UnfinishedEpoch.of(self.trainer, self._metrics_of("train"))
        if unfinished is not None:
            unfinished.store_in(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._seed = checkpoint.get("seed", self._seed)
        self.schedule.plateau = Plateau(**checkpoint.get("plateau", {}))
        self._unfinished = UnfinishedEpoch.stored_in(checkpoint)
        settle_counters(checkpoint, self._unfinished)
        # Otherwise the stored rate would silently win over one given for the resumed run.
        for optimizer in checkpoint.get("optimizer_states", []):
            for group in optimizer["param_groups"]:
                group.update(self._optimizer_options)

    @property
    def _optimizer_options(self) -> dict[str, Any]:
        return {"lr": self.config.learning_rate, "weight_decay": self.config.weight_decay}

    def _epoch_seed(self, *more: int) -> int:
        """All that is random in an epoch follows from this, so a resumed run needs no device's random state."""
        return int(np.random.SeedSequence([self._seed, self.current_epoch, *more]).generate_state(1)[0])

    def _score(self, batch: Batch, split: str) -> Tensor:
        assert batch.labels is not None
        scores = self(batch.part)
        labels = batch.labels.to(scores.device)
        losses = self.objective.losses(scores, labels, training=split == "train")
        loss, losses = losses.sum() * batch.weight, losses.detach()
        if split == "train" and self._has_penalty:
            penalty = regularization_loss(self.model)
            loss, losses = loss + penalty, losses + penalty.detach()
        self._check_finite(loss, split)
        if len(scores):
            compared = self.objective.compared_by_metric(scores.detach(), labels)
            for name, metric in self._metrics_of(split).items():
                own_name = name.removeprefix(f"{split}_")
                metric.update(*([losses] if own_name == "loss" else compared[own_name]))
        if split in self._unlogged:
            # Lightning keeps each metric itself, and computes it when the pass ends. Logging is slow, so once will do.
            self._unlogged.remove(split)
            for name, metric in self._metrics_of(split).items():
                self.log(name, metric, batch_size=1, on_step=False, on_epoch=True, metric_attribute=f"metrics.{name}")
        return loss

    def _metrics_of(self, split: str) -> dict[str, Any]:
        return {name: metric for name, metric in self.metrics.items() if name.startswith(f"{split}_")}

    def _check_finite(self, loss: Tensor, split: str) -> None:
        """All processes stop together, each with the reason."""
        is_finite = math.isfinite(loss.item())
        if not self.trainer.strategy.reduce_boolean_decision(not is_finite, all=False):
            return
        value = "not finite in another process" if is_finite else loss.item()
        when = f" in epoch {self.current_epoch}" if self.trainer.state.fn == "fit" else ""
        advice = "try a lower model.learning_rate" if self.global_step else "check the features and the weights"
        raise TorchGATError(f"{self.title}: {split}_loss is {value}{when}; {advice}")

    def _check_preparation(self, data: TaskDataModule) -> None:
        """Data that was not read for this model has its own scaling, vocabularies and order of classes."""
        own, found = recipe_of(self.model), data.task.data.recipe
        is_alike = (own.columns, own.edits, own.target.names) == (found.columns, found.edits, found.target.names)
        if (own.reading.source or own.columns) and not is_alike:
            raise InputError(
                f"{data.task.data.name} is not prepared as the data of {self.title} was; "
                "read it with GraphDataModule(model=...)"
            )

    def _adapt_objective(self, is_fitting: bool) -> None:
        objective, data = self.objective, self.scorer.task.data
        self.scorer.choose_threshold(self.config.threshold, is_fitting)
        objective.ranks |= self.config.ranking_metrics
        if not isinstance(objective, TwoClasses):
            return
        census = data.training_recipe.census if is_fitting else recipe_of(self.model).census
        if census is not None and len(census.classes) == 2:
            objective.choose_positive(census.classes)
        if objective.seeks_threshold and not self.trainer.limit_val_batches:
            raise InputError("model.threshold: f1 needs validation, which is off")

    def _prepare_training(self) -> None:
        task = self.scorer.task
        self._trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        if task.data.config.fan_out is not None and counts_edges(self.model):
            warnings.warn(
                f"{self.title} counts each node's edges, and data.fan_out shows it fewer than it will meet later. "
                "For sampled training, build a model with model.count_edges false",
                stacklevel=2,
            )
        self._has_penalty = has_regularizers(self.model)
        unused = self.scorer.unused_weights()
        if len(unused) == len(self._trainable):
            raise InputError(f"{self.title}: has no trainable weights")
        if self.config.class_weights and isinstance(self.objective, SeveralHeads):
            raise InputError("model.class_weights: the model has several heads, and the weights would fit only one")
        if getattr(self.trainer.strategy, "_layer_sync", None) is not None:
            synchronize_batch_normalization(self.model)
        weights = class_weights(self.config.class_weights, task.labels, task.split("train"))
        if weights is not None:
            self.objective.weights = weights
        self.keep_threshold(self.objective.threshold if isinstance(self.objective, TwoClasses) else None)
        if self.trainer.world_size > 1:  # DDP would wait for the gradient of a weight that the output does not use.
            self._idle = [weight.requires_grad_(False) for weight in unused]


class GraphLightningModule(TaskModule):
    """What `torchgat fit` trains, for a `Trainer` of your own. The model is its attribute `model`.

    Args:
        data: What a new model or head is shaped for.
        model: A module of your own, called as `model(x, edge_index)` with `edge_attr` and `batch` if it takes them,
            or with one dict for several sets. By default it is the model that `data` was read for, or else a new one.
        options: The keys of the `--model.*` flags, but for `init_from` and `new_head`, which `data` takes.
    """

    def __init__(self, data: GraphDataModule, model: torch.nn.Module | None = None, **options: Any) -> None:
        config = section_config("model", options)
        if config.init_from is not None or config.new_head:
            raise InputError(
                "model: a trained one decides how data is read; give it as GraphDataModule(model=, new_head=)"
            )
        start = data.start if model is None else dataclasses.replace(data.start, model=model)
        super().__init__(start.model_for(data.task, config), config, start.title)
