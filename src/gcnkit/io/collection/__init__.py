"""Readers for collections of graphs: tables, molecules, TUDataset files and Python objects."""

from gcnkit.io.collection.sources import read_graphs

__all__ = ["read_graphs"]
