"""Lightning's `Trainer` for a run's settings."""

from contextlib import nullcontext
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher

from torchgat.errors import InputError
from torchgat.nn.layer import check_positive
from torchgat.train.run.progress import EpochBar
from torchgat.train.run.stopping import Saver, StopOnSigterm
from torchgat.train.settings import Settings

_NOTHING = nullcontext()


class _NoProfiler(PassThroughProfiler):
    """Lightning's own enters and leaves a generator for each hook of each callback, which a small step feels."""

    def profile(self, action_name: str) -> Any:
        return _NOTHING


def new_trainer(settings: Settings, own: list[Callback], saver: Saver | None = None, **overrides: Any) -> Trainer:
    """With the callbacks `own` after the user's. `saver` is called before SIGTERM stops training."""
    options = settings.trainer | overrides
    if options["check_val_every_n_epoch"] is not None:
        check_positive(**{"trainer.check_val_every_n_epoch": options["check_val_every_n_epoch"]})
    if options["accelerator"] == "auto" and MPSAccelerator.is_available():
        options["accelerator"] = "cpu"  # Apple's GPUs have neither our kernels nor float64.

    callbacks = [*_as_list(options["callbacks"] or []), *own, StopOnSigterm(saver)]
    if options["enable_progress_bar"] is not False and not any(isinstance(each, ProgressBar) for each in callbacks):
        callbacks.append(EpochBar())
    options["callbacks"] = callbacks
    options["profiler"] = options.get("profiler") or _NoProfiler()
    try:
        return Trainer(**options)
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        raise InputError(f"trainer: {error}") from error


def refuse_spawning(trainer: Trainer) -> None:
    if isinstance(trainer.strategy.launcher, _MultiProcessingLauncher):
        raise InputError(
            "trainer.strategy: ddp_spawn, ddp_fork and ddp_notebook train in other processes, from which the best "
            "epoch does not come back; use ddp, from the command line or a script"
        )


def _as_list(given: Any) -> list[Callback]:
    return list(given) if isinstance(given, list | tuple) else [given]
