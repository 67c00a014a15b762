import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data

import gcnkit
from gcnkit import GcnkitWarning, GraphClassifier, GraphRegressor, InputError
from gcnkit.backends import override_backend

QUICK = {"effort": "quick", "epochs": 10, "hidden": 16}


def make_rings(count=60, seed=0):
    """Return distinct rings whose two colors alternate or form two blocks, at equal counts.

    Isolated nodes make rings of one length distinct.
    """
    graphs, variants = [], np.random.default_rng(seed).permutation(30).repeat(2).tolist()
    for index, variant in enumerate(variants[:count]):
        isolated_count, half = variant // 6, 3 + variant % 6
        graph = nx.cycle_graph(2 * half)
        graph.add_nodes_from(range(2 * half + isolated_count), color="r")
        graph.graph["label"] = ["blocks", "mixed"][index % 2]
        colors = "rb" * half if index % 2 else "r" * half + "b" * half
        nx.set_node_attributes(graph, dict(enumerate(colors)), "color")
        graphs.append(graph)
    return graphs


def get_numeric_values(table):
    return table.select(pl.selectors.float()).to_numpy()


@pytest.fixture(scope="module")
def model():
    return GraphClassifier(**QUICK, folds=3).fit(make_rings())


def test_fit_learns_structure_that_baseline_cannot(model):
    new = make_rings(seed=1)
    assert model.predict(new)["prediction"].to_list() == [graph.graph["label"] for graph in new]
    comparison = model.compare_baselines()
    assert comparison["baselines"]["features_only"]["accuracy"] < 0.7
    assert comparison["verdict"].startswith("The edges helped")


def test_metrics_are_means_over_folds():
    y = np.random.default_rng(0).integers(2, size=60)
    model = GraphClassifier(**QUICK, folds=3, recipe="counts").fit(make_rings(), y)
    table = model.predict_fit_tables()["predictions"].with_columns(y=y)
    scores = [roc_auc_score(fold["y"], fold["p_1"]) for fold in table.partition_by("fold")]
    assert model.metrics_["test"]["roc_auc"] == pytest.approx(np.mean(scores))


@pytest.mark.parametrize("method", ["predict", "transform"])
def test_output_is_independent_of_batch_and_node_order(model, method):
    graphs = [*make_rings(5, seed=2), nx.star_graph(9000), nx.empty_graph(3), nx.Graph()]
    for graph in graphs[5:]:
        nx.set_node_attributes(graph, "r", "color")
    batched = get_numeric_values(getattr(model, method)(graphs))
    assert len(batched) == 8
    assert np.isfinite(batched).all()
    for graph, expected in zip(graphs, batched, strict=True):
        shuffled = nx.Graph()
        order = np.random.default_rng(0).permutation(len(graph)).tolist()
        shuffled.add_nodes_from((node, graph.nodes[node]) for node in order)
        shuffled.add_edges_from(graph.edges)
        individual = get_numeric_values(getattr(model, method)([shuffled]))[0]
        np.testing.assert_allclose(individual, expected, atol=1e-4, rtol=1e-3)


def test_prediction_is_independent_of_table_row_order(model):
    graphs = make_rings(6)
    edges = [(g, a, b) for g, graph in enumerate(graphs) for a, b in graph.edges]
    nodes = [(g, *node) for g, graph in enumerate(graphs) for node in graph.nodes("color")]
    tables = (
        pl.DataFrame(rows, names, orient="row").sample(fraction=1, shuffle=True, seed=0)
        for rows, names in ((edges, ["graph", "from", "to"]), (nodes, ["graph", "id", "color"]))
    )
    actual = model.predict(gcnkit.read_graphs(*tables)).sort("id")
    np.testing.assert_allclose(
        get_numeric_values(actual), get_numeric_values(model.predict(graphs)), atol=1e-5
    )


def test_saved_model_round_trips(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = gcnkit.load(tmp_path / "model")
    assert loaded.predict(make_rings()).equals(model.predict(make_rings()))
    assert loaded.transform(make_rings()).equals(model.transform(make_rings()))
    assert loaded.metrics_ == model.metrics_


def test_test_labels_do_not_affect_predictions(tmp_path):
    split = ["train"] * 40 + ["test"] * 20
    tables = [
        GraphClassifier(**QUICK)
        .fit(make_rings(), ["a", "b"] * 20 + test_part, split)
        .predict(make_rings())
        for test_part in (["a", "b"] * 10, ["b", "c"] * 10)
    ]
    assert tables[0].equals(tables[1])


def test_fold_estimates_are_independent_of_fold_labels():
    y = np.linspace(0, 1, 60)
    first = GraphRegressor(**QUICK, folds=3, recipe="counts").fit(make_rings(), y)
    test_part = first.evaluation_.label_set.folds[0].test
    y[test_part] += 1e-3  # too little to change the strata
    second = GraphRegressor(**QUICK, folds=3, recipe="counts").fit(make_rings(), y)
    before, after = (model.predict_fit_tables()["predictions"] for model in (first, second))
    is_unchanged = before["prediction"] == after["prediction"]
    assert np.flatnonzero(is_unchanged).tolist() == test_part.tolist()


def test_label_copied_to_nodes_is_not_a_feature():
    graphs, y = make_rings(), np.random.default_rng(0).integers(2, size=60).tolist()
    expected = GraphClassifier(**QUICK).fit(graphs, y).predict(graphs)
    for graph, label in zip(graphs, y, strict=True):
        nx.set_node_attributes(graph, label, "outcome")
    assert GraphClassifier(**QUICK).fit(graphs, y).predict(graphs).equals(expected)


def test_directions_and_weights_are_learned_and_required():
    def make_star(kind):
        graph = nx.DiGraph()
        graph.add_weighted_edges_from((*[0, i][:: 1 - kind % 2 * 2], 1 + kind // 2) for i in (1, 2))
        return graph

    graphs, y = [make_star(kind) for kind in range(4)] * 10, [0, 1, 2, 3] * 10
    model = GraphClassifier(**QUICK, recipe="residual").fit(graphs, y)
    assert model.predict(graphs[:4])["prediction"].to_list() == ["0", "1", "2", "3"]
    with pytest.raises(InputError, match="directed=True"):
        model.predict([nx.path_graph(3)])
    with pytest.raises(InputError, match="fitted with edge weights"):
        model.predict([nx.path_graph(3, nx.DiGraph)])
    edges = {"graph": [0, 0], "source": [1, 2], "target": [0, 0], "weight": [1, 1]}
    assert model.predict(edges)["prediction"].to_list() == ["1"]


def test_edge_columns_are_learned_and_required():
    graphs = [nx.path_graph(4) for _ in range(40)]
    for number, graph in enumerate(graphs):
        nx.set_edge_attributes(graph, 0, "type")
        graph.edges[number % 2, number % 2 + 1]["type"] = 1
    model = GraphClassifier(**QUICK).fit(graphs, ["end", "middle"] * 20)
    assert model.predict(graphs[:2])["prediction"].to_list() == ["end", "middle"]
    with pytest.raises(InputError, match="columns of the edges"):
        model.predict([nx.path_graph(4)])


def test_fit_learns_multilabel_column():
    factories = nx.path_graph, nx.cycle_graph, nx.complete_graph
    graphs = [factory(size) for size in range(5, 17) for factory in factories]
    y = ["tree", "cyclic|regular", "cyclic|dense|regular"]
    model = GraphClassifier(**QUICK | {"epochs": 30}, folds=2).fit(graphs, y * 12)
    assert model.predict(graphs[:3])["prediction"].to_list() == y


@pytest.mark.parametrize("recipe", ["residual", "paper"])
def test_plain_torch_operators_match_kernels(recipe):
    def fit_and_predict():
        model = GraphClassifier(recipe=recipe, epochs=2, hidden=8, dropout=0, lr=0.002)
        return get_numeric_values(model.fit(make_rings()).predict(make_rings()))

    with override_backend():
        other = fit_and_predict()
    np.testing.assert_allclose(other, fit_and_predict(), atol=2e-3)


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_fit_accepts_graphs_without_edges_or_features(recipe):
    graphs = [nx.empty_graph(n) for n in range(40)]
    model = GraphRegressor(**QUICK | {"epochs": 40}, recipe=recipe).fit(graphs, np.arange(40) / 2)
    assert model.metrics_["test"]["rmse"] < 2


def test_interrupt_keeps_complete_folds():
    def interrupt_second_fold(update):
        if "fold 2" in update.recipe:
            raise KeyboardInterrupt

    model = GraphClassifier(**QUICK, folds=3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(make_rings(), progress=interrupt_second_fold)
    assert (len(model.metrics_["folds"]), model.metrics_["labelled"]["test"]) == (1, 20)
    assert len(model.predict(make_rings())) == 60


@pytest.mark.parametrize("folds", [None, 3])
def test_duplicates_stay_in_one_part(folds):
    graphs = [nx.gnm_random_graph(10, 15, seed) for seed in range(60)]
    copies = [nx.Graph(list(graph.edges)[::-1]) for graph in graphs]
    for graph, copy in zip(graphs, copies, strict=True):
        copy.add_nodes_from(graph)
    y = np.tile(np.random.default_rng(0).integers(2, size=60), 3)
    model = GraphClassifier(recipe="counts", epochs=1, folds=folds).fit(graphs + copies + graphs, y)
    predictions = model.predict_fit_tables()["predictions"]
    parts = predictions["fold" if folds else "split"].to_numpy().reshape(3, -1)
    assert (parts == parts[0]).all()
    assert len(set(parts[0])) == 3


def test_column_options_apply_to_fit_and_predict():
    graphs = [nx.path_graph(2) for _ in range(40)]
    for index, graph in enumerate(graphs):
        graph.graph["price"] = f"{1 + index // 10}.{index % 10}50"
    y = np.arange(40) * 100 + 1050
    model = GraphRegressor(recipe="counts", keep=("price",), thousands=".").fit(graphs, y)
    graphs[0].graph["price"] = "3050"
    assert model.predict(graphs[:1])["prediction"][0] == pytest.approx(3050, abs=200)


class TestLabelMatrix:
    """Chlorine and oxygen are two labels. A quarter of the molecules have neither."""

    SMILES = tuple("C" * n + end for n in range(1, 16) for end in ("", "Cl", "O", "(O)Cl"))
    Y = np.tile([[0, 0], [1, 0], [0, 1], [1, 1]], (15, 1)).astype(float)
    Y[[5, 10, 15], [0, 1, 1]] = np.nan

    @pytest.mark.parametrize(
        ("convert", "names"),
        [
            (np.asarray, "01"),
            (torch.tensor, "01"),
            (pd.DataFrame, "01"),
            (lambda y: np.ma.masked_array(np.nan_to_num(y, nan=7).astype(int), np.isnan(y)), "01"),
            (lambda y: [[None if np.isnan(v) else int(v) for v in row] for row in y], "01"),
            (lambda y: list(torch.tensor(y)[:, None]), "01"),
            (lambda y: pd.DataFrame(y, columns=["a", "b"]), "ab"),
        ],
    )
    def test_missing_cells_are_masked_and_zero_rows_are_negatives(self, convert, names):
        model = GraphClassifier(recipe="counts").fit(self.SMILES, convert(self.Y))
        assert model.classes_ == tuple(names)
        assert sum(model.metrics_["labelled"].values()) == 60
        expected = ["", *names, "|".join(names)]
        assert model.predict(self.SMILES[20:24])["prediction"].to_list() == expected

    @pytest.mark.parametrize("label", ["a,b", ["a", "b"]])
    def test_label_columns_get_separate_metrics(self, label):
        table = {"smiles": self.SMILES, "a": self.Y[:, 0], "b": self.Y[:, 1]}
        model = GraphClassifier(recipe="counts", folds=2).fit(table, label)
        assert model.metrics_["test"]["roc_auc"] > 0.95
        assert list(model.metrics_["per_label"]) == ["a", "b"]
        assert model.compare_baselines()["baselines"]["majority"]["roc_auc"] == 0.5

    def test_regressor_learns_several_numbers(self):
        y = self.Y * [10, 0.5] + 3
        model = GraphRegressor(recipe="counts").fit(self.SMILES, y)
        actual = model.predict(self.SMILES[20:24]).select("p_0", "p_1").to_numpy()
        np.testing.assert_allclose(actual, y[20:24], rtol=0.25)

    def test_pyg_label_rows_are_a_matrix(self):
        graphs = [
            Data(x=torch.tensor([[*np.nan_to_num(row), index / 60]]), y=torch.tensor(row)[None])
            for index, row in enumerate(self.Y)
        ]
        model = GraphClassifier(recipe="counts").fit(graphs)
        assert model.predict(graphs[:4])["prediction"].to_list() == ["", "0", "1", "0|1"]


@pytest.mark.parametrize(
    ("templates", "new_smiles"),
    [
        (["{}/C=C/O", r"{}/C=C\O"], [r"O\C=C\CCC", r"O/C=C\CCC"]),
        (["{}[C@H](N)O", "{}[C@@H](N)O"], ["CCC[C@@H](O)N", "CCC[C@H](O)N"]),
    ],
)
def test_fit_learns_stereochemistry(templates, new_smiles):
    smiles = [template.format("C" * n) for n in range(1, 21) for template in templates]
    model = GraphClassifier(**QUICK).fit(smiles, ["first", "second"] * 20)
    assert model.predict(new_smiles)["prediction"].to_list() == ["first", "second"]


class TestMolecules:
    SMILES = tuple("C" * n + end for n in range(1, 16) for end in ("CC", "C=C", "C#C", "CO"))
    TABLE = pl.DataFrame({"structure": SMILES, "y": [0.0, 1, 2, 3.5] * 15, "hint": range(5, 65)})

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        return GraphRegressor(**QUICK | {"epochs": 30}).fit(cls.TABLE, "y")

    def test_prediction_depends_on_structure_not_atom_order(self, model):
        actual = model.predict(["CCC(C)", "C=CCC", "C#CCC", "OCCC", "CCCO"])["prediction"]
        assert actual[:4].to_list() == pytest.approx([0, 1, 2, 3.5], abs=0.45)
        assert actual[3] == pytest.approx(actual[4], abs=1e-5)

    def test_invalid_smiles_gets_null_row(self, model):
        with pytest.warns(GcnkitWarning, match="row 1"):
            table = model.predict(["CC", "C(", "[U]"])
        assert table["prediction"].is_null().to_list() == [False, True, False]
        with pytest.warns(GcnkitWarning, match="row 0"):
            assert model.predict(["C("]).rows() == [("0", None, None, None)]

    def test_graph_columns_require_keep(self, model):
        assert model.predict(self.TABLE).equals(model.predict(self.SMILES))
        y = np.random.default_rng(0).normal(size=60)
        table = self.TABLE.with_columns(hint=y)
        with_hint = GraphRegressor(recipe="counts", keep=("hint",)).fit(table, y)
        assert with_hint.metrics_["test"]["r2"] > 0.8
        with pytest.raises(InputError, match="'hint'"):
            with_hint.predict(self.SMILES)

    def test_predict_rejects_non_molecules(self, model):
        with pytest.raises(InputError, match="fitted on molecules"):
            model.predict(make_rings(2))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, [[0, 1]], "`label` has 2 values for 60 graphs"),
        ({}, ["lable"], "Did you mean 'label'"),
        ({}, [["a"] * 60], "all have the same label"),
        ({}, ["label", "scaffold"], "for molecules"),
        ({"folds": 3}, ["label", ["train"] * 60], "`folds` does not apply"),
        ({"folds": 3, "test_size": 0.2}, [], "`test_size` does not apply"),
    ],
)
def test_invalid_arguments_are_rejected(options, arguments, message):
    with pytest.raises(InputError, match=message):
        GraphClassifier(**options).fit(make_rings(), *arguments)


def test_saved_reading_options_apply_and_integer_ids_keep_their_type():
    strengths = np.random.default_rng(0).uniform(1, 9, 40)
    edges = {"graph": range(40), "source": [0] * 40, "target": [1] * 40, "weight": [1.0] * 40}
    edges |= {"strength": strengths}
    collection = gcnkit.read_graphs(edges, weight="strength")
    model = GraphRegressor(recipe="counts", epochs=2).fit(collection, strengths)
    assert model.predict(edges).equals(model.predict(collection))
    assert model.predict(edges)["id"].to_list() == list(range(40))
    with pytest.raises(InputError, match="weight='strength'"):
        model.predict(gcnkit.read_graphs(edges))
