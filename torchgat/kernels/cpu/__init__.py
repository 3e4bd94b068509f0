"""The numba kernels. `launch` is their entry point; `variant` and `threads` load without numba."""

# Loaded now so that it knows of every later fork, also one made before the first kernel runs.
from torchgat.kernels.cpu import threads as threads
