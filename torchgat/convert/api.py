"""Choosing how a TensorFlow file becomes a model."""

import functools
import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from torchgat.convert.architecture.read import read_architecture
from torchgat.convert.attention import fuse_attention
from torchgat.convert.conversion import Conversion, Remark
from torchgat.convert.gat2018 import convert_gat2018, logits_of
from torchgat.convert.layers.assumptions import with_assumptions
from torchgat.convert.layers.route import convert_layers
from torchgat.convert.layers.saved_facts import completed_config
from torchgat.convert.ops.heads import add_heads
from torchgat.convert.ops.route import convert_ops
from torchgat.convert.other_libraries import convert_library, convert_library_like, has_library_config, may_convert
from torchgat.convert.proof import prove_layers
from torchgat.errors import FileError, InputError, UnsupportedError
from torchgat.models.describe import annotations_of
from torchgat.nn.layer import check_choice
from torchgat.tfio.source import Source, open_source

# Past this many values in `like`, proving its architecture would double the time of a conversion.
_MAX_LIKE_VALUES = 50_000_000
_LAYERS_GIVE_MORE = (
    'Try route="layers" (--route layers), which gives native layers that take (x, edge_index) of any size and train.'
)
_LOST_BY_OPS = "dropout, regularizers, batch statistics in training and what its labels mean"


def from_tf(
    path: str | Path,
    *,
    like: str | Path | None = None,
    architecture: str | Path | None = None,
    route: str = "auto",
    signature: str | None = None,
    inputs: Mapping[str, str] | None = None,
    outputs: Mapping[str, str] | None = None,
    root: str | None = None,
    assume: Mapping[str, bool] | None = None,
) -> torch.nn.Module:
    """The model in a TensorFlow file, as a trainable module in eval mode. TensorFlow is not needed.

    Args:
        path: A SavedModel, a Keras .h5 file, a frozen graph, or a checkpoint's prefix, file or folder.
        like: A Keras SavedModel that gives the architecture, where `path` holds only weights.
        architecture: Or a YAML file that gives it, drafted by `torchgat inspect --architecture`.
        route: "layers" builds `torchgat.nn` layers, and "ops" translates the op graph. "auto" prefers the
            first, and warns when it has to take the second.
        signature: The SavedModel's signature or function to import, on the ops route.
        inputs: Input names with the tensors to feed, such as `{"x": "x:0"}`, on the ops route.
        outputs: Output names with the tensors to fetch, on the ops route.
        root: The model's key in a `tf.train.Checkpoint` that holds several.
        assume: Facts that a library does not save, such as `{"add_self_loops": False}` for Spektral.
    """
    conversion = convert(
        path,
        like=like,
        architecture=architecture,
        route=route,
        signature=signature,
        inputs=inputs,
        outputs=outputs,
        root=root,
        assume=assume,
    )
    for note in filter(None, (conversion.fallback, *conversion.notes)):
        if not isinstance(note, Remark):
            warnings.warn(note, stacklevel=2)
    return conversion.model


def convert(
    path: str | Path,
    *,
    like: str | Path | None = None,
    architecture: str | Path | None = None,
    route: str = "auto",
    root: str | None = None,
    assume: Mapping[str, bool] | None = None,
    **selection: Any,
) -> Conversion:
    """`from_tf` with its report."""
    check_choice("route", route, ("auto", "layers", "ops"))
    for_layers = [
        name for name, value in {"like": like, "architecture": architecture, "root": root}.items() if value is not None
    ]
    if assume:
        for_layers.append("assume")
    for_ops = [name for name, value in selection.items() if value]
    if (for_layers and (for_ops or route == "ops")) or (for_ops and route == "layers") or (like and architecture):
        raise InputError(f"{', '.join(for_layers + for_ops)} and route={route!r} do not go together")
    if not isinstance(assume, Mapping | None):
        raise InputError(f'assume: expected a mapping such as {{"add_self_loops": False}}, found {assume!r}')
    source, assume = open_source(path), assume or {}
    if architecture is not None:
        return convert_layers(with_assumptions(read_architecture(architecture), assume), source, root)
    if like is not None:
        return _convert_like(source, open_source(like), root, assume)
    if source.keras_config is None and source.read_meta_graph is None and source.format != "TF1 checkpoint":
        raise FileError(
            f"{source.path} holds weights but no architecture: it does not say which activations the layers have, "
            "or which end of an edge receives. Pass like= (--like) with a SavedModel of the same model. Without one, "
            "fill in what `torchgat inspect --architecture` prints, and pass that as architecture= (--architecture)."
        )
    if route == "ops" or for_ops:
        return _convert_ops(source, selection)
    if has_library_config(source) or (_is_bare_op_graph(source) and (route == "layers" or assume)):
        # Programs rely on the call of a model that can be imported op by op, so layers have to be asked for.
        if route == "auto" and not assume and source.read_meta_graph is not None:
            with suppress(UnsupportedError):
                return _fall_back(source, UnsupportedError("by default it keeps TensorFlow's inputs"))
        return convert_library(source, root, assume)
    _refuse_assumptions(assume)
    try:
        return _convert_to_layers(source, root)
    except UnsupportedError as reason:
        if route == "layers" or source.read_meta_graph is None:
            raise
        return _fall_back(source, reason)


def _convert_to_layers(source: Source, root: str | None) -> Conversion:
    if source.keras_config is not None:
        if source.bundle is None:
            return convert_layers(completed_config(source), source, root, source.losses)
        # Both routes then share one copy of the weights.
        source.bundle.read = functools.cache(source.bundle.read)  # type: ignore[method-assign]
        conversion = convert_layers(completed_config(source), source, root, source.losses)
        conversion.notes.append(prove_layers(conversion.model, source))
        del source.bundle.read
        return conversion
    if source.format != "TF1 checkpoint" and (
        source.bundle is None or (source.meta_graph and source.meta_graph.objects)
    ):
        raise UnsupportedError(f"a {source.format} holds no Keras config")
    return convert_gat2018(source)


def _is_bare_op_graph(source: Source) -> bool:
    """Whether only its op graph can tell the layers. A TF1 graph with variables is left to the model of 2018."""
    if source.read_meta_graph is None or source.format == "TF1 checkpoint":
        return False
    if source.keras_config is not None:
        return "layers" not in source.keras_config["config"]
    return source.bundle is None or bool(source.meta_graph and source.meta_graph.objects)


def _refuse_assumptions(assume: Mapping[str, bool]) -> None:
    if assume:
        raise InputError(f"assume: the model has no {next(iter(assume))!r}, as its file omits nothing")


def _convert_like(weights: Source, like: Source, root: str | None, assume: Mapping[str, bool]) -> Conversion:
    if has_library_config(like) or (_is_bare_op_graph(like) and may_convert(like)):
        return convert_library_like(weights, like, root, assume)
    _refuse_assumptions(assume)
    if like.keras_config is None:
        raise FileError(f"like: {like.path} is a {like.format}, which holds no Keras config")
    notes = []
    if like.bundle and sum(math.prod(entry.shape) for entry in like.bundle.entries.values()) <= _MAX_LIKE_VALUES:
        notes = _convert_to_layers(like, None).notes[-1:]
    conversion = convert_layers(completed_config(like), weights, root, like.losses)
    conversion.notes += notes
    return conversion


def _convert_ops(source: Source, selection: dict[str, Any]) -> Conversion:
    if source.format == "TF1 checkpoint" and source.meta_graph and not selection.get("outputs"):
        with suppress(UnsupportedError):  # For another model than that of 2018, the importer asks for them.
            selection = {**selection, "outputs": {"output": logits_of(source)}}
    conversion = convert_ops(source, **selection)
    add_heads(conversion)
    fuse_attention(conversion)
    return conversion


def _fall_back(source: Source, reason: UnsupportedError) -> Conversion:
    try:
        conversion = convert_ops(source)
    except (UnsupportedError, InputError) as error:
        raise UnsupportedError(f"As layers: {reason}\nOp by op: {error}") from error
    add_heads(conversion)
    cause = " ".join(str(reason).split())
    lost = _LOST_BY_OPS if fuse_attention(conversion) else f"the fused kernels, attention weights, {_LOST_BY_OPS}"
    conversion.fallback = f"{source.path} was imported op by op, without {lost}, because: {cause}"
    if "graph" not in annotations_of(conversion.model) and may_convert(source):
        conversion.fallback += f". {_LAYERS_GIVE_MORE}"
    return conversion
