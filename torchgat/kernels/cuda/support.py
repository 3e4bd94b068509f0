"""Which calls the Triton kernels take. A GPU that must do without them gets a warning, once for each cause."""

import functools
import importlib.util
import os
import warnings

import torch

from torchgat.kernels.operands import Operands

MAX_HEADS = 2**16 - 1  # The limit of a grid's second and third axes.
# Keeps a head's blocks within the third axis, and offsets into an edge matrix within int32.
MAX_ROW_FLOATS = MAX_HEADS * 1024
MAX_INDEX = 2**31 - 2**23  # Leaves room in int32, and in a grid's first axis, for the spare rows.
MAX_EDGE_FEATURES = 32  # Backward computes each edge again for every block of its features.

_HAS_TRITON = importlib.util.find_spec("triton") is not None
_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def has_kernel(operands: Operands) -> bool:
    """Whether Triton runs on the operands' device, and their sizes suit a kernel."""
    _, heads, value_channels = operands.output_shape
    key_channels = operands.query.size(2)
    if heads == 0 or key_channels == 0 or value_channels == 0:
        return False
    if operands.edge_features is not None and not 0 < operands.edge_features.size(1) <= MAX_EDGE_FEATURES:
        return False
    if not _runs_on(operands.query.device):
        return False
    if heads > MAX_HEADS or heads * max(key_channels, value_channels) > MAX_ROW_FLOATS:
        _warn(
            f"The kernels take at most {MAX_HEADS:,} heads and {MAX_ROW_FLOATS:,} channels in all",
            "Divide the heads among several layers",
        )
        return False
    if not operands.counts_within(MAX_INDEX):
        _warn(f"The kernels take at most {MAX_INDEX:,} nodes or edges", "Sample the graph")
        return False
    return True


def _runs_on(device: torch.device) -> bool:
    if _IS_INTERPRETED and _HAS_TRITON:
        return True
    if device.type != "cuda":
        return False
    if torch.version.hip is not None or torch.cuda.get_device_properties(device).major < 8:
        _warn("The kernels do not run on this GPU", "Use an NVIDIA GPU of compute capability 8.0 or later")
        return False
    if not _HAS_TRITON:
        _warn("Triton is not installed", "Install torchgat[cuda]")
        return False
    return torch.compiler.is_compiling() or _driver_starts()  # torch's compiler needs the driver itself.


@functools.cache
def _driver_starts() -> bool:
    """Triton builds its driver from C on first use, and many images lack a compiler or Python's headers."""
    try:
        importlib.import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:  # Each missing piece has an error type of its own.
        _warn(f"Triton cannot start ({error})", "Install a C compiler and Python's headers")
        return False
    return True


def _warn(cause: str, way_out: str) -> None:
    if not torch.compiler.is_compiling():  # A warning would break the compiler's graph.
        _warn_once(cause, way_out)


@functools.cache
def _warn_once(cause: str, way_out: str) -> None:
    warnings.warn(
        f"{cause}, so attention runs in plain torch, with memory per edge. "
        f"{way_out}, or set TORCHGAT_BACKEND=reference to accept that.",
        stacklevel=3,
    )
