"""Layers and models. They take plain tensors, so that they script and export."""

from torchgat.nn.activations import Activation
from torchgat.nn.dense import Dense, EinsumDense
from torchgat.nn.gat import GAT
from torchgat.nn.gat_conv import GATConv
from torchgat.nn.gatv2_conv import GATv2Conv
from torchgat.nn.layer import regularization_loss

__all__ = ["GAT", "Activation", "Dense", "EinsumDense", "GATConv", "GATv2Conv", "regularization_loss"]
