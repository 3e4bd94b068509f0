"""The layer route, from a Keras config and a file of weights to a model."""

from typing import Any

import torch

from torchgat.convert.conversion import Conversion
from torchgat.convert.layers.translate import translate
from torchgat.convert.weights.listing import match_layers
from torchgat.convert.weights.stored import read_state
from torchgat.models.build import build, dtype_named
from torchgat.tfio.source import Source


def convert_layers(keras_config: dict[str, Any], weights: Source, root: str | None = None) -> Conversion:
    translated = translate(keras_config)
    state, rows = read_state(match_layers(translated.root, weights, root), weights.path, dtype_named(translated.dtype))
    state |= {name: torch.from_numpy(array) for name, array in translated.constants.items()}
    return Conversion(build(translated.description, state), "layers", rows, translated.notes, translated.half_precision)
