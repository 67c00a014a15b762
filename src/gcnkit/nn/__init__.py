"""Layers for people who write their own PyTorch."""

from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.conv import GCNConv
from gcnkit.nn.normalization import normalize_adjacency

__all__ = ["Adjacency", "GCNConv", "normalize_adjacency"]
