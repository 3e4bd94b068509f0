"""Biases, convolutions and norms."""

from typing import Any

from torchgat.convert.ops.op import Op, Rule


def bias_add(op: Op, x: Any, bias: Any) -> Any:
    return op.emit("bias_add", x, bias, _channels_first(op))


def conv2d(op: Op, x: Any, kernel: Any) -> Any:
    padding = op.required("padding", str)
    if padding not in ("SAME", "VALID") and any(op.listed("explicit_paddings", [1])):
        raise op.unsupported("it has explicit padding")
    spatial = slice(2, 4) if _channels_first(op) else slice(1, 3)
    strides, dilations = op.listed("strides", [])[spatial], op.listed("dilations", [1] * 4)[spatial]
    op.check(len(strides) == len(dilations) == 2, "it lacks a stride or a dilation for an axis")
    if _channels_first(op):
        x = op.emit("permute", x, [0, 2, 3, 1])
    y = op.emit("conv2d", x, kernel, strides, dilations, padding == "SAME", rank=4)
    return op.emit("permute", y, [0, 3, 1, 2]) if _channels_first(op) else y


def fused_batch_norm(op: Op, x: Any, scale: Any, offset: Any, mean: Any, variance: Any) -> Any:
    """Only the first output: the others serve training."""
    statistics = [] if op.attr("is_training", True) else [mean, variance]
    return op.emit("fused_batch_norm", x, scale, offset, statistics, op.attr("epsilon", 1e-4), _channels_first(op))


def _channels_first(op: Op) -> bool:
    return op.attr("data_format", "NHWC").startswith("NC")


RULES: dict[str, Rule] = {
    "BiasAdd": bias_add,
    "BiasAddV1": bias_add,
    "Conv2D": conv2d,
    "FusedBatchNorm": fused_batch_norm,
    "FusedBatchNormV2": fused_batch_norm,
    "FusedBatchNormV3": fused_batch_norm,
}
