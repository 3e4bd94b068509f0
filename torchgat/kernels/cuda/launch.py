"""Tensors in, tensors out: checks the operands, sorts the edges, and launches the kernels on torch's stream."""

from typing import Any

import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.kernels.cuda.schedule import (
    BLOCK_FEATURES,
    EdgeList,
    Schedule,
    Tile,
    check_edges,
    padded,
    parts,
    sort_edges,
    tile_width,
)
from torchgat.kernels.cuda.support import has_kernel
from torchgat.kernels.operands import FEATURES, Operands, Options, check_operands, check_shape


def forward(operands: Operands, options: Options) -> tuple[Tensor, Tensor]:
    """The pooled values, and the softmax statistics that `backward` needs."""
    fields = _prepare(operands, options)
    from torchgat.kernels.cuda.forward import forward_kernel
    from torchgat.kernels.cuda.hubs import merge_softmax

    tile = _tile(fields)
    if tile.blocks > 1:
        fields |= _edge_dots(operands, fields, "edge_scores")
    schedule = _schedule(operands, fields, by_sender=False)
    pooled = schedule.empty_rows(*operands.output_shape[1:])
    softmax = schedule.empty_rows(*operands.softmax_shape[1:])
    _run(forward_kernel, schedule, **fields, pooled=pooled, softmax=softmax)
    softmax_copy = softmax.clone() if tile.blocks > 1 else None
    _merge(merge_softmax, schedule, {"pooled": pooled, "softmax": softmax}, softmax_copy=softmax_copy)
    return pooled, softmax


def backward(
    d_pooled: Tensor, pooled: Tensor, softmax: Tensor, operands: Operands, options: Options, of_edge_features: bool
) -> tuple[Tensor | None, ...]:
    """The gradient of each of `operands.features` that is there; of the edge features only if asked."""
    fields = _prepare(operands, options)
    for name, tensor, shape in (
        ("d_pooled", d_pooled, operands.output_shape),
        ("pooled", pooled, operands.output_shape),
        ("softmax", softmax, operands.softmax_shape),
    ):
        check_shape(name, tensor, *shape)
        fields[name] = _dense(name, tensor, operands.query.device)
    fields |= {f"d_{name}": None for name in FEATURES}
    if _tile(fields).blocks > 1:
        fields |= _edge_dots(operands, fields, "edge_scores", "edge_d_weights")
        fields["mean_d_weight"] = (fields["d_pooled"] * fields["pooled"]).sum(2)
    gradients, fields["mean_d_weight"] = _receiver_pass(operands, fields)
    gradients |= _sender_pass(operands, fields)
    if operands.edge_features is not None:
        gradients |= _projection_pass(operands, of_edge_features, fields)
    return tuple(gradients.get(f"d_{name}") for name in FEATURES)


def _receiver_pass(operands: Operands, fields: dict[str, Any]) -> tuple[dict[str, Tensor], Tensor]:
    from torchgat.kernels.cuda.backward import backward_kernel
    from torchgat.kernels.cuda.hubs import merge_sums

    schedule = _schedule(operands, fields, by_sender=False)
    _, heads, channels = operands.query.shape
    gradients = {"d_query": schedule.empty_rows(heads, channels)}
    if "mean_d_weight" not in fields:
        fields = fields | {"mean_d_weight": schedule.empty_rows(heads)}
    if operands.score_weights is not None:
        gradients["d_score_weights"] = schedule.empty_rows(heads, channels)
    for name, edge_term in (("d_edge_key", operands.edge_key), ("d_edge_value", operands.edge_value)):
        if edge_term is not None and operands.edge_features is None:
            gradients[name] = edge_term.new_empty(edge_term.shape)
    _run(backward_kernel, schedule, **fields | gradients, BY_SENDER=False)
    _merge(merge_sums, schedule, {"sums": gradients["d_query"]})
    if operands.score_weights is not None:
        gradients["d_score_weights"] = gradients["d_score_weights"].sum(0)
    return gradients, fields["mean_d_weight"]


def _sender_pass(operands: Operands, fields: dict[str, Any]) -> dict[str, Tensor]:
    from torchgat.kernels.cuda.backward import backward_kernel
    from torchgat.kernels.cuda.hubs import merge_sums

    schedule = _schedule(operands, fields, by_sender=True)
    gradients = {"d_key": schedule.empty_rows(*operands.key.shape[1:])}
    if operands.value is not None:
        gradients["d_value"] = schedule.empty_rows(*operands.value.shape[1:])
    _run(backward_kernel, schedule, **fields | gradients, BY_SENDER=True)
    for gradient in gradients.values():
        _merge(merge_sums, schedule, {"sums": gradient})
    return gradients


def _projection_pass(operands: Operands, of_edge_features: bool, fields: dict[str, Any]) -> dict[str, Tensor]:
    """The gradients of the matrices that project the edge features and, if asked, of those."""
    from torchgat.kernels.cuda.per_edge import projection_gradients_kernel

    edges, tile = EdgeList.of(operands), _tile(fields)
    pieces, tile_features = parts(edges.edge_count, edges.PIECE), min(padded(fields["F"]), BLOCK_FEATURES)
    summands = {}
    for name, matrix in (("d_edge_key", operands.edge_key), ("d_edge_value", operands.edge_value)):
        if matrix is not None:
            summands[name] = matrix.new_empty(pieces, *matrix.shape)
    if of_edge_features:
        summands["d_edge_features"] = operands.query.new_empty(tile.groups * tile.blocks, edges.edge_count, fields["F"])
    arguments = fields | edges._asdict() | summands | {"TILE_F": tile_features}
    _launch(projection_gradients_kernel, pieces * parts(fields["F"], tile_features), tile, arguments)
    return {name: summand.sum(0) for name, summand in summands.items()}


def _edge_dots(operands: Operands, fields: dict[str, Any], *names: str) -> dict[str, Tensor]:
    """The named results [E, H] of `edge_dots_kernel`."""
    from torchgat.kernels.cuda.per_edge import edge_dots_kernel

    edges, tile = EdgeList.of(operands), _tile(fields)
    dots = {name: operands.query.new_empty(edges.edge_count, fields["H"]) for name in names}
    arguments = fields | edges._asdict() | dots
    _launch(edge_dots_kernel, parts(edges.edge_count, tile.edges), tile, arguments, blocks=1)
    return dots


def _prepare(operands: Operands, options: Options) -> dict[str, Any]:
    """The arguments that the kernels share. Kernels trust what passes here."""
    negative_slope, dropout, seed = options[:3]
    check_operands(operands)
    device = operands.query.device
    if not has_kernel(operands):
        raise InputError(
            f"query: no Triton kernel for {list(operands.query.shape)} -> {operands.output_shape} on {device}"
        )
    fields: dict[str, Any] = {
        name: None if tensor is None else _dense(name, tensor, device)
        for name, tensor in zip(FEATURES, operands.features, strict=True)
    }
    for indices in (operands.senders, operands.receivers):
        if indices.device != device:
            raise InputError(f"edge_index: expected a tensor on {device}, like the features, found {indices.device}")
    check_edges(operands)
    if dropout > 0 and (seed is None or seed.shape != (2,)):
        raise InputError("seed: dropout needs a tensor of two integers")
    return fields | {
        "negative_slope": float(negative_slope),
        "seed": seed.to(device, torch.int64).contiguous() if seed is not None and dropout > 0 else None,
        "drop_below": int(dropout * 2**24),
        "keep_scale": 1 / (1 - dropout) if dropout < 1 else 0.0,
        "H": operands.query.size(1),
        "C": operands.query.size(2),
        "V": operands.output_shape[2],
        "F": 0 if operands.edge_features is None else operands.edge_features.size(1),
        "TILE_C": tile_width(operands.query.size(2)),
        "TILE_V": tile_width(operands.output_shape[2]),
        "edge_scores": None,
        "edge_d_weights": None,
        "d_pooled": None,
    }


def _dense(name: str, tensor: Tensor, device: torch.device) -> Tensor:
    if tensor.dtype != torch.float32 or tensor.device != device:
        raise InputError(f"{name}: expected float32 on {device}, found {tensor.dtype} on {tensor.device}")
    return tensor.contiguous()


def _tile(fields: dict[str, Any]) -> Tile:
    return Tile.of(fields["H"], max(fields["C"], fields["V"]))


def _schedule(operands: Operands, fields: dict[str, Any], by_sender: bool) -> Schedule:
    with_positions = any(fields[name] is not None for name in ("seed", "edge_key", "edge_value", "edge_scores"))
    if by_sender:
        return sort_edges(operands.senders, operands.receivers, operands.key.size(0), with_positions)
    return sort_edges(operands.receivers, operands.senders, operands.query.size(0), with_positions)


def _run(kernel: Any, schedule: Schedule, **fields: Any) -> None:
    _launch(kernel, schedule.row_count + schedule.cut_count, _tile(fields), fields | schedule._asdict())


def _merge(kernel: Any, schedule: Schedule, results: dict[str, Tensor], **fields: Any) -> None:
    """Fold the spare rows of `results` into their hubs' rows, and cut them off. The first gives the rows' shape."""
    _, heads, width = next(iter(results.values())).shape
    fields.update(schedule._asdict() | results, H=heads, WIDTH=width, TILE_WIDTH=tile_width(width))
    _launch(kernel, schedule.cut_count, Tile.of(heads, width), fields)
    for result in results.values():
        result.resize_(schedule.row_count, *result.shape[1:])


def _launch(kernel: Any, programs: int, tile: Tile, fields: dict[str, Any], blocks: int | None = None) -> None:
    """Run `programs` for each group of heads and each block of channels, on the fields that the kernel names."""
    if programs == 0:
        return
    fields = fields | {"TILE_EDGES": tile.edges, "TILE_HEADS": tile.heads, "BLOCKS": tile.blocks}
    arguments = [fields[name] for name in kernel.arg_names]
    first_tensor = next(argument for argument in arguments if argument is not None)
    with torch.cuda.device_of(first_tensor):  # Triton launches on the current device.
        kernel[programs, tile.groups, blocks or tile.blocks](*arguments, num_warps=tile.warps)
