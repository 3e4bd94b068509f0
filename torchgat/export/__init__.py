"""Models for other runtimes. Each export runs its own file and compares the result with PyTorch."""
