"""The four verbs. The commands, the demo and `torchgat.fit` all run these.

Data flows one way: settings, source, recipe, task, model, trainer.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from torchgat.data.locations import files_in
from torchgat.data.mistakes import warn_of_futile_training
from torchgat.errors import InputError
from torchgat.models.heads import without_last_layer
from torchgat.models.storage import load
from torchgat.spec.summary import summary_of
from torchgat.train.datamodule import TaskDataModule
from torchgat.train.inference import special_table
from torchgat.train.module import TaskModule
from torchgat.train.predictions import check_table_path, write_table
from torchgat.train.ranking import defined
from torchgat.train.run.best_epoch import BestEpoch
from torchgat.train.run.folder import BEST, CURVES, LAST, RunFolder
from torchgat.train.run.prediction_file import PredictionFile
from torchgat.train.run.quiet import quiet_lightning
from torchgat.train.run.resuming import earlier_best_file
from torchgat.train.run.stopping import Stopped, Terminated, passing_on_sigterm, stops_as_errors
from torchgat.train.run.stored_settings import settings_to_store
from torchgat.train.run.trainer import new_trainer, refuse_spawning
from torchgat.train.run.trust import trust_data
from torchgat.train.settings import Settings
from torchgat.train.tasks import Task

Metrics = dict[str, float]


@dataclass(frozen=True)
class Report:
    """Where a verb's lines go: its results, and its notes on what it read and did."""

    result: Callable[[str], None] = lambda line: None
    note: Callable[[str], None] = lambda line: None

    def of(self, trainer: Trainer) -> "Report":
        """Only the first process speaks."""
        return self if trainer.is_global_zero else Report()


@dataclass(frozen=True)
class Run:
    """What `torchgat.fit` leaves.

    Attributes:
        model: The best epoch's model, in eval mode. It carries the recipe of its data.
        metrics: That epoch's scores in training and validation.
        folder: Where the run's files are, or None if it wrote none.
    """

    model: torch.nn.Module = field(repr=False)
    metrics: Metrics
    folder: Path | None
    _settings: Settings = field(repr=False)
    _task: Task = field(repr=False)

    def test(self) -> Metrics:
        """The scores of `model` on the test split, as `torchgat test` prints them."""
        start = dataclasses.replace(self._settings.start, model=self.model, new_head=False)
        settings = dataclasses.replace(self._settings, start=start)
        with _running():
            metrics = _scores(_scoring_trainer(settings, Report()), settings, self._task, "test")
        self.model.eval()
        return metrics


def fit(settings: Settings, report: Report) -> Run:
    with _running(), ExitStack() as claims:
        best = BestEpoch(settings.checkpoint.monitor, settings.early_stopping.patience)
        stored = settings_to_store(yaml.safe_load(settings.text))
        folder = RunFolder(settings.trainer["default_root_dir"], best, settings.text, stored)
        writes_files = settings.trainer["enable_checkpointing"] is not False and not settings.trainer["fast_dev_run"]
        trainer = new_trainer(settings, [best, folder], saver=folder) if writes_files else new_trainer(settings, [best])
        refuse_spawning(trainer)
        report = report.of(trainer)
        if writes_files and trainer.is_global_zero:
            claims.enter_context(folder.claimed(settings.ckpt_path))

        task = settings.start.read(settings.data)
        for line in (*summary_of(task.data.training_recipe), *settings.notes):
            report.note(line)
        warn_of_futile_training(task.data.sample, task.labels)
        start = settings.start
        module = TaskModule(start.model_for(task, settings.model), settings.model, start.title)

        trust_data(stored["data"])
        if settings.ckpt_path is not None:
            best.earlier_file = earlier_best_file(settings, task, trainer)
        with _telling_what_is_saved(folder, report):
            data = TaskDataModule(task, start)
            trainer.fit(module, datamodule=data, ckpt_path=settings.ckpt_path, weights_only=True)
        model = _best_model(module, best)
    _report_fit(best, folder, report)
    if best.latest and "val_loss" in best.metrics:
        _report_how_scored(task, trainer, report)
    return Run(model, dict(best.metrics), folder.path, settings, task)


def score(settings: Settings, split: str, report: Report) -> Metrics:
    """The loss and metrics on "val" or "test"."""
    with _running():
        trainer = _scoring_trainer(settings, report)
        report = report.of(trainer)
        task = settings.start.read(settings.data)
        data = task.data
        if data.splits.is_arbitrary:
            data.score_all_rows()
            scored = f"all {len(task.split(split))} labels are scored, also any that the model was trained on"
            report.note(f"{data.name} has no splits, so {scored}")
        elif split in data.splits.record.drawn:
            how = "chosen by time" if data.splits.record.by_time else "drawn at random"
            report.note(f"{data.name} lacks splits, so these labels were {how}: {len(task.split(split))} {split}")
        metrics = _scores(trainer, settings, task, split)
    report.result(_listed(metrics))
    return metrics


def predict(settings: Settings, report: Report) -> None:
    check_table_path(settings.output, files_in(vars(settings.data)))
    start = settings.start
    with _running():
        trainer = _scoring_trainer(settings, report, PredictionFile(settings.output))
        task = start.read(settings.data, with_labels=False)
        model = start.model_for(task, settings.model)
        table = special_table(start, task, settings.embeddings, settings.top_k, settings.model.threshold)
        if table is not None:
            write_table(table, settings.output)
        else:
            if settings.embeddings:
                model = without_last_layer(model)
            module = TaskModule(model, settings.model, start.title, settings.embeddings)
            trainer.predict(module, datamodule=TaskDataModule(task, start), return_predictions=False)
    report.of(trainer).result(f"Wrote {settings.output}")


@contextmanager
def _running() -> Iterator[None]:
    with quiet_lightning(), passing_on_sigterm(), stops_as_errors():
        try:
            yield
        except MisconfigurationException as error:
            raise InputError(f"trainer: {error}") from error


@contextmanager
def _telling_what_is_saved(folder: RunFolder, report: Report) -> Iterator[None]:
    try:
        with stops_as_errors():
            yield
    except (KeyboardInterrupt, Stopped) as stop:
        cause = "Stopped by SIGTERM" if isinstance(stop, Terminated) else "Interrupted"
        report.note(f"{cause}. {folder.what_is_saved()}")
        raise


def _scores(trainer: Trainer, settings: Settings, task: Task, split: str) -> Metrics:
    start = settings.start
    assert start.model is not None
    run = trainer.validate if split == "val" else trainer.test
    results = run(
        TaskModule(start.model, settings.model, start.title), datamodule=TaskDataModule(task, start), verbose=False
    )
    return defined(results[0]) if results else {}


def _scoring_trainer(settings: Settings, report: Report, *own: Callback) -> Trainer:
    # Lightning would add a checkpoint callback of its own, and refuses one of the user's if they are off.
    has_checkpoints = bool(settings.trainer["enable_checkpointing"] or settings.trainer["callbacks"])
    trainer = new_trainer(settings, list(own), enable_checkpointing=has_checkpoints)
    for line in settings.notes:
        report.of(trainer).note(line)
    return trainer


def _best_model(module: TaskModule, best: BestEpoch) -> torch.nn.Module:
    if best.weights:
        module.load_state_dict(best.weights)
        best.restore_threshold(module)
    elif best.earlier_file is not None:
        return load(best.earlier_file)
    module.model.zero_grad()
    return module.model.eval()


def _report_fit(best: BestEpoch, folder: RunFolder, report: Report) -> None:
    if not best.latest:
        report.result("Nothing to train: see --trainer.max_epochs, --trainer.max_steps and --early_stopping.patience")
        return
    if best.epoch is not None:
        report.result(f"Best epoch {best.epoch}: {_listed(best.metrics)}")
    else:
        report.result("No epoch was validated, so none is the best: see --trainer.check_val_every_n_epoch")
    for name in (BEST, LAST, CURVES):
        if folder.path and (folder.path / name).exists():
            report.result(f"Wrote {folder.path / name}")


def _report_how_scored(task: Task, trainer: Trainer, report: Report) -> None:
    """Say so, if `validate` will not repeat the scores."""
    shortcuts = []
    if task.validates_on_samples:
        shortcuts.append("on sampled neighbours")
    if trainer.limit_val_batches != 1 or isinstance(trainer.limit_val_batches, int):
        shortcuts.append("on a limited number of batches")
    if trainer.precision.endswith("mixed"):
        shortcuts.append("in mixed precision")
    if shortcuts:
        report.note(f"Validation was {' and '.join(shortcuts)}, so `torchgat validate` may give other scores.")


def _listed(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in sorted(metrics.items()))
