"""What every body is."""

from abc import ABC, abstractmethod

import torch

from torchgat import nn
from torchgat.models.architecture import Architecture
from torchgat.models.description import Input
from torchgat.models.program import Program, Value
from torchgat.nn.activations import as_activation
from torchgat.nn.layer import check_positive, check_rates
from torchgat.spec.keys import SIDES, joined_name
from torchgat.spec.schema import Schema


class Body(ABC):
    """The attention layers of a new model, as steps of `program`. In `schema`, each set's features are joined."""

    dropout_class: type[torch.nn.Module] = torch.nn.Dropout  # A seed then gives the plain preset its released results.

    def __init__(self, schema: Schema, options: Architecture, receiver_tag: str) -> None:
        check_positive(num_layers=options.depth, num_heads=options.num_heads)
        check_positive(per_head_channels=options.per_head_channels)
        check_rates(dropout=options.dropout or 0.0, edge_dropout=options.edge_dropout)
        check_rates(wide_dropout=options.wide_dropout or 0.0)
        self.schema = schema
        self.options = options
        self.receiver_tag = receiver_tag
        self.program = Program(takes_dict=schema.arguments is None)
        self.width = options.num_heads * options.per_head_channels  # Of a node's state.

    @abstractmethod
    def states(self, pieces: list[str]) -> list[Value]:
        """The last state of each node of these sets."""

    def node_scores(self, piece: str, width: int) -> Value:
        """`width` outputs for each node of `piece`."""
        return self.dense_head(self.states([piece]), width)

    def dense_head(self, rows: list[Value], width: int) -> Value:
        """`width` outputs from states that are joined side by side."""
        joined = rows[0] if len(rows) == 1 else self.program.call("concat", rows, 1)
        return self.program.call_live("head", nn.Dense(self.width * len(rows), width), self._dropped(joined))

    def build(self, result: Value) -> torch.nn.Module:
        """A model that is a `GAT` and nothing more is returned as that."""
        call = self.program.module_call(result)
        if call is not None and len(self.program.steps) == 1:
            return call[1]
        return self.program.build(result)

    def _dropped(self, value: Value) -> Value:
        if not self.options.dropout:
            return value
        return self.program.call_live("dropout", self.dropout_class(self.options.dropout), value)

    def _activated(self, value: Value) -> Value:
        return self.program.call_live("activation", as_activation(self.options.activation), value)

    def _input_width(self, piece: str) -> int:
        """0 for an edge set without features, or whose features are not wanted."""
        if piece in self.schema.ends and self.options.edge_features is False:
            return 0
        feature = self.schema.features[piece].get(joined_name(piece))
        return 0 if feature is None else feature.shape[0] or 0

    def _node_features(self, piece: str) -> Value:
        width = self._input_width(piece)
        if self.program.takes_dict:
            return self.program.add_input(f"{piece}/x", Input("float32", [piece, width]))
        return self.program.add_input("x", Input("float32", ["nodes", width]))

    def _edge_index(self, edge_set: str) -> Value:
        """With the senders in row 0."""
        program = self.program
        if not program.takes_dict:
            index = program.add_input("edge_index", Input("int64", [2, "edges"], below="nodes"))
            return program.call("reverse_edges", index) if self.receiver_tag == "source" else index
        ends = []
        for side, nodes in zip(SIDES, self.schema.ends[edge_set], strict=True):
            ends.append(program.add_input(f"{edge_set}/{side}", Input("int64", [edge_set], below=nodes)))
        if self.receiver_tag == "source":
            ends.reverse()
        return program.call("stack", ends)

    def _edge_features(self, edge_set: str) -> Value | None:
        width = self._input_width(edge_set)
        if not width:
            return None
        if self.program.takes_dict:
            return self.program.add_input(f"{edge_set}/edge_attr", Input("float32", [edge_set, width]))
        return self.program.add_input("edge_attr", Input("float32", ["edges", width]))
