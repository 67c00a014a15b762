from datetime import date
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score

import gcnkit
from gcnkit import GcnkitWarning, Graph, InputError, LinkPredictor, read_graph
from gcnkit.backends import get_backend
from gcnkit.learners import link_heuristics
from gcnkit.tasks.links import task
from gcnkit.tasks.links.predictor import LinkNetworkPredictor
from gcnkit.tasks.links.split import LabeledPairs, Links, split_links

NETWORK = nx.planted_partition_graph(6, 25, 0.4, 0.005, seed=0)
TOPICS = np.eye(6)[np.arange(150) // 25]
GRAPH = Graph.from_scipy(nx.to_scipy_sparse_array(NETWORK, range(150)), TOPICS)
QUICK = {"effort": "quick", "epochs": 40, "hidden": 16}


@pytest.fixture(scope="module", params=["auto", "paper"])
def model(request):
    options = QUICK if request.param == "auto" else {"epochs": 40}
    return LinkPredictor(recipe=request.param, top_k=4, **options).fit(GRAPH)


def get_split(model):
    """Return the adjacency of the training links, and the test pairs."""
    train, _, test = model.fit_.plan.holdout.split
    return train.links.to_matrix(), test


def get_weights(model):
    return [member.predictor.weights for member in model.model_.ensembles[0].members]


def list_pairs(table):
    return [(int(source), int(target)) for source, target, *_ in table.rows()]


def generate_ratings(user_count=80):
    """Return distinct ``userId, movieId`` rows, both from 1. Users keep to one of four genres."""
    rng = np.random.default_rng(0)
    rows = [
        (user, user % 4 * 10 + movie + 1)
        for user in range(1, user_count + 1)
        for movie in rng.choice(10, 5, replace=False).tolist()
    ]
    return pl.DataFrame(rows, ["userId", "movieId"], orient="row")


def test_predict_returns_top_new_pairs_of_each_node(model):
    links = model.predict(GRAPH)
    assert links.columns == ["source", "target", "score", "rank"]
    assert [source for source, _ in list_pairs(links)] == np.arange(150).repeat(4).tolist()
    assert links["rank"].to_list() == [1, 2, 3, 4] * 150
    assert not any(a == b or NETWORK.has_edge(a, b) for a, b in list_pairs(links))
    non_edges = list(nx.non_edges(NETWORK.to_directed()))
    expected = model.predict(GRAPH, pairs=non_edges).filter(pl.col("rank") <= 4)
    expected = expected.sort(pl.col("source").cast(int), "rank")
    np.testing.assert_allclose(links["score"], expected["score"], atol=1e-5)


def test_metrics_are_computed_on_training_graph(model):
    (adjacency, test), metrics = get_split(model), model.metrics_["test"]
    scores = model.predict(GRAPH.replace(adjacency=adjacency), test.pairs.T)["score"]
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(test.is_link, scores), abs=1e-3)
    assert metrics["average_precision"] == pytest.approx(
        average_precision_score(test.is_link, scores), abs=1e-3
    )
    assert metrics["roc_auc"] > 0.85
    network = nx.from_scipy_sparse_array(adjacency)
    expected = [score for *_, score in nx.adamic_adar_index(network, test.pairs.T.tolist())]
    baseline = model.compare_baselines()["baselines"]["adamic_adar"]["roc_auc"]
    assert baseline == pytest.approx(roc_auc_score(test.is_link, expected), abs=1e-3)


@pytest.mark.parametrize("max_listed_paths", [0, np.inf])
def test_recall_counts_test_links_in_top_k(max_listed_paths, monkeypatch):
    monkeypatch.setattr(link_heuristics, "_MAX_LISTED_PATHS", max_listed_paths)
    monkeypatch.setattr(link_heuristics, "_PATH_COST", np.inf)
    model = LinkPredictor(val_size=0, top_k=5, **QUICK).fit(GRAPH)
    adjacency, test = get_split(model)
    listed = set(list_pairs(model.predict(GRAPH.replace(adjacency=adjacency))))
    relevant = [pair for a, b in test.links.T.tolist() for pair in ((a, b), (b, a))]
    assert model.metrics_["test"]["recall_at_5"] == np.mean([pair in listed for pair in relevant])

    network = nx.from_scipy_sparse_array(adjacency)
    scored = list(nx.adamic_adar_index(network, list(nx.non_edges(network))))
    scored = sorted([*scored, *((b, a, s) for a, b, s in scored)], key=lambda row: -row[2])
    top = pl.DataFrame(scored, ["a", "b", "score"], orient="row").group_by("a").head(5)
    listed = set(list_pairs(top.filter(pl.col("score") > 0)))
    actual = model.compare_baselines()["baselines"]["adamic_adar"]["recall_at_5"]
    assert actual == pytest.approx(np.mean([pair in listed for pair in relevant]), abs=0.02)


@pytest.mark.parametrize("batch_size", [None, 100])
def test_weights_are_independent_of_held_out_links(batch_size, monkeypatch):
    model = LinkPredictor(val_size=0, batch_size=batch_size, **QUICK)
    expected, sides = get_weights(model.fit(GRAPH)), np.zeros(150, np.int8)
    split = split_links(Links.from_graph(GRAPH), sides, 0, 0.1, 0, get_backend("cpu"))
    swapped = split._replace(test=LabeledPairs(split.test.non_links, split.test.links))
    monkeypatch.setattr(task, "split_links", lambda *arguments: swapped)
    model.fit(GRAPH.replace(adjacency=split.train.links.to_matrix()))
    np.testing.assert_equal(get_weights(model), expected)


@pytest.mark.filterwarnings("ignore:The trained network scored below chance")
@pytest.mark.parametrize("options", [QUICK, {"recipe": "paper"}, QUICK | {"batch_size": 200}])
def test_random_graph_scores_at_chance(options):
    graph = Graph.from_networkx(nx.gnm_random_graph(600, 3000, seed=0))
    model = LinkPredictor(test_size=0.3, **options).fit(graph)
    assert model.metrics_["test"]["roc_auc"] == pytest.approx(0.5, abs=0.045)
    low, high = model.metrics_["test_interval"]["roc_auc"]
    assert high - low == pytest.approx(2 * 1.96 / np.sqrt(6 * 900), rel=0.05)


def test_loaded_and_refitted_models_are_identical(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    for other in (gcnkit.load(tmp_path / "model.safetensors"), clone(model).fit(GRAPH)):
        assert other.predict(GRAPH).equals(model.predict(GRAPH))
        assert other.transform(GRAPH).equals(model.transform(GRAPH))
        assert other.metrics_ == model.metrics_


def test_scores_are_invariant_to_direction_and_node_order(model):
    order = np.random.default_rng(0).permutation(150)
    shuffled = Graph.from_scipy(GRAPH.adjacency[order][:, order], TOPICS[order], ids=order)
    pairs = np.array([(0, 1), (3, 80), (149, 130)])
    actual = model.predict(shuffled, pairs[:, ::-1])["score"]
    np.testing.assert_allclose(actual, model.predict(GRAPH, pairs)["score"], atol=1e-4)


def test_new_isolated_node_is_scored_by_features(model):
    grown = np.pad(GRAPH.adjacency.toarray(), (0, 1))
    links = model.predict(Graph.from_scipy(grown, np.vstack([TOPICS, TOPICS[60]])))
    assert {target // 25 for source, target in list_pairs(links) if source == 150} == {2}


def test_featureless_auto_recipe_transfers_and_paper_recipe_raises():
    featureless = GRAPH.replace(features=None)
    other = Graph.from_networkx(nx.planted_partition_graph(9, 20, 0.4, 0.005, seed=1))
    other = other.replace(nodes=pl.DataFrame())
    links = LinkPredictor(**QUICK).fit(featureless).predict(other).filter(rank=1)
    assert np.mean([a // 20 == b // 20 for a, b in list_pairs(links)]) > 0.9
    model = LinkPredictor(recipe="paper", epochs=2).fit(featureless)
    with pytest.raises(InputError, match="only by their ids"):
        model.predict(Graph.from_scipy(other.adjacency, ids="x" + other.ids))


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_model_file_has_no_id_in_clear(recipe, tmp_path):
    graph = Graph.from_scipy(GRAPH.adjacency, ids=[f"user{i}@example.com" for i in range(150)])
    LinkPredictor(recipe=recipe, epochs=2).fit(graph).save(tmp_path / "model")
    assert b"@example" not in (tmp_path / "model").read_bytes()


def test_bipartite_recommendations_cross_sides():
    pairs = [(f"u{user}", f"i{movie}") for user, movie in generate_ratings().rows()]
    graph = read_graph(pairs, {"id": ["u1", "u2", "isolated"]})
    model = LinkPredictor(top_k=3, **QUICK).fit(graph)
    with pytest.warns(GcnkitWarning, match="side of 1 node is unknown"):
        links = model.predict(graph)
    assert {(a[0], b[0]) for a, b, *_ in links.rows()} == {("u", "i"), ("i", "u")}
    assert model.metrics_["test"]["roc_auc"] > 0.8


def test_bipartite_components_without_sides_get_own_recommendations():
    components = [nx.bipartite.random_graph(20, 20, 0.3, seed) for seed in range(2)]
    graph = Graph.from_scipy(nx.to_scipy_sparse_array(nx.disjoint_union_all(components)))
    pairs = list_pairs(LinkPredictor(top_k=2, val_size=0, **QUICK).fit(graph).predict(graph))
    assert len(pairs) == 160
    assert {(a // 20, b // 20) for a, b in pairs} == {(0, 1), (1, 0), (2, 3), (3, 2)}


def test_bipartite_graph_has_popularity_baseline():
    rng = np.random.default_rng(0)
    graph = read_graph([(f"u{u}", f"i{i}") for u in range(99) for i in rng.geometric(0.1, 4)])
    model = LinkPredictor(val_size=0, top_k=2, epochs=1).fit(graph)
    (adjacency, test), sides = get_split(model), graph.partitions
    network = nx.from_scipy_sparse_array(adjacency)
    products = [score for *_, score in nx.preferential_attachment(network, test.pairs.T.tolist())]

    def list_top_targets(node):
        targets = [b for b in network if sides[b] != sides[node] and b not in network[node]]
        return sorted(targets, key=lambda b: -network.degree[b])[:2]

    actual = model.compare_baselines()["baselines"]["popularity"]
    assert actual["roc_auc"] == pytest.approx(roc_auc_score(test.is_link, products))
    relevant = np.hstack([test.links, test.links[::-1]]).T
    assert 0 < actual["recall_at_2"] == np.mean([b in list_top_targets(a) for a, b in relevant])


def test_two_id_spaces_keep_their_own_ids():
    ratings = generate_ratings()
    graph = read_graph(ratings)
    model = LinkPredictor(top_k=3, **QUICK).fit(graph)
    pairs = list_pairs(model.predict(graph))
    assert graph.num_nodes == 120
    assert sorted(user for user, _ in pairs) == np.arange(1, 81).repeat(3).tolist()
    assert not set(pairs) & set(ratings.rows())
    assert np.mean([user % 4 == (movie - 1) // 10 for user, movie in pairs]) > 0.9
    scored = model.predict(graph, [(1, 1), (1, 11)])
    assert list_pairs(scored) == [(1, 1), (1, 11)]
    assert scored["rank"].to_list() == [2, 1]
    vectors = model.transform(graph)
    assert vectors.filter(pl.col("id").cast(int) == 1)["type"].to_list() == ["userId", "movieId"]
    with pytest.raises(InputError, match="`two_sided=False` needs one id space"):
        LinkPredictor(two_sided=False).fit(graph)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("date", [f"2024-{month:02}-01" for month in range(1, 13)]),
        ("met", [date(2024, month, 1) for month in range(1, 13)]),
        ("timestamp", [1_700_000_000 + 86_400 * day for day in range(12)]),
    ],
)
def test_fit_rejects_unused_edge_time_column(column, values):
    edges = pl.DataFrame(list(NETWORK.edges), ["source", "target"], orient="row")
    indices = np.random.default_rng(0).integers(12, size=len(edges))
    edges = edges.with_columns(pl.Series(column, values).gather(indices))
    model = LinkPredictor(**QUICK | {"epochs": 5})
    with pytest.raises(InputError, match=f'`time="{column}"`.*"edges:{column}"'):
        model.fit(read_graph(edges))
    assert "unscored_links" in model.fit(read_graph(edges, time=column)).metrics_
    assert len(model.predict(read_graph(edges))) == 1500
    assert "unscored_links" not in model.fit(read_graph(edges, ignore=[f"edges:{column}"])).metrics_
    assert model.set_params(val_size=0, test_size=0).fit(read_graph(edges)).is_fitted


@pytest.mark.parametrize("late_fraction", [0.03, 0])
def test_temporal_split_reports_links_of_new_users_as_unscored(late_fraction):
    ratings, rng = generate_ratings(400), np.random.default_rng(0)
    is_late = rng.random(len(ratings)) < late_fraction
    days = np.where(is_late, 400, ratings["userId"])
    graph = read_graph(ratings.with_columns(day=days), time="day")
    model = LinkPredictor(**QUICK).fit(graph)
    metrics = model.metrics_
    assert metrics["links"]["test"] + metrics["unscored_links"]["test"] == pytest.approx(200, abs=5)
    assert metrics["unscored_links"]["test"] > 2 * metrics["links"]["test"]
    assert any("cannot be scored" in note for note in model.notes_)
    assert metrics["test"]["roc_auc"] > 0.8 if late_fraction else metrics["test"] == {}
    assert len(model.predict(graph)) == 4000


def test_below_chance_network_is_replaced_by_heuristic(monkeypatch, tmp_path):
    predict_rows = LinkNetworkPredictor.predict_rows
    monkeypatch.setattr(LinkNetworkPredictor, "predict_rows", lambda *given: -predict_rows(*given))
    with pytest.warns(GcnkitWarning, match="below chance"):
        model = LinkPredictor(top_k=1, **QUICK).fit(GRAPH)
    assert model.metrics_["fallback"] == "adamic_adar"
    baseline = model.compare_baselines()["baselines"]["adamic_adar"]["roc_auc"]
    assert 0.85 < model.metrics_["test"]["roc_auc"] == pytest.approx(baseline, abs=1e-3)
    model.save(tmp_path / "model")
    loaded = gcnkit.load(tmp_path / "model")
    assert all(a // 25 == b // 25 for a, b in list_pairs(loaded.predict(GRAPH)))
    assert loaded.transform(GRAPH).shape == (150, 17)


def test_column_options_apply_at_fit_and_predict():
    nodes = {"zone": np.arange(150) // 25, "price": [f"{1 + i % 9}.250" for i in range(150)]}
    graph = Graph.from_scipy(GRAPH.adjacency, nodes=nodes)
    model = LinkPredictor(type={"zone": "category"}, thousands=".", **QUICK).fit(graph)
    assert model.model_.state.encoder.width == 7
    assert len(model.predict(graph)) == 1500


@pytest.mark.parametrize("batches", [{}, {"batch_size": np.int64(4), "fanout": np.int32(2)}])
@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_fit_accepts_one_training_link_and_numpy_options(recipe, batches):
    options = {"seed": np.int32(1), "top_k": np.int64(2), "val_size": 0.4, "test_size": 0.4}
    graph = Graph.from_networkx(nx.cycle_graph(5))
    links = LinkPredictor(recipe=recipe, epochs=2, **options, **batches).fit(graph).predict(graph)
    assert links["score"].is_between(0, 1).to_list() == [True] * 10


def test_top_k_is_limited_to_available_non_links():
    graph = Graph.from_networkx(nx.wheel_graph(6))
    model = LinkPredictor(val_size=0, test_size=0, top_k=50, epochs=2).fit(graph)
    assert model.metrics_["val"] == model.metrics_["test"] == {}
    assert model.predict(graph)["source"].cast(str).to_list() == list("1122334455")


@pytest.mark.parametrize("network_index", [0, 1])
def test_interrupted_fit_keeps_model(network_index):
    def interrupt_training(progress):
        if progress.epoch == 3 and progress.done > network_index / 3:
            raise KeyboardInterrupt

    model = LinkPredictor(epochs=5, hidden=4)
    with pytest.raises(KeyboardInterrupt):
        model.fit(GRAPH, progress=interrupt_training)
    assert model.metrics_["interrupted"]
    assert [each["epochs"] for each in model.metrics_["networks"]] == [5 if network_index else 3]
    assert len(model.predict(GRAPH)) == 1500


def test_format_1_model_keeps_scores():
    directory = Path(__file__).with_name("saved")
    expected = pl.read_csv(directory / "links.csv", infer_schema=False)
    actual = gcnkit.load(directory / "links.safetensors").predict(
        gcnkit.datasets.karate(), expected
    )
    assert_frame_equal(
        actual.select("score"), expected.select(pl.col("score").cast(float)), abs_tol=1e-4
    )
