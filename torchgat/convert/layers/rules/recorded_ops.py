"""Rules for the small layers that Keras records for Python syntax and `tf.*` calls."""

from typing import Any

from torchgat.convert.layers.graph_tensor import Piece
from torchgat.convert.layers.scope import Scope


def instance_property(scope: Scope, owner: Any) -> Any:
    name = scope.config["attr_name"]
    if isinstance(owner, Piece) and name in ("features", "_get_features_ref"):
        return dict(owner.features)
    raise scope.unsupported(f"the property {name!r} has no torchgat form")
