"""The layers that an architecture file can name, with TensorFlow's options and defaults for each."""

from typing import Any

from torchgat.convert.layers.graph_tensor import HIDDEN_STATE

REQUIRED = "REQUIRED"
TAGS = {"SOURCE": 0, "TARGET": 1, "CONTEXT": "context"}

_KERNEL = {"kernel_initializer": None, "kernel_regularizer": None}
_ROUTING = {
    "receiver_tag": REQUIRED,
    "receiver_feature": HIDDEN_STATE,
    "sender_node_feature": HIDDEN_STATE,
    "sender_edge_feature": None,
    "edge_set_name": None,
    "node_set_name": None,
}
_ATTENTION = {
    **_ROUTING,
    **_KERNEL,
    "num_heads": REQUIRED,
    "per_head_channels": REQUIRED,
    "use_bias": True,
    "edge_dropout": 0.0,
    "activation": "relu",
}
_PLACE = {"edge_set_name": None, "node_set_name": None, "feature_name": None}
_NORM = {"axis": -1, "epsilon": 1e-3, "center": True, "scale": True}

# A key that ends in "/" is followed by a set's name.
CLASSES: dict[str, dict[str, Any]] = {
    "Dense": {**_KERNEL, "units": REQUIRED, "activation": "linear", "use_bias": True, "bias_regularizer": None},
    "EinsumDense": {**_KERNEL, "equation": REQUIRED, "output_shape": REQUIRED, "bias_axes": None, "activation": None},
    "Embedding": {"input_dim": REQUIRED, "output_dim": REQUIRED},
    "Dropout": {"rate": REQUIRED},
    "Activation": {"activation": REQUIRED},
    "ELU": {"alpha": 1.0},
    "LeakyReLU": {"alpha": 0.3},
    "PReLU": {"shared_axes": None},
    "ReLU": {"max_value": None, "negative_slope": 0.0, "threshold": 0.0},
    "LayerNormalization": _NORM,
    "BatchNormalization": {**_NORM, "momentum": 0.99},
    "Normalization": {"axis": -1, "mean": None, "variance": None, "invert": False},
    "Concatenate": {"axis": -1},
    "Reshape": {"target_shape": REQUIRED},
    **{name: {} for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Flatten", "Identity")},
    "Feature": {"feature_name": HIDDEN_STATE},
    "GNN>models>gat_v2>GATv2Conv": {**_ATTENTION, "attention_activation": "leaky_relu", "heads_merge_type": "concat"},
    "GNN>models>multi_head_attention>MultiHeadAttentionConv": {
        **_ATTENTION,
        "attention_activation": None,
        "inputs_dropout": 0.0,
        "transform_keys": True,
        "score_scaling": "rsqrt_dim",
        "transform_values_after_pooling": False,
    },
    "GNN>SimpleConv": {**_ROUTING, "message_fn": REQUIRED, "reduce_type": "sum", "combine_type": "concat"},
    "GNN>ItemDropout": {"rate": REQUIRED},
    "GNN>MapFeatures": {"context_model": None, "node_set_models/": None, "edge_set_models/": None},
    "GNN>GraphUpdate": {"edge_sets/": None, "node_sets/": None, "context": None},
    "GNN>NodeSetUpdate": {
        "edge_set_inputs/": None,
        "next_state": REQUIRED,
        "node_input_feature": HIDDEN_STATE,
        "context_input_feature": None,
    },
    "GNN>EdgeSetUpdate": {
        "next_state": REQUIRED,
        "edge_input_feature": HIDDEN_STATE,
        "node_input_tags": ["SOURCE", "TARGET"],
        "node_input_feature": HIDDEN_STATE,
        "context_input_feature": None,
    },
    "GNN>ContextUpdate": {
        "node_set_inputs/": None,
        "edge_set_inputs/": None,
        "next_state": REQUIRED,
        "context_input_feature": HIDDEN_STATE,
    },
    "GNN>SingleInputNextState": {},
    "GNN>NextStateFromConcat": {"transformation": REQUIRED},
    "GNN>ResidualNextState": {"residual_block": REQUIRED, "activation": "linear", "skip_connection_feature_name": None},
    "GNN>models>mt_albis>MtAlbisNextNodeState": {
        **_KERNEL,
        "units": REQUIRED,
        "next_state_type": "dense",
        "dropout_rate": 0.0,
        "normalization_type": "layer",
        "batch_normalization_momentum": 0.99,
        "edge_set_combine_type": "concat",
        "activation": "relu",
    },
    "GNN>Pool": {**_PLACE, "tag": REQUIRED, "reduce_type": REQUIRED},
    "GNN>Broadcast": {**_PLACE, "tag": REQUIRED},
    "GNN>Readout": {**_PLACE, "from_context": False},
    "GNN>ReadoutFirstNode": {"node_set_name": REQUIRED, "feature_name": None},
    "GNN>StructuredReadout": {"key": REQUIRED, "feature_name": None, "readout_node_set": "_readout"},
    "GNN>AddSelfLoops": {"edge_set_name": REQUIRED},
    "GNN>MakeEmptyFeature": {},
}

# Architecture files leave out the packages.
KERAS_NAMES = {name.rpartition(">")[2]: name for name in CLASSES}
