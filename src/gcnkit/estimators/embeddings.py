"""The estimator that embeds nodes without labels."""

from dataclasses import dataclass
from typing import Self, final

import polars as pl

from gcnkit.estimators.base import BaseEstimator
from gcnkit.graph import GraphData
from gcnkit.tasks.base import NotesCallback
from gcnkit.tasks.embeddings.options import EmbeddingOptions
from gcnkit.tasks.embeddings.task import EmbeddingTask
from gcnkit.training.context import ProgressCallback


@final
@dataclass(kw_only=True, eq=False, repr=False)
class NodeEmbedder(EmbeddingOptions, BaseEstimator):
    """Gives similar vectors to nearby nodes. The keywords are those of ``EmbeddingOptions``.

    Example:
        >>> import gcnkit
        >>> NodeEmbedder(dim=2, epochs=5).fit_transform(gcnkit.datasets.karate()).columns
        ['id', 'e0', 'e1']
    """

    task_class = EmbeddingTask

    def fit(
        self,
        graph: GraphData,
        *,
        progress: ProgressCallback | None = None,
        announce: NotesCallback | None = None,
    ) -> Self:
        """Train. On Ctrl-C the model so far is kept, and ``KeyboardInterrupt`` is raised.

        Args:
            progress: Called after each epoch.
            announce: Called with the future ``notes_``, before training starts.
        """
        return self._run_fit(graph, progress, announce)

    def transform(self, graph: GraphData) -> pl.DataFrame:
        """Return ``id, e0, e1, …`` with unit vectors. With ``method="gcn"``, nodes may be new.

        With two id spaces, a ``type`` column after ``id`` names each node's space.
        """
        return self.predict_tables(graph)["embeddings"]

    def fit_transform(self, graph: GraphData) -> pl.DataFrame:
        return self.fit(graph).transform(graph)
