"""The files of one run: ROOT/version_N/{best.ckpt, last.ckpt, config.yaml, metrics.csv}."""

import contextlib
import csv
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from torchgat.atomic import atomic_write
from torchgat.errors import FileError
from torchgat.models.storage import read_checkpoint
from torchgat.train.best_epoch import MONITORS, BestEpoch
from torchgat.train.settings import SETTINGS_KEY

BEST, LAST, CONFIG, METRICS = "best.ckpt", "last.ckpt", "config.yaml", "metrics.csv"
DEFAULT_ROOT = "lightning_logs"


class RunFolder(Checkpoint):
    """Writes a run's files after each epoch. The folder is made then too, so a run that cannot start leaves none.

    A run resumed from a last.ckpt stays in that file's folder, unless `root` names another place.
    """

    def __init__(self, root: str | Path | None, best: BestEpoch, config: str, settings: Mapping[str, Any]) -> None:
        self.root = None if root is None else Path(root).expanduser()
        self.best, self.config, self.settings = best, config, dict(settings)
        self.path: Path | None = None
        self._resumed: Path | None = None
        self._best_file: Path | None = None
        self._history: list[dict[str, Any]] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.ckpt_path is None:
            return
        self._resumed = Path(trainer.ckpt_path)
        self._best_file = self._find_best(self._resumed)
        if self._best_file is None:
            self.best.forget()
        with contextlib.suppress(OSError, KeyError, ValueError), self._resumed.with_name(METRICS).open() as file:
            self._history = [row for row in csv.DictReader(file) if int(row["epoch"]) < trainer.current_epoch]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.path is None:
            self.path = trainer.strategy.broadcast(self._open() if trainer.is_global_zero else Path())
        self._history.append({"epoch": trainer.current_epoch, **self.best.latest})
        last = self.path / LAST
        if not trainer.is_global_zero:
            trainer.save_checkpoint(last, weights_only=False)  # Every process takes part; the first one writes.
            return
        with atomic_write(last) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)
            # These move into place ahead of last.ckpt, which thus never names a best epoch that was not stored.
            if self.best.epoch == trainer.current_epoch:
                shutil.copyfile(scratch, scratch.with_name(BEST))
            with scratch.with_name(METRICS).open("w", newline="") as file:
                table = csv.DictWriter(file, ["epoch", *sorted(MONITORS)], extrasaction="ignore")
                table.writeheader()
                table.writerows(self._history)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[SETTINGS_KEY] = self.settings

    def _find_best(self, resumed: Path) -> Path | None:
        """The file that holds the epoch that the resumed checkpoint calls best: itself, its neighbour or none."""
        for path in (resumed, resumed.with_name(BEST)):
            with contextlib.suppress(FileError):
                checkpoint = read_checkpoint(path)
                state = checkpoint.get("callbacks", {}).get(self.best.state_key)
                if checkpoint.get("epoch") == self.best.epoch and state == self.best.state_dict():
                    return path
        return None

    def _open(self) -> Path:
        resumed = self._resumed
        if resumed is not None and resumed.name == LAST and self._continues(resumed.parent):
            folder = resumed.parent
        else:
            folder = _new_version(self.root or Path(DEFAULT_ROOT))
            if self._best_file is not None:
                with atomic_write(folder / BEST) as scratch:
                    shutil.copyfile(self._best_file, scratch)
        with atomic_write(folder / CONFIG) as scratch:
            scratch.write_text(self.config, encoding="utf-8")
        return folder

    def _continues(self, folder: Path) -> bool:
        return (folder / CONFIG).is_file() and (self.root is None or self.root.resolve() == folder.resolve().parent)


def _new_version(root: Path) -> Path:
    try:
        root.mkdir(parents=True, exist_ok=True)
        taken = [path.name.removeprefix("version_") for path in root.glob("version_*")]
        number = max([int(name) + 1 for name in taken if name.isdecimal()], default=0)
        while True:
            with contextlib.suppress(FileExistsError):  # Another run has just taken it.
                (folder := root / f"version_{number}").mkdir()
                return folder
            number += 1
    except OSError as error:
        raise FileError(f"{root}: cannot hold the run's files: {error.strerror or error}") from error
