"""The layer route, from a Keras config and a file of weights to a model."""

from typing import Any

from torchgat.convert.conversion import Conversion
from torchgat.convert.layers.translate import translate
from torchgat.convert.weights.checkpoint import match_checkpoint
from torchgat.convert.weights.stored import Matching, read_state
from torchgat.models.build import build, dtype_named
from torchgat.tfio.source import Source


def convert_layers(keras_config: dict[str, Any], weights: Source, root: str | None = None) -> Conversion:
    translated = translate(keras_config)
    matching = match_checkpoint(translated.root, weights.bundle, root) if weights.bundle else Matching()
    state, rows = read_state(matching, weights.path, dtype_named(translated.dtype))
    return Conversion(build(translated.description, state), "layers", rows, translated.notes)
