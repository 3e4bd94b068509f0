"""The TensorFlow 1 GAT of Veličković et al., 2018, and retrainings of it, as a sparse `GAT`.

The op graph is run on symbols (`trace`, with `terms`, `shapes` and `rules`), so each tensor is either a known
part of a GAT or not understood. `output` picks the model's result among them, and `assemble` builds it.
Variable names and scopes play no part.
"""

from torchgat.convert.conversion import Conversion
from torchgat.convert.gat2018.assemble import assemble
from torchgat.convert.gat2018.output import find_output
from torchgat.convert.gat2018.terms import NotUnderstood
from torchgat.convert.gat2018.trace import Trace
from torchgat.errors import UnsupportedError
from torchgat.tfio.saver import SavedVariables
from torchgat.tfio.source import Source

__all__ = ["convert_gat2018"]


def convert_gat2018(source: Source) -> Conversion:
    """Convert a TF1 checkpoint with its `.meta`, or a TF1 SavedModel. Any other graph is refused."""
    meta_graph = source.meta_graph
    if meta_graph is None or source.bundle is None:
        raise UnsupportedError(
            f"{source.path} needs both its weights and its op graph, which holds the activations and the "
            f"wiring. Put the .meta file that TensorFlow wrote beside it, as {source.path.name}.meta."
        )
    try:
        layer, notes = find_output(Trace(meta_graph.graph), meta_graph.trainable_variables)
        return assemble(layer, SavedVariables(meta_graph.graph, source.bundle), notes)
    except NotUnderstood as reason:
        raise UnsupportedError(
            f"{meta_graph.path} is not a 2018 GAT that can be reproduced exactly: {reason}. "
            "Save a graph that has only the attention layers, and add the rest in PyTorch."
        ) from None
