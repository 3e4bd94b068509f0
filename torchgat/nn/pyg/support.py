"""Which PyG layers compute what torchgat's op computes."""

from torch import nn
from torch_geometric.nn import MessagePassing, SumAggregation

from torchgat.errors import UnsupportedError
from torchgat.nn.pyg.layers import REPLACEMENTS, has_message_hooks

_STEPS = ("forward", "propagate", "edge_updater", "edge_update", "message", "aggregate", "update")


def check_model(model: nn.Module) -> None:
    """Refuse a model that has no attention layer, or any that differs from PyG's own, naming them all."""
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, tuple(REPLACEMENTS))}
    if not layers:
        raise UnsupportedError(
            f"module: expected a PyG GATConv, GATv2Conv or TransformerConv, or a model that holds one; "
            f"found {type(model).__name__}, which has none"
        )
    faults = [
        f"{name or 'module'} ({type(layer).__name__}): {fault}"
        for name, layer in layers.items()
        for fault in _faults(layer)
    ]
    if faults:
        raise UnsupportedError("; ".join(faults) + ". Leave such a layer to PyG, and call from_pyg on each other one.")


def _faults(layer: MessagePassing) -> list[str]:
    faults = []
    if type(layer) not in (*REPLACEMENTS, *REPLACEMENTS.values()):
        faults.append("a subclass may compute something else")
    if type(layer.aggr_module) is not SumAggregation:
        faults.append(f"aggr={layer.aggr!r} is not supported, only 'add'")
    if layer.flow != "source_to_target":
        faults.append(f"flow={layer.flow!r} is not supported, only 'source_to_target'")
    if layer.node_dim != 0:
        faults.append(f"node_dim={layer.node_dim} is not supported, only 0")
    if has_message_hooks(layer):
        faults.append("its message passing hooks need each edge's message, which the kernels never store")
    for step in _STEPS:
        # PyG itself sets `propagate` on an instance.
        if step in vars(layer) and not str(getattr(vars(layer)[step], "__module__", "")).startswith("torch_geometric"):
            faults.append(f"its {step} method has been replaced")
    return faults
