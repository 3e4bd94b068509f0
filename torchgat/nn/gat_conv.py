"""The graph attention layer of Veličković et al., 2018, as their TensorFlow code defines it."""

from typing import Any

import torch
from torch import Tensor, nn

from torchgat.errors import InputError
from torchgat.functional.attention import attention
from torchgat.functional.dropout import draw_seed
from torchgat.functional.fused_layer import in_one_native_call, is_small_layer, layers_may_fuse, suits_fused_layer
from torchgat.functional.input_dropout import drop_features, is_sparse_input, project_sparse
from torchgat.functional.projection import add_bias, head_dots, linear
from torchgat.kernels.layer_operands import LayerSettings, LayerTensors
from torchgat.kernels.operands import Options
from torchgat.nn.activations import as_activation
from torchgat.nn.convolution import Convolution, Neighbourhoods, first_rows, merge_heads, split_heads
from torchgat.nn.layer import check_choice, check_dtype, check_positive, check_rates


class GATConv(Convolution):
    """GAT attention. Per head, with h = weight @ x, for an edge from j to i with feature e:

        weight_ij = softmax over i's edges of  leaky_relu(a_receiver . h_i + a_sender . h_j + a_edge . e + score biases)
        out_i     = activation(sum over j of  weight_ij h_j  +  bias  +  residual(x_i))

    The heads are merged after the activation. A node with no incoming edge pools zeros.

    Args:
        in_channels: Width of `x`.
        num_heads: Number of heads.
        per_head_channels: Output width of each head.
        edge_channels: Width of `edge_attr`, if there is one. An edge's weight is a feature of width 1.
        input_dropout: Rate at which node features are dropped in training.
        dropout_per_head: Draw `input_dropout`'s mask for each head apart, as the paper's code does.
        value_dropout: Rate at which h is dropped after scoring.
        edge_dropout: Rate at which attention weights are dropped.
        negative_slope: Slope of the score's leaky ReLU.
        heads_merge_type: "concat" or "mean".
        activation: A Keras name, a module or None.
        residual: "identity" adds the input to each head, "linear" a projection of it.
        add_self_loops: Attend over exactly one loop per node, whether or not the graph has its own.
    """

    def __init__(
        self,
        in_channels: int,
        num_heads: int,
        per_head_channels: int,
        *,
        edge_channels: int | None = None,
        input_dropout: float = 0.0,
        dropout_per_head: bool = False,
        value_dropout: float = 0.0,
        edge_dropout: float = 0.0,
        negative_slope: float = 0.2,
        heads_merge_type: str = "concat",
        activation: str | nn.Module | None = "elu",
        residual: str | None = None,
        add_self_loops: bool = False,
    ) -> None:
        super().__init__(in_channels, None, edge_channels, "target", add_self_loops)
        check_positive(in_channels=in_channels, num_heads=num_heads, per_head_channels=per_head_channels)
        check_rates(input_dropout=input_dropout, value_dropout=value_dropout, edge_dropout=edge_dropout)
        check_choice("heads_merge_type", heads_merge_type, ("concat", "mean"))
        check_choice("residual", residual, (None, "identity", "linear"))
        if residual == "identity" and in_channels != per_head_channels:
            raise InputError(f"residual: 'identity' needs {per_head_channels} inputs, found {in_channels}")
        self.num_heads, self.per_head_channels = num_heads, per_head_channels
        self.out_channels = per_head_channels * (num_heads if heads_merge_type == "concat" else 1)
        self.input_dropout, self.dropout_per_head = float(input_dropout), dropout_per_head
        self.value_dropout, self.edge_dropout = float(value_dropout), float(edge_dropout)
        self.negative_slope: float = float(negative_slope)
        self.heads_merge_type = heads_merge_type
        self.identity_residual = residual == "identity"

        def kernel(name: str, shape: list[int], fans: int) -> nn.Parameter:
            # Glorot's limit for one head, since the original makes each head's variables apart.
            limit = (6 / fans) ** 0.5
            return self._add_weight(name, shape, {"name": "random_uniform", "minval": -limit, "maxval": limit})

        heads, projection = [num_heads, per_head_channels], [num_heads * per_head_channels, in_channels]
        self.weight = kernel("weight", projection, in_channels + per_head_channels)
        self.receiver_attention = kernel("receiver_attention", heads, per_head_channels + 1)
        self.receiver_bias = self._add_weight("receiver_bias", [num_heads], "zeros")
        self.sender_attention = kernel("sender_attention", heads, per_head_channels + 1)
        self.sender_bias = self._add_weight("sender_bias", [num_heads], "zeros")
        self.bias = self._add_weight("bias", heads, "zeros")
        projected = residual == "linear"
        self.residual_weight = (
            kernel("residual_weight", projection, in_channels + per_head_channels) if projected else None
        )
        self.residual_bias = self._add_weight("residual_bias", heads, "zeros") if projected else None
        self.edge_attention: nn.Parameter | None = None
        if edge_channels is not None:
            self.edge_attention = kernel("edge_attention", [num_heads, edge_channels], edge_channels + 1)
        self.activation = as_activation(activation)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.edge_channels is None:  # A pickle of the first release lacks the attribute.
            self.edge_attention = None

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None, num_receivers: int | None = None
    ) -> Tensor:
        """x [N, ..., in_channels], edge_index [2, E] -> [N, ..., out_channels]."""
        graph = self._neighbourhoods(x, edge_index, edge_attr, None, num_receivers)
        check_dtype(x, self.weight, "x")
        pooled: Tensor | None = None
        if not torch.jit.is_scripting():
            pooled = self._pool_small_graph(graph, x)
        if pooled is None:
            pooled = self._pool(graph, x, num_receivers)
        return merge_heads(
            self.activation(add_bias(pooled, self.bias)), graph.receiver_x, self.num_heads, self.heads_merge_type
        )

    @torch.jit.unused
    def _pool_small_graph(self, graph: Neighbourhoods, x: Tensor) -> Tensor | None:
        """`_pool` in one native call, or None if a part of the layer or the call does not suit that."""
        drops_features = self.training and (self.input_dropout > 0 or self.value_dropout > 0)
        if not layers_may_fuse() or not x.is_cpu or x.dim() != 2 or drops_features:
            return None
        heads, channels, edge_attr = self.num_heads, self.per_head_channels, graph.edge_attr
        if (
            self.identity_residual
            or self.residual_weight is not None
            or (edge_attr is not None and edge_attr.dim() != 2)
        ):
            return None
        scoring = self.receiver_attention, self.receiver_bias, self.sender_attention, self.sender_bias
        edge_key = None if self.edge_attention is None else self.edge_attention.t().unsqueeze(2)
        attending = x.new_ones(heads, 1), edge_key, None, edge_attr
        tensors = LayerTensors(graph.senders, graph.receivers, x, None, *scoring, self.weight, None, *attending)
        options = Options(self.negative_slope, dropout=0.0, seed=None)
        settings = LayerSettings(graph.receiver_x.shape[0], heads, channels, 1.0, options, scores_from_values=True)
        if not suits_fused_layer(tensors) or not is_small_layer(tensors, settings):
            return None
        if self.training and self.edge_dropout > 0:  # Drawn only now, since `_pool` draws its own.
            settings = settings._replace(options=Options(self.negative_slope, self.edge_dropout, draw_seed(x.device)))
        return in_one_native_call(tensors, settings).view(settings.num_receivers, heads, channels)

    def _pool(self, graph: Neighbourhoods, x: Tensor, num_receivers: int | None) -> Tensor:
        """Each head's weighted sum [N * M, H, C], with its residual."""
        rows = x if x.dim() == 2 else x.flatten(0, -2)
        values, residual = self._project(rows)
        query, key = self._score_terms(values, None if self.training and self.input_dropout > 0 else rows)
        if self.training and self.value_dropout > 0:
            values = drop_features(values, self.value_dropout)
        if x.dim() == 2:
            pooled = self._attend(graph, first_rows(query, num_receivers), key, values)
        else:
            # Each position along the middle axes attends on its own, as more heads would.
            heads = list(x.shape[:-1]) + [self.num_heads]
            query, key, values = [term.reshape(heads + [term.size(2)]).flatten(1, -2) for term in [query, key, values]]
            pooled = self._attend(graph, first_rows(query, num_receivers), key, values)
            pooled = pooled.reshape(-1, self.num_heads, self.per_head_channels)
        if residual is not None:
            pooled = pooled + (residual if num_receivers is None else residual[: pooled.size(0)])
        return pooled

    def _attend(self, graph: Neighbourhoods, query: Tensor, key: Tensor, values: Tensor) -> Tensor:
        ones = query.new_ones([query.size(1), 1])
        edge_key = self._edge_term(graph.edge_attr, query.size(1))
        dropout = self.edge_dropout if self.training else 0.0
        return attention(
            query, key, values, graph.senders, graph.receivers, ones, edge_key, None, self.negative_slope, dropout
        )

    def _edge_term(self, edge_attr: Tensor | None, heads: int) -> Tensor | None:
        """The edges' term of the score [E, heads, 1]. Features [E, F] serve every position along x's middle axes."""
        if self.edge_attention is None or edge_attr is None:
            return None
        check_dtype(edge_attr, self.edge_attention, "edge_attr")
        term = split_heads(linear(edge_attr, self.edge_attention), 1)
        if edge_attr.dim() == 2 and heads > self.num_heads:
            return term.repeat(1, heads // self.num_heads, 1)
        return term

    def _score_terms(self, values: Tensor, undropped_x: Tensor | None) -> tuple[Tensor, Tensor]:
        query, key = head_dots(values, self.receiver_attention, self.sender_attention, undropped_x, self.weight)
        return (query + self.receiver_bias).unsqueeze(2), (key + self.sender_bias).unsqueeze(2)

    def _project(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each head's h [N, H, C], and its residual, which sees the same dropped input."""
        if self.training and self.input_dropout > 0:
            masks = self.num_heads if self.dropout_per_head else 1
            if not torch.jit.is_scripting() and not self.identity_residual and is_sparse_input(x, masks):
                return self._project_sparse(x, masks)
            x = drop_features(x if masks == 1 else x.unsqueeze(1).expand(-1, masks, -1), self.input_dropout)
        values = self._per_head_product(x, self.weight)
        if self.residual_weight is not None and self.residual_bias is not None:
            return values, self._per_head_product(x, self.residual_weight) + self.residual_bias
        if self.identity_residual:
            return values, x.unsqueeze(1) if x.dim() == 2 else x
        return values, None

    @torch.jit.unused
    def _project_sparse(self, x: Tensor, masks: int) -> tuple[Tensor, Tensor | None]:
        weights: list[Tensor] = [weight for weight in (self.weight, self.residual_weight) if weight is not None]
        products = project_sparse(x, weights, self.input_dropout, masks)
        values, *residual = (split_heads(product, self.per_head_channels) for product in products)
        return values, None if self.residual_bias is None else residual[0] + self.residual_bias

    def _per_head_product(self, x: Tensor, weight: Tensor) -> Tensor:
        if x.dim() == 2:
            return split_heads(linear(x, weight), self.per_head_channels)
        return torch.einsum("nhf,hcf->nhc", x, weight.view(self.num_heads, self.per_head_channels, -1))
