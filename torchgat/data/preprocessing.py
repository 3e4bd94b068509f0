"""Changes made to a graph before a model sees it."""

from collections.abc import Mapping

from torch import Tensor
from torch_geometric import utils


def preprocess(graph: Mapping[str, Tensor], normalize_features: bool, add_self_loops: bool) -> dict[str, Tensor]:
    """`graph` with each row of `x` divided by its absolute sum, and with exactly one loop per node, as asked.

    A row of zeros stays zero. A loop's feature is the mean of its node's incoming ones, as in the layers.
    """
    result = dict(graph)
    x = graph["x"]
    if normalize_features:
        sums = x.abs().sum(1, keepdim=True)
        result["x"] = x / sums.masked_fill(sums == 0, 1)
    if add_self_loops:
        edges = utils.remove_self_loops(graph["edge_index"], graph.get("edge_attr"))
        result["edge_index"], edge_attr = utils.add_self_loops(*edges, fill_value="mean", num_nodes=x.size(0))
        if edge_attr is not None:
            result["edge_attr"] = edge_attr
    return result
