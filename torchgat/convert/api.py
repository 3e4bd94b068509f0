"""Choosing how a TensorFlow file becomes a model."""

from pathlib import Path

import torch

from torchgat.convert.architecture.read import read_architecture
from torchgat.convert.conversion import Conversion
from torchgat.convert.gat2018 import convert_gat2018
from torchgat.convert.layers.route import convert_layers
from torchgat.errors import FileError, UnsupportedError
from torchgat.tfio.source import open_source


def from_tf(
    path: str | Path, *, like: str | Path | None = None, architecture: str | Path | None = None, root: str | None = None
) -> torch.nn.Module:
    return convert(path, like=like, root=root, architecture=architecture).model


def convert(
    path: str | Path, *, like: str | Path | None = None, architecture: str | Path | None = None, root: str | None = None
) -> Conversion:
    source = open_source(path)
    if architecture is not None:
        return convert_layers(read_architecture(architecture), source, root)
    described = source if like is None else open_source(like)
    if described.keras_config is not None:
        return convert_layers(described.keras_config, source, root)
    if like is not None:
        raise FileError(f"like: {described.path} is a {described.format}, which holds no Keras config")
    if source.meta_graph is None and source.format != "TF1 checkpoint":
        raise FileError(
            f"{source.path} holds weights but no architecture: it does not say which activations the layers have, "
            "or which end of an edge receives. Pass like= (--like) with a SavedModel of the same model. Without one, "
            "fill in what `torchgat inspect --architecture` prints, and pass that as architecture= (--architecture)."
        )
    if source.format != "TF1 checkpoint":
        raise UnsupportedError(f"{source.path} holds no Keras config; save it with model.save(), or pass like=.")
    return convert_gat2018(source)
