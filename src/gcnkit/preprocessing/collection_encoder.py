"""Feature matrices for the nodes, edges and graphs of a collection, by rules fixed at ``fit``."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.graph import CollectionMetadata, GraphData, Matrix, Table
from gcnkit.modelfile import stored_as
from gcnkit.parsing.cells import factorize_text
from gcnkit.parsing.names import find_column, to_snake_case
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.preprocessing.columns.base import SchemaMismatchError

# Integers in a node or edge column with such a name are category codes.
_CATEGORY_NAME = re.compile(r"(^|_)(label|type|kind|class|atom|element|colou?r)s?(_\d+)?$")
_INTEGER = r"^-?[0-9]+(?:\.0+)?$"


class CollectionParts(NamedTuple):
    """The fields of `GraphData` that only a collection has."""

    graph_table: Table
    graph_index: np.ndarray
    metadata: CollectionMetadata


class CollectionFeatures(NamedTuple):
    """Float32 matrices, any of which may have no columns.

    Attributes:
        nodes: The nodes' own features.
        edges: For each node, the sum of the features of its edges.
        descriptors: RDKit's descriptors of each molecule.
        graphs: The graph columns that `keep` names.
    """

    nodes: Matrix
    edges: Matrix
    descriptors: Matrix
    graphs: Matrix


@stored_as("collection_encoder")
@dataclass(frozen=True, eq=False)
class CollectionEncoder:
    """An encoder for each field of `CollectionFeatures`.

    Attributes:
        molecule_widths: For molecules, the number of atom and of bond features that existed at
            the fit. None for other graphs.
    """

    nodes: FeatureEncoder
    edges: FeatureEncoder
    descriptors: FeatureEncoder
    graphs: FeatureEncoder
    molecule_widths: tuple[int, int] | None

    @classmethod
    def fit(
        cls, collection: GraphData, reserved: Collection[str], keep: Iterable[str], raw: bool
    ) -> tuple[Self, list[str]]:
        """Return the encoder, and notes on which columns it uses.

        Args:
            reserved: The label and split columns.
            keep: The graph columns to use as features.
            raw: Leave the values of feature matrices unscaled.
        """
        graph_table, graph_index, metadata = get_collection_parts(collection)
        reserved = {*reserved, metadata.columns.get("smiles", "")}
        graph_columns = graph_table.columns.columns
        kept = [
            find_column(graph_columns, name, option="keep", table="the graphs")
            for name in ([keep] if isinstance(keep, str) else keep)
        ]
        if conflicts := [name for name in kept if name in reserved]:
            raise InputError(
                f"`keep` cannot use {conflicts[0]!r}: it is the label, split or SMILES."
            )

        notes, encoders = [], []
        edge_table, endpoints = _list_incident_edges(collection)
        tables = (collection.node_table, graph_index), (edge_table, graph_index[endpoints])
        for table, row_graphs in tables:
            # A column that is constant within each graph could be the label under another name.
            has_several_rows = len(row_graphs) > 2 * np.count_nonzero(np.bincount(row_graphs))
            constant = [
                column.name
                for column in table.columns
                if has_several_rows or column.name in reserved
                if find_first_difference(column, row_graphs) is None
            ]
            encoders.append(_fit_encoder(_declare_category_codes(table), constant, (), raw))
            notes += [f"Of the {table.row_noun}s: {note}" for note in encoders[-1].notes]
            if dropped := [name for name in constant if name not in graph_columns]:
                notes.append(
                    f"Did not use {format_names(dropped)} of the {table.row_noun}s, as no graph "
                    "has two values there. Put such a column in the graphs' own table, and name "
                    "it with `keep`."
                )
        kept_table = replace(
            graph_table, columns=graph_table.columns.select(*dict.fromkeys(kept)), features=None
        )
        graphs = _fit_encoder(kept_table, (), kept, False)
        notes += [f"Of the graphs: {note}" for note in graphs.notes]
        if unused := [name for name in graph_columns if name not in (*reserved, *kept)]:
            notes.append(f"Did not use {format_names(unused)}; `keep` names a column to use.")
        descriptors = _fit_encoder(_select_descriptors(collection), (), (), False)
        widths = None
        if collection.features is not None and metadata.molecules is not None:
            assert edge_table.features is not None
            widths = collection.features.shape[1], edge_table.features.shape[1]
        return cls(encoders[0], encoders[1], descriptors, graphs, widths), notes

    def transform(self, collection: GraphData) -> CollectionFeatures:
        graph_table, _, metadata = get_collection_parts(collection)
        if self.molecule_widths is not None and metadata.molecules is None:
            raise InputError("The model was fitted on molecules. Give SMILES or an SDF file.")
        if self.molecule_widths is None and metadata.molecules is not None:
            raise InputError("The model was not fitted on molecules. Give graphs of the same kind.")
        edge_features, endpoints = self.encode_incident_edges(collection)
        entries = np.ones(len(endpoints), np.float32), (endpoints, np.arange(len(endpoints)))
        incidence = sp.csr_array(entries, shape=(collection.num_nodes, len(endpoints)))
        return CollectionFeatures(
            _encode_table(self.nodes, self._truncate_features(collection.node_table, 0)),
            incidence @ edge_features,
            _encode_table(self.descriptors, _select_descriptors(collection)),
            _encode_table(self.graphs, replace(graph_table, features=None)),
        )

    def encode_incident_edges(self, collection: GraphData) -> tuple[Matrix, np.ndarray]:
        """Return the features of each edge once per endpoint, and those endpoints."""
        table, endpoints = _list_incident_edges(collection)
        if self.edges.width and collection.adjacency.nnz and not len(endpoints):
            raise InputError(
                "The model was fitted with columns of the edges, and these edges have none. Give "
                "them the columns that they had at the fit."
            )
        return _encode_table(self.edges, self._truncate_features(table, 1)), endpoints

    def _truncate_features(self, table: Table, index: int) -> Table:
        if self.molecule_widths is None or table.features is None:
            return table
        return replace(table, features=table.features[:, : self.molecule_widths[index]])


def get_collection_parts(collection: GraphData) -> CollectionParts:
    """Raises `InputError` if `collection` is a single graph."""
    table, index, metadata = collection.graph_table, collection.graph_index, collection.collection
    if table is None or index is None or metadata is None:
        raise InputError("Expected a collection of graphs from gcnkit.read_graphs, got one graph.")
    return CollectionParts(table, index, metadata)


def find_first_rows(graph_index: np.ndarray, graph_count: int) -> np.ndarray:
    """Return the first row of each graph, or ``len(graph_index)`` if it has none."""
    first_rows = np.full(graph_count, len(graph_index))
    np.minimum.at(first_rows, graph_index, np.arange(len(graph_index)))
    return first_rows


def find_first_difference(column: pl.Series, graph_index: np.ndarray) -> int | None:
    """Return the first row whose value differs from that of its graph's first row, if any."""
    first_rows = find_first_rows(graph_index, graph_index.max(initial=-1) + 1)
    differs = column.ne_missing(column.gather(first_rows[graph_index]))
    return differs.arg_max() if differs.any() else None


def _list_incident_edges(collection: GraphData) -> tuple[Table, np.ndarray]:
    """Return the edge table with one row per endpoint of each distinct edge, and the endpoints.

    Of an edge that is listed several times, or in both directions, the first row counts.
    """
    edges, node_count = collection.edge_rows, collection.num_nodes
    if edges is None or (not edges.table.columns.width and edges.table.features is None):
        return Table(pl.Series("id", [], pl.String), row_noun="edge"), np.zeros(0, np.int64)
    rows = np.arange(len(edges.sources)) if edges.weights is None else np.flatnonzero(edges.weights)
    sources, targets = edges.sources[rows].astype(np.int64), edges.targets[rows].astype(np.int64)
    if collection.directed:
        first = np.unique(sources * node_count + targets, return_index=True)[1]
        rows, endpoints = np.tile(rows[first], 2), np.append(targets[first], sources[first])
    else:
        endpoints, neighbors = np.append(targets, sources), np.append(sources, targets)
        first = np.unique(endpoints * node_count + neighbors, return_index=True)[1]
        rows, endpoints = np.tile(rows, 2)[first], endpoints[first]
    return edges.table.select_rows(rows), endpoints


def _declare_category_codes(table: Table) -> Table:
    """Declare integer columns such as ``atom_type`` as categories, unless the user set a type."""
    column_types = {}
    for column in table.columns:
        is_scalar = column.dtype.is_numeric() or column.dtype == pl.String
        if is_scalar and _CATEGORY_NAME.search(to_snake_case(column.name)):
            values = factorize_text(column)[0]
            if 1 < len(values) < len(column) and values.str.contains(_INTEGER).all():
                column_types[column.name] = "category"
    return replace(table, column_types=column_types | dict(table.column_types))


def _select_descriptors(collection: GraphData) -> Table:
    """Return the molecular descriptors. Invalid molecules get the mean, and no missing flag."""
    graph_table, _, metadata = get_collection_parts(collection)
    features = graph_table.features
    if isinstance(features, np.ndarray):
        valid = features[metadata.readable]
        features = np.where(np.isnan(features), valid.sum(axis=0) / max(len(valid), 1), features)
    return replace(graph_table, columns=pl.DataFrame(), features=features)


def _fit_encoder(
    table: Table, exclude: Sequence[str], keep: Sequence[str], raw: bool
) -> FeatureEncoder:
    if not len(table):
        table, exclude = replace(table, columns=pl.DataFrame(), features=None), ()
    return FeatureEncoder.fit(table, exclude=exclude, keep=keep, raw=raw)


def _encode_table(encoder: FeatureEncoder, table: Table) -> Matrix:
    try:
        matrix = encoder.transform(table) if len(table) else None
    except SchemaMismatchError as error:
        remedy = f"Give the {table.row_noun}s the columns that they had at the fit."
        raise InputError(f"{error.reason} {remedy}") from None
    return np.zeros((len(table), encoder.width), np.float32) if matrix is None else matrix
