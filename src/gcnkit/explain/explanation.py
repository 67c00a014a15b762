"""The table of causes that ``explain`` returns."""

from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.explain.effects import Effects, Explainer
from gcnkit.explain.picture import Picture, draw_picture
from gcnkit.explain.sources import Source
from gcnkit.formatting import format_names
from gcnkit.graph import GraphData
from gcnkit.io.reading.id_index import find_id_indices
from gcnkit.parsing.cells import cast_to_text
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.label_codec import LabelCodec
from gcnkit.training.context import RunContext
from gcnkit.training.ensemble import Ensemble
from gcnkit.training.predictions import build_decision_columns

_CAUSE_SCHEMA = {
    "kind": pl.String,
    "name": pl.String,
    "detail": pl.String,
    "distance": pl.Int64,
    "effect": pl.Float64,
    "own": pl.Float64,
}
type _Cause = tuple[str, str, str | None, int | None, float, float | None]


class Explanation(pl.DataFrame):
    """A data frame with a row for each cause: the largest of each kind, largest first.

    | Column | Holds |
    |---|---|
    | ``kind`` | ``neighbour``, ``label``, ``column``, ``word`` or ``structure`` |
    | ``name`` | The node's id, the column's name or the word |
    | ``detail`` | The known label, the explained node's own cell, or the word's column |
    | ``distance`` | The number of hops to a neighbor or a label |
    | ``effect`` | Positive for the prediction and negative against it, in ``unit`` |
    | ``own`` | The part of an input's effect that comes from the explained node's own row |
    | ``explained``, ``prediction`` | The node and its prediction, in every row |

    Attributes:
        node: The explained node's id.
        prediction: As ``predict`` gives it.
        confidence: Likewise. None for a number.
        unit: What the effects are measured in.
        edges: The pairs of ids that an edge joins, among the node and the listed neighbors.
    """

    node: str
    prediction: str | float
    confidence: float | None
    unit: str
    edges: list[tuple[str, str]]

    @property
    def headline(self) -> str:
        """The prediction, as a sentence."""
        if self.confidence is None:
            return f"Node {self.node}: predicted {self.prediction:.6g}"
        prediction = self.prediction or "no label"
        return f"Node {self.node}: predicted {prediction}, confidence {self.confidence:.1%}"

    @property
    def legend(self) -> str:
        """How to read the effects, as a sentence."""
        if self.confidence is None:
            return f"Effects are in {self.unit}: + raises the prediction, - lowers it."
        return f"Effects are in {self.unit}: + is for the prediction, - against it."

    @property
    def picture(self) -> Picture:
        """The causes as SVG, which notebooks show and ``picture.save(path)`` writes."""
        return draw_picture(self, self.node, self.edges, self.headline, self.legend)

    @classmethod
    def _from_pydf(cls, py_df: Any) -> pl.DataFrame:
        """Make the result of filtering, sorting or joining a plain data frame."""
        return pl.DataFrame._from_pydf(py_df)

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {name: value for name, value in vars(self).items() if name != "_df"}
        return _create_explanation, (self.clone(), attributes)

    def __str__(self) -> str:
        with pl.Config(tbl_rows=-1):
            return f"{self.headline}\n{self.select(*_CAUSE_SCHEMA)}"

    def _repr_html_(self, **options: Any) -> str:
        with pl.Config(tbl_rows=-1):
            return self.picture.svg + self.select(*_CAUSE_SCHEMA)._repr_html_(**options)


def _create_explanation(table: pl.DataFrame, attributes: dict[str, Any]) -> Explanation:
    explanation = Explanation(table)
    vars(explanation).update(attributes)
    return explanation


def build_explanation(
    explainer: Explainer,
    ensemble: Ensemble,
    codec: LabelCodec,
    row: int,
    top: int,
    context: RunContext,
) -> Explanation:
    """Return the ``top`` causes of each kind of ``ensemble``'s prediction for the node ``row``."""
    if isinstance(top, bool) or not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"`top` must be a positive integer, got {top!r}.")
    if codec.kind == "number" and codec.has_columns:
        raise InputError(
            f"The model predicts {len(codec.classes)} numbers, and an explanation is for one. "
            "Fit a model with one column as `label`."
        )
    assert ensemble.objective is not None
    graph, sources = explainer.dataset.inputs.graph, explainer.sources
    effects = explainer.compute_effects(ensemble, row, context)
    neighbor_indices = _find_largest(effects.neighbors, top)
    causes = _list_node_causes(graph, effects, top, explainer.dataset.input_labels, codec)
    for kind in ("column", "word", "structure"):
        for index in _find_largest(effects.inputs * (sources.kinds == kind), top):
            source, sizes = sources[index], (effects.inputs[index], effects.own[index])
            causes.append((kind, source.name, _format_detail(graph, source, row), None, *sizes))

    columns = build_decision_columns(ensemble.objective, codec.classes, effects.estimate)
    decision = pl.DataFrame(columns).row(0, named=True)
    table = pl.DataFrame(causes, _CAUSE_SCHEMA, orient="row").with_columns(
        explained=pl.lit(graph.ids[row]), prediction=pl.lit(decision["prediction"])
    )
    listed = np.append(row, effects.nodes[neighbor_indices])
    pairs = listed[np.stack(graph.undirected_adjacency[listed][:, listed].nonzero())]
    attributes = {
        "node": graph.ids[row],
        "prediction": decision["prediction"],
        "confidence": decision.get("confidence"),
        "unit": "log-odds" if "confidence" in decision else f"units of {codec.column}",
        "edges": [(graph.ids[a], graph.ids[b]) for a, b in pairs.T.tolist() if a < b],
    }
    return _create_explanation(table, attributes)


def find_node_row(graph: GraphData, node: Any) -> int:
    """Return the row of the id ``node``, which may be given as a number."""
    if not isinstance(node, str | int | float | np.integer | np.floating):
        raise InputError(f"`node` must be the id of one node, got {type(node).__name__}.")
    if (row := graph.ids.index_of(str(node))) is not None:
        return row
    spellings = pl.Series([str(node), cast_to_text(pl.Series([node]))[0] or ""])
    for row in find_id_indices(spellings, graph.ids).tolist():
        if row >= 0:
            return row
    hint = _suggest_id(graph, spellings[1])
    raise InputError(f"`node`: the graph has no node {str(node)!r}. {hint}")


def _suggest_id(graph: GraphData, name: str) -> str:
    """Suggest the id in another letter case or id space, or that of the row with this value."""
    for ids in (graph.ids, graph.output_ids.cast(pl.String)):
        if len(similar := graph.ids.filter(ids.str.to_lowercase() == name.lower())):
            return f"Did you mean {format_names(similar.to_list())}?"
    for column in graph.nodes.select(pl.col(pl.String)):
        if len(matches := graph.ids.filter(column.str.to_lowercase() == name.lower())) == 1:
            return f"Did you mean {matches[0]!r}, which has that value in {column.name!r}?"
    return f"Give an id as the tables spell it, such as {format_names(graph.ids[:3].to_list())}."


def _find_largest(effects: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the ``count`` non-zero effects of largest magnitude, largest first."""
    indices = np.flatnonzero(effects)
    return indices[np.argsort(-np.abs(effects[indices]), kind="stable")[:count]]


def _list_node_causes(
    graph: GraphData, effects: Effects, top: int, labels: Examples, codec: LabelCodec
) -> list[_Cause]:
    causes: list[_Cause] = []
    for kind, sizes in (("neighbour", effects.neighbors), ("label", effects.labels)):
        for index in _find_largest(sizes, top):
            row, detail = int(effects.nodes[index]), None
            if kind == "label":
                detail = codec.format_label(labels.y[np.searchsorted(labels.rows, row)])
            distance = int(effects.distances[index])
            causes.append((kind, graph.ids[row], detail, distance, sizes[index], None))
    return causes


def _format_detail(graph: GraphData, source: Source, row: int) -> str | None:
    """Return the column that a word is from, or the cell of the node ``row`` in a column."""
    column = source.column
    if source.kind == "word":
        return str(column)
    if isinstance(column, int) and graph.features is not None:
        # A matrix read from lists of indices is only as wide as their largest.
        return f"{graph.features[row, column] if column < graph.features.shape[1] else 0:.6g}"
    if isinstance(column, str) and column in graph.nodes.columns:
        return cast_to_text(graph.nodes[column][row : row + 1])[0]
    return None
