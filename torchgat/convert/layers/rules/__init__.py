"""One row per Keras class. A rule is `rule(scope, inputs, **call arguments)` and returns the layer's output."""

from collections.abc import Container
from functools import partial

from torchgat.convert.layers.keras_tree import KerasLayer
from torchgat.convert.layers.options import ACTIVATION_LAYERS
from torchgat.convert.layers.rules import (
    convolutions,
    keras_layers,
    models,
    next_state,
    normalization,
    pooling,
    recorded_ops,
    structure,
    tensors,
    updates,
)
from torchgat.convert.layers.scope import LayerRule

RULES: dict[str, LayerRule] = {
    "Functional": models.functional,
    "Model": models.functional,
    "Sequential": models.sequential,
    **dict.fromkeys(("InputLayer", "Layer", "Identity"), keras_layers.identity),
    **dict.fromkeys(ACTIVATION_LAYERS, keras_layers.activation),
    "Dense": keras_layers.dense,
    "EinsumDense": keras_layers.einsum_dense,
    "Embedding": keras_layers.embedding,
    "Dropout": keras_layers.dropout,
    "LayerNormalization": normalization.layer_normalization,
    "BatchNormalization": normalization.batch_normalization,
    "Normalization": normalization.normalization,
    "Concatenate": tensors.concat,
    **{name: partial(tensors.merge, name.lower()) for name in ("Add", "Subtract", "Multiply", "Maximum", "Minimum")},
    "Average": tensors.average,
    "Flatten": tensors.reshape,
    "Reshape": tensors.reshape,
    "Feature": recorded_ops.feature,
    "InstanceProperty": recorded_ops.instance_property,
    "InstanceMethod": recorded_ops.instance_method,
    "TFOpLambda": recorded_ops.tf_function,
    "SlicingOpLambda": recorded_ops.tf_function,
    "GNN>TFGNNOpLambda": recorded_ops.tfgnn_function,
    "GNN>models>gat_v2>GATv2Conv": convolutions.gatv2_conv,
    "GNN>models>multi_head_attention>MultiHeadAttentionConv": convolutions.multi_head_attention_conv,
    "GNN>SimpleConv": convolutions.simple_conv,
    "GNN>ItemDropout": keras_layers.item_dropout,
    "GNN>MapFeatures": updates.map_features,
    "GNN>GraphUpdate": updates.graph_update,
    "GNN>NodeSetUpdate": updates.node_set_update,
    "GNN>EdgeSetUpdate": updates.edge_set_update,
    "GNN>ContextUpdate": updates.context_update,
    "GNN>SingleInputNextState": next_state.single_input,
    "GNN>NextStateFromConcat": next_state.from_concat,
    "GNN>ResidualNextState": next_state.residual,
    "GNN>models>mt_albis>MtAlbisNextNodeState": next_state.mt_albis,
    "GNN>Pool": pooling.pool,
    "GNN>Broadcast": pooling.broadcast,
    "GNN>Readout": pooling.readout,
    "GNN>ReadoutFirstNode": pooling.readout_first_node,
    "GNN>StructuredReadout": pooling.structured_readout,
    "GNN>StructuredReadoutIntoFeature": structure.structured_readout_into_feature,
    "GNN>AddReadoutFromFirstNode": structure.add_readout_from_first_node,
    "GNN>AddSelfLoops": structure.add_self_loops,
    "GNN>MakeEmptyFeature": structure.make_empty_feature,
    "GNN>ParseExample": structure.parse_example,
    "GNN>ParseSingleExample": structure.parse_example,
}

_RECORDED: dict[str, Container[str]] = {
    "TFOpLambda": recorded_ops.TF_FUNCTIONS,
    "GNN>TFGNNOpLambda": recorded_ops.TFGNN_FUNCTIONS,
}
_LOOKUPS = ("Hashing", "HashedCrossing", "IntegerLookup", "StringLookup", "TextVectorization")
_PASS_IDS = (
    "torchgat has no hashes or vocabularies. Pass the ids that it would produce: save the model without this "
    "layer and give that as like=, or cut the op graph after it with inputs="
)


def unknown_layers(root: KerasLayer) -> list[str]:
    """One line for each layer without a rule."""
    faults = []
    for layer in root.walk():
        kind = layer.class_name
        if kind not in RULES:
            faults.append(f"{layer.label} ({kind})" + (f": {_PASS_IDS}" if kind in _LOOKUPS else ""))
        elif kind in _RECORDED and recorded_ops.function_name(layer.config) not in _RECORDED[kind]:
            faults.append(f"{layer.label} (a call of {recorded_ops.function_name(layer.config)})")
    return faults
