"""Going on from the step at which a checkpoint was made, since an epoch can take hours.

Lightning counts the steps, but neither moves the data on nor keeps the random state or the epoch's metrics.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from lightning.pytorch import Trainer

from torchgat.train.metrics import Deferred

_KEY = "unfinished_epoch"
_COUNTERS = ("ready", "started", "processed", "completed")

Checkpoint = dict[str, Any]


@dataclass(frozen=True)
class UnfinishedEpoch:
    """How far an epoch has come. The order of its steps follows from its seed, and need not be stored."""

    steps: int
    processes: list[dict[str, Any]]  # By rank, the states of its random generators and of its training metrics.

    @classmethod
    def of(cls, trainer: Trainer, metrics: Mapping[str, Deferred]) -> Self | None:
        """None between two epochs. All processes must call this, and only the first learns the states of all."""
        if not is_in_mid_epoch(trainer):
            return None
        device = trainer.strategy.root_device
        own = {
            "cpu": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
            "metrics": {name: metric.so_far() for name, metric in metrics.items()},
        }
        processes = [own] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.gather_object(own, processes if trainer.is_global_zero else None)
        steps = steps_taken(trainer)
        # Gradients that are still being summed are in no checkpoint, so their steps are to be taken again.
        return cls(steps - steps % trainer.accumulate_grad_batches, processes)

    @classmethod
    def stored_in(cls, checkpoint: Checkpoint) -> Self | None:
        return cls(**checkpoint[_KEY]) if _KEY in checkpoint else None

    def store_in(self, checkpoint: Checkpoint) -> None:
        checkpoint[_KEY] = dict(vars(self))

    def restore(self, trainer: Trainer, metrics: Mapping[str, Deferred]) -> None:
        if trainer.global_rank >= len(self.processes):  # There are more processes than before.
            return
        own, device = self.processes[trainer.global_rank], trainer.strategy.root_device
        torch.set_rng_state(own["cpu"])
        if own["cuda"] is not None and device.type == "cuda":
            torch.cuda.set_rng_state(own["cuda"], device)
        for name in metrics.keys() & own["metrics"].keys():
            metrics[name].go_on_from(own["metrics"][name])


def is_in_mid_epoch(trainer: Trainer) -> bool:
    """Also as an epoch ends that `max_steps` or `max_time` has cut short."""
    has_begun = trainer.fit_loop.epoch_loop.batch_progress.current.ready > 0
    return has_begun and steps_taken(trainer) < trainer.num_training_batches


def steps_taken(trainer: Trainer) -> int:
    """In this epoch."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.processed  # type: ignore[attr-defined]


def settle_counters(checkpoint: Checkpoint, unfinished: UnfinishedEpoch | None) -> None:
    """Have Lightning's counters say that the run stands between two steps, or else between two epochs.

    Otherwise it guesses from them in which hook the checkpoint was made, and may end an epoch a second time.
    """
    loop = checkpoint.get("loops", {}).get("fit_loop")
    if loop is None:
        return
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    started = epochs["current"]["started"]
    ended, steps, total_steps = started, 0, batches["total"]["processed"]
    if unfinished is not None:
        ended, steps = started - 1, unfinished.steps
        total_steps -= batches["current"]["processed"] - steps
    of_epochs = {"ready": started, "started": started, "processed": ended, "completed": ended}
    epochs.update(total=of_epochs, current=of_epochs)
    batches.update(total=dict.fromkeys(_COUNTERS, total_steps), current=dict.fromkeys(_COUNTERS, steps))
    batches["is_last_batch"] = False
