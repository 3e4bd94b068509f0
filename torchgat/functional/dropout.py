"""Attention dropout as a hash of a seed, the edge's position and the head.

A mask can thus be made again in backward, and by a kernel that visits the edges in another order.
`kernels/cpu/dropout.py` computes the same bits, so all backends agree under one `torch.manual_seed`.
"""

import torch
from torch import Tensor


def draw_seed(device: torch.device) -> Tensor:
    """Two 32-bit numbers from torch's generator."""
    return torch.randint(0, 0x100000000, [2], dtype=torch.int64, device=device)


def drop_weights(weights: Tensor, dropout: float, seed: Tensor) -> Tensor:
    """Zero each of weights [E, H] with probability `dropout`, and scale the rest to keep the mean."""
    edge_bits = _scramble(torch.arange(weights.size(0), device=weights.device) ^ seed[0])
    head_bits = _scramble(torch.arange(weights.size(1), device=weights.device) ^ seed[1])
    bits = _scramble(edge_bits.unsqueeze(1) ^ head_bits)
    kept = (bits >> 8) >= int(dropout * 0x1000000)
    return weights * kept * (1.0 / (1.0 - dropout) if dropout < 1.0 else 0.0)


def _scramble(bits: Tensor) -> Tensor:
    # A 32-bit xorshift-multiply hash. Multipliers under 2^31 keep the products within int64.
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return bits ^ (bits >> 15)
