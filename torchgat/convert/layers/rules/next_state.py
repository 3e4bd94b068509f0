"""Rules for TF-GNN's next-state layers. Each takes (own state, inputs by set, other inputs)."""

from typing import Any

from torchgat.convert.layers.scope import Scope
from torchgat.convert.program import Value


def single_input(scope: Scope, inputs: tuple[Any, dict[str, Value], Any]) -> Value:
    (state,) = inputs[1].values()
    return state
