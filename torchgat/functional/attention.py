"""The one attention op, and the choice of its backend."""

from torch import Tensor

from torchgat.functional.indices import check_indices
from torchgat.functional.reference import reference_attention


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor | None,
    senders: Tensor,
    receivers: Tensor,
    score_weights: Tensor | None = None,
    edge_key: Tensor | None = None,
    edge_value: Tensor | None = None,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
) -> Tensor:
    """Pool values over each receiver's edges, weighted per head by the softmax of the edges' scores.

    query [N, H, C], key [M, H, C], value [M, H, V], senders and receivers [E] in any order -> [N, H, V].
    An edge from j to i has the key `key[j] + edge_key` and the value `value[j] + edge_value`; with
    `value=None` its key is its value too. Its score is `score_weights . leaky_relu(query[i] + its key)`,
    or without `score_weights` [H, C] the dot product of the two. The 2018 GAT is the first with C = 1.
    `dropout` drops weights after the softmax. A receiver with no edges gets zeros.
    """
    check_indices(senders, key.size(0), "edge_index (senders)")
    check_indices(receivers, query.size(0), "edge_index (receivers)")
    return reference_attention(
        query,
        key,
        value,
        senders.long(),
        receivers.long(),
        score_weights,
        edge_key,
        edge_value,
        negative_slope,
        dropout,
    )
