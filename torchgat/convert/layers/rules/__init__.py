"""One row per Keras class. A rule is `rule(scope, inputs, **call arguments)` and returns the layer's output."""

from torchgat.convert.layers.keras_tree import KerasLayer
from torchgat.convert.layers.options import ACTIVATION_LAYERS
from torchgat.convert.layers.rules import convolutions, keras_layers, models, next_state, pooling, recorded_ops, updates
from torchgat.convert.layers.scope import LayerRule

RULES: dict[str, LayerRule] = {
    "Functional": models.functional,
    "Model": models.functional,
    "Sequential": models.sequential,
    "InputLayer": keras_layers.identity,
    "Dense": keras_layers.dense,
    "EinsumDense": keras_layers.einsum_dense,
    "Dropout": keras_layers.dropout,
    **dict.fromkeys(ACTIVATION_LAYERS, keras_layers.activation),
    "InstanceProperty": recorded_ops.instance_property,
    "GNN>models>gat_v2>GATv2Conv": convolutions.gatv2_conv,
    "GNN>MapFeatures": updates.map_features,
    "GNN>GraphUpdate": updates.graph_update,
    "GNN>NodeSetUpdate": updates.node_set_update,
    "GNN>EdgeSetUpdate": updates.edge_set_update,
    "GNN>ContextUpdate": updates.context_update,
    "GNN>SingleInputNextState": next_state.single_input,
    "GNN>Readout": pooling.readout,
}


def unknown_layers(root: KerasLayer) -> list[str]:
    """One line for each layer without a rule."""
    return [f"{layer.label} ({layer.class_name})" for layer in root.walk() if layer.class_name not in RULES]
