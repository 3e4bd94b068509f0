"""The settings that travel in a checkpoint, so that it is enough to resume or score a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from torchgat.errors import FileError
from torchgat.models.describe import annotations_of
from torchgat.models.storage import read_checkpoint
from torchgat.train.feeding import PREPROCESSING
from torchgat.train.sources import SOURCES, with_absolute_paths
from torchgat.train.stored_splits import SPLIT_DEFAULTS

SETTINGS_KEY = "settings"

# Plain values only: an option that names a class would let a checkpoint run code.
_SECTIONS = ("seed_everything", "model", "data", "checkpoint", "early_stopping")
_TRAINER_OPTIONS = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "precision", "check_val_every_n_epoch"),
    *("limit_val_batches", "accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
)


def settings_to_store(config: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a run's config that a checkpoint keeps, made to work from any folder."""
    settings = _portable(config)
    settings["data"] = with_absolute_paths(settings["data"])
    return settings


def stored_settings(path: str | Path, resuming: bool) -> dict[str, Any]:
    """The settings of the run that wrote the checkpoint `path`; its trainer and splits only if `resuming`."""
    path = Path(path)
    if path.suffix == ".safetensors":
        raise FileError(f"{path}: is a model, not a checkpoint; give it as --model.init_from")
    if not path.is_file():
        raise FileError(f"{path}: {'is a folder; name a .ckpt file in it' if path.is_dir() else 'no such file'}")
    checkpoint = read_checkpoint(path)
    if resuming and not {"optimizer_states", "loops"} <= set(checkpoint):
        raise FileError(f"{path}: holds no training state to resume; start from it with --model.init_from")
    try:
        settings = _portable(checkpoint.get(SETTINGS_KEY, {}))
    except (TypeError, AttributeError) as error:
        raise FileError(f"{path}: its settings are damaged ({error})") from error
    # The parser would take text in place of a section for the path of a config file.
    if not all(isinstance(section, dict) for name, section in settings.items() if name != "seed_everything"):
        raise FileError(f"{path}: its settings are damaged (a section is not a mapping)")
    if resuming:
        return settings
    # The model remembers how its own data was split. Other data is not to be split that way.
    data = {name: value for name, value in settings.get("data", {}).items() if name not in SPLIT_DEFAULTS}
    return settings | {"trainer": {}, "data": data}


def stored_preprocessing(model: torch.nn.Module) -> dict[str, Any]:
    """The `data` options that `model` was last trained with and depends on; none for one trained elsewhere."""
    trained = annotations_of(model).get(PREPROCESSING, {})
    return {name: trained[name] for name in ("normalize_features", "add_self_loops") if name in trained}


def without_other_sources(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `stored` data flags, less those that are about its source if the `given` ones name another kind."""
    if not any(given[source] is not None and stored.get(source) is None for source in SOURCES):
        # A table of graphs holds the labels of its own nodes alone.
        other_nodes = given["nodes"] is not None and with_absolute_paths(given)["nodes"] != stored.get("nodes")
        return dict(stored) | ({"graphs": None} if other_nodes else {})
    dropped = {"label", "folds", "split_index", *(name for names in SOURCES.values() for name in names)}
    return {name: value for name, value in stored.items() if name not in dropped}


def _portable(config: Mapping[str, Any]) -> dict[str, Any]:
    trainer = {key: value for key, value in config.get("trainer", {}).items() if key in _TRAINER_OPTIONS}
    return {key: config[key] for key in _SECTIONS if key in config} | {"trainer": trainer}
