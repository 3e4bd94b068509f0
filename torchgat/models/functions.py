"""The functions that a description's steps may call. Their names are part of the file format."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.functional import components, edges, gather, gather_nd, pooling, scatter, segment
from torchgat.functional.pooling import pool
from torchgat.models.ops import (
    attention,
    edge_sum,
    graph_inputs,
    indexing,
    lists,
    math,
    narrow,
    neural,
    preprocessing,
    reductions,
    segments,
    shapes,
    sparse,
    unsigned,
)
from torchgat.nn import activations


def checked_input(value: Tensor | None, name: str, shape: list[int] | None) -> Tensor:
    """`value`, if it is there and has `shape`, in which -1 stands for any size."""
    if value is None:
        raise InputError(f"{name}: this model needs it, but it is missing")
    if not isinstance(value, Tensor):
        raise InputError(f"{name}: expected a tensor; torchgat.predict takes arrays")
    if shape is None:
        return value
    fits = value.dim() == len(shape)
    for axis, size in enumerate(shape):
        fits = fits and (size < 0 or value.size(axis) == size)
    if not fits:
        raise InputError(f"{name}: expected shape {shape} (-1 is any size), found {list(value.shape)}")
    return value


def graph_input(graph: dict[str, Tensor], key: str, shape: list[int] | None) -> Tensor:
    return checked_input(graph.get(key), key, shape)


def cast(x: Tensor, dtype: str) -> Tensor:
    """By name, since a description is JSON."""
    dtypes = {
        "bool": torch.bool,
        "uint8": torch.uint8,
        "int8": torch.int8,
        "int16": torch.int16,
        "int32": torch.int32,
        "int64": torch.int64,
        "float16": torch.float16,
        "bfloat16": torch.bfloat16,
        "float32": torch.float32,
        "float64": torch.float64,
    }
    return x.to(dtypes[dtype])


def size(x: Tensor, axis: int) -> int:
    return x.size(axis)


def select(x: Tensor, axis: int, index: int) -> Tensor:
    """Importing PyG replaces `torch.select` with a function that does not script."""
    return x.select(axis, index)


def positions(rows: Tensor) -> Tensor:
    return torch.arange(rows.size(0), device=rows.device)


def append_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    return torch.cat([edge_index, torch.arange(num_nodes, device=edge_index.device).expand(2, num_nodes)], 1)


def append_zeros(rows: Tensor, count: int) -> Tensor:
    return torch.cat([rows, rows.new_zeros([count] + list(rows.shape[1:]))])


def log_degree(edge_index: Tensor, receivers: Tensor) -> Tensor:
    """[N, 1]: the log of 1 plus the number of edges into each row of `receivers` [N, C], in their dtype."""
    ones = torch.ones_like(edge_index[1], dtype=torch.float32).unsqueeze(1)  # Half precision could not count far.
    return torch.log1p(pool(ones, edge_index[1], receivers.size(0), "sum")).to(receivers.dtype)


# Stored models call these by name, so a row is never removed or renamed, and its arguments keep their meaning.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    # torch's own.
    "abs": torch.abs,
    "acos": torch.acos,
    "acosh": torch.acosh,
    "add": torch.add,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
    "asin": torch.asin,
    "asinh": torch.asinh,
    "atan": torch.atan,
    "atanh": torch.atanh,
    "ceil": torch.ceil,
    "clone": torch.clone,
    "concat": torch.cat,
    "cos": torch.cos,
    "cosh": torch.cosh,
    "divide": torch.div,
    "elu": torch.nn.functional.elu,
    "eq": torch.eq,
    "erf": torch.erf,
    "erfc": torch.erfc,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "flip": torch.flip,
    "floor": torch.floor,
    "ge": torch.ge,
    "gt": torch.gt,
    "isfinite": torch.isfinite,
    "isinf": torch.isinf,
    "isnan": torch.isnan,
    "le": torch.le,
    "leaky_relu": torch.nn.functional.leaky_relu,
    "log": torch.log,
    "log1p": torch.log1p,
    "logical_and": torch.logical_and,
    "logical_not": torch.logical_not,
    "logical_or": torch.logical_or,
    "lt": torch.lt,
    "maximum": torch.maximum,
    "mean": torch.mean,
    "minimum": torch.minimum,
    "multiply": torch.mul,
    "ne": torch.ne,
    "negative": torch.neg,
    "nonzero": torch.nonzero,
    "ones_like": torch.ones_like,
    "permute": torch.permute,
    "pow": torch.pow,
    "reciprocal": torch.reciprocal,
    "relu": torch.relu,
    "relu6": torch.nn.functional.relu6,
    "remainder": torch.remainder,
    "reshape": torch.reshape,
    "round": torch.round,
    "rsqrt": torch.rsqrt,
    "sigmoid": torch.sigmoid,
    "sin": torch.sin,
    "sinh": torch.sinh,
    "softplus": torch.nn.functional.softplus,
    "softsign": torch.nn.functional.softsign,
    "sqrt": torch.sqrt,
    "square": torch.square,
    "squeeze": torch.squeeze,
    "stack": torch.stack,
    "subtract": torch.sub,
    "sum": torch.sum,
    "tan": torch.tan,
    "tanh": torch.tanh,
    "unsqueeze": torch.unsqueeze,
    "where": torch.where,
    "zeros_like": torch.zeros_like,
    # From this file.
    "append_loops": append_loops,
    "append_zeros": append_zeros,
    "cast": cast,
    "checked_input": checked_input,
    "graph_input": graph_input,
    "log_degree": log_degree,
    "positions": positions,
    "select": select,
    "size": size,
    # Graph operations.
    "reverse_edges": edges.reverse_edges,
    "gather": gather,
    "gather_nd": gather_nd,
    "place_rows": pooling.place_rows,
    "pool": pooling.pool,
    "scatter": scatter.scatter,
    "scatter_at": scatter.scatter_at,
    "scatter_nd": scatter.scatter_nd,
    "segment_max": segment.segment_max,
    "segment_min": segment.segment_min,
    "segment_prod": segment.segment_prod,
    "segment_softmax": segment.segment_softmax,
    "segment_sum": segment.segment_sum,
    "ids_from_sizes": components.ids_from_sizes,
    "ids_from_batch": components.ids_from_batch,
    "count_graphs": components.count_graphs,
    "total_size": components.total_size,
    "padding_ids": components.padding_ids,
    "first_rows": components.first_rows,
    # Around the attention op, and between a graph and an op graph's inputs.
    "filled": attention.filled,
    "contiguous": attention.contiguous,
    "clamp": attention.clamp,
    "from_end": attention.from_end,
    "narrow_product": narrow.narrow_product,
    "edge_sum": edge_sum.edge_sum,
    "pad_axis": attention.pad_axis,
    "with_row_count": attention.with_row_count,
    "channel_basis": attention.channel_basis,
    "repeated_rows": attention.repeated_rows,
    "padded_rows": attention.padded_rows,
    "without_lone_batch": attention.without_lone_batch,
    "padded_matrices": attention.padded_matrices,
    "adjacency_matrix": attention.adjacency_matrix,
    # Preprocessing and padding.
    "bucketize": preprocessing.bucketize,
    "count_ids": preprocessing.count_ids,
    "first_of": preprocessing.first_of,
    "pad_endpoints": preprocessing.pad_endpoints,
    "pad_lists": preprocessing.pad_lists,
    "pad_sizes": preprocessing.pad_sizes,
    "rows_to_add": preprocessing.rows_to_add,
    # TensorFlow's ops, where torch has none with the same meaning.
    "sizes_from_ids": graph_inputs.sizes_from_ids,
    "local_indices": graph_inputs.local_indices,
    "values_per_graph": graph_inputs.values_per_graph,
    "gather_nd_or_zeros": indexing.gather_nd_or_zeros,
    "scatter_at_valid": indexing.scatter_at_valid,
    "reserve_list": lists.reserve_list,
    "shape_list": lists.shape_list,
    "get_list_item": lists.get_list_item,
    "grow_list": lists.grow_list,
    "set_list_item": lists.set_list_item,
    "stack_list": lists.stack_list,
    "tf_maximum": math.tf_maximum,
    "tf_minimum": math.tf_minimum,
    "clip": math.clip,
    "tf_divide": math.tf_divide,
    "floor_divide": math.floor_divide,
    "truncate_divide": math.truncate_divide,
    "fmod": math.fmod,
    "tf_pow": math.tf_pow,
    "sign": math.sign,
    "atan2": math.atan2,
    "divide_no_nan": math.divide_no_nan,
    "multiply_no_nan": math.multiply_no_nan,
    "squared_difference": math.squared_difference,
    "select_rows": math.select_rows,
    "choose": math.choose,
    "matrix_product": math.matrix_product,
    "tf_einsum": math.tf_einsum,
    "reduce": reductions.reduce,
    "cumulative": math.cumulative,
    "top_indices": math.top_indices,
    "stable_order": math.stable_order,
    "take_along_last": math.take_along_last,
    "random_uniform": math.random_uniform,
    "random_normal": math.random_normal,
    "bias_add": neural.bias_add,
    "selu": activations.selu,
    "softmax": neural.softmax,
    "conv2d": neural.conv2d,
    "fused_batch_norm": neural.fused_batch_norm,
    "sorted_segment": segments.sorted_segment,
    "bincount": segments.bincount,
    "unique_firsts": segments.unique_firsts,
    "unique_ids": segments.unique_ids,
    "first_occurrences": segments.first_occurrences,
    "run_starts": segments.run_starts,
    "row_splits": segments.row_splits,
    "range_lengths": segments.range_lengths,
    "ragged_range": segments.ragged_range,
    "item": shapes.item,
    "items": shapes.items,
    "sizes_as_tensor": shapes.sizes_as_tensor,
    "shape_of": shapes.shape_of,
    "size_arithmetic": shapes.size_arithmetic,
    "reshape_rows": shapes.reshape_rows,
    "expand": shapes.expand,
    "tile": shapes.tile,
    "squeeze_axes": shapes.squeeze_axes,
    "integer_range": shapes.integer_range,
    "float_range": shapes.float_range,
    "slice_axis": shapes.slice_axis,
    "take_at": shapes.take_at,
    "window": shapes.window,
    "split_part": shapes.split_part,
    "equal_part": shapes.equal_part,
    "pad": shapes.pad,
    "one_hot": shapes.one_hot,
    "band_part": shapes.band_part,
    "set_diagonal": shapes.set_diagonal,
    "diagonal_matrix": shapes.diagonal_matrix,
    "diagonal_part": shapes.diagonal_part,
    "detach": shapes.detach,
    "assign": shapes.assign,
    "join": shapes.join,
    "sparse_keys": sparse.sparse_keys,
    "sparse_indices": sparse.sparse_indices,
    "sparse_order": sparse.sparse_order,
    "sparse_new_shape": sparse.sparse_new_shape,
    "sparse_softmax": sparse.sparse_softmax,
    "merged_slots": sparse.merged_slots,
    "sparse_union": sparse.sparse_union,
    "sparse_union_values": sparse.sparse_union_values,
    "dense_at": sparse.dense_at,
    "sparse_matmul": sparse.sparse_matmul,
    "sparse_to_dense": sparse.sparse_to_dense,
    "sparse_reduce_sum": sparse.sparse_reduce_sum,
    "unsigned_order": unsigned.unsigned_order,
    "unsigned_quotient": unsigned.unsigned_quotient,
    "unsigned_to_float": unsigned.unsigned_to_float,
}
