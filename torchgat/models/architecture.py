"""The options of a new model. They stand apart from `zoo/`, so that flags can be checked without loading torch."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self

# What each preset makes of the options that are left open.
_STANDARD = {"num_layers": 3, "activation": "relu", "dropout": 0.2, "add_self_loops": False, "count_edges": True}
_PLAIN = {"num_layers": 2, "activation": "elu", "dropout": 0.0, "add_self_loops": True, "count_edges": False}
# A link's score is the cosine of two states, which wants them near their nodes, and of either sign. Many features
# would let the model tell each node from all others, and learn the training links by heart.
_STANDARD_FOR_LINKS = _STANDARD | {"num_layers": 2, "activation": "elu", "residual": True, "wide_dropout": 0.7}


@dataclass(frozen=True)
class Architecture:
    """What a new model looks like. The widths of its inputs and outputs come from the data.

    Args:
        preset: standard puts the attention layers between two dense ones, and keeps each node's own state beside them.
            plain is torchgat.nn.GAT. By default it is standard, unless out_heads or conv_options is set.
        conv: The attention layer, GATv2 or the GAT of 2018.
        num_layers: Number of attention layers; 3 by default, and 2 for plain, for links and for a fan_out of two hops.
        num_heads: Heads of a hidden layer.
        per_head_channels: Width of each of those heads.
        out_heads: Heads of the plain preset's last layer, which are averaged; 1 by default.
        activation: Activation of the hidden layers, by its Keras name. auto is relu, and elu for plain and links.
        dropout: Rate at which each layer's input is dropped; 0.2 by default, and 0 for plain.
        wide_dropout: Rate at which the standard preset drops the features of nodes that have 256 or more; 0 by
            default, and 0.7 for links.
        edge_dropout: Rate at which attention weights are dropped.
        residual: Add each hidden layer's input to its output. On for links.
        norm: Normalisation of the hidden layers.
        add_self_loops: Attend over exactly one loop per node, whether or not the graph has its own. On for plain.
        count_edges: Tell the standard preset's first layer how many edges each node receives. On, unless data.fan_out
            is set, since a sample lacks most of them.
        edge_features: Let attention see the edges' features, such as weights. On by default.
        conv_options: More arguments for the attention layers, as one mapping for all or one per layer.
    """

    preset: Literal["standard", "plain"] | None = None
    conv: Literal["gatv2", "gat"] = "gatv2"
    num_layers: int | None = None
    num_heads: int = 8
    per_head_channels: int = 8
    out_heads: int | None = None
    activation: str | None = "auto"
    dropout: float | None = None
    wide_dropout: float | None = None
    edge_dropout: float = 0.0
    residual: bool | None = None
    norm: Literal["layer", "batch"] | None = None
    add_self_loops: bool | None = None
    count_edges: bool | None = None
    edge_features: bool | None = None
    conv_options: dict[str, Any] | list[dict[str, Any]] | None = None

    def filled(self, sampled_hops: int | None = None, for_links: bool = False) -> Self:
        """With the preset chosen, and its values for the options that were left open."""
        # These two are about the layers of `nn.GAT`. Every config that was stored without a preset states out_heads.
        implies_plain = self.out_heads is not None or self.conv_options is not None
        preset = self.preset or ("plain" if implies_plain else "standard")
        values: dict[str, Any] = {"preset": preset, "residual": False, "wide_dropout": 0.0}
        values["edge_features"] = not (self.conv == "gat" and self._is_as_first_stored)
        if preset == "plain":
            values |= _PLAIN | {"out_heads": 1}
        else:
            values |= _STANDARD_FOR_LINKS if for_links else _STANDARD
        if sampled_hops is not None:
            values |= {"count_edges": False, "num_layers": min(values["num_layers"], max(sampled_hops, 2))}
        unset = Architecture()
        left_open = {name: value for name, value in values.items() if getattr(self, name) == getattr(unset, name)}
        return dataclasses.replace(self, **left_open)

    @property
    def _is_as_first_stored(self) -> bool:
        """Such a config has no preset and states all else. It was written when `gat` took no edge features."""
        stated = (self.num_layers, self.out_heads, self.dropout, self.residual, self.add_self_loops)
        return self.preset is None and None not in stated

    @property
    def depth(self) -> int:
        """The number of layers, once the options are filled."""
        assert self.num_layers is not None
        return self.num_layers
