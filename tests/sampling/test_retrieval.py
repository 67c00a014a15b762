import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from gcnkit import Graph, LinkPredictor
from gcnkit.backends import get_backend
from gcnkit.backends.pair_operators import PairOperators, SortedGraph
from gcnkit.sampling import retrieval
from gcnkit.sampling.ranking import rank_pairs
from gcnkit.sampling.retrieval import IVFIndex, PairScorer, Retriever
from gcnkit.tasks.links.evaluation import choose_candidate_scale
from gcnkit.tasks.links.split import LabeledPairs
from gcnkit.training.ranking_metrics import compute_pair_metrics


def build_block_graph(kind):
    rng, groups = np.random.default_rng(0), np.arange(600) // 20
    probabilities = np.where(groups[:, None] == groups, 0.5, 0.001)
    if "bipartite" in kind:
        probabilities *= np.add.outer(np.arange(600), np.arange(600)) % 2
    features = np.eye(30)[groups] + rng.normal(0, 0.2, (600, 30)) if "features" in kind else None
    return Graph.from_scipy(np.triu(rng.random((600, 600)) < probabilities, 1), features)


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-4, 4, width=16)), min_size=1))
def test_ranks_count_within_each_source(rows):
    sources, scores = np.array([r[0] for r in rows]), np.array([r[1] + 0.0 for r in rows], "f4")
    ranks = rank_pairs(np.stack([sources, sources]), scores).ranks
    for source in set(sources):
        mask = sources == source
        assert ranks[mask].tolist() == rankdata(-scores[mask], "ordinal").tolist()


def test_hits_at_100_counts_links_above_hundredth_non_link():
    scores = np.append([500, 101, 100, 3], np.arange(200)).astype(float)
    assert compute_pair_metrics(np.arange(204) < 4, scores)["hits_at_100"] == 0.5
    assert "hits_at_100" not in compute_pair_metrics(np.arange(50) < 4, scores[:50])


@pytest.mark.parametrize(
    ("kind", "is_large", "device"),
    [
        ("edges", False, "cpu"),
        ("features", False, "cpu"),
        ("bipartite", False, "cpu"),
        ("features", True, "cpu"),
        ("bipartite features", True, "cpu"),
        ("paper features", True, "cpu"),
        pytest.param("features", True, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_candidates_contain_most_of_exact_top_k(kind, is_large, device, monkeypatch):
    graph = build_block_graph(kind)
    options = {"recipe": "paper"} if "paper" in kind else {"effort": "quick"}
    model = LinkPredictor(**options, epochs=30, top_k=3, test_size=0, device=device).fit(graph)
    assert model.two_sided_ == ("bipartite" in kind)
    monkeypatch.setattr(retrieval, "MAX_EXACT_NODES", 0)
    monkeypatch.setattr(retrieval, "_CANDIDATE_COUNT", 25)
    if is_large:
        monkeypatch.setattr(retrieval, "LARGE_NODE_COUNT", 0)
        monkeypatch.setattr(retrieval, "_HUB_COUNT", 8)
        monkeypatch.setattr(PairOperators, "max_exact_search_size", 0)
    approximate, exact = model.predict(graph), model.set_params(candidates=600).predict(graph)
    assert len(approximate) == len(exact) == 1800
    assert approximate["source"].equals(exact["source"])
    assert len(approximate.join(exact, ["source", "target"])) > 0.9 * 1800


@pytest.mark.parametrize(("offset", "is_widened"), [(3, False), (40, True)])
def test_candidate_count_grows_until_validation_links_are_retrieved(
    offset, is_widened, monkeypatch
):
    monkeypatch.setattr(retrieval, "_CANDIDATE_COUNT", 20)
    ring = nx.watts_strogatz_graph(1200, 30 if is_widened else 4, 0)
    graph = SortedGraph(nx.to_scipy_sparse_array(ring, dtype=np.float32))
    scorer = PairScorer(lambda pairs: (abs(pairs[0] - pairs[1]) == offset).astype(np.float32))
    retriever = Retriever(scorer, graph, np.zeros(1200, np.int8), get_backend("cpu"))
    links = np.stack([np.arange(100, 1100, 10), np.arange(100, 1100, 10) + offset])
    scale = choose_candidate_scale(retriever, LabeledPairs(links, links), np.ones(1200, bool), 3)
    assert (scale > 1) == is_widened
    ranking = retriever.retrieve_top_k(links[0], 3, 20 * scale)
    assert (ranking.scores[ranking.ranks <= 2] == 1).all()


@given(st.integers(1, 300), st.integers(0, 99))
def test_ivf_index_assigns_keys_to_nearest_centroid(count, seed):
    keys = np.random.default_rng(seed).integers(-2, 3, (count, 3)).astype(np.float32)
    index = IVFIndex(torch.from_numpy(keys))
    assert sorted(index.order) == list(range(count))
    products = keys[index.order] @ index.centroids.numpy().T
    clusters = np.arange(len(index.centroids)).repeat(np.diff(index.offsets))
    np.testing.assert_allclose(products[np.arange(count), clusters], products.max(1), atol=1e-5)
