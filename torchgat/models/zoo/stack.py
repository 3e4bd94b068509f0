"""Attention layers over any node and edge sets. As they stand here, they are the plain preset for several sets."""

import functools
import warnings
from typing import Any

import torch

from torchgat import nn
from torchgat.errors import InputError
from torchgat.models.program import Value
from torchgat.models.zoo.base import Body

_NORMS = {"layer": torch.nn.LayerNorm, "batch": torch.nn.BatchNorm1d}

# By node set.
States = dict[str, Value]


class StackBody(Body):
    """Each layer sums, for each node set, a projection of its old state and attention over each incoming edge set."""

    def states(self, pieces: list[str]) -> list[Value]:
        self._check_reached(pieces)
        states = {piece: self._first_state(piece) for piece in self.schema.node_sets}
        for layer, conv_options in enumerate(self._options_by_layer()):
            dropped = {piece: self._dropped(state) for piece, state in states.items()}
            for piece in self.schema.node_sets:
                terms = [self._own_term(layer, piece, dropped[piece])]
                if self.options.residual and self._state_width(layer, piece) == self.width:
                    terms.append(states[piece])
                for edge_set in self._incoming(piece):
                    terms += self._edge_terms(layer, edge_set, dropped, conv_options)
                states[piece] = self._next_state(f"layer{layer}_{piece}_norm", terms)
        return [states[piece] for piece in pieces]

    def _first_state(self, piece: str) -> Value:
        return self._node_features(piece)

    def _state_width(self, layer: int, piece: str) -> int:
        """Of what goes into that layer."""
        return self._input_width(piece) if layer == 0 else self.width

    def _own_term(self, layer: int, piece: str, state: Value) -> Value:
        own = nn.Dense(self._state_width(layer, piece), self.width)
        return self.program.call_live(f"layer{layer}_{piece}", own, state)

    def _edge_terms(self, layer: int, edge_set: str, states: States, conv_options: dict[str, Any]) -> list[Value]:
        """What the edges of one set add to the next state of their receivers."""
        sender, receiver = self._sender_and_receiver(edge_set)
        conv = self._conv(layer, edge_set, conv_options)
        if conv.out_channels != self.width:
            raise InputError(f"model.conv_options: a layer must keep {self.width} outputs, found {conv.out_channels}")
        arguments = [states[sender], self._edge_index(edge_set), self._edge_features(edge_set)]
        if sender != receiver:
            arguments.append(states[receiver])
        return [self.program.call_live(f"layer{layer}_{edge_set}", conv, *arguments)]

    def _conv(self, layer: int, edge_set: str, conv_options: dict[str, Any]) -> nn.GATv2Conv | nn.GATConv:
        sender, receiver = self._sender_and_receiver(edge_set)
        settings: dict[str, Any] = {
            "num_heads": self.options.num_heads,
            "per_head_channels": self.options.per_head_channels,
            "edge_dropout": self.options.edge_dropout,
            "edge_channels": self._input_width(edge_set) or None,
            "activation": None,
        }
        if self.options.conv == "gat" and sender != receiver:
            warnings.warn("model.conv: gat cannot join two node sets, so edge sets that do get gatv2", stacklevel=2)
        if self.options.conv == "gatv2" or sender != receiver:
            settings["receiver_channels"] = self._state_width(layer, receiver)
            return nn.GATv2Conv(self._state_width(layer, sender), **settings | conv_options)
        return nn.GATConv(self._state_width(layer, sender), **settings | conv_options)

    def _next_state(self, norm_name: str, terms: list[Value]) -> Value:
        state = self._sum(terms)
        if self.options.norm:
            state = self.program.call_live(norm_name, _NORMS[self.options.norm](self.width), state)
        return self._activated(state)

    def _sum(self, terms: list[Value]) -> Value:
        return functools.reduce(functools.partial(self.program.call, "add"), terms)

    def _incoming(self, piece: str) -> list[str]:
        return [edge_set for edge_set in self.schema.ends if self._sender_and_receiver(edge_set)[1] == piece]

    def _sender_and_receiver(self, edge_set: str) -> tuple[str, str]:
        source, target = self.schema.ends[edge_set]
        return (source, target) if self.receiver_tag == "target" else (target, source)

    def _options_by_layer(self) -> list[dict[str, Any]]:
        given, depth = self.options.conv_options, self.options.depth
        if not isinstance(given, list):
            return [given or {}] * depth
        if len(given) != depth:
            raise InputError(f"model.conv_options: expected {depth} entries, one per layer, found {len(given)}")
        return given

    def _check_reached(self, pieces: list[str]) -> None:
        """Otherwise the model would ignore the graph, and only a poor score would show it."""
        if not any(map(self._incoming, pieces)):
            raise InputError(
                f"no edge set has its {self.receiver_tag} in {' or '.join(pieces)}, so the graph could not inform "
                "them; set data.receiver_tag to the other end, or add reversed edges with data.undirected"
            )
