"""Figures and tables against scikit-learn, and colors against simulated color blindness."""

import html
import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn import metrics
from sklearn.calibration import calibration_curve

import gcnkit
from gcnkit.formatting import escape_control_characters
from gcnkit.report import palette
from gcnkit.report.charts import draw_metric_by_size, draw_roc_curve
from gcnkit.report.diagnostics import HeldOutSet, build_diagnostics, build_mistake_table
from gcnkit.report.page import abbreviate_names, dump_script_json, escape_for_plotly

# Viénot, Brettel and Mollon's projections of linear RGB.
COLOR_VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    "deuteranopia": [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
}


def build_components(estimates, y, decisions=None, **keywords):
    held_out = HeldOutSet(
        kind="classes" if y.ndim == 1 else "multilabel",
        rows=np.arange(len(y)),
        ids=pl.Series(map(str, range(len(y)))),
        estimates=estimates,
        decisions=estimates.argmax(1) if decisions is None else decisions,
        y=y,
        classes=tuple(f"c{index}" for index in range(estimates.shape[1])),
        **keywords,
    )
    components = [*build_diagnostics(held_out), *build_mistake_table(held_out, {})]
    return {component.name: component for component in components}


def format_percentages(values):
    return [f"{value:.1%}" for value in values]


def get_confusion_counts(figure):
    tooltips = figure.data[0]["hovertext"]
    return np.array([[int(re.search(r"(\d+) node", x)[1]) for x in row] for row in tooltips])


def get_trace_names(figure):
    """Return the legend entry of each drawn row."""
    return {row: trace.name for trace in figure.data for row in trace.customdata or ()}


def test_class_diagnostics_match_sklearn():
    rng = np.random.default_rng(0)
    estimates = rng.dirichlet(np.ones(4), 500)
    y = (estimates * rng.random((500, 4))).argmax(1)
    components, predicted = build_components(estimates, y), estimates.argmax(1)
    expected = metrics.confusion_matrix(y, predicted, normalize="true")
    np.testing.assert_allclose(components["confusion"].data[0]["z"], expected, atol=1e-3)

    table = pl.DataFrame(components["classes"].columns).sort("Class")
    scores = metrics.precision_recall_fscore_support(y, predicted, average=None)
    for name, values in zip(["Precision", "Recall", "F1"], scores, strict=False):
        assert table[name].to_list() == format_percentages(values)

    observed, confidence = calibration_curve(
        predicted == y, estimates.max(1), n_bins=10, strategy="uniform"
    )
    trace = components["calibration"].data[1]
    np.testing.assert_allclose([trace["x"], trace["y"]], [confidence, observed], atol=1e-3)

    wrong = sorted(np.flatnonzero(predicted != y), key=lambda row: -estimates[row].max())
    assert components["mistakes"].columns["Node"] == list(map(str, wrong[:10]))


@pytest.mark.parametrize("class_count", [20, 21, 60])
def test_confusion_diagonal_sums_to_accuracy(class_count):
    rng = np.random.default_rng(0)
    estimates = rng.dirichlet(np.ones(class_count), 900)
    y = np.where(rng.random(900) < 0.4, estimates.argmax(1), rng.integers(class_count, size=900))
    counts = get_confusion_counts(build_components(estimates, y)["confusion"])
    assert (len(counts), counts.sum()) == (20, 900)
    assert counts.trace() == np.count_nonzero(estimates.argmax(1) == y)


def test_two_class_diagnostics_use_positive_class_and_threshold():
    rng = np.random.default_rng(0)
    estimates = rng.dirichlet([1, 4], 400)
    y, decisions = (rng.random(400) > estimates[:, 0]) * 1, (estimates[:, 0] < 0.2) * 1
    components = build_components(estimates, y, decisions, positive="c0")
    expected = metrics.confusion_matrix(y, decisions)
    np.testing.assert_array_equal(get_confusion_counts(components["confusion"]), expected)
    assert "“c0”" in components["roc"].caption


def test_multilabel_table_skips_masked_cells():
    rng = np.random.default_rng(0)
    estimates = rng.random((300, 5))
    y = (rng.random((300, 5)) < estimates).astype(np.int8)
    y[rng.random((300, 5)) < 0.2] = -1
    components = build_components(estimates, y, estimates >= 0.5)
    expected = [
        metrics.f1_score(labels[labels >= 0], column[labels >= 0] >= 0.5)
        for labels, column in zip(y.T, estimates.T, strict=True)
    ]
    table = pl.DataFrame(components["classes"].columns).sort("Class")
    assert table["F1"].to_list() == format_percentages(expected)


def test_unseen_class_has_confusion_row():
    components = build_components(np.array([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]), np.arange(3))
    assert components["confusion"].layout["yaxis"]["ticktext"][:2] == ["c0", "c1"]
    assert components["confusion"].data[0]["z"][2] == [1, 0, 0]
    assert components["mistakes"].columns["Label"] == ["(not in training)"]


@given(st.integers(2, 3000), st.integers(0, 3))
def test_roc_curve_area_equals_auc(size, digits):
    is_positive = np.arange(size) % 3 == 0
    scores = np.random.default_rng(size).normal(is_positive).round(digits)
    curve = draw_roc_curve(is_positive, scores, "").data[1]
    area = metrics.auc(curve["x"], curve["y"])
    assert area == pytest.approx(metrics.roc_auc_score(is_positive, scores), abs=2e-3)


@given(st.lists(st.integers(0, 40), min_size=1))
def test_size_bars_equal_bin_means(sizes):
    sizes, is_correct = np.array(sizes), np.arange(len(sizes)) % 3 > 0
    figure, total = draw_metric_by_size("Accuracy", is_correct, sizes, "", "", ""), 0
    for tick, height in zip(figure.layout["xaxis"]["ticktext"], figure.data[0]["y"], strict=True):
        bounds = list(map(int, tick.split("<br>")[0].split("–")))
        in_bin = (bounds[0] <= sizes) & (sizes <= bounds[-1])
        assert height == pytest.approx(is_correct[in_bin].mean())
        total += in_bin.sum()
    assert total == len(sizes)


@given(st.text("<>&$%{}/b;#!- \né", max_size=20))
def test_escaping_is_lossless(text):
    assert html.unescape(escape_for_plotly(text)) == escape_control_characters(text)
    assert not set(escape_for_plotly(text)) & set("<>$%\n")
    assert json.loads(dump_script_json([text])) == [text]
    assert "<" not in dump_script_json([text])


@given(st.lists(st.text("ab ", max_size=12), unique=True))
def test_abbreviated_names_are_distinct(middles):
    labels = abbreviate_names([f"Computer {middle} learning" for middle in middles], 14)
    assert len(set(labels)) == len(middles)


@pytest.mark.parametrize("vision", COLOR_VISION)
def test_class_colors_are_distinct(vision):
    colors = np.array([list(bytes.fromhex(color[1:])) for color in palette.CLASS_COLORS]) / 255
    perceived = (colors**2.2 @ np.transpose(COLOR_VISION[vision])).clip(0) ** (1 / 2.2)
    assert pdist(perceived).min() > 0.2


def test_plot_graph_accepts_column_values_and_predictions(graph, classifier):
    labels = graph.nodes["group"].fill_null("none")
    assert get_trace_names(gcnkit.plot_graph(graph, "Group")) == dict(enumerate(labels))
    predictions = classifier.predict(graph)
    column = predictions["prediction"]
    for color in (predictions.reverse(), column.to_pandas(), column.to_list()):
        assert get_trace_names(gcnkit.plot_graph(graph, color)) == dict(enumerate(column))
    names = get_trace_names(gcnkit.plot_graph(graph, np.arange(240) < 9))
    assert set(names.values()) == {"true", "false"}
    scale = gcnkit.plot_graph(graph, np.arange(240) / 2).data[-1]
    assert list(scale.marker.color) == [row / 2 for row in scale.customdata]
    assert len(get_trace_names(gcnkit.plot_graph(graph))) == 240


def test_plot_graph_title_states_sample_size(make_graph):
    assert "2,500 of the 6,000 nodes" in gcnkit.plot_graph(make_graph(6000)).layout.title.text


@pytest.mark.parametrize(
    ("color", "message"), [("grup", "Did you mean 'group'"), ([1, 2], "a value for each node")]
)
def test_plot_graph_rejects_invalid_color(graph, color, message):
    with pytest.raises(gcnkit.InputError, match=message):
        gcnkit.plot_graph(graph, color)
