"""The sections of a run's settings. Each field is a flag, a key of a config file and a key from Python."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from torchgat.data.config import DataConfig
from torchgat.models.architecture import Architecture


@dataclass(frozen=True)
class ModelConfig(Architecture):
    """The model and its optimizer.

    Args:
        pooling: How a graph's nodes are reduced to one row, where graphs have the labels.
        learning_rate: Adam's learning rate.
        schedule: How it changes: cosine and linear fall to 0 at trainer.max_epochs, and plateau halves it whenever the
            loss has not improved for 20 epochs.
        warmup_epochs: It first rises for this many epochs.
        weight_decay: Adam's L2 penalty, on top of the model's own regularizers.
        weight_averaging: Validate and keep a running mean of the weights, which decays by this factor at each step.
        class_weights: balanced, or a weight for each class by its name, in the training loss.
        threshold: Of two classes, predict the second from this probability on. f1 takes the one with the best F1 in
            validation. The model stores it.
        ranking_metrics: Report auroc and average_precision also for more than two classes, and for multilabel.
        init_from: A .safetensors or .ckpt to start from. It brings its own architecture, dropout included.
        new_head: Give that model a fresh last layer, for the labels of the data.
        freeze: Its layers or weights to leave as they are, by name or glob. A new head is always trained.
        inputs: What each input of an op graph holds, as in {"a": "reversed_matrix"}, where it does not show that.
    """

    pooling: Literal["mean", "sum", "max"] = "mean"
    learning_rate: float = 0.005
    schedule: Literal["constant", "cosine", "linear", "plateau"] = "constant"
    warmup_epochs: int = 0
    weight_decay: float = 0.0
    class_weights: dict[Any, float] | str | None = None
    threshold: float | Literal["f1"] | None = None
    ranking_metrics: bool = False
    init_from: str | None = None
    new_head: bool = False
    freeze: list[str] | str | None = None
    inputs: dict[str, str] | None = None
    weight_averaging: float | None = None

    def filled_for(self, data: DataConfig) -> Self:
        return self.filled(data.sampled_hops, for_links=data.task == "links")


@dataclass(frozen=True)
class CheckpointConfig:
    """Which epoch is the best.

    Args:
        monitor: Picks best.ckpt and stops training: val_ or train_, then loss or a metric, as in val_auroc.
            val_score suits any task: val_auroc plus val_accuracy, as far as it has them, and then val_loss.
    """

    monitor: str = "val_loss"


@dataclass(frozen=True)
class EarlyStoppingConfig:
    """When training ends.

    Args:
        patience: Stop this many epochs after the best one; null never stops early.
    """

    patience: int | None = 100


# Where `torchgat fit` differs from Lightning's `Trainer`.
TRAINER_DEFAULTS = {
    "max_epochs": 1000,
    "devices": 1,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}

# The arguments of the `Trainer`, so that a wrong one is found without the seconds that importing Lightning takes.
TRAINER_FLAGS = (
    *("accelerator", "strategy", "devices", "num_nodes", "precision", "logger", "callbacks", "fast_dev_run"),
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "overfit_batches"),
    *("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches"),
    *("val_check_interval", "check_val_every_n_epoch", "num_sanity_val_steps", "log_every_n_steps"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary", "enable_autolog_hparams"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "deterministic", "benchmark"),
    *("inference_mode", "use_distributed_sampler", "profiler", "detect_anomaly", "barebones", "plugins"),
    *("sync_batchnorm", "reload_dataloaders_every_n_epochs", "default_root_dir", "model_registry"),
)
