"""Graph attention networks in PyTorch: convert from TensorFlow, train on fused kernels, deploy."""

from torchgat.errors import TorchGATError

__version__ = "0.1.0"
__all__ = ["TorchGATError"]
