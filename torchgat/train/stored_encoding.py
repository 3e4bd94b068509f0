"""Reading data as a trained model's own data was read."""

from collections.abc import Mapping
from typing import Any

import torch

from torchgat.data.graphs import CONTEXT, GraphData
from torchgat.errors import InputError
from torchgat.models.describe import annotations_of
from torchgat.models.graph_keys import records_spec
from torchgat.train.feeding import PREPROCESSING
from torchgat.train.sources import read_source, source_of


def read_for_model(flags: Mapping[str, Any], model: torch.nn.Module | None, new_labels: bool) -> GraphData:
    """The source that `flags` name, with the columns, vocabularies and, unless `new_labels`, labels of `model`."""
    facts, source = {} if model is None else annotations_of(model), source_of(flags)
    trained, spec = facts.get(PREPROCESSING, {}), facts.get("graph", {})
    encoding, like = trained.get("encoding"), None if model is None else records_spec(model)
    given, flags = flags, dict(flags)
    if source == "nodes" and flags["scale"] is None:
        flags["scale"] = model is None
    if source == "npz" and flags["ends"] is None and (ends := trained.get("ends") or spec.get("ends")):
        flags["ends"] = {_leaf(edges): [_leaf(end) for end in pair] for edges, pair in ends.items()}
    if new_labels:
        fresh = read_source(flags, None, like)
        if encoding is None or {source, trained.get("source")}.isdisjoint({"nodes", "records"}):
            return fresh
        encoding = encoding | {"label": fresh.encoding.get("label")}  # The features keep their vocabularies.
        _refuse_labels_among_features(encoding)
    if encoding is not None and source == trained.get("source"):
        _refuse_overridden(given, encoding)
    data = read_source(flags, encoding, like)
    if encoding is not None and source == trained.get("source"):
        _refuse_other_features(data, trained.get("joined_features", {}))
    return data


def joined_names(data: GraphData) -> dict[str, list[str]]:
    """The names of each piece's features, in the order in which a new model has them joined."""
    return {piece: sorted(data.features(piece)) for piece in (*data.node_pieces, *data.ends, CONTEXT)}


def _refuse_other_features(data: GraphData, trained: Mapping[str, list[str]]) -> None:
    for piece, names in joined_names(data).items():
        expected = trained.get(piece, names)
        if names != expected and max(len(names), len(expected)) > 1:
            found, wanted = (", ".join(each) or "none" for each in (names, expected))
            raise InputError(f"{data.name}: the features of {piece} are {found}, but the model's were {wanted}")


def _refuse_overridden(flags: Mapping[str, Any], encoding: Mapping[str, Any]) -> None:
    """The encoding wins over these flags, which would thus be ignored."""
    given, stored = (list(map(_leaf, _listed(keys))) for keys in (flags["label"], _label_keys(encoding)))
    if given and stored and given != stored and flags["dataset"] is None:
        raise InputError(
            f"data.label: is {', '.join(given)}, but the model was trained on {', '.join(stored)}; "
            "to train on other labels, set model.new_head"
        )
    if flags["task"] not in (None, kind := (encoding.get("label") or {}).get("kind", flags["task"])):
        raise InputError(f"data.task: the model was trained for {kind}; to train for another, set model.new_head")
    for name in ("undirected", "scale"):
        if flags[name] not in (None, encoding.get(name, flags[name])):
            raise InputError(f"data.{name}: the model was trained with {str(encoding[name]).lower()}")


def _refuse_labels_among_features(encoding: Mapping[str, Any]) -> None:
    sets = encoding.get("sets", {})
    features = {f"{piece}/{column['name']}" for piece, each in sets.items() for column in each["features"]}
    if leaked := sorted((features | set(encoding.get("like", ()))) & set(_label_keys(encoding))):
        raise InputError(f"data.label: the model takes {_leaf(leaked[0])} as a feature; choose another")


def _label_keys(encoding: Mapping[str, Any]) -> list[str]:
    return _listed((encoding.get("label") or {}).get("key"))


def _listed(keys: str | list[str] | None) -> list[str]:
    return [keys] if isinstance(keys, str) else keys or []


def _leaf(key: str) -> str:
    return key.rpartition("/")[2]
