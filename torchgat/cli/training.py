"""`torchgat fit | validate | test | predict`, as a LightningCLI."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
import yaml
from jsonargparse import Namespace
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from torchgat.cli.printing import printable
from torchgat.data.row_ids import id_columns
from torchgat.data.splits import SPLITS
from torchgat.errors import InputError
from torchgat.models.storage import load
from torchgat.nn.layer import check_positive
from torchgat.train.best_epoch import BestEpoch
from torchgat.train.configs import find_config
from torchgat.train.datamodule import GraphDataModule
from torchgat.train.heads import without_last_layer
from torchgat.train.new_task import ARCHITECTURE_DEFAULTS, new_task
from torchgat.train.predictions import check_table_path, gathered, write_predictions
from torchgat.train.progress import EpochBar
from torchgat.train.quiet import quiet_lightning
from torchgat.train.run_folder import BEST, CURVES, LAST, RunFolder
from torchgat.train.settings import settings_to_store, stored_preprocessing, stored_settings, without_other_sources
from torchgat.train.sources import paths_in
from torchgat.train.task import GraphTask
from torchgat.train.trust import check_data_is_trusted, trust_data

_CONFIG_FLAGS = ("--config", "-c")
_TRAINER_DEFAULTS = {
    "max_epochs": 1000,
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
# Arguments of the Trainer's methods. We pass them ourselves, or offer a flag of our own.
_NOT_FLAGS = {
    *("model", "datamodule", "dataloaders", "train_dataloaders", "val_dataloaders"),
    *("ckpt_path", "weights_only", "verbose", "return_predictions"),
}


def run(argv: list[str]) -> dict[str, float]:
    """Run the verb `argv[0]` with the flags after it. Returns the metrics that it printed."""
    with quiet_lightning():
        try:
            return _TrainingCLI(argv[0], _with_config_paths(argv[1:])).metrics
        except MisconfigurationException as error:
            raise InputError(f"trainer: {error}") from error


def read_as_predict(weights: Path, flags: list[str]) -> tuple[torch.nn.Module, GraphDataModule]:
    """A trained model, and the data that `predict` would give it under these flags."""
    source = ["--ckpt_path" if weights.suffix.lower() == ".ckpt" else "--model.init_from", str(weights)]
    with quiet_lightning():
        reader = _DataReader("predict", _with_config_paths([*flags, *source]))
    assert reader.trained is not None
    return reader.trained, reader.datamodule


def _with_config_paths(flags: list[str]) -> list[str]:
    resolved: list[str] = []
    for flag in flags:
        name, equals, value = flag.partition("=")
        if resolved and resolved[-1] in _CONFIG_FLAGS:
            resolved.append(str(find_config(flag)))
        elif equals and name in _CONFIG_FLAGS:
            resolved += [name, str(find_config(value))]
        else:
            resolved.append(flag)
    return resolved


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message) from ex


class _TrainingCLI(LightningCLI):
    datamodule: GraphDataModule
    model: GraphTask

    def __init__(self, verb: str, flags: list[str]) -> None:
        self.verb = verb
        self.metrics: dict[str, float] = {}
        self.trained: torch.nn.Module | None = None
        super().__init__(
            new_task,
            GraphDataModule,
            args=[verb, *flags],
            parser_class=_Parser,
            parser_kwargs={"prog": "torchgat"},
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @property
    def options(self) -> Namespace:
        return self.config[self.verb]

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        return {self.verb: _NOT_FLAGS}  # Only the one in use, as each parser is slow to build.

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in self.trainer_defaults.items()})
        # We build these two ourselves: trained weights decide how the data is read, and the data shapes a new model.
        parser.add_function_arguments(new_task, "model", skip={"data", "model"})
        parser.add_class_arguments(GraphDataModule, "data", skip={"model", "new_labels"}, instantiate=False)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        flags = "--config cora" if self.verb == "fit" else "--ckpt_path run/best.ckpt"
        parser.epilog = f"example: torchgat {self.verb} {flags}"
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            help="A .ckpt to resume or to score. Its settings stand in for the defaults of the other flags.",
        )
        parser.add_argument(
            "--checkpoint.monitor",
            type=str,
            default="val_loss",
            help="Picks best.ckpt and stops training: val_ or train_, then loss, accuracy, f1, mae or rmse.",
        )
        parser.add_argument(
            "--early_stopping.patience",
            type=int | None,
            default=100,
            help="Stop this many epochs after the best one; null never stops early.",
        )
        if self.verb == "predict":
            parser.add_argument(
                "--output",
                "-o",
                type=str | None,
                help="The .csv or .parquet to write; predictions.csv in default_root_dir.",
            )
            parser.add_argument("--embeddings", action="store_true", help="Write what goes into the last layer.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse once to find the trained weights, then again with their settings as the defaults."""
        self.config = parser.parse_args(args)
        checkpoint = self.options.ckpt_path
        self.weights: str | None = checkpoint or self.options.model.init_from
        if self.weights is None:
            if self.verb != "fit":
                raise InputError(f"{self.verb} needs trained weights: give --ckpt_path or --model.init_from")
            return
        stored = stored_settings(checkpoint, resuming=self.verb == "fit") if checkpoint else {}
        self.trained = load(self.weights)
        preprocessing = stored_preprocessing(self.trained)
        given = self.options.data.as_dict()
        stored["data"] = without_other_sources(stored.get("data", {}), given) | preprocessing
        try:
            defaults = parser.parse_object({"subcommand": self.verb, self.verb: stored})
        except InputError as error:
            raise InputError(f"{self.weights}: its settings do not suit this version of torchgat: {error}") from error
        self.config = parser.parse_args(args, namespace=defaults)
        check_data_is_trusted(self.options.data.as_dict(), given, self.weights)
        if checkpoint or self.verb != "fit":
            self._refuse_other_preprocessing(preprocessing)
        if checkpoint:
            self._refuse_other_fine_tuning(stored.get("model", {}))
        self._note_unused_architecture(ARCHITECTURE_DEFAULTS | stored.get("model", {}))

    def _parse_ckpt_path(self) -> None:
        """Off: Lightning would let a checkpoint's values win over the flags."""

    def _set_seed(self) -> None:
        try:
            super()._set_seed()
        except ValueError as error:
            raise InputError(f"seed_everything: {error}") from error

    def before_instantiate_classes(self) -> None:
        if self.verb == "predict":
            root = self.options.trainer.default_root_dir or "."
            self.output = Path(self.options.output or Path(root, "predictions.csv")).expanduser()
            check_table_path(self.output, paths_in(self.options.data.as_dict()))
        # Without ckpt_path, the saved config repeats the run from its start, and leaves that flag alone.
        repeatable = self.options.clone()
        del repeatable["ckpt_path"]
        self.config_text = self._parser(self.verb).dump(repeatable, skip_unset=False)
        if self.options.trainer.check_val_every_n_epoch is not None:
            check_positive(**{"trainer.check_val_every_n_epoch": self.options.trainer.check_val_every_n_epoch})

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate(self.config)
        options = self.options.model.as_dict() | {"init_from": self.weights}
        if self.options.ckpt_path:  # It already has its head, and knows what is frozen.
            options |= {"new_head": False, "freeze": None}
        elif options["new_head"] and self.verb != "fit":
            raise InputError(f"model.new_head: is for fit; {self.verb} would score an untrained layer")
        flags = self.options.data.as_dict()
        self.datamodule = GraphDataModule(**flags, model=self.trained, new_labels=options["new_head"])
        self.model = new_task(self.datamodule, self.trained, **options)
        if self.options.get("embeddings"):
            self.model = GraphTask(without_last_layer(self.model.model), source=self.model.source, embeds=True)
        self.trainer = self.instantiate_trainer()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init[self.verb].trainer
        own = options.callbacks or []
        callbacks: list[Callback] = list(own) if isinstance(own, list) else [own]
        self.best = BestEpoch(self.options.checkpoint.monitor, self.options.early_stopping.patience)
        settings = settings_to_store(yaml.safe_load(self.config_text))
        self.folder = RunFolder(options.default_root_dir, self.best, self.config_text, settings)
        if self.verb == "fit":
            callbacks.append(self.best)
            if options.enable_checkpointing is not False and not options.fast_dev_run:
                callbacks.append(self.folder)
        else:
            kwargs["enable_checkpointing"] = bool(options.enable_checkpointing or own)
        if options.enable_progress_bar is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks.append(EpochBar())
        try:
            return super().instantiate_trainer(callbacks=callbacks, **kwargs)
        except (ValueError, TypeError, RuntimeError, ImportError) as error:
            raise InputError(f"trainer: {error}") from error

    def after_instantiate_classes(self) -> None:
        data = self.datamodule
        if self.verb == "predict":
            return
        if data.splits.is_new_and_unsplit and self.verb != "fit":
            data.score_all_rows()
            scored = f"all {len(data.split('test'))} labels are scored, also any that the model was trained on"
            self._say(f"{data.name} has no splits, so {scored}", note=True)
        used = {"fit": SPLITS, "validate": ("val",), "test": ("test",)}[self.verb]
        if drawn := [f"{len(data.splits.rows[split])} {split}" for split in data.splits.drawn if split in used]:
            self._say(f"{data.name} lacks splits, so these labels were drawn at random: {', '.join(drawn)}", note=True)

    def fit(self, **parts: Any) -> None:
        trust_data(self.options.data.as_dict())
        self.trainer.fit(**parts, ckpt_path=self.options.ckpt_path, weights_only=True)
        if not self.best.latest:
            self._say("Nothing to train: see --trainer.max_epochs and --early_stopping.patience")
            return
        if self.best.epoch is not None:
            self.metrics = self.best.metrics
            self._say(f"Best epoch {self.best.epoch}: {_listed(self.best.metrics)}")
        for name in (BEST, LAST, CURVES):
            if self.folder.path and (self.folder.path / name).exists():
                self._say(f"Wrote {self.folder.path / name}")

    def validate(self, **parts: Any) -> None:
        self._report(self.trainer.validate(**parts, verbose=False))

    def test(self, **parts: Any) -> None:
        self._report(self.trainer.test(**parts, verbose=False))

    def predict(self, **parts: Any) -> None:
        batches = gathered(self.trainer.predict(**parts, return_predictions=True) or [], self.trainer)
        if self.trainer.is_global_zero:
            ids = id_columns(self.datamodule.graphs, self.datamodule.piece)
            write_predictions(batches, ids, self.model.objective, self.output)
        self._say(f"Wrote {self.output}")

    def _report(self, results: Sequence[Mapping[str, float]]) -> None:
        for metrics in results:
            self.metrics = dict(metrics)
            self._say(_listed(metrics))

    def _refuse_other_preprocessing(self, trained_with: Mapping[str, Any]) -> None:
        for name, value in trained_with.items():
            if self.options.data[name] != value:
                raise InputError(
                    f"data.{name}: is {str(self.options.data[name]).lower()}, "
                    f"but {self.weights} was trained with {str(value).lower()}"
                )

    def _refuse_other_fine_tuning(self, trained_with: Mapping[str, Any]) -> None:
        for name in ("new_head", "freeze"):
            if self.options.model[name] and self.options.model[name] != trained_with.get(name):
                raise InputError(
                    f"model.{name}: --ckpt_path takes the model as it is; give {self.weights} as --model.init_from"
                )

    def _note_unused_architecture(self, expected: Mapping[str, Any]) -> None:
        if unused := [name for name in ARCHITECTURE_DEFAULTS if self.options.model[name] != expected[name]]:
            flags = ", ".join(f"model.{name}" for name in unused)
            print(f"{self.weights} brings its own architecture, so these are not used: {flags}", file=sys.stderr)

    def _say(self, text: str, note: bool = False) -> None:
        if self.trainer.is_global_zero:
            print(printable(text), file=sys.stderr if note else sys.stdout)


class _DataReader(_TrainingCLI):
    def before_instantiate_classes(self) -> None:
        """No predictions are written, so their path is not checked."""

    def instantiate_classes(self) -> None:
        self.datamodule = GraphDataModule(**self.options.data.as_dict(), model=self.trained)

    def _run_subcommand(self, subcommand: str) -> None:
        """Reading the data was all."""


def _listed(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in sorted(metrics.items()))
