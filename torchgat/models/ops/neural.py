"""Layers as TensorFlow's ops compute them."""

import torch
from torch import Tensor


def bias_add(x: Tensor, bias: Tensor, channels_first: bool) -> Tensor:
    return x + (bias.reshape([-1] + [1] * (x.dim() - 2)) if channels_first else bias)


def softmax(x: Tensor, log: bool) -> Tensor:
    return x.log_softmax(x.dim() - 1) if log else x.softmax(x.dim() - 1)


def conv2d(x: Tensor, kernel: Tensor, strides: list[int], dilations: list[int], same: bool) -> Tensor:
    """x [B, H, W, I], kernel [h, w, I, O]. TensorFlow writes Conv1D as this, with H = 1."""
    if kernel.size(0) == 1 and kernel.size(1) == 1 and kernel.size(2) == x.size(3) and list(strides) == [1, 1]:
        return x @ kernel[0, 0]
    padding: list[int] = []
    for axis in [1, 0]:
        size, stride = x.size(axis + 1), strides[axis]
        reach = ((size + stride - 1) // stride - 1) * stride + (kernel.size(axis) - 1) * dilations[axis] + 1
        total = max(reach - size, 0) if same else 0
        padding += [total // 2, total - total // 2]
    padded = torch.nn.functional.pad(x.permute(0, 3, 1, 2), padding)
    groups = x.size(3) // kernel.size(2)
    return torch.conv2d(padded, kernel.permute(3, 2, 0, 1), None, strides, [0, 0], dilations, groups).permute(
        0, 2, 3, 1
    )


def fused_batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, statistics: list[Tensor], epsilon: float, channels_first: bool
) -> Tensor:
    """Without `statistics` (mean and variance) it uses the batch's, which is how Keras writes a layer norm."""
    shape = [x.size(1)] + [1] * (x.dim() - 2) if channels_first else [x.size(-1)]
    if len(statistics) == 0:
        axes = [0] + list(range(2, x.dim())) if channels_first else list(range(x.dim() - 1))
        mean = x.mean(axes, True)
        variance = (x - mean).square().mean(axes, True)
    else:
        mean, variance = statistics[0].reshape(shape), statistics[1].reshape(shape)
    return (x - mean) * torch.rsqrt(variance + epsilon) * scale.reshape(shape) + offset.reshape(shape)
