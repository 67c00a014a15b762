"""The input of each task: its files, how they are read, and the tables that result from them."""

from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

lazy import polars as pl

import gcnkit
from gcnkit.cli.summary import print_graph_summary
from gcnkit.cli.terminal import print_lines, print_notes
from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.options.reading import ReadOptions
lazy from gcnkit.graph import GraphData
lazy from gcnkit.io.documents import SAVED_TEXT_OPTION, read_document_table
lazy from gcnkit.io.reading.pairs import read_pairs
lazy from gcnkit.io.vectors import format_word2vec_ids

WORD2VEC_FILE = "embeddings.txt"


@dataclass(frozen=True, kw_only=True)
class TaskInput:
    """What a command reads. The fields of a subclass are the flags that its task accepts.

    Attributes:
        source: The positional argument.
        saved_options: At ``predict``, the reading options of the fit.
        command: The command that trains this task.
        output_names: The files that are written from the input. A table has no suffix.
    """

    source: Path
    reading: ReadOptions
    saved_options: dict[str, Any] = field(default_factory=dict)

    command: ClassVar[str]
    output_names: ClassVar[tuple[str, ...]] = ("predictions",)

    def get_flag_paths(self) -> dict[str, Path]:
        """Return the given files other than ``source``, by keyword."""
        return {k: v for k, v in vars(self).items() if isinstance(v, Path) and k != "source"}

    def list_paths(self) -> list[Path]:
        return [self.source, *self.get_flag_paths().values()]

    def bind_model(self, estimator: Any) -> Self:
        """Move a loaded ``estimator``'s reading options to the returned input.

        The reader applies them. The estimator must not enforce one that a flag has overridden.
        """
        saved_options, estimator.reading_ = estimator.reading_, {}
        return replace(self, saved_options=saved_options)

    def read_data(self) -> GraphData:
        """Read the files, and print their size and the reading notes."""
        raise NotImplementedError

    def read_table_arguments(self, data: GraphData) -> dict[str, Any]:
        """Return validated keywords for ``predict_tables``. It is called before any training."""
        return {}

    def list_outputs(self, tables: dict[str, pl.DataFrame]) -> dict[str, Any]:
        """Return the contents to write for an estimator's ``tables``, by name."""
        return dict(tables)

    def _get_read_keywords(self) -> dict[str, Any]:
        return asdict(self.reading) | {"saved_options": self.saved_options}


@dataclass(frozen=True, kw_only=True)
class GraphInput(TaskInput):
    nodes: Path | None = None
    features: Path | None = None

    command = "nodes"

    def read_data(self) -> GraphData:
        keywords = self._get_read_keywords()
        graph = gcnkit.read_graph(self.source, self.nodes, self.features, **keywords)
        print_graph_summary(graph)
        return graph


@dataclass(frozen=True, kw_only=True)
class LinkInput(GraphInput):
    time: str | None = None
    pairs: Path | None = None
    top_k: int | None = None

    command = "links"
    output_names = ("links",)

    def bind_model(self, estimator: Any) -> Self:
        if self.top_k is not None:
            if self.pairs is not None:
                raise InputError("--top-k does not apply with --pairs. Leave one of them out.")
            estimator.set_params(top_k=self.top_k).validate_options()
        return super().bind_model(estimator)

    def read_table_arguments(self, data: GraphData) -> dict[str, Any]:
        if self.pairs is None:
            return {}
        src, dst = (getattr(self.reading, n) or self.saved_options.get(n) for n in ("src", "dst"))
        rows = read_pairs(self.pairs, data, replace(self.reading, src=src, dst=dst))
        sources, targets = map(data.output_ids.gather, rows)
        return {"pairs": pl.DataFrame({"source": sources, "target": targets})}

    def _get_read_keywords(self) -> dict[str, Any]:
        return super()._get_read_keywords() | {"time": self.time}


@dataclass(frozen=True, kw_only=True)
class EmbeddingInput(GraphInput):
    word2vec: bool = False

    command = "embed"
    output_names = ("embeddings", WORD2VEC_FILE)

    def read_data(self) -> GraphData:
        graph = super().read_data()
        if self.word2vec and (format_word2vec_ids(graph.ids) != graph.ids).any():
            print_notes([f"In {WORD2VEC_FILE}, each whitespace in an id is written as _."])
        return graph

    def list_outputs(self, tables: dict[str, pl.DataFrame]) -> dict[str, Any]:
        return tables | ({WORD2VEC_FILE: tables["embeddings"]} if self.word2vec else {})


@dataclass(frozen=True, kw_only=True)
class CollectionInput(TaskInput):
    """``saved_columns`` holds the fit's ``smiles`` and ``graph_id``, which apply if they exist."""

    nodes: Path | None = None
    graphs: Path | None = None
    smiles: str | None = None
    graph_id: str | None = None
    saved_columns: dict[str, str] = field(default_factory=dict)

    command = "graphs"
    output_names = ("predictions", "embeddings")

    def bind_model(self, estimator: Any) -> Self:
        return replace(super().bind_model(estimator), saved_columns=estimator.columns_)

    def read_data(self) -> GraphData:
        keywords = self._get_read_keywords()
        keywords |= {"smiles": self.smiles, "graph_id": self.graph_id, "usual": self.saved_columns}
        data = gcnkit.read_graphs(self.source, self.nodes, self.graphs, **keywords)
        assert data.graph_table is not None
        nodes, edges = format_count(data.num_nodes, "node"), format_count(data.num_edges, "edge")
        kind = "directed" if data.directed else "undirected"
        print_lines(f"Graphs: {len(data.graph_table):,}, with {nodes} and {edges} in all, {kind}")
        print_notes(data.notes)
        return data


@dataclass(frozen=True, kw_only=True)
class DocumentInput(TaskInput):
    """Messages refer to the choice of the column ``text`` as ``text_option``."""

    text: str = "text"
    text_option: str = "text"

    command = "text"

    def bind_model(self, estimator: Any) -> Self:
        bound = super().bind_model(estimator)
        return replace(bound, text=estimator.text_, text_option=SAVED_TEXT_OPTION)

    def read_data(self) -> GraphData:
        keywords = self._get_read_keywords()
        data = read_document_table(self.source, self.text, self.text_option, keywords)
        print_lines(f"Read {format_count(data.num_nodes, 'document')}")
        print_notes(data.notes)
        return data


_INPUT_CLASSES: dict[str, type[TaskInput]] = {
    "nodes": GraphInput,
    "links": LinkInput,
    "embeddings": EmbeddingInput,
    "graphs": CollectionInput,
    "text": DocumentInput,
}


def build_model_input(estimator: Any, model_path: Path, **flags: Any) -> TaskInput:
    """Return the input for a loaded ``estimator``. A flag that its task lacks must be unset."""
    given = {k: value for k, value in flags.items() if value is not None and value is not False}
    input_class = _INPUT_CLASSES[estimator.task_name]
    for keyword in given:
        accepting = [c for c in _INPUT_CLASSES.values() if keyword in {f.name for f in fields(c)}]
        if input_class not in accepting:
            *others, last = (each.command for each in accepting)
            commands = f"{', '.join(others)} or {last}" if others else last
            raise InputError(
                f"`{keyword}` is for a model from gcnkit {commands}, and {model_path} holds a "
                f"{type(estimator).__name__}. Leave it out."
            )
    return input_class(**given).bind_model(estimator)
