"""Runs that something else ends: a signal, or the death of another process. None of them may pass for finished."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from torchgat.errors import TorchGATError

_LOST_PEER = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|broken pipe", re.IGNORECASE)


class Stopped(TorchGATError):
    """The run did not finish, through no fault of its own."""


class Terminated(Stopped):
    def __init__(self, message: str = "stopped by SIGTERM") -> None:
        super().__init__(message)


class Saver(Protocol):
    """Where a run that is stopped puts what it has."""

    def keep_steps(self, trainer: Trainer) -> None: ...

    def finish(self) -> None: ...


class StopOnSigterm(Callback):
    """Training stops before its next step, in all processes together, once it is saved. Scoring stops at once.

    It stands in for Lightning's handler, which exits with status 0, and with several processes starts an exchange
    in the middle of any other. Lightning puts the program's own handler back when it is done.
    """

    def __init__(self, saver: Saver | None = None) -> None:
        self._saver = saver
        self._is_training = False
        self._is_asked = False

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._listen(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._listen(trainer)

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._listen(trainer)

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._listen(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self._stop_if_asked(trainer, keeps_steps=batch_idx > 0)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._is_training and not trainer.fit_loop.epoch_loop.val_loop.batch_progress.is_last_batch:
            self._stop_if_asked(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._stop_if_asked(trainer)

    def _listen(self, trainer: Trainer) -> None:
        self._is_training = trainer.state.fn == "fit"
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self._is_training:
            raise Terminated
        self._is_asked = True

    def _stop_if_asked(self, trainer: Trainer, keeps_steps: bool = False) -> None:
        if not trainer.strategy.reduce_boolean_decision(self._is_asked, all=False):
            return
        if self._saver is not None:
            if keeps_steps:
                self._saver.keep_steps(trainer)
            self._saver.finish()
        trainer.strategy.barrier()  # A launcher kills the first process as soon as another has exited.
        raise Terminated


@contextmanager
def stops_as_errors() -> Iterator[None]:
    """Lightning answers a signal by ending the program, which is not for it to do in a notebook."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise Terminated from None
    except SystemExit as exiting:
        if not isinstance(exiting.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)  # Lightning may have left Ctrl-C switched off.
        raise exiting.__context__ from None
    except RuntimeError as error:
        if torch.distributed.is_available() and torch.distributed.is_initialized() and _LOST_PEER.search(str(error)):
            raise Stopped(
                "another process of this run has died; if it printed no error, it may have been killed for memory"
            ) from error
        raise


@contextmanager
def passing_on_sigterm() -> Iterator[None]:
    """The program's own handler, if it has one, still hears of the signal once the run has stopped."""
    try:
        yield
    except Terminated:
        handler = signal.getsignal(signal.SIGTERM)
        if callable(handler):
            handler(signal.SIGTERM, None)
        raise
