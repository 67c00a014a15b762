"""The estimator that predicts a label for each document."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, final

import polars as pl

from gcnkit.estimators.base import BaseEstimator, ClassifierMixin
from gcnkit.graph import GraphData
from gcnkit.io.documents import SAVED_TEXT_OPTION, read_document_table
from gcnkit.tasks.base import NotesCallback
from gcnkit.tasks.text.options import TextOptions
from gcnkit.tasks.text.task import TextTask
from gcnkit.training.context import ProgressCallback

_BYTES_PER_TOKEN = 6


@final
@dataclass(kw_only=True, eq=False, repr=False)
class TextClassifier(TextOptions, ClassifierMixin, BaseEstimator):
    """Predicts one class for each document, or several labels.

    The keywords are those of ``TextOptions``. Documents may be a path, a data frame, a dict of
    columns, a list of texts, or the result of ``read_documents``.

    Example:
        >>> texts = ["a late goal won it", "the keeper saved", "shares fell", "the bank cut rates"]
        >>> model = TextClassifier().fit({"text": texts, "label": ["sport"] * 2 + ["money"] * 2})
        >>> model.predict(["what a goal", "bank shares rose"])["prediction"].to_list()
        ['sport', 'money']
    """

    task_class: ClassVar = TextTask

    def fit(
        self,
        documents: Any,
        text: str = "text",
        label: str | Sequence[str] = "label",
        split: str | None = None,
        *,
        progress: ProgressCallback | None = None,
        announce: NotesCallback | None = None,
    ) -> Self:
        """Learn the column `label` from the column `text`. Unlabelled rows join the graph too.

        The other arguments, and Ctrl-C, work as in ``NodeClassifier.fit``.
        """
        if not isinstance(documents, GraphData):
            documents = read_document_table(documents, text, "text", {})
        return self._run_fit(documents, progress, announce, text=text, label=label, split=split)

    @property
    def text_(self) -> str:
        """The column that holds the texts."""
        self._check_fitted()
        return self.model_.state.text_column

    def predict(self, documents: Any) -> pl.DataFrame:
        """Return ``id``, ``prediction``, ``confidence`` and ``p_<class>`` for each document.

        Each row depends on that document's text alone.
        """
        return self.predict_tables(self._read_documents(documents))["predictions"]

    def predict_proba(self, documents: Any) -> pl.DataFrame:
        """Return ``id``, and ``p_<class>`` for each class."""
        return self._select_probabilities(self.predict(documents))

    def transform(self, documents: Any) -> pl.DataFrame:
        """Return ``id, e0, e1, …``: the last hidden layer of the first graph network."""
        documents = self._read_documents(documents)
        with self._open_task(documents) as task:
            dataset = task.prepare_dataset(self.model_.state, documents)
            return task.build_embedding_table(self.model_, dataset)

    def _read_documents(self, documents: Any) -> GraphData:
        if isinstance(documents, GraphData):
            return documents
        text, options = self.text_, {"saved_options": self.reading_}
        return read_document_table(documents, text, SAVED_TEXT_OPTION, options)

    def _count_elements(self, data: GraphData) -> int:
        return int(data.nodes.estimated_size()) // _BYTES_PER_TOKEN
