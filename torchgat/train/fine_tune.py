"""Training from Python on the CPU, with no files and no console output."""

import copy
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from torchgat.models.predict import evaluating
from torchgat.nn.layer import check_positive
from torchgat.train.best_epoch import BestEpoch
from torchgat.train.datamodule import GraphDataModule
from torchgat.train.quiet import quiet_lightning
from torchgat.train.task import GraphTask


def fine_tune(
    model: torch.nn.Module,
    data: GraphDataModule,
    *,
    epochs: int = 100,
    learning_rate: float = 0.005,
    weight_decay: float = 0.0,
    patience: int | None = None,
) -> dict[str, float]:
    """Train `model` in place, and leave it in eval mode with the weights of its lowest validation loss.

    Returns that epoch's number and metrics.
    """
    check_positive(epochs=epochs)
    best = BestEpoch("val_loss", patience)
    with quiet_lightning():
        trainer = _silent_trainer(max_epochs=epochs, callbacks=[best, _RestoreBest(best)])
        trainer.fit(GraphTask(model, learning_rate, weight_decay), datamodule=data)
    model.eval()
    assert best.epoch is not None
    return {"epoch": best.epoch, **best.metrics}


def evaluate(model: torch.nn.Module, data: GraphDataModule) -> dict[str, float]:
    """The loss and metrics of `model` on the validation and test splits."""
    with quiet_lightning(), evaluating(model):
        trainer, task = _silent_trainer(), GraphTask(model)
        validation = trainer.validate(task, datamodule=data, verbose=False)[0]
        return {**validation, **trainer.test(task, datamodule=data, verbose=False)[0]}


def _silent_trainer(**options: Any) -> Trainer:
    return Trainer(
        accelerator="cpu",
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


class _RestoreBest(Callback):
    def __init__(self, best: BestEpoch) -> None:
        self.best = best
        self.weights: dict[str, Any] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best.epoch == trainer.current_epoch:
            self.weights = copy.deepcopy(pl_module.state_dict())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.load_state_dict(self.weights)
