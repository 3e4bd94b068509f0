"""The weights in a file, listed without a config to match them against."""

import functools

from torchgat.convert.weights.checkpoint import ObjectTree
from torchgat.convert.weights.stored import Stored
from torchgat.tfio.object_graph import OBJECT_GRAPH_KEY
from torchgat.tfio.source import Source


def stored_weights(source: Source, root: str | None = None) -> list[Stored]:
    """Each weight once, in the order of the layers. A TF2 checkpoint's optimizer state is left out."""
    bundle = source.bundle
    if bundle is None:
        return []
    if OBJECT_GRAPH_KEY in bundle.entries:
        tree = ObjectTree(bundle)
        return tree.weights_below(tree.find(root or ""))
    return [
        Stored(key, key, entry.dtype, entry.shape, functools.partial(bundle.read, key))
        for key, entry in bundle.entries.items()
    ]
