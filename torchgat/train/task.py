"""What is learned: the loss, the metrics and the optimizer around a model."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from torchgat.errors import InputError, TorchGATError, UnsupportedError
from torchgat.models.describe import annotate
from torchgat.models.interface import interface_of
from torchgat.models.predict import evaluating
from torchgat.models.storage import CHECKPOINT_KEY, file_header
from torchgat.nn import regularization_loss
from torchgat.train.datamodule import Batch, GraphDataModule

# The annotation under which a model remembers how its training data was prepared.
PREPROCESSING = "preprocessing"


class GraphTask(LightningModule):
    """Node classification by `model`, which errors call `source`. It is trained in place."""

    def __init__(
        self, model: torch.nn.Module, learning_rate: float = 0.005, weight_decay: float = 0.0, source: str = "model"
    ) -> None:
        super().__init__()
        for name, value in (("learning_rate", learning_rate), ("weight_decay", weight_decay)):
            if not 0 <= value < math.inf:
                raise InputError(f"model.{name}: expected a finite number from 0, found {value}")
        self.model, self.source = model, source
        self.optimizer_options: dict[str, Any] = {"lr": learning_rate, "weight_decay": weight_decay}
        self.gives_probabilities = False
        self._resumed_random_state: Tensor | None = None

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, GraphDataModule):
            self._check_against(data)
            if stage == "fit":
                annotate(self.model, **{PREPROCESSING: data.preprocessing})

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Logits [N, classes]."""
        output = self._output(inputs)
        return output.clamp(min=torch.finfo(output.dtype).tiny).log() if self.gives_probabilities else output

    def on_train_start(self) -> None:
        self.train()  # A loaded model is in eval mode, and Lightning would leave its dropout off.
        if self._resumed_random_state is not None:
            torch.set_rng_state(self._resumed_random_state)
            self._resumed_random_state = None

    def training_step(self, batch: Batch) -> Tensor:
        return self._score(batch, "train")

    def validation_step(self, batch: Batch) -> None:
        self._score(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self._score(batch, "test")

    def predict_step(self, batch: Batch) -> dict[str, Tensor]:
        probabilities = self(batch.inputs)[batch.rows].float().softmax(1)
        if not probabilities.isfinite().all():
            raise TorchGATError(f"{self.source}: its output holds NaN or infinity")
        return {"rows": batch.rows, "probabilities": probabilities}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        if not weights:
            raise InputError(f"{self.source}: has no trainable weights")
        return torch.optim.Adam(weights, **self.optimizer_options)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = file_header(self.model)
        checkpoint["random_state"] = torch.get_rng_state()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._resumed_random_state = checkpoint.get("random_state")
        # Otherwise the stored rate would silently win over one given for the resumed run.
        for optimizer in checkpoint.get("optimizer_states", []):
            for group in optimizer["param_groups"]:
                group.update(self.optimizer_options)

    def _score(self, batch: Batch, split: str) -> Tensor:
        logits = self(batch.inputs)[batch.rows]
        loss = torch.nn.functional.cross_entropy(logits, batch.labels)
        if split == "train":
            loss = loss + regularization_loss(self.model)
        if not loss.isfinite():
            when = f" in epoch {self.current_epoch}; try a lower model.learning_rate" if self.global_step else ""
            raise TorchGATError(f"{self.source}: {split}_loss is {loss.item()}{when}")
        accuracy = (logits.argmax(1) == batch.labels).float().mean()
        metrics = {f"{split}_loss": loss, f"{split}_accuracy": accuracy}
        self.log_dict(metrics, batch_size=len(batch.rows), on_step=False, on_epoch=True)
        return loss

    def _output(self, inputs: Mapping[str, Tensor]) -> Tensor:
        interface = interface_of(self.model)
        outputs = interface.call(self.model, interface.prepare(inputs))
        if len(outputs) > 1 and "logits" not in outputs:
            raise UnsupportedError(f"expected one output, or one named logits, found {', '.join(outputs)}")
        return outputs.get("logits", next(iter(outputs.values())))

    def _check_against(self, data: GraphDataModule) -> None:
        misfit = f"{self.source} does not fit {data.name}"
        x = interface_of(self.model).inputs.get("x")
        if x is not None and isinstance(x.shape[-1], int) and x.shape[-1] != data.num_features:
            raise InputError(f"{misfit}: it takes {x.shape[-1]} features per node, the data has {data.num_features}")
        device = next(self.model.parameters(), data.labels).device
        try:
            with evaluating(self.model), torch.no_grad():
                output = self._output({key: tensor.to(device) for key, tensor in data.inputs.items()})
        except TorchGATError as error:
            raise InputError(f"{misfit}: {error}") from error
        if output.dim() != 2 or len(output) != len(data.labels):
            raise InputError(f"{misfit}: expected a row for each of {len(data.labels)} nodes, found {[*output.shape]}")
        if output.size(1) != data.num_classes:
            raise InputError(f"{misfit}: it scores {output.size(1)} classes, the data has {data.num_classes}")
        # Keras models often end in a softmax, and a second one would flatten the loss and the probabilities.
        self.gives_probabilities = bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-4).all())
