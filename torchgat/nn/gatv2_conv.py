"""GATv2 (Brody, Alon and Yahav, 2022), as TF-GNN defines it."""

import torch
from torch import Tensor, nn

from torchgat.errors import InputError
from torchgat.functional.attention import attention
from torchgat.functional.indices import check_indices
from torchgat.functional.input_dropout import drop_features, is_sparse_input, project_sparse
from torchgat.functional.reference import on_edges, softmax_pool
from torchgat.nn.activations import as_activation
from torchgat.nn.convolution import Convolution, Neighbourhoods, merge_heads, present, split_heads
from torchgat.nn.dense import Dense, is_plain_dense
from torchgat.nn.initializers import Initializer
from torchgat.nn.layer import Regularizer, check_choice, check_positive, check_rates


class GATv2Conv(Convolution):
    """GATv2 attention. Per head, for an edge from j to i with feature e:

        value_ij  = sender(x_j) + edge(e)
        weight_ij = softmax over i's edges of  attention . attention_activation(query(x_i) + value_ij)
        out_i     = activation(merge heads of  sum over j of  weight_ij value_ij)

    A node with no incoming edge gets `activation(0)`. The defaults are TF-GNN's; PyG's layer is
    `add_self_loops=True, edge_in_message=False, activation=None`, plus an output bias.

    Args:
        in_channels: Width of `x`. None attends over edge features alone; `x` then holds the receivers.
        num_heads: Number of heads.
        per_head_channels: Output width of each head.
        receiver_channels: Width of `receiver_x`, where the receivers are another node set.
        edge_channels: Width of `edge_attr`, if there is one.
        receiver_tag: "target" sends from row 0 of `edge_index` to row 1, "source" the other way.
        use_bias: Whether the projections have biases.
        input_dropout: Rate at which node features are dropped in training.
        edge_dropout: Rate at which attention weights are dropped in training.
        attention_activation: A Keras name or a module. Leaky ReLU, ReLU and linear run on the fused kernels.
        heads_merge_type: "concat" or "mean".
        activation: A Keras name, a module or None.
        add_self_loops: Attend over exactly one loop per node, whether or not the graph has its own.
        edge_in_message: False uses the edge term in the score only.
        kernel_initializer: A Keras name, or `{"name": ..., **arguments}`.
        kernel_regularizer: `{"l1": ..., "l2": ...}`, counted by `regularization_loss`.
    """

    def __init__(
        self,
        in_channels: int | None,
        num_heads: int,
        per_head_channels: int,
        *,
        receiver_channels: int | None = None,
        edge_channels: int | None = None,
        receiver_tag: str = "target",
        use_bias: bool = True,
        input_dropout: float = 0.0,
        edge_dropout: float = 0.0,
        attention_activation: str | nn.Module | None = "leaky_relu",
        heads_merge_type: str = "concat",
        activation: str | nn.Module | None = "relu",
        add_self_loops: bool = False,
        edge_in_message: bool = True,
        kernel_initializer: Initializer = "glorot_uniform",
        kernel_regularizer: Regularizer = None,
    ) -> None:
        super().__init__(in_channels, receiver_channels, edge_channels, receiver_tag, add_self_loops)
        check_positive(num_heads=num_heads, per_head_channels=per_head_channels)
        check_rates(input_dropout=input_dropout, edge_dropout=edge_dropout)
        check_choice("heads_merge_type", heads_merge_type, ("concat", "mean"))
        self.num_heads, self.per_head_channels = num_heads, per_head_channels
        self.out_channels = per_head_channels * (num_heads if heads_merge_type == "concat" else 1)
        self.input_dropout, self.edge_dropout = float(input_dropout), float(edge_dropout)
        self.heads_merge_type, self.edge_in_message = heads_merge_type, edge_in_message

        def projection(width: int, bias: bool) -> Dense:
            return Dense(
                width,
                num_heads * per_head_channels,
                use_bias=bias,
                kernel_initializer=kernel_initializer,
                kernel_regularizer=kernel_regularizer,
            )

        self.query = projection(self.receiver_channels, use_bias)
        self.sender = None if in_channels is None else projection(in_channels, use_bias)
        self.edge = None if edge_channels is None else projection(edge_channels, use_bias and in_channels is None)
        self.attention = self._add_weight(
            "attention",
            [num_heads, per_head_channels],
            kernel_initializer,
            kernel_regularizer,
            transposed=True,
        )
        self.attention_activation = as_activation(attention_activation)
        self.activation = as_activation(activation)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None, receiver_x: Tensor | None = None
    ) -> Tensor:
        """x [M, ..., in_channels], edge_index [2, E] -> [N, ..., out_channels]."""
        graph = self._neighbourhoods(x, edge_index, edge_attr, receiver_x)
        query, key, edge_key = self._project(graph, receiver_x is None)
        value = None if edge_key is None or self.edge_in_message else key
        dropout = self.edge_dropout if self.training else 0.0
        slope = self.negative_slope
        if slope is not None:
            weights: Tensor = self.attention
            if query.size(1) > self.num_heads:
                weights = weights.repeat(query.size(1) // self.num_heads, 1)
            pooled = attention(
                query, key, value, graph.senders, graph.receivers, weights, edge_key, None, slope, dropout
            )
        else:
            scores = self._scores(graph, query, key, edge_key)
            values = on_edges(key, graph.senders, edge_key if value is None else None)
            pooled = softmax_pool(scores, values, graph.receivers.long(), query.size(0), dropout)
        return self.activation(merge_heads(pooled, graph.receiver_x, self.num_heads, self.heads_merge_type))

    def _project(self, graph: Neighbourhoods, one_node_set: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """The receivers', the senders' and the edges' term of the score, split into heads."""
        terms = [split_heads(term, self.per_head_channels) for term in self._node_terms(graph, one_node_set)]
        query = terms.pop(0)
        if self.edge is not None:
            terms.append(split_heads(self.edge(present(graph.edge_attr)), self.per_head_channels))
        for term in terms:
            if term.size(1) != query.size(1):
                raise InputError("x, receiver_x and edge_attr must have the same axes between the first and last")
        return query, terms[0], terms[1] if len(terms) > 1 else None

    def _node_terms(self, graph: Neighbourhoods, one_node_set: bool) -> list[Tensor]:
        """The projections of the receivers and of any senders. One node set is dropped once for both."""
        receiver_x, sender_x = graph.receiver_x, graph.sender_x
        if self.training and self.input_dropout > 0:
            if not torch.jit.is_scripting() and one_node_set and self._takes_sparse_route(receiver_x):
                return self._sparse_node_terms(receiver_x)
            receiver_x = drop_features(receiver_x, self.input_dropout)
            if sender_x is not None:
                sender_x = receiver_x if one_node_set else drop_features(sender_x, self.input_dropout)
        terms = [self.query(receiver_x)]
        if self.sender is not None:
            terms.append(self.sender(present(sender_x)))
        return terms

    @torch.jit.unused
    def _takes_sparse_route(self, x: Tensor) -> bool:
        return is_sparse_input(x, 1) and is_plain_dense(self.query, x) and is_plain_dense(self.sender, x)

    @torch.jit.unused
    def _sparse_node_terms(self, x: Tensor) -> list[Tensor]:
        layers = [layer for layer in (self.query, self.sender) if layer is not None]
        terms = project_sparse(x, [layer.weight for layer in layers], self.input_dropout, 1)
        return [term if layer.bias is None else term + layer.bias for term, layer in zip(terms, layers, strict=True)]

    def _scores(self, graph: Neighbourhoods, query: Tensor, key: Tensor, edge_key: Tensor | None) -> Tensor:
        check_indices(graph.senders, key.size(0), "edge_index")
        check_indices(graph.receivers, query.size(0), "edge_index")
        sums = query.index_select(0, graph.receivers) + on_edges(key, graph.senders, edge_key)
        # The activation sees TF-GNN's axes [E, ..., H, C], which matters to one with weights.
        sums = sums.reshape([sums.size(0)] + list(graph.receiver_x.shape[1:-1]) + list(self.attention.shape))
        return (self.attention_activation(sums) * self.attention).sum(sums.dim() - 1).flatten(1)
