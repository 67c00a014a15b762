"""The estimator that recommends new links."""

from dataclasses import dataclass
from typing import Any, Self, final, override

import polars as pl

from gcnkit.estimators.base import BaseEstimator
from gcnkit.graph import GraphData
from gcnkit.tasks.base import NotesCallback, Tables
from gcnkit.tasks.links.options import LinkOptions
from gcnkit.tasks.links.task import LinkTask
from gcnkit.training.context import ProgressCallback


@final
@dataclass(kw_only=True, eq=False, repr=False)
class LinkPredictor(LinkOptions, BaseEstimator):
    """Learns which pairs of nodes are linked. The keywords are those of ``LinkOptions``.

    Example:
        >>> import gcnkit
        >>> club = gcnkit.datasets.karate()
        >>> model = LinkPredictor(top_k=3, epochs=5).fit(club)
        >>> model.predict(club).shape
        (102, 4)
        >>> model.predict(club, pairs=[(0, 33), (5, 7)]).columns
        ['source', 'target', 'score', 'rank']
    """

    task_class = LinkTask

    @property
    def two_sided_(self) -> bool:
        """Whether the graph is bipartite, so that only pairs across its sides are recommended."""
        self._check_fitted()
        return self.model_.state.is_bipartite

    def fit(
        self,
        graph: GraphData,
        *,
        progress: ProgressCallback | None = None,
        announce: NotesCallback | None = None,
    ) -> Self:
        """Hold out some links, train on the others, and evaluate.

        If the graph was read with ``time``, the latest links are held out. On Ctrl-C the estimator
        is left fitted with the best model so far, and ``KeyboardInterrupt`` is raised.

        Args:
            progress: Called after each epoch.
            announce: Called with the future ``notes_``, before training starts.
        """
        return self._run_fit(graph, progress, announce)

    def predict(self, graph: GraphData, pairs: Any = None) -> pl.DataFrame:
        """Return ``source, target, score, rank`` for each node's ``top_k`` new links, or ``pairs``.

        All links of ``graph`` are read. It may have new nodes, or be another graph with the same
        columns. With two id spaces, sources are from the first and targets from the second.

        Args:
            pairs: A list of pairs of ids, a data frame or a path. They are scored in their order.
        """
        return self.predict_tables(graph, pairs=pairs)["links"]

    @override
    def predict_tables(self, data: Any, *, together: bool = False, **arguments: Any) -> Tables:
        # Retrieval scores hundreds of pairs per node, so a GPU pays off as early as in training.
        with self._open_task(data, is_training=arguments.get("pairs") is None) as task:
            return task.predict_tables(self.model_, data, **arguments)

    def transform(self, graph: GraphData) -> pl.DataFrame:
        """Return ``id, e0, e1, …``: the first network's node vectors."""
        with self._open_task(graph) as task:
            return task.embed_nodes(self.model_, graph)
