import html
import re

import networkx as nx
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.metrics import auc

import gcnkit
from gcnkit.report import build_report

QUICK = {"effort": "quick", "epochs": 6}
PAPER = {"recipe": "paper", "epochs": 6}
SHAPES = [make(n) for n in range(4, 34) for make in (nx.path_graph, nx.star_graph)]
TEXTS = {
    "text": [f"the {word} of day {day}" for day in range(40) for word in ("goal", "bank")],
    "label": [None] * 6 + ["sport", "money"] * 37,
}


def fit_multilabel(make_graph):
    labels = [["a", "b", "a|c"][row % 3] for row in range(240)]
    return gcnkit.NodeClassifier(**PAPER).fit(make_graph(labels=labels), "labels")


def fit_several_numbers(make_graph):
    graph = make_graph(other=np.sin(np.arange(240)))
    return gcnkit.NodeRegressor(**PAPER).fit(graph, "amount,other")


def fit_without_edges(make_graph):
    graph = make_graph().replace(adjacency=sp.csr_array((240, 240), dtype=np.float32))
    return gcnkit.NodeClassifier(**PAPER).fit(graph, "group")


def fit_two_id_spaces(_):
    rng = np.random.default_rng(0)
    users = rng.integers(60, size=500)
    ratings = np.column_stack([users, users % 4 + 4 * rng.integers(15, size=500)])
    graph = gcnkit.read_graph(pl.DataFrame(ratings, ["userId", "movieId"]), id_spaces="separate")
    return gcnkit.LinkPredictor(effort="quick", epochs=30).fit(graph)


FITS = {
    "two classes": (
        lambda make: gcnkit.NodeClassifier(**QUICK).fit(make(group_count=2), "group"),
        "graph embedding confusion classes calibration roc by_size to_label networks loss",
    ),
    "number": (
        lambda make: gcnkit.NodeRegressor(**PAPER).fit(make(), "amount"),
        "graph embedding predicted residuals by_size mistakes to_label validation",
    ),
    "several numbers": (fit_several_numbers, "graph embedding predicted residuals labels"),
    "multilabel": (fit_multilabel, "graph embedding classes calibration by_size mistakes"),
    "no edges": (fit_without_edges, "graph embedding confusion by_size"),
    "links": (
        lambda make: gcnkit.LinkPredictor(**QUICK).fit(make()),
        "graph embedding links roc by_size mistakes loss",
    ),
    "two id spaces": (fit_two_id_spaces, "graph embedding links roc"),
    "embedding": (
        lambda make: gcnkit.NodeEmbedder(dim=1, epochs=2).fit(make()),
        "graph embedding similar loss",
    ),
    "graphs": (
        lambda _: gcnkit.GraphClassifier(folds=2, **QUICK).fit(SHAPES, ["path", "star"] * 30),
        "embedding examples confusion by_size loss",
    ),
    "text": (
        lambda _: gcnkit.TextClassifier(**QUICK).fit(TEXTS),
        "embedding words confusion by_size to_label",
    ),
}


@pytest.mark.parametrize("task", FITS)
def test_fitted_and_loaded_models_have_pages(task, make_graph, get_components, tmp_path):
    fit_model, names = FITS[task]
    model = fit_model(make_graph)
    report = model.report(tmp_path / "report.html")
    page, components = (tmp_path / "report.html").read_text("utf-8"), get_components(report)
    assert {*names.split(), "command", "settings"} <= components.keys()
    assert set(re.findall(r'<article class="[\w ]+" id="(\w+)"', page)) == components.keys()
    assert report.headline.verdict
    assert report.figures["embedding"].data  # This makes Plotly validate every figure.
    assert report.headline.value in page

    model.save(tmp_path / "model.safetensors")
    loaded = gcnkit.load(tmp_path / "model.safetensors").report()
    assert (loaded.title, loaded.headline.value) == (report.title, report.headline.value)
    assert loaded.figures == {}
    assert "A saved model keeps its scores" in loaded.to_html()


def test_molecule_page_shows_smiles_and_skips_invalid_rows(get_components):
    pytest.importorskip("rdkit")
    smiles = ["C" * n + atom for n in range(1, 21) for atom in ("O", "N")] + ["not one"]
    table = pl.DataFrame({"smiles": smiles, "label": [len(each) / 3 for each in smiles]})
    model = gcnkit.GraphRegressor(**QUICK).fit(gcnkit.read_graphs(table), split="random")
    report = model.report(baselines=False)
    assert set(get_components(report)["mistakes"].columns["SMILES"]) < set(smiles)
    assert sum(len(trace.x) for trace in report.figures["embedding"].data) == 40


@pytest.mark.parametrize("val_size", [0, 0.2])
def test_page_without_test_set_has_no_score(graph, get_components, val_size):
    model = gcnkit.NodeClassifier(test_size=0, val_size=val_size, **PAPER)
    report = model.fit(graph, "group").report()
    assert (report.headline.value, report.headline.figure) == ("Not measured", None)
    if val_size:
        assert "validation nodes" in get_components(report)["confusion"].caption
    else:
        assert not {"confusion", "scores", "mistakes"} & get_components(report).keys()


def test_confusion_matrix_uses_held_out_predictions(graph, classifier, get_components):
    report = classifier.report()
    counts = np.array(get_components(report)["confusion"].data[0]["text"])
    counts = np.where(counts == "", "0", counts).astype(int)
    accuracy, test = classifier.metrics_["test"]["accuracy"], classifier.evaluation_.label_set.test
    assert counts.trace() / counts.sum() == pytest.approx(accuracy)
    assert (classifier.predict(graph)["prediction"] == graph.nodes["group"])[test].mean() > accuracy
    assert report.headline.value == f"{accuracy:.1%}"
    assert "trained again on every label" in report.headline.remarks[-1]
    assert "Features only" not in report.to_html().split("<script")[0]


def test_settings_omit_split_sizes_beside_split_column(classifier, get_components):
    club = gcnkit.NodeClassifier(**PAPER).fit(gcnkit.datasets.karate(), "label", "split")
    for model, is_listed in ((classifier, True), (club, False)):
        options = get_components(model.report(baselines=False))["settings"].columns["Option"]
        assert ("val_size" in options) == is_listed


def test_nodes_to_label_are_unlabelled_uncertain_and_not_adjacent(
    graph, classifier, get_components
):
    ids = get_components(classifier.report(baselines=False))["to_label"].columns["Node"]
    rows, confidence = [int(name[1:]) for name in ids], classifier.predict(graph)["confidence"]
    assert graph.nodes["group"][rows].null_count() == 10
    assert graph.adjacency[rows][:, rows].nnz == 0
    assert confidence[rows].mean() < confidence.filter(graph.nodes["group"].is_null()).mean()


def test_link_page_matches_metrics_and_recommendations(graph, get_components):
    model = gcnkit.LinkPredictor(**QUICK).fit(graph)
    report, scores = model.report(), model.metrics_["test"]
    assert report.headline.value == f"{scores['recall_at_10']:.1%}"
    components = get_components(report)
    curve, bars = components["roc"].data[1], components["by_size"]
    assert auc(curve["x"], curve["y"]) == pytest.approx(scores["roc_auc"], 1e-3)
    sizes = list(map(int, re.findall(r"\((\d+)\)", str(bars.layout["xaxis"]["ticktext"]))))
    assert np.average(bars.data[0]["y"], weights=sizes) == pytest.approx(scores["roc_auc"])
    best = model.predict(graph).sort("score", descending=True, maintain_order=True)
    expected = list(dict.fromkeys(map(frozenset, best.select("source", "target").rows())))
    listed = pl.DataFrame(components["links"].columns)[:, :2].rows()
    assert list(map(frozenset, listed)) == expected[:10]


def test_word_table_finds_planted_words(get_components):
    model = gcnkit.TextClassifier(**QUICK).fit(TEXTS)
    columns = get_components(model.report(baselines=False))["words"].columns
    assert columns == {"Prediction": ["money", "sport"], "Words": ["bank", "goal"]}


def test_many_classes_and_long_ids_stay_under_10_mb(make_graph, get_components):
    ids = [f"{row}{'&<$' * 400}{row}" for row in range(3400)]
    graph = make_graph(3400, 1000, ids, [f"{'<%' * 50}{index}" for index in range(1000)], 20)
    report = gcnkit.NodeClassifier(recipe="paper", epochs=1).fit(graph, "group").report(baselines=0)
    assert len(report.to_html().encode()) < 10_000_000
    assert len(get_components(report)["confusion"].data[0]["z"]) <= 20


def test_large_graph_predicts_only_sampled_nodes(make_graph, monkeypatch, parse_page_data):
    monkeypatch.setattr("gcnkit.sampling.report_rows.MAX_INDEXED_ROWS", 1000)
    model = gcnkit.NodeClassifier(**PAPER).fit(make_graph(12_000), "group")
    expected = dict(model.predict_fit_tables()["predictions"][:, :2].rows())
    evaluation = model.build_evaluation()
    assert len(evaluation.report_data.predictions) <= 5000
    assert len(evaluation.report_data.embeddings) == 2500
    index = parse_page_data(build_report(evaluation).to_html())["index"]
    column = index["attributes"][0]
    assert [column["values"][code] for code in column["codes"]] == [
        *map(expected.get, index["ids"])
    ]


def test_epoch_embeddings_end_at_fitted_embedding():
    club = gcnkit.datasets.karate()
    model = gcnkit.NodeClassifier(recipe="paper", seed=4, epochs=20).fit(club, "label", "split")
    layers = model.trace_hidden_layers()
    assert len(layers) == 21
    np.testing.assert_allclose(layers[-1], model.transform(club).drop("id"), atol=1e-6)
    assert not np.allclose(layers[0], layers[-1], atol=1e-3)


def test_report_code_repeats_fit(graph, classifier):
    code = re.search("<pre><code>(.*?)</code>", classifier.report(baselines=False).to_html())[1]
    namespace = {"gcnkit": gcnkit, "graph": graph}
    exec(html.unescape(code), namespace)
    assert namespace["model"].metrics_ == classifier.metrics_
