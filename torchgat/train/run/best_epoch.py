"""Choosing the best epoch, and stopping when no better one comes."""

import math
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import Tensor

from torchgat.errors import InputError
from torchgat.nn.layer import check_choice
from torchgat.train.module import TaskModule
from torchgat.train.ranking import defined
from torchgat.train.run.in_memory import checkpoint_of
from torchgat.train.run.monitor import ANY_TASK, beats, is_among
from torchgat.train.unfinished_epoch import is_in_mid_epoch

_VALIDATION_KEY = "validation_of_unfinished_epoch"


class BestEpoch(Callback):
    """Follows `monitor`, and stops training `patience` epochs after its best value.

    An epoch stands for its best validation, with the weights that were validated then. Those need not be the weights
    at its end: Lightning can validate in the middle of an epoch, and a callback can validate an average.
    """

    def __init__(self, monitor: str = "val_loss", patience: int | None = None) -> None:
        if patience is not None and patience < 1:
            raise InputError(f"early_stopping.patience: expected null or a whole number from 1, found {patience}")
        self.monitor, self.patience = monitor, patience
        self.earlier_file: Path | None = None  # Without it, the best epoch that a resumed checkpoint names is dropped.
        self.epoch: int | None = None
        self.metrics: dict[str, float] = {}  # Of the best epoch.
        self.weights: dict[str, Tensor] = {}  # Its `state_dict`, unless it came before the run was resumed.
        self.latest: dict[str, float] = {}  # Of the epoch that has just ended.
        self._validation: dict[str, float] = {}  # The one that stands for this epoch so far.
        self._validated_weights: dict[str, Tensor] = {}
        self._weights_in_validation: dict[str, Tensor] = {}
        self._checkpoint: dict[str, Any] = {}  # The latest, which callbacks after this one may still change.

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if any(isinstance(each, StochasticWeightAveraging) for each in trainer.callbacks):  # type: ignore[attr-defined]
            raise InputError(
                "trainer.callbacks: StochasticWeightAveraging makes its average after the last validation, so no "
                "checkpoint would hold it; use WeightAveraging or model.weight_averaging, whose average is validated"
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, TaskModule)
        names = [*pl_module.metric_names("train"), *pl_module.metric_names("val"), ANY_TASK]
        check_choice("checkpoint.monitor", self.monitor, names)
        if self.monitor.startswith("val_") and not trainer.enable_validation:
            raise InputError(f"checkpoint.monitor: {self.monitor} needs validation, which is off; use train_loss")
        self._stop_if_stale(trainer, trainer.current_epoch - 1)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation, self._validated_weights = {}, {}

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if batch_idx == 0:  # By the end of the validation, a callback has swapped its average out again.
            self._weights_in_validation = _copied(pl_module.state_dict())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = _logged(trainer, "val_")
        # If training decides, the epoch's last validation stands for it.
        if not is_among(self.monitor, metrics) or beats(self.monitor, metrics, self._validation):
            self._validation, self._validated_weights = metrics, self._weights_in_validation

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if math.isnan(self._validation.get(self.monitor, 0)):
            raise InputError(f"checkpoint.monitor: {self.monitor} needs positive and negative rows in that split")
        self.latest = defined(_logged(trainer, "train_") | self._validation)
        if not is_among(self.monitor, self.latest):
            return
        is_best = beats(self.monitor, self.latest, self.metrics)
        if self.epoch == trainer.current_epoch:  # It was the best when it was cut short, and has now been finished.
            is_best = not beats(self.monitor, self.metrics, self.latest)
        if is_best:
            self.epoch, self.metrics = trainer.current_epoch, self.latest
            self.weights = self._validated_weights or self._weights_to_store(trainer)
            self.restore_threshold(pl_module)
        self._stop_if_stale(trainer, trainer.current_epoch)

    def restore_threshold(self, module: LightningModule) -> None:
        """Have the model carry the threshold that was found for the best weights, and not a later validation's."""
        assert isinstance(module, TaskModule)
        if "val_threshold" in self.metrics:
            module.keep_threshold(self.metrics["val_threshold"])

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._checkpoint = checkpoint
        if self._validation and is_in_mid_epoch(trainer):
            checkpoint[_VALIDATION_KEY] = (self._validation, self._validated_weights)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        validation, weights = checkpoint.get(_VALIDATION_KEY, ({}, {}))
        had_best = checkpoint["callbacks"].get(self.state_key, {}).get("epoch") is not None
        scores_hold = self.earlier_file is not None or not had_best
        if not scores_hold or (self.monitor.startswith("val_") and not is_among(self.monitor, validation)):
            validation, weights = {}, {}
        # Also if empty: this trainer may just have validated the earlier best epoch.
        self._validation, self._validated_weights = validation, weights

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "metrics": self.metrics}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.earlier_file is not None:
            self.epoch, self.metrics = state_dict["epoch"], state_dict["metrics"]

    def _weights_to_store(self, trainer: Trainer) -> dict[str, Tensor]:
        """Without a validation, only a checkpoint shows what the other callbacks make of the weights."""
        checkpoint_of(trainer)  # It passes `on_save_checkpoint` in every process, and is returned in the first alone.
        return _copied(self._checkpoint["state_dict"])

    def _stop_if_stale(self, trainer: Trainer, epoch: int) -> None:
        stale = self.patience is not None and self.epoch is not None and epoch - self.epoch >= self.patience
        trainer.should_stop |= trainer.strategy.reduce_boolean_decision(stale, all=False)


def _logged(trainer: Trainer, prefix: str) -> dict[str, float]:
    return {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith(prefix)}


def _copied(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A weight that torch is pruning, which it keeps as an original and a mask, gets its own name back."""
    weights = {name: tensor.clone() for name, tensor in state.items()}
    for name in state:
        plain = name.removesuffix("_orig")
        if plain != name and f"{plain}_mask" in state:
            weights[plain] = weights.pop(name) * weights.pop(f"{plain}_mask")
    return weights
