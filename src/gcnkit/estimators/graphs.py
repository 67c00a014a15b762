"""Estimators that predict a label for each graph of a collection."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self, final

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError, emit_warning
from gcnkit.estimators.base import BaseEstimator, ClassifierMixin, RegressorMixin
from gcnkit.formatting import format_count
from gcnkit.graph import GraphData
from gcnkit.io.collection import read_graphs
from gcnkit.io.reading.frames import convert_frame, convert_to_series
from gcnkit.preprocessing.collection_encoder import get_collection_parts
from gcnkit.preprocessing.columns import apply_column_options
from gcnkit.tasks.base import NotesCallback
from gcnkit.tasks.graphs.options import GraphOptions
from gcnkit.tasks.graphs.task import GraphTask, read_graph_labels
from gcnkit.training.context import ProgressCallback

_MAX_LISTED_ROWS = 5


@dataclass(kw_only=True, eq=False, repr=False)
class GraphEstimator(GraphOptions, BaseEstimator):
    """The keywords are those of ``GraphOptions``.

    Every method takes the result of ``gcnkit.read_graphs``, or any single source that it reads.
    """

    task_class: ClassVar = GraphTask

    def fit(
        self,
        graphs: Any,
        label: Any = "label",
        split: Any = None,
        *,
        smiles: str | None = None,
        progress: ProgressCallback | None = None,
        announce: NotesCallback | None = None,
    ) -> Self:
        """Learn a label for each graph. Graphs without one are only predicted.

        Args:
            label: One or several columns of the graph table; a value for each graph; or a matrix
                or data frame with a row for each graph, in which NaN is a missing cell.
            split: A column or a value for each graph, of ``train``, ``val`` and ``test``; or
                ``"random"`` or ``"scaffold"``. By default a split column is used if there is one;
                otherwise molecules are split by scaffold, and other graphs at random.
            smiles: The SMILES column. By default it is inferred.
            progress: Called after each epoch.
            announce: Called with ``notes_`` before training starts.

        On Ctrl-C the estimator is left fitted with the best model so far, and
        ``KeyboardInterrupt`` is raised.
        """
        collection, label = _attach_column(_read_collection(graphs, smiles=smiles), label, "label")
        collection, split = _attach_column(collection, split, "split")
        return self._run_fit(collection, progress, announce, label=label, split=split)

    @property
    def columns_(self) -> dict[str, str]:
        """The ``smiles`` or ``graph_id`` column of the fit, as ``read_graphs`` takes ``usual``."""
        self._check_fitted()
        return self.model_.state.columns

    def predict(self, graphs: Any) -> pl.DataFrame:
        """Return ``id`` and ``prediction``; for classes also ``confidence`` and ``p_<class>``.

        With ``folds``, this is the mean over all folds. The row of an invalid SMILES is null.
        """
        collection = self._read_new_collection(graphs)
        with self._open_task(collection) as task:
            dataset = task.prepare_dataset(self.model_.state, collection)
            return task.predict_labels(self.model_, dataset)

    def transform(self, graphs: Any) -> pl.DataFrame:
        """Return ``id, e0, e1, …``: the last hidden layer of the first network."""
        collection = self._read_new_collection(graphs)
        with self._open_task(collection) as task:
            dataset = task.prepare_dataset(self.model_.state, collection)
            return task.build_embedding_table(self.model_, dataset)

    def _read_new_collection(self, graphs: Any) -> GraphData:
        return _read_collection(graphs, usual=self.columns_, saved_options=self.reading_)


@final
class GraphClassifier(ClassifierMixin, GraphEstimator):
    """Predicts one class for each graph, or several labels.

    Example:
        >>> import networkx as nx
        >>> graphs = [make(n) for n in range(4, 14) for make in (nx.path_graph, nx.cycle_graph)]
        >>> model = GraphClassifier(effort="quick").fit(graphs, ["path", "cycle"] * 10)
        >>> model.predict([nx.cycle_graph(9), nx.path_graph(6)])["prediction"].to_list()
        ['cycle', 'path']
    """

    def predict_proba(self, graphs: Any) -> pl.DataFrame:
        """Return ``id``, and ``p_<class>`` for each class."""
        return self._select_probabilities(self.predict(graphs))


@final
class GraphRegressor(RegressorMixin, GraphEstimator):
    """Predicts one or several numbers for each graph."""


def create_graph_estimator(
    collection: GraphData, label: str, split: str | None, options: GraphOptions
) -> GraphEstimator:
    """Return an unfitted classifier or regressor, by ``options.task`` or else by the labels."""
    collection = apply_column_options(collection, options)
    codec = read_graph_labels(collection, label, split, options, options.task).codec
    return (GraphRegressor if codec.kind == "number" else GraphClassifier)(**vars(options))


def _read_collection(graphs: Any, **options: Any) -> GraphData:
    """Call `read_graphs`, and warn of invalid SMILES unless the caller has seen its notes."""
    collection = read_graphs(graphs, **options)
    table, _, metadata = get_collection_parts(collection)
    invalid_rows = np.flatnonzero(~metadata.readable)
    if len(invalid_rows) and not isinstance(graphs, GraphData):
        locations = "; ".join(map(table.locate, invalid_rows[:_MAX_LISTED_ROWS]))
        locations += "; ..." * (len(invalid_rows) > _MAX_LISTED_ROWS)
        count = format_count(len(invalid_rows), "row")
        emit_warning(f"The SMILES of {count} cannot be read: {locations}.")
    return collection


def _attach_column(collection: GraphData, values: Any, name: str) -> tuple[GraphData, Any]:
    """Add `values` to the graph table as the column `name`, unless they name columns already.

    Returns the collection, and the name or names.
    """
    table = get_collection_parts(collection).graph_table
    if values is None or isinstance(values, str):
        return collection, values
    if not hasattr(values, "__iter__") or isinstance(values, dict | set):
        raise InputError(f"`{name}` must be a column name, or a list with a value for each graph.")
    may_be_names = isinstance(values, list | tuple) and 0 < len(values) != len(table)
    if may_be_names and all(isinstance(item, str) and item in table.columns for item in values):
        return collection, values
    column = _convert_to_column(values, name)
    if len(column) != len(table):
        raise InputError(
            f"`{name}` has {len(column):,} values for {format_count(len(table), 'graph')}. Give "
            "one for each, and None where it is unknown."
        )
    return collection.replace(graph_table=table.with_columns(column)), name


def _convert_to_column(values: Any, name: str) -> pl.Series:
    """Convert values to a series: a matrix to an array column, a data frame to a struct column."""
    if sp.issparse(values):
        values = values.toarray()
    elif isinstance(values, np.ma.MaskedArray):
        values = values.tolist()  # Masked cells become None.
    elif hasattr(values, "columns"):
        table = convert_frame(values, f"the {name} table")
        frame = table.frame.select(table.columns[-len(values.columns) :])  # Without the index.
        frame.columns = list(map(str, values.columns))
        return (frame.to_series() if frame.width == 1 else frame.to_struct()).alias(name)
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    if isinstance(values, list | tuple):
        # The items may be tensors, as in [data.y for data in graphs].
        values = [item.squeeze().tolist() if hasattr(item, "squeeze") else item for item in values]
        if (matrix := _stack_rows(values)) is not None:
            values = matrix
    return convert_to_series(name, values)


def _stack_rows(values: list[Any]) -> np.ndarray | None:
    """Return numeric rows of one length as a matrix, unless they are lists of class indices."""
    rows = [row for row in values if row is not None]
    if not rows or not all(
        isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows
    ):
        return None
    cells = [cell for row in rows for cell in row]
    if not cells or not all(cell is None or isinstance(cell, Real) for cell in cells):
        return None
    if all(isinstance(cell, Integral) for cell in cells) and max(cells) > 1:
        return None
    return np.array([[None] * len(rows[0]) if row is None else row for row in values], np.float64)
