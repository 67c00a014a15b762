"""Graph convolutional networks: from tables to predictions, and a faster ``GCNConv``.

Names load on first use, so that importing the package costs nothing.
"""

# Registers the at-fork hook before any thread pool starts.
from gcnkit.storage import fork_safety as _fork_safety  # noqa: F401
lazy import gcnkit.io.datasets as datasets
lazy import gcnkit.nn as nn
lazy from gcnkit.errors import GcnkitError, GcnkitWarning, InputError, TrainingError
lazy from gcnkit.estimators.embeddings import NodeEmbedder
lazy from gcnkit.estimators.graphs import GraphClassifier, GraphRegressor
lazy from gcnkit.estimators.links import LinkPredictor
lazy from gcnkit.estimators.loading import load
lazy from gcnkit.estimators.nodes import NodeClassifier, NodeRegressor
lazy from gcnkit.estimators.text import TextClassifier
lazy from gcnkit.io.collection import read_graphs
lazy from gcnkit.io.documents import read_documents
lazy from gcnkit.io.graph import Graph, prepare, read_graph
lazy from gcnkit.io.vectors import write_word2vec
lazy from gcnkit.report import plot_graph

__all__ = [
    "GcnkitError",
    "GcnkitWarning",
    "Graph",
    "GraphClassifier",
    "GraphRegressor",
    "InputError",
    "LinkPredictor",
    "NodeClassifier",
    "NodeEmbedder",
    "NodeRegressor",
    "TextClassifier",
    "TrainingError",
    "datasets",
    "load",
    "nn",
    "plot_graph",
    "prepare",
    "read_documents",
    "read_graph",
    "read_graphs",
    "write_word2vec",
]
