"""The files of one run: ROOT/version_N/{best.ckpt, last.ckpt, config.yaml, metrics.csv, curves.png, events.*}."""

import contextlib
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from torchgat.atomic import atomic_write, check_local
from torchgat.errors import FileError
from torchgat.train.run import logs
from torchgat.train.run.best_epoch import BestEpoch
from torchgat.train.run.in_memory import as_bytes, checkpoint_of
from torchgat.train.run.lock import holding
from torchgat.train.run.stored_settings import SETTINGS_KEY
from torchgat.train.unfinished_epoch import is_in_mid_epoch, steps_taken

BEST, LAST, CONFIG, METRICS, CURVES = "best.ckpt", "last.ckpt", "config.yaml", "metrics.csv", "curves.png"
DEFAULT_ROOT = "lightning_logs"
_SECONDS_BETWEEN_WRITES = 3
_SECONDS_BETWEEN_SAVED_STEPS = 60


class RunFolder(Checkpoint):
    """Writes a run's files. The folder is made for the first checkpoint, so a run that cannot start leaves none.

    Each epoch's checkpoint is kept in memory, and reaches the disk within seconds or when the run ends in any way.
    A long epoch is also saved between its steps. A run resumed from a last.ckpt stays in that file's folder, unless
    `root` names another place.
    """

    def __init__(self, root: str | Path | None, best: BestEpoch, config: str, settings: Mapping[str, Any]) -> None:
        self.root = None if root is None else Path(root).expanduser()
        self.best, self.config, self.settings = best, config, dict(settings)
        self.path: Path | None = None
        self._continued: Path | None = None  # The folder of the resumed run, if this one stays in it.
        self._locks = contextlib.ExitStack()
        self._history: list[dict[str, float]] = []
        self._unwritten: dict[str, bytes] = {}
        self._written_at = -float("inf")
        self._events: logs.EventLog | None = None
        self._epochs_in_events = 0
        self._kept_at = 0.0  # When the latest checkpoint was made,
        self._kept_place = ""  # where in the run that was,
        self._written_place = ""  # and the same for the one on disk.

    @contextlib.contextmanager
    def claimed(self, resumed: str | None) -> Iterator[None]:
        """Within the block, no other run can write where this one does. It is for the first process alone."""
        if self.root is not None:
            check_local(self.root)
        with self._locks:
            if resumed is not None and self._continues(Path(resumed)):
                self._continued = Path(resumed).parent
                self._locks.enter_context(holding(self._continued))
            yield

    def what_is_saved(self) -> str:
        """For a run that was stopped."""
        if self.path is None or not self._written_place:
            return "Nothing new was saved."
        resume = shlex.join(["torchgat", "fit", "--ckpt_path", str(self.path / LAST)])
        return f"The run is saved up to {self._written_place}. To go on: {resume}"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._kept_at = time.monotonic()
        if trainer.ckpt_path is not None:
            earlier = logs.read_csv(Path(trainer.ckpt_path).with_name(METRICS))
            self._history = [row for row in earlier if row["epoch"] < trainer.current_epoch]

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0 or batch_idx % trainer.accumulate_grad_batches:
            return
        is_due = time.monotonic() - self._kept_at >= _SECONDS_BETWEEN_SAVED_STEPS
        if trainer.strategy.reduce_boolean_decision(is_due, all=False):
            self.keep_steps(trainer)

    def keep_steps(self, trainer: Trainer) -> None:
        """Save an epoch that is under way. All processes must call this, just before a step."""
        checkpoint = self._checkpoint(trainer)
        if trainer.is_global_zero:
            self._unwritten[LAST] = as_bytes(checkpoint)
            self._write()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        checkpoint = self._checkpoint(trainer)
        if not trainer.is_global_zero:
            return
        files = {LAST: as_bytes(checkpoint)}
        if self.best.epoch == trainer.current_epoch and self.best.weights:  # Without, its file is there already.
            files[BEST] = files[LAST]
            if not _are_equal(checkpoint["state_dict"], self.best.weights):
                files[BEST] = as_bytes(checkpoint | {"state_dict": self.best.weights})
        self._history.append({"epoch": trainer.current_epoch, **self.best.latest})
        self._unwritten |= files
        if time.monotonic() - self._written_at >= _SECONDS_BETWEEN_WRITES:
            self._write()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.finish()

    def finish(self) -> None:
        """Write all that is still in memory, and draw the curves."""
        try:
            self._write()
        finally:
            events, self._events = self._events, None
            if events is not None:
                events.close()
        if self.path is not None and events is not None:  # Otherwise there is nothing new to draw.
            with atomic_write(self.path / CURVES) as scratch:
                logs.draw_curves(self._history, self.best.epoch, scratch)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        with contextlib.suppress(FileError):  # The first fault is the one to report.
            self.finish()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[SETTINGS_KEY] = self.settings

    def _checkpoint(self, trainer: Trainer) -> dict[str, Any]:
        """Every process takes part. The first gets the contents, and a folder for them."""
        checkpoint = checkpoint_of(trainer)
        self._kept_at, self._kept_place = time.monotonic(), _place_of(trainer)
        if trainer.is_global_zero and self.path is None:
            self.path = self._open(trainer.current_epoch)
        return checkpoint

    def _write(self) -> None:
        if self.path is None or not self._unwritten:
            return
        with atomic_write(self.path / LAST) as scratch:
            # The others move into place ahead of last.ckpt, which thus never names a best epoch that was not stored.
            for name, content in self._unwritten.items():
                scratch.with_name(name).write_bytes(content)
            logs.write_csv(self._history, scratch.with_name(METRICS))
            new_rows = self._history[self._epochs_in_events :]
            if new_rows:
                self._events = self._events or logs.EventLog(self.path, int(new_rows[0]["epoch"]))
                self._events.add(new_rows)
        self._written_place = self._kept_place
        self._unwritten, self._epochs_in_events, self._written_at = {}, len(self._history), time.monotonic()

    def _open(self, first_epoch: int) -> Path:
        earlier_best = self.best.earlier_file
        if self._continued is not None:
            folder = self._continued
            self._epochs_in_events = len(self._history)
            if earlier_best is None and (folder / BEST).is_file():  # It no longer counts, but it is not ours to lose.
                _copy(folder / BEST, folder / f"best_before_epoch_{first_epoch}.ckpt")
                (folder / BEST).unlink()
        else:
            folder = _new_version(self.root or Path(DEFAULT_ROOT))
            self._locks.enter_context(holding(folder))
        if earlier_best is not None and earlier_best != folder / BEST:
            _copy(earlier_best, folder / BEST)
        with atomic_write(folder / CONFIG) as scratch:
            scratch.write_text(self.config, encoding="utf-8")
        return folder

    def _continues(self, resumed: Path) -> bool:
        if resumed.name != LAST or not resumed.with_name(CONFIG).is_file():
            return False
        return self.root is None or self.root.resolve() == resumed.parent.resolve().parent


def _place_of(trainer: Trainer) -> str:
    epoch = f"epoch {trainer.current_epoch}"
    if not is_in_mid_epoch(trainer):
        return epoch
    return f"step {steps_taken(trainer):,} of {trainer.num_training_batches:,} in {epoch}"


def _are_equal(weights: Mapping[str, Tensor], others: Mapping[str, Tensor]) -> bool:
    return weights.keys() == others.keys() and all(tensor.equal(others[name]) for name, tensor in weights.items())


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as scratch:
        shutil.copyfile(source, scratch)


def _new_version(root: Path) -> Path:
    try:
        root.mkdir(parents=True, exist_ok=True)
        taken = [path.name.removeprefix("version_") for path in root.glob("version_*")]
        number = max([int(name) + 1 for name in taken if name.isdecimal()], default=0)
        while True:
            with contextlib.suppress(FileExistsError):  # Another run has just taken it.
                folder = root / f"version_{number}"
                folder.mkdir()
                return folder
            number += 1
    except OSError as error:
        raise FileError(f"{root}: cannot hold the run's files: {error.strerror or error}") from error
