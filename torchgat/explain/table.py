"""A node's attention as a table."""

from typing import Any

from torchgat.explain.neighbourhood import Neighbourhood


def attention_columns(neighbourhood: Neighbourhood) -> dict[str, list[Any]]:
    """A row per layer and incoming edge. A layer with fewer heads than another leaves those cells empty."""
    rows = [(layer, edge) for layer, edges in neighbourhood.layers.items() for edge in edges]
    columns: dict[str, list[Any]] = {
        "layer": [layer for layer, _ in rows],
        "node": [neighbourhood.node.id] * len(rows),
        "sender": [edge.sender.id for _, edge in rows],
        "sender_set": [edge.sender.node_set for _, edge in rows],
        "sender_label": [edge.sender.label for _, edge in rows],
        "weight": [edge.mean for _, edge in rows],
    }
    for head in range(max(len(edge.weights) for _, edge in rows)):
        columns[f"head_{head}"] = [edge.weights[head] if head < len(edge.weights) else None for _, edge in rows]
    return columns
