"""Tensors in, tensors out: checks the operands, sorts the edges, and runs the kernels on torch's threads."""

import ctypes
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgat.errors import InputError
from torchgat.kernels.allocation import empty
from torchgat.kernels.cpu.backward import Sweep, backward_kernel
from torchgat.kernels.cpu.dropout import dropout_fields
from torchgat.kernels.cpu.forward import forward_kernel
from torchgat.kernels.cpu.frame import Frame
from torchgat.kernels.cpu.sweeps import one_sweep_variant
from torchgat.kernels.cpu.tasks import Tasks, plan_tasks
from torchgat.kernels.cpu.threads import run_on_threads
from torchgat.kernels.cpu.variant import Variant, has_kernel
from torchgat.kernels.operands import Operands, check_operands, check_shape
from torchgat.kernels.sorting import Endpoint, SortedEdges, sort_edges

# With fewer, waking the other threads costs more than they save.
MIN_PARALLEL_TASKS = 4
_KernelFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def forward(operands: Operands, negative_slope: float, dropout: float, seed: Tensor | None) -> tuple[Tensor, Tensor]:
    """The pooled values, and the softmax statistics that `backward` needs."""
    variant, fields = _prepare(operands, negative_slope, dropout, seed)
    edges, tasks = _schedule(operands, variant, by_sender=False)
    pooled = _with_spare_rows(operands.output_shape, tasks)
    softmax = _with_spare_rows(operands.softmax_shape, tasks)
    _run(forward_kernel(variant), edges, tasks, **fields, pooled=pooled, softmax=softmax)
    if len(tasks.piece_rows):
        with np.errstate(all="ignore"):
            tasks.merge_softmax(pooled.numpy(), softmax.numpy())
        pooled.resize_(operands.output_shape)
        softmax.resize_(operands.softmax_shape)
    return pooled, softmax


def backward(
    d_pooled: Tensor,
    pooled: Tensor,
    softmax: Tensor,
    operands: Operands,
    negative_slope: float,
    dropout: float,
    seed: Tensor | None,
) -> tuple[Tensor, ...]:
    """The gradient of each of `operands.features`; an absent one gets an empty tensor."""
    variant, fields = _prepare(operands, negative_slope, dropout, seed)
    for name, tensor, shape in (
        ("d_pooled", d_pooled, operands.output_shape),
        ("pooled", pooled, operands.output_shape),
        ("softmax", softmax, operands.softmax_shape),
    ):
        check_shape(name, tensor, *shape)
        fields[name] = _dense(name, tensor)
    edges, tasks = _schedule(operands, variant, by_sender=False)
    shared = one_sweep_variant(variant, operands.query.size(1), operands.senders.long().numpy(), _threads(tasks))
    if shared is None:
        fields["mean_d_weight"] = empty(*operands.query.shape[:2])
        gradients = _sweep_receivers(operands, variant, "receivers", edges, tasks, fields)
        del edges
        gradients |= _sweep_senders(operands, variant, fields)
    else:
        senders = {"d_key": operands.key, "d_value": operands.value}
        gradients = {name: empty(*tensor.shape).zero_() for name, tensor in senders.items() if tensor is not None}
        fields["groups"] = operands.query.size(1) // shared.group_heads
        gradients |= _sweep_receivers(operands, shared, "both", edges, tasks, fields | gradients)
    return tuple(gradients[key] if (key := f"d_{name}") in gradients else empty(0) for name in operands.features)


def _sweep_receivers(
    operands: Operands, variant: Variant, sweep: Sweep, edges: SortedEdges, tasks: Tasks, fields: dict[str, Any]
) -> dict[str, Tensor]:
    gradients = {"d_query": _with_spare_rows(operands.query.shape, tasks)}
    if operands.score_weights is not None:
        gradients["d_score_weights"] = empty(len(tasks.table), *operands.score_weights.shape)
    for name, edge_term in (("d_edge_key", operands.edge_key), ("d_edge_value", operands.edge_value)):
        if edge_term is not None:
            gradients[name] = empty(*edge_term.shape)
    _run(backward_kernel(variant, sweep), edges, tasks, **fields, **gradients)
    _merge_spare_rows(gradients["d_query"], tasks)
    if operands.score_weights is not None:
        # In NumPy, because the order of torch's sum depends on the number of threads.
        with np.errstate(all="ignore"):
            total = np.add.reduce(gradients["d_score_weights"].numpy(), 0, np.float64).astype(np.float32)
        gradients["d_score_weights"] = torch.from_numpy(total)
    return gradients


def _sweep_senders(operands: Operands, variant: Variant, fields: dict[str, Any]) -> dict[str, Tensor]:
    edges, tasks = _schedule(operands, variant, by_sender=True)
    gradients = {"d_key": _with_spare_rows(operands.key.shape, tasks)}
    if operands.value is not None:
        gradients["d_value"] = _with_spare_rows(operands.value.shape, tasks)
    _run(backward_kernel(variant, "senders"), edges, tasks, **fields, **gradients)
    for gradient in gradients.values():
        _merge_spare_rows(gradient, tasks)
    return gradients


def _prepare(
    operands: Operands, negative_slope: float, dropout: float, seed: Tensor | None
) -> tuple[Variant, dict[str, Any]]:
    """The kernels' variant and the frame fields they share. Kernels trust what passes here and the sort."""
    check_operands(operands)
    if not has_kernel(operands):
        raise InputError(f"query: no fused kernel for {list(operands.query.shape)} -> {operands.output_shape}")
    variant = Variant.of(operands, dropout)
    fields: dict[str, Any] = {
        name: _dense(name, tensor) for name, tensor in operands.features.items() if tensor is not None
    }
    fields.update(groups=operands.query.size(1) // variant.group_heads, negative_slope=negative_slope)
    if variant.has_dropout:
        if seed is None or seed.shape != (2,):
            raise InputError("seed: dropout needs a tensor of two integers")
        fields.update(dropout_fields(dropout, seed.tolist()))
    return variant, fields


def _dense(name: str, tensor: Tensor) -> Tensor:
    if tensor.dtype != torch.float32 or not tensor.is_cpu:
        raise InputError(f"{name}: expected float32 on the CPU, found {tensor.dtype} on {tensor.device}")
    return tensor if tensor.is_contiguous() else empty(*tensor.shape).copy_(tensor.detach())


def _schedule(operands: Operands, variant: Variant, by_sender: bool) -> tuple[SortedEdges, Tasks]:
    senders = _endpoint("edge_index (senders)", operands.senders, operands.key)
    receivers = _endpoint("edge_index (receivers)", operands.receivers, operands.query)
    rows, neighbors = (senders, receivers) if by_sender else (receivers, senders)
    edges = sort_edges(rows, neighbors, variant.needs_positions)
    return edges, plan_tasks(edges.starts)


def _endpoint(name: str, indices: Tensor, nodes: Tensor) -> Endpoint:
    if indices.is_floating_point() or indices.dtype == torch.bool:
        raise InputError(f"{name}: expected integers, found {indices.dtype}")
    return Endpoint(name, indices.long().numpy(), nodes.size(0))


def _run(kernel: Any, edges: SortedEdges, tasks: Tasks, **fields: Any) -> None:
    count = len(tasks.table)
    frame = Frame(**fields, **edges._asdict(), tasks=tasks.table, task_count=count, next_task=np.zeros(1, np.int64))
    run_on_threads(_KernelFunction(kernel.address), ctypes.byref(frame), _threads(tasks))


def _threads(tasks: Tasks) -> int:
    # All or one: OpenMP ends and restarts its workers whenever a region asks for another number.
    return torch.get_num_threads() if len(tasks.table) >= MIN_PARALLEL_TASKS else 1


def _with_spare_rows(shape: tuple[int, ...], tasks: Tasks) -> Tensor:
    return empty(shape[0] + len(tasks.piece_rows), *shape[1:])


def _merge_spare_rows(gradient: Tensor, tasks: Tasks) -> None:
    if len(tasks.piece_rows):
        with np.errstate(all="ignore"):
            tasks.merge_sums(gradient.numpy())
        gradient.resize_(len(gradient) - len(tasks.piece_rows), *gradient.shape[1:])
