"""Whether the best epoch of a resumed run is still the one to beat."""

import contextlib
import dataclasses
import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.pytorch import Trainer

from torchgat.errors import FileError
from torchgat.models.recipes import recipe_of
from torchgat.models.storage import model_from_checkpoint, read_checkpoint
from torchgat.train.datamodule import TaskDataModule
from torchgat.train.module import TaskModule
from torchgat.train.run.best_epoch import BestEpoch
from torchgat.train.run.folder import BEST
from torchgat.train.run.monitor import is_among
from torchgat.train.settings import Settings
from torchgat.train.tasks import Task

_ROUNDING = 1e-4  # Sums differ a little with the device and the number of processes.


@dataclass(frozen=True)
class _Stored:
    """The best epoch of a run, as its file has it."""

    file: Path
    model: torch.nn.Module
    epoch: int
    metrics: dict[str, float]


def earlier_best_file(settings: Settings, task: Task, trainer: Trainer) -> Path | None:
    """The file of the best epoch before `settings.ckpt_path`, if it can be found and its scores still hold."""
    assert settings.ckpt_path is not None
    stored = _find(Path(settings.ckpt_path), settings.checkpoint.monitor)
    if stored is None:
        return None
    change = _change_since(stored, settings, task, trainer)
    if change is None:
        return stored.file
    if trainer.is_global_zero:
        warnings.warn(
            f"the data or the way it is scored has changed since epoch {stored.epoch}, the best so far: {change}. "
            "The best epoch is chosen anew, among those to come",
            stacklevel=2,
        )
    return None


def _find(resumed: Path, monitor: str) -> _Stored | None:
    """It is the resumed checkpoint itself, or its neighbour."""
    state = read_checkpoint(resumed).get("callbacks", {}).get(BestEpoch.__qualname__)
    if state is None or not is_among(monitor, state["metrics"]):
        return None
    for path in (resumed.with_name(BEST), resumed):
        with contextlib.suppress(FileError):
            checkpoint = read_checkpoint(path)
            is_alike = checkpoint.get("callbacks", {}).get(BestEpoch.__qualname__) == state
            if is_alike and checkpoint.get("epoch") == state["epoch"]:
                return _Stored(path, model_from_checkpoint(checkpoint, path), state["epoch"], state["metrics"])
    return None


def _change_since(stored: _Stored, settings: Settings, task: Task, trainer: Trainer) -> str | None:
    """Scoring the stored model again shows any change that matters, whatever the source of the data."""
    if "val_loss" in stored.metrics and trainer.limit_val_batches:
        start = dataclasses.replace(settings.start, model=stored.model)
        module = TaskModule(stored.model, settings.model, start.title)
        data = TaskDataModule(task, start, as_in_fitting=True)
        scores = trainer.validate(module, datamodule=data, verbose=False)[0]
        before, now = stored.metrics["val_loss"], scores["val_loss"]
        if not math.isclose(before, now, rel_tol=_ROUNDING, abs_tol=_ROUNDING**2):
            return f"its val_loss was {before:.4f} and is now {now:.4f}"
    # A score in training is of changing weights, and cannot be repeated.
    is_chosen_in_training = settings.checkpoint.monitor.startswith("train_")
    if is_chosen_in_training and recipe_of(stored.model).census not in (None, task.data.training_recipe.census):
        return "it has other numbers of rows or labels"
    return None
