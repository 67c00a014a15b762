"""The pages of the labelled tasks: nodes, whole graphs and documents."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from gcnkit.formatting import format_count, shorten_text
from gcnkit.graph import GraphData
from gcnkit.parsing.cells import cast_to_text
from gcnkit.preprocessing.labels import LabelSet
from gcnkit.report import palette, summary
from gcnkit.report.charts import draw_learning_curves, draw_metric_by_size
from gcnkit.report.diagnostics import (
    HeldOutSet,
    build_diagnostics,
    build_mistake_table,
    format_targets,
)
from gcnkit.report.graph_figures import (
    FIGURE_HEIGHT,
    SCATTER_LAYOUT,
    color_nodes,
    count_neighbors,
    draw_edges,
    draw_embeddings,
    draw_epoch_animation,
    draw_graph,
)
from gcnkit.report.layout import compute_graph_layout, extract_subgraph
from gcnkit.report.page import (
    MAX_TABLE_ROWS,
    Component,
    Figure,
    Report,
    Table,
    build_tooltips,
    capitalize_first,
    escape_for_plotly,
    round_values,
)
from gcnkit.report.points import (
    MAX_SCANNED_ENTRIES,
    PointSet,
    RelatedExamples,
    build_search_index,
    format_numbers,
    select_legend_classes,
)
from gcnkit.storage.chunking import iterate_chunks
from gcnkit.training.evaluation import Evaluation, ReportData
from gcnkit.training.metric_formatting import format_quantity, get_metric_title
lazy from gcnkit.preprocessing.text import Tokens

_REFIT_REMARK = (
    "After this test, the model was trained again on every label. Validation and test examples "
    "show their held-out predictions, and all others those of the final model."
)
_MAX_LABELLING_CANDIDATES, _MAX_LISTED_NEIGHBORS = 1000, 5
_GALLERY_SIDE, _MAX_GALLERY_NODES = 3, 300
_PREVIEW_WIDTH, _WORDS_PER_CLASS = 120, 8


@dataclass(frozen=True, eq=False)
class _Examples:
    """The examples of a fit, with their labels and predictions.

    Attributes:
        predictions: A row for each example, or for each of ``data.rows.indexed``.
        previews: Columns that show what an example is, by title.
    """

    evaluation: Evaluation
    data: ReportData
    label_set: LabelSet
    predictions: pl.DataFrame
    previews: dict[str, pl.Series] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.label_set.codec.kind

    @cached_property
    def is_labelled(self) -> np.ndarray:
        mask = np.zeros(len(self.data.ids), bool)
        for rows in (self.label_set.train, self.label_set.val, self.label_set.test):
            mask[rows] = True
        return mask

    @cached_property
    def points(self) -> PointSet:
        classes: tuple[str, ...] = ()
        if self.kind != "number":
            colors = self.get_colors(self.data.rows.drawn)
            classes = select_legend_classes(colors, self.label_set.codec.classes)
        is_trained = np.zeros(len(self.data.ids), bool)
        is_trained[self.label_set.train] = "folds" not in self.evaluation.metrics
        is_outlined = is_trained if 0 < np.count_nonzero(is_trained) < len(is_trained) else None
        return PointSet(self.data.ids, self._get_attributes, self.get_colors, is_outlined, classes)

    @property
    def color_caption(self) -> str:
        subject = "likeliest label" if self.kind == "multilabel" else "prediction"
        caption = f"Color is the {subject}."
        if self.points.is_outlined is None:
            return caption
        return f"{caption} An outline marks a training {self.evaluation.noun}."

    def find_unlabelled_rows(self) -> np.ndarray:
        """Return the unlabelled examples that have a prediction."""
        is_candidate = ~self.is_labelled
        if self.data.is_valid is not None:
            is_candidate &= self.data.is_valid
        if len(self.predictions) == len(is_candidate):
            return np.flatnonzero(is_candidate)
        return self.data.rows.indexed[is_candidate[self.data.rows.indexed]]

    def get_colors(self, rows: np.ndarray) -> pl.Series:
        if self.kind == "multilabel":
            return self._find_top_class(rows)[0]
        if self.kind == "classes":
            return self._get_predicted_classes(rows)
        if "prediction" in self.predictions.columns:
            return self._get_column(rows, "prediction")
        first_label = self.label_set.codec.classes[0]
        return self._get_column(rows, f"p_{first_label}").alias(first_label)

    def compute_uncertainty(self, rows: np.ndarray) -> np.ndarray | None:
        """Return 1 - confidence, or None for a regression."""
        if self.kind == "number":
            return None
        return 1 - self._get_column(rows, "confidence").to_numpy()

    def format_labels(self, rows: np.ndarray) -> pl.Series:
        labels = format_targets(self.kind, self.label_set.codec.classes, self.label_set.y[rows])
        return labels.scatter(np.flatnonzero(~self.is_labelled[rows]), None)

    def format_predictions(self, rows: np.ndarray) -> dict[str, pl.Series]:
        """Return the prediction, and the confidence of a class, as text columns by title."""
        if self.kind == "number":
            values = self.get_colors(rows)
            return {values.name: format_numbers(values, partial(format_quantity, digits=6))}
        confidence = format_numbers(self._get_column(rows, "confidence").round(3), "{:.1%}".format)
        return {"prediction": self._get_predicted_classes(rows), "confidence": confidence}

    def build_table_columns(self, rows: np.ndarray) -> dict[str, list[str]]:
        columns = {self.evaluation.noun: self.data.ids.gather(rows)} | self._get_previews(rows)
        columns |= self.format_predictions(rows)
        return {capitalize_first(title): column.to_list() for title, column in columns.items()}

    def build_uncertain_table(self) -> list[Table]:
        """List the unlabelled examples with the lowest confidence."""
        rows = self.find_unlabelled_rows()
        if not len(rows) or (uncertainty := self.compute_uncertainty(rows)) is None:
            return []
        rows = rows[np.argsort(-uncertainty, kind="stable")[:MAX_TABLE_ROWS]]
        caption = f"The unlabelled {self.evaluation.noun}s with the lowest confidence."
        columns = self.build_table_columns(rows)
        return [Table("to_label", "Worth labelling next", caption, columns, 1, bool(self.previews))]

    def build_held_out_components(
        self, get_sizes: Callable[[np.ndarray], np.ndarray], size_name: str, unit: str
    ) -> list[Component]:
        """Return diagnostics and learning curves. ``get_sizes`` counts ``unit`` for given rows."""
        metric = next(iter(self.evaluation.metrics["val"]), "") if self.kind == "classes" else ""
        curves = draw_learning_curves(self.evaluation.members, get_metric_title(metric))
        if (held_out := HeldOutSet.from_evaluation(self.evaluation, self.data.ids)) is None:
            return [*curves]
        metric, values = held_out.compute_example_metric()
        caption = f"The {held_out.description}, grouped by their number of {unit}."
        sizes, title = get_sizes(held_out.rows), f"{metric} by {size_name}"
        by_size = draw_metric_by_size(metric, values, sizes, unit.capitalize(), title, caption)
        mistakes = build_mistake_table(held_out, self._get_previews(held_out.rows))
        return [*build_diagnostics(held_out), by_size, *mistakes, *curves]

    def _get_attributes(self, rows: np.ndarray) -> dict[str, pl.Series]:
        attributes = self.format_predictions(rows)
        if self.kind == "classes" and len(self.label_set.codec.classes) > 2:
            names, probabilities = self._find_top_class(rows, excluded=attributes["prediction"])
            percentages = format_numbers(probabilities.round(2), "{:.0%}".format)
            attributes["runner-up"] = names + " (" + percentages + ")"
        elif "lower" in self.predictions.columns:
            lower, upper = (
                format_numbers(self._get_column(rows, name), partial(format_quantity, digits=3))
                for name in ("lower", "upper")
            )
            attributes["interval"] = lower + " to " + upper
        attributes["label"] = self.format_labels(rows)
        if "folds" not in self.evaluation.metrics:
            splits = self.label_set.split_names.gather(rows).cast(pl.String)
            attributes["label"] += " (" + splits + ")"
        return attributes | self._get_previews(rows)

    def _find_top_class(
        self, rows: np.ndarray, excluded: pl.Series | None = None
    ) -> tuple[pl.Series, np.ndarray]:
        """Return each row's likeliest class other than ``excluded``, and its probability."""
        classes = pl.Series(self.label_set.codec.classes, dtype=pl.String)
        table = self.predictions[[f"p_{name}" for name in classes]]
        best, probabilities = np.zeros(len(rows), np.int64), np.zeros(len(rows))
        if excluded is not None:
            excluded = excluded.replace_strict(classes, range(len(classes)), default=0).fill_null(0)
        for chunk in iterate_chunks(len(rows), len(classes)):
            values = table[self._get_table_rows(rows[chunk])].to_numpy(writable=True)
            if excluded is not None:
                values[np.arange(len(values)), excluded[chunk].to_numpy()] = -1
            best[chunk], probabilities[chunk] = values.argmax(1), values.max(1)
        return classes.gather(best), probabilities

    def _get_predicted_classes(self, rows: np.ndarray) -> pl.Series:
        column = self._get_column(rows, "prediction")
        return column if column.dtype == pl.String else cast_to_text(column)

    def _get_previews(self, rows: np.ndarray) -> dict[str, pl.Series]:
        return {title: column.gather(rows).fill_null("") for title, column in self.previews.items()}

    def _get_column(self, rows: np.ndarray, name: str) -> pl.Series:
        return self.predictions[name].gather(self._get_table_rows(rows))

    def _get_table_rows(self, rows: np.ndarray) -> np.ndarray:
        is_complete = len(self.predictions) == len(self.data.ids)
        return rows if is_complete else self.data.rows.indexed.searchsorted(rows)


def build_node_page(evaluation: Evaluation) -> Report:
    if (nodes := _collect_examples(evaluation)) is None:
        return _build_page(evaluation)
    data, points = nodes.data, nodes.points
    graph = data.graph
    assert graph is not None
    drawn = data.rows.drawn
    subgraph = extract_subgraph(graph.adjacency, drawn)
    components = [
        draw_graph(subgraph, points, nodes.color_caption),
        draw_embeddings(drawn, data.get_embeddings(drawn), points, "Colors are as in the graph."),
        *nodes.build_held_out_components(partial(count_neighbors, graph), "degree", "neighbors"),
        *_build_labelling_table(nodes, graph),
    ]
    if data.epoch_embeddings:
        labels = color_nodes(graph, nodes.format_labels(drawn).alias("label"), drawn)
        labels = replace(labels, is_outlined=points.is_outlined)
        components.insert(0, draw_epoch_animation(subgraph, labels, data.epoch_embeddings))
    neighbors = _list_labelled_neighbors(nodes, graph)
    index = build_search_index(points, "node", data.rows, graph.undirected_adjacency, neighbors)
    return _build_page(evaluation, summary.describe_graph(graph), components, index)


def build_graph_page(evaluation: Evaluation) -> Report:
    if (graphs := _collect_examples(evaluation)) is None:
        return _build_page(evaluation)
    data, noun, drawn = graphs.data, evaluation.noun, graphs.data.rows.drawn
    assert data.graph_index is not None
    if data.texts is not None:
        graphs = replace(graphs, previews={"SMILES": cast_to_text(data.texts)})
    unit = "atom" if noun == "molecule" else "node"
    sizes = np.bincount(data.graph_index, minlength=len(data.ids))
    embeddings = data.get_embeddings(drawn)
    components = [
        draw_embeddings(drawn, embeddings, graphs.points, graphs.color_caption, noun),
        *_draw_gallery(graphs, drawn[(sizes[drawn] > 0) & (sizes[drawn] <= _MAX_GALLERY_NODES)]),
        *graphs.build_held_out_components(sizes.take, "size", f"{unit}s"),
        *graphs.build_uncertain_table(),
    ]
    total = format_count(len(data.graph_index), unit)
    subtitle = f"{format_count(len(sizes), noun)}, with {total} in all."
    index = build_search_index(graphs.points, noun, data.rows)
    return _build_page(evaluation, subtitle, components, index)


def build_text_page(evaluation: Evaluation) -> Report:
    if (documents := _collect_examples(evaluation)) is None:
        return _build_page(evaluation)
    data, drawn = documents.data, documents.data.rows.drawn
    assert data.texts is not None
    texts = cast_to_text(data.texts).alias("text")
    previews = texts.str.head(_PREVIEW_WIDTH).str.replace_all(r"\s+", " ")
    is_whole = texts.str.len_chars().fill_null(0) <= _PREVIEW_WIDTH
    documents = replace(documents, previews={"text": previews.zip_with(is_whole, previews + "…")})
    points, embeddings = documents.points, data.get_embeddings(drawn)

    def count_words(rows: np.ndarray) -> np.ndarray:
        return np.bincount(Tokens.from_texts(texts.gather(rows)).frame["row"], minlength=len(rows))

    components = [
        draw_embeddings(drawn, embeddings, points, documents.color_caption, "document"),
        *_build_word_table(texts.gather(drawn), documents.get_colors(drawn), points.classes),
        *documents.build_held_out_components(count_words, "length", "words"),
        *documents.build_uncertain_table(),
    ]
    index = build_search_index(points, "document", data.rows)
    return _build_page(evaluation, f"{format_count(len(texts), 'document')}.", components, index)


def _collect_examples(evaluation: Evaluation) -> _Examples | None:
    data, label_set = evaluation.report_data, evaluation.label_set
    if data is None or data.predictions is None or label_set is None:
        return None
    return _Examples(evaluation, data, label_set, data.predictions)


def _build_page(
    evaluation: Evaluation,
    subtitle: str = summary.NO_DATA_SUBTITLE,
    components: list[Component] | None = None,
    search_index: dict[str, object] | None = None,
) -> Report:
    """Add the title, the headline and the score tables, which is all that a loaded model has."""
    metrics, noun = evaluation.metrics, evaluation.noun
    headline = summary.build_headline(metrics, format_count(metrics["labelled"]["test"], noun))
    if evaluation.is_refitted and metrics["test"]:
        headline = replace(headline, remarks=(*headline.remarks, _REFIT_REMARK))
    if components and "folds" not in metrics:
        subtitle += f" {summary.describe_split('Labels', metrics['labelled'])}"
    title = f"Predicting “{shorten_text(evaluation.label, 80)}” for each {noun}"
    components = [*(components or ()), *summary.build_score_tables(metrics)]
    return Report(evaluation.task, title, subtitle, headline, components, search_index)


def _list_labelled_neighbors(nodes: _Examples, graph: GraphData) -> RelatedExamples | None:
    """Return the first labelled neighbors of each node, or None if the graph is too large."""
    adjacency, rows = graph.undirected_adjacency, nodes.data.rows.indexed
    if (adjacency.indptr[rows + 1] - adjacency.indptr[rows]).sum() > MAX_SCANNED_ENTRIES:
        return None
    local_rows, targets = adjacency[rows].tocoo().coords
    sources = rows[local_rows]
    is_listed = nodes.is_labelled[targets] & (sources != targets)
    sources, targets = sources[is_listed], targets[is_listed]
    is_listed = np.arange(len(sources)) - sources.searchsorted(sources) < _MAX_LISTED_NEIGHBORS
    distinct, codes = np.unique(targets[is_listed], return_inverse=True)
    title = f"Labelled neighbors (at most {_MAX_LISTED_NEIGHBORS})"
    labels = nodes.format_labels(distinct).gather(codes)
    return RelatedExamples(title, sources[is_listed], targets[is_listed], labels)


def _build_labelling_table(nodes: _Examples, graph: GraphData) -> list[Table]:
    """List non-adjacent unlabelled nodes, ranked by uncertainty times log2(2 + degree)."""
    if not len(rows := nodes.find_unlabelled_rows()):
        return []
    adjacency, degrees = graph.undirected_adjacency, count_neighbors(graph, rows)
    uncertainty = nodes.compute_uncertainty(rows)
    priority = np.log2(2 + degrees) * (1 if uncertainty is None else uncertainty)
    selected: list[int] = []
    for index in np.argsort(-priority, kind="stable")[:_MAX_LABELLING_CANDIDATES]:
        start, stop = adjacency.indptr[rows[index] : rows[index] + 2]
        if not np.isin(rows[selected], adjacency.indices[start:stop]).any():
            selected.append(index)
        if len(selected) == MAX_TABLE_ROWS:
            break
    columns = nodes.build_table_columns(rows[selected])
    columns["Neighbors"] = [f"{degree:,}" for degree in degrees[selected]]
    criterion = "" if uncertainty is None else "low confidence and "
    caption = f"Unlabelled nodes with {criterion}many neighbors. No two are linked."
    if len(nodes.predictions) < graph.num_nodes:
        caption += f" They are selected from a sample of {len(rows):,}."
    return [Table("to_label", "Worth labelling next", caption, columns, 2)]


def _draw_gallery(graphs: _Examples, rows: np.ndarray) -> list[Figure]:
    """Draw a selection of the graphs ``rows`` on a grid."""
    if not len(rows):
        return []
    data, points, cell_count = graphs.data, graphs.points, _GALLERY_SIDE**2
    assert data.graph is not None
    colors, uncertainty = graphs.get_colors(rows), graphs.compute_uncertainty(rows)
    if uncertainty is None:
        order = np.argsort(colors.to_numpy(), kind="stable")
        selected = order[np.unique(np.linspace(0, len(order) - 1, cell_count).astype(int))]
        caption = "From the lowest prediction to the highest, in even steps of rank."
    else:
        table = pl.DataFrame({"color": colors, "uncertainty": uncertainty}).with_row_index()
        table = table.with_columns(rank=pl.col("uncertainty").rank("ordinal").over("color"))
        table = table.sort("rank", "uncertainty").head(cell_count).sort("color", "rank")
        selected = table["index"].to_numpy()
        caption = f"The {graphs.evaluation.noun}s with the highest confidence in each class."
    rows, colors = rows[selected], colors.gather(selected)
    predictions = next(iter(graphs.format_predictions(rows).values()))
    traces, annotations = [], []
    for cell, (row, tooltip) in enumerate(zip(rows, points.format_tooltips(rows), strict=True)):
        subgraph = extract_subgraph(data.graph.adjacency, np.flatnonzero(data.graph_index == row))
        positions = compute_graph_layout(subgraph.edges, len(subgraph.rows))
        positions -= (positions.min(0) + positions.max(0)) / 2
        center = cell % _GALLERY_SIDE, -1.15 * (cell // _GALLERY_SIDE)
        positions = center + 0.39 * positions / max(np.abs(positions).max(), 2)
        marker = {"color": palette.BLUE if uncertainty is None else palette.GRAY}
        if colors[cell] in points.classes:
            marker = palette.get_class_marker(points.classes.index(colors[cell]))
        x, y = np.array(round_values(positions)).T.tolist()
        trace = {"type": "scatter", "mode": "markers", "x": x, "y": y}
        trace |= {"marker": marker | {"size": 5}, **build_tooltips([tooltip] * len(x))}
        traces += [draw_edges(positions, subgraph.edges), trace]
        name = escape_for_plotly(data.ids[int(row)], 14)
        text = f"{name}<br><b>{escape_for_plotly(predictions[cell], 14)}</b>"
        anchor = {"x": center[0], "y": center[1] - 0.55}
        annotations.append(anchor | {"text": text, "showarrow": False})
    layout = SCATTER_LAYOUT | {"annotations": annotations, "showlegend": False}
    layout["xaxis"] = {"visible": False, "range": [-0.5, _GALLERY_SIDE - 0.5]}
    layout["yaxis"] = {"visible": False, "range": [-1.15 * _GALLERY_SIDE + 0.42, 0.45]}
    caption += " Under each are its id and prediction."
    return [Figure("examples", "Examples", caption, traces, layout, FIGURE_HEIGHT)]


def _build_word_table(
    texts: pl.Series, predictions: pl.Series, classes: tuple[str, ...]
) -> list[Table]:
    """List, for each class, the words whose presence correlates most with its prediction."""
    words, document_count = Tokens.from_texts(texts).words.unique(), len(texts)
    words = words.with_columns(name=predictions.gather(words["row"]))
    frequencies = words.group_by("name", "term").agg(joint=pl.len() / document_count)
    priors = predictions.alias("name").value_counts(normalize=True, name="prior")
    joint, marginal = pl.col("joint"), pl.col("joint").sum().over("term")
    deviation = (marginal * (1 - marginal) + 1 / document_count).sqrt()
    score = ((joint - marginal * pl.col("prior")) / deviation).round(9)
    ranked = frequencies.join(priors, "name").with_columns(score=score).filter(pl.col("score") > 0)
    ranked = ranked.sort("score", "term", descending=[True, False])
    top_words = {
        name: ", ".join(terms)
        for name in classes
        if (terms := ranked.filter(name=name)["term"].head(_WORDS_PER_CLASS).to_list())
    }
    if not top_words:
        return []
    columns = {"Prediction": list(top_words), "Words": list(top_words.values())}
    caption = "The words that correlate most with each prediction, among the drawn documents."
    return [Table("words", "Characteristic words", caption, columns)]
