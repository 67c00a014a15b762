"""Estimators that predict a label for each node."""

from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.estimators.base import BaseEstimator, ClassifierMixin, RegressorMixin
from gcnkit.graph import GraphData
from gcnkit.io.vectors import build_vector_table
from gcnkit.preprocessing.columns import apply_column_options
from gcnkit.preprocessing.labels import read_label_set
from gcnkit.sampling.receptive_field import Rows
from gcnkit.tasks.base import NotesCallback
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.tasks.nodes.options import NodeOptions
from gcnkit.tasks.nodes.task import NodeTask, select_ids
from gcnkit.training.context import ProgressCallback
lazy from gcnkit.explain.explanation import Explanation
lazy from gcnkit.tasks.nodes.explanation import explain_node


@dataclass(kw_only=True, eq=False, repr=False)
class NodeEstimator(NodeOptions, BaseEstimator):
    """The keywords are those of ``NodeOptions``."""

    task_class = NodeTask

    def fit(
        self,
        graph: GraphData,
        label: str = "label",
        split: str | None = None,
        *,
        progress: ProgressCallback | None = None,
        announce: NotesCallback | None = None,
    ) -> Self:
        """Learn the column ``label``. Nodes where it is empty are the ones to predict.

        Args:
            split: A column of ``train``, ``val`` and ``test``. Without one, nodes are held out at
                random for the score, and the networks are then trained again on every label.
            progress: Called after each epoch.
            announce: Called with what becomes ``notes_``, before training starts.

        If ``torch.distributed`` has a process group, all of its ranks must make the same call.
        They share the work, and each ends with the model.

        On Ctrl-C the estimator is left fitted with the best model so far, and
        ``KeyboardInterrupt`` is raised.
        """
        return self._run_fit(graph, progress, announce, label=label, split=split)

    def predict(
        self, graph: GraphData, rows: Rows = None, *, together: bool = False
    ) -> pl.DataFrame:
        """Return ``id`` and ``prediction`` for each node.

        Classes add ``confidence`` and ``p_<class>``; numbers add ``lower`` and ``upper``. The graph
        may have new nodes, or be another graph with the same columns.

        Args:
            rows: The strictly increasing indices of the nodes to predict, if not all.
            together: Share the work among the ranks of the process group, which all make the call.
        """
        with self._open_task(graph, together=together) as task:
            rows = _validate_rows(rows, graph)
            return task.predict_table(self.model_, self._load_dataset(task, graph), rows)

    def transform(self, graph: GraphData, rows: Rows = None) -> pl.DataFrame:
        """Return ``id, e0, e1, …``: the last hidden layer of the network with the most weight."""
        with self._open_task(graph) as task:
            rows = _validate_rows(rows, graph)
            hidden = task.embed_rows(self.model_, self._load_dataset(task, graph), rows)
        ids, *types = select_ids(graph, rows)
        return build_vector_table(ids, hidden, *types)

    def explain(self, graph: GraphData, node: Any, top: int = 10) -> Explanation:
        """Return the neighbors, known labels and columns that moved one node's prediction most.

        Args:
            node: The node's id.
            top: How many causes of each kind to list.
        """
        with self._open_task(graph) as task:
            return explain_node(task, self.model_, graph, node, top)

    def trace_hidden_layers(self) -> list[np.ndarray]:
        """Return the first network's ``[N, D]`` hidden layer before training and by epoch."""
        with self._open_task() as task:
            return task.trace_hidden_layers(self._get_fit())

    def _load_dataset(self, task: NodeTask, graph: GraphData) -> NodeDataset:
        # The fit's encoded columns are reused. A feature matrix may have been changed in place.
        is_reusable = graph is getattr(self, "data_", None) and graph.features is None
        encoded = self.fit_.plan.dataset.inputs.encoded if is_reusable else None
        return task.load_dataset(self.model_, graph, encoded)


@final
class NodeClassifier(ClassifierMixin, NodeEstimator):
    """Predicts one class for each node, or several labels.

    Example:
        >>> import gcnkit
        >>> club = gcnkit.datasets.karate()
        >>> model = NodeClassifier(recipe="paper").fit(club, label="label", split="split")
        >>> model.predict(club).columns
        ['id', 'prediction', 'confidence', 'p_0', 'p_1', 'p_2', 'p_3']
    """

    def predict_proba(self, graph: GraphData) -> pl.DataFrame:
        """Return ``id``, and ``p_<class>`` for each class."""
        return self._select_probabilities(self.predict(graph))


@final
class NodeRegressor(RegressorMixin, NodeEstimator):
    """Predicts a number for each node."""


def create_node_estimator(
    graph: GraphData, label: str, split: str | None, options: NodeOptions
) -> NodeEstimator:
    """Return an unfitted classifier or regressor, as ``options.task`` or the label column says."""
    options.validate_options()
    table = apply_column_options(graph, options).node_table
    kind = read_label_set(table, label, split, options, val_size=0, test_size=0).codec.kind
    return (NodeRegressor if kind == "number" else NodeClassifier)(**vars(options))


def _validate_rows(rows: Any, graph: GraphData) -> Rows:
    """Return ``rows`` as a strictly increasing int64 array, since the kernels check no bounds."""
    if rows is None:
        return None
    indices = np.asarray(rows)
    if indices.ndim == 1 and (indices.dtype.kind in "iu" or not indices.size):
        indices = indices.astype(np.int64)
        if (np.diff(indices, prepend=-1, append=graph.num_nodes) > 0).all():
            return indices
    raise InputError(
        f"`rows` must be strictly increasing integers from 0 to {graph.num_nodes - 1:,}, got "
        f"{np.array2string(np.asarray(rows), threshold=8)}. For a mask, pass np.flatnonzero(mask)."
    )
