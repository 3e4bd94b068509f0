"""How the learning rate changes from epoch to epoch."""

import math
from dataclasses import dataclass

from torchgat.errors import InputError
from torchgat.train.config import ModelConfig

_PLATEAU_EPOCHS = 20
_PLATEAU_FACTOR = 0.5


@dataclass
class Plateau:
    """What the plateau schedule remembers. A checkpoint stores it."""

    factor: float = 1.0
    best_loss: float = math.inf
    stale_epochs: int = 0

    def observe(self, loss: float) -> None:
        """An epoch may be validated several times, or not at all."""
        if loss < self.best_loss:
            self.best_loss, self.stale_epochs = loss, -1  # This epoch has yet to end.

    def end_epoch(self) -> None:
        self.stale_epochs += 1
        if self.stale_epochs >= _PLATEAU_EPOCHS:
            self.factor, self.stale_epochs = self.factor * _PLATEAU_FACTOR, 0


class Schedule:
    """An epoch's rate follows from the settings, its number and `plateau`, so that a run resumes exactly."""

    def __init__(self, config: ModelConfig) -> None:
        if config.warmup_epochs < 0:
            raise InputError(f"model.warmup_epochs: expected a whole number from 0, found {config.warmup_epochs}")
        self.config = config
        self.plateau = Plateau()

    @property
    def is_constant(self) -> bool:
        return self.config.schedule == "constant" and not self.config.warmup_epochs

    def rate(self, epoch: int, max_epochs: int | None) -> float:
        kind, warmup, full_rate = self.config.schedule, self.config.warmup_epochs, self.config.learning_rate
        if kind in ("cosine", "linear") and (max_epochs is None or max_epochs < 0):
            raise InputError(f"model.schedule: {kind} runs down to the last epoch, so it needs trainer.max_epochs")
        if epoch < warmup:
            return full_rate * (epoch + 1) / (warmup + 1)
        if kind == "constant":
            return full_rate
        if kind == "plateau":
            return full_rate * self.plateau.factor
        assert max_epochs is not None
        progress = (epoch - warmup) / (max_epochs - warmup)
        if kind == "linear":
            return full_rate * (1 - progress)
        return full_rate * (1 + math.cos(math.pi * progress)) / 2
