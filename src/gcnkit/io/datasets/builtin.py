"""Zachary's karate club, and Cora, Citeseer and Pubmed with the split of Yang et al. (2016)."""

import os
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp
lazy import networkx as nx

from gcnkit.errors import InputError
from gcnkit.io.datasets.download import NAMES, find_planetoid_files, has_wrong_checksum
from gcnkit.io.datasets.unpickling import load_array_pickle
from gcnkit.io.graph import Graph
from gcnkit.preprocessing.splits import NO_SPLIT, TEST, TRAIN, VAL, decode_split_codes

_VALIDATION_NODES = 500
_KARATE_COMMUNITIES = "1111333101311100310101002200200200"
_KARATE_TRAIN_NODES = (0, 4, 8, 24)


def karate() -> Graph:
    """Return the 34 members and their friendships, unweighted and without features.

    ``label`` holds the four modularity communities, as in PyTorch Geometric. One member of each
    is in the ``train`` split and the other 30 are in ``test``.

    >>> karate()
    Graph(34 nodes, 78 edges, undirected, columns ['label', 'split'])
    """
    members = range(len(_KARATE_COMMUNITIES))
    adjacency = nx.to_scipy_sparse_array(nx.karate_club_graph(), nodelist=members, weight=None)
    nodes = {
        "label": [int(community) for community in _KARATE_COMMUNITIES],
        "split": ["train" if member in _KARATE_TRAIN_NODES else "test" for member in members],
    }
    return Graph.from_scipy(adjacency, nodes=nodes)


def planetoid(name: str, folder: str | os.PathLike[str] | None = None) -> Graph:
    """Return a citation graph as the code of Kipf and Welling (2017) builds it.

    The features are sparse and not normalised. Citeseer keeps its self-loops, and the nodes in
    its test range that the files skip have no features, label or split.

    Downloads are checked against SHA-256 checksums, except ``ind.pubmed.allx``, whose checksum
    is not known. That file, like all the others, is read by an unpickler that builds nothing
    but numeric arrays and plain containers.

    Args:
        name: ``cora``, ``citeseer`` or ``pubmed``.
        folder: A directory with the eight ``ind.NAME.*`` files. By default they are downloaded
            once to the user's cache directory, or to ``$GCNKIT_CACHE``. ``$GCNKIT_PLANETOID_URL``
            names a mirror.
    """
    if name.lower() not in NAMES:
        raise InputError(f"There is no Planetoid data set {name!r}. Choose {', '.join(NAMES)}.")
    files = find_planetoid_files(name.lower(), folder)
    try:
        graph = _build_planetoid_graph(files)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The ind.{name.lower()}.* files in {files['x'].parent} are inconsistent ({error}). "
            "Delete them and download them again."
        ) from error
    if modified := [path.name for path in files.values() if has_wrong_checksum(path)]:
        note = f"Not the published files, so scores may differ: {', '.join(modified)}."
        graph = graph.replace(notes=(*graph.notes, note))
    return graph


def _build_planetoid_graph(files: dict[str, Path]) -> Graph:
    y, tx, ty, allx, ally, neighbors = (
        load_array_pickle(files[part]) for part in ("y", "tx", "ty", "allx", "ally", "graph")
    )
    test_rows = np.array(files["test.index"].read_text(encoding="utf-8").split(), dtype=np.int64)
    node_count = len(neighbors)
    sources = np.repeat(list(neighbors), [len(targets) for targets in neighbors.values()])
    targets = np.fromiter(chain.from_iterable(neighbors.values()), dtype=np.int64)
    adjacency = sp.csr_array((np.ones(len(sources)), (sources, targets)), (node_count, node_count))
    adjacency.data[:] = 1  # Some citations are listed twice.

    # The stored rows are the first nodes in order, then the test nodes in the index file's order.
    rows = np.concatenate([np.arange(allx.shape[0]), test_rows])
    ones, columns = np.ones(len(rows), np.float32), np.arange(len(rows))
    scatter = sp.csr_array((ones, (rows, columns)), (node_count, len(rows)))
    indicators = scatter @ np.vstack([ally, ty])
    unlabeled_rows = np.flatnonzero(~indicators.any(axis=1))
    labels = pl.Series(indicators.argmax(axis=1)).scatter(unlabeled_rows, None)
    split_codes = np.full(node_count, NO_SPLIT)
    split_codes[: len(y)] = TRAIN
    split_codes[len(y) : len(y) + _VALIDATION_NODES] = VAL
    split_codes[test_rows] = TEST
    features = (scatter @ sp.vstack([allx, tx], format="csr")).sorted_indices()
    nodes = {"label": labels, "split": decode_split_codes(split_codes)}
    return Graph.from_scipy(adjacency, features, nodes)
