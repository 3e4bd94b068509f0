"""Fused attention, forward and backward. Importing this package loads no compiler."""
