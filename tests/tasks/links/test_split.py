import json
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcnkit import Graph, InputError, LinkPredictor, prepare, read_graph
from gcnkit.backends import get_backend
from gcnkit.preprocessing.bipartite import LOCAL_SIDE, UNKNOWN_SIDE, find_sides
from gcnkit.sampling.negatives import NegativeSampler
from gcnkit.tasks.links.split import Links, split_links

BACKEND = get_backend("cpu")


def to_pair_set(pairs):
    return {frozenset(pair) for pair in pairs.T.tolist()}


def compute_sides(graph, two_sided=None):
    return find_sides(graph, Links.from_graph(graph).to_matrix(), two_sided)


def split_graph(graph, val_size=0.05, test_size=0.1, seed=0, two_sided=False, has_features=False):
    graph = graph if isinstance(graph, Graph) else Graph.from_networkx(graph)
    links, sides = Links.from_graph(graph), compute_sides(graph, two_sided)
    return split_links(links, sides, val_size, test_size, seed, BACKEND, has_features)


def sample_training_negatives(train, count):
    return train.negatives.sample_pairs(count, np.random.default_rng(0)).numpy()


def read_timed_graph(pairs, times):
    sources, targets = map(list, zip(*pairs, strict=True))
    return read_graph({"source": sources, "target": targets, "at": list(times)}, time="At")


def read_timed_path(times):
    return read_timed_graph([(i, i + 1) for i in range(len(times))], times)


@pytest.mark.parametrize("directed", [False, True])
def test_held_out_links_are_absent_from_training_graph(directed):
    ring = nx.cycle_graph(200)
    train, val, test = split_graph(ring.to_directed() if directed else ring, 0.1, 0.2)
    assert (len(train.links), val.link_count, test.link_count) == (140, 20, 40)
    held_out = np.hstack([val.links, test.links])
    assert not train.links.to_matrix()[*held_out].any()
    assert not train.links.to_matrix()[*held_out[::-1]].any()


@pytest.mark.parametrize("seed", range(5))
def test_five_cycle_gets_distinct_non_links(seed):
    cycle = nx.cycle_graph(5)
    train, val, test = split_graph(cycle, 0.4, 0.4, seed)
    held_out = to_pair_set(val.non_links) | to_pair_set(test.non_links)
    remaining = to_pair_set(sample_training_negatives(train, 50))
    assert (len(held_out), len(remaining)) == (4, 1)
    assert held_out | remaining == set(map(frozenset, nx.non_edges(cycle)))


@given(st.integers(12, 30), st.floats(0.3, 0.85), st.integers(0, 99))
def test_splits_are_disjoint_and_non_links_are_non_edges(size, density, seed):
    network = nx.gnm_random_graph(size, int(density * size * (size - 1) / 2), seed)
    train, val, test = split_graph(network, 0.1, 0.2, seed)
    links = [to_pair_set(pairs) for pairs in (train.links.pairs, val.links, test.links)]
    non_links = [to_pair_set(pairs) for pairs in (val.non_links, test.non_links)]
    assert list(map(len, non_links)) == [val.non_links.shape[1], test.non_links.shape[1]]
    non_links.append(to_pair_set(sample_training_negatives(train, 300)))
    assert set.union(*links) == set(map(frozenset, network.edges))
    assert set.union(*non_links) <= set(map(frozenset, nx.non_edges(network)))
    assert not any(a & b for a, b in combinations(links + non_links, 2))


@pytest.mark.parametrize("edge_count", [5, 22])
def test_negative_sampler_is_uniform(edge_count):
    links = Links.from_graph(Graph.from_networkx(nx.gnm_random_graph(8, edge_count, 0)))
    sampler = NegativeSampler(links.pairs, np.zeros(8, np.int8), BACKEND)
    pairs = sampler.sample_pairs(50_000, np.random.default_rng(0)).numpy()
    counts = np.unique(np.sort(pairs, axis=0), axis=1, return_counts=True)[1]
    assert sampler.count == 28 - edge_count
    assert counts == pytest.approx(np.full(sampler.count, 50_000 / sampler.count), rel=0.1)


@pytest.mark.parametrize(
    ("network", "sizes", "message"),
    [
        (nx.complete_graph(3), (0.05, 0.1), "no non-edges"),
        (nx.complete_graph(30), (0, 0), "complete"),
        (nx.Graph(list(nx.complete_graph(9).edges)[1:]), (0.05, 0.1), "nearly complete"),
        (nx.path_graph(5), (0.05, 0.1), "too small to split: 4 links"),
        (nx.path_graph(50), (0.5, 0.5), "below 1"),
        (nx.Graph([(0, 0), (1, 1)]), (0, 0), "no edge between two different nodes"),
    ],
)
def test_split_rejects_degenerate_graph(network, sizes, message):
    with pytest.raises(InputError, match=message):
        split_graph(network, *sizes)


@pytest.mark.parametrize("pattern", ["{}", "2024-{:02}-15", "15.{}.2024", "{}/15/2024", "{},5"])
def test_temporal_split_holds_out_latest_links_and_keeps_ties_together(pattern):
    months = np.random.default_rng(0).permutation(np.arange(120) // 10 + 1)
    edges = list(nx.gnm_random_graph(25, 120, 0).edges)
    graph = read_timed_graph(edges, [pattern.format(month) for month in months])
    train, val, test = split_graph(graph, 0.1, 0.15)
    month_by_edge = dict(zip(map(frozenset, edges), months, strict=True))
    ids = graph.ids.cast(int).to_numpy()
    actual = [
        {month_by_edge[edge] for edge in to_pair_set(ids[pairs])}
        for pairs in (train.links.pairs, val.links, test.links)
    ]
    assert actual == [set(range(1, 10)), {10}, {11, 12}]


@pytest.mark.parametrize("has_features", [False, True])
def test_temporal_split_scores_new_nodes_only_by_features(has_features):
    early = list(nx.gnm_random_graph(30, 90, 0).edges)
    late = [*((100 + i, i) for i in range(8)), (200, 201), (202, 203)]
    graph = read_timed_graph(early + late, [1] * 85 + [2] * 15)
    train, _, test = split_graph(graph, 0, 0.15, has_features=has_features)
    is_new = graph.ids.cast(int).to_numpy() >= 100
    assert (test.link_count, test.unscored_count) == ((13, 2) if has_features else (5, 10))
    assert is_new[test.links].sum(0).tolist() == is_new[test.non_links].sum(0).tolist()
    assert not graph.adjacency[*test.non_links].any()
    assert not is_new[sample_training_negatives(train, 200)].any()


@pytest.mark.parametrize("directed", [False, True])
def test_repeated_link_has_earliest_time(directed):
    edges = {"from": list("abbac"), "to": list("bacbc"), "year": [9, 2, 5, 7, 1]}
    links = Links.from_graph(read_graph(edges, time="year", directed=directed))
    assert links.pairs.T.tolist() == [[0, 1], [1, 2]]
    assert links.times.tolist() == [2, 5]


def build_weighted_path(*extra_rows):
    """Link i joins the nodes i and i + 1 at time i, with weight 2. Links 8 and 9 are held out."""
    rows = [(i, i + 1, 2, i) for i in range(10)] + list(extra_rows)
    return [dict(zip(("source", "target", "weight", "day"), row, strict=True)) for row in rows]


def get_training_weights(graph):
    return split_graph(graph, 0.1, 0.1).train.links.weights.tolist()


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    ("extra_rows", "expected"),
    [
        ([(0, 1, 3, 7.5), (0, 1, 100, 8)], 5),
        ([(1, 0, 100, 8)], 2),
        ([(1, 0, 3, 7), (1, 0, 4, 7), (1, 0, 100, 9)], 7),
    ],
)
def test_training_link_has_only_weight_of_earlier_rows(extra_rows, expected, directed):
    graph = read_graph(build_weighted_path(*extra_rows), time="day", directed=directed)
    assert get_training_weights(graph) == [expected] + [2] * 7
    assert split_graph(graph, 0, 0).train.links.weights[0] >= 100


def test_temporal_split_rejects_prepared_graph_with_later_repeats(tmp_path):
    graph = prepare(build_weighted_path((0, 1, 100, 8)), time="day", out=tmp_path)
    with pytest.raises(InputError, match=r"held-out period.*edge table itself.*`ignore`"):
        get_training_weights(graph)
    assert len(split_graph(graph, 0, 0).train.links) == 10


@pytest.mark.parametrize(
    ("extra_row", "options", "expected"),
    [
        ((0, 1, 3, 0), {}, 5),
        ((1, 0, 100, 8), {"directed": True}, 2),
        ((0, 1, 100, 8), {"ignore": "weight"}, 1),
    ],
)
def test_temporal_split_accepts_prepared_graph_without_later_repeats(
    extra_row, options, expected, tmp_path
):
    graph = prepare(build_weighted_path(extra_row), time="day", out=tmp_path, **options)
    assert get_training_weights(graph)[0] == expected


def test_temporal_split_rejects_prepared_graph_with_unknown_repeats(tmp_path):
    prepare(build_weighted_path(), time="day", out=tmp_path)
    manifest = json.loads((path := tmp_path / "gcnkit-graph.json").read_text())
    del manifest["has_later_repeats"]
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="held-out period"):
        get_training_weights(read_graph(tmp_path))


def test_timed_graph_that_is_read_again_is_not_split_at_random():
    graph = read_graph(read_timed_path(range(50)), {"id": [0], "age": [7]})
    with pytest.raises(InputError, match='`time="at"`'):
        LinkPredictor().fit(graph)


def test_invalid_times_are_rejected():
    with pytest.raises(InputError, match=r"row 2: the time 'soon'"):
        read_timed_path(["1", "2", "soon"])
    with pytest.raises(InputError, match="only 2 distinct times"):
        split_graph(read_timed_path([1] * 50 + [2] * 50))
    with pytest.raises(InputError, match=r"`time`.* no column 'day'"):
        read_graph({"source": [1], "target": [2]}, time="day")


def test_sides_are_inferred_from_columns_or_cycles():
    network = nx.bipartite.random_graph(20, 15, 0.4, seed=0)
    graph = read_graph([(f"u{a}", f"i{b}") for a, b in network.edges] + [("u-alone", "i-alone")])
    assert compute_sides(graph).tolist() == [1 if name[0] == "u" else -1 for name in graph.ids]
    sides = compute_sides(Graph.from_scipy(nx.to_scipy_sparse_array(network)))
    assert (sides * sides[0]).tolist() == [1] * 20 + [-1] * 15

    train, val, test = split_graph(graph, two_sided=None)
    pairs = np.hstack([val.non_links, test.non_links, sample_training_negatives(train, 200)])
    assert not compute_sides(graph)[pairs].sum(0).any()


def test_ring_and_tree_are_bipartite_only_on_request():
    for network in (nx.cycle_graph(200), nx.balanced_tree(2, 6)):
        assert not compute_sides(Graph.from_networkx(network)).any()
        assert set(compute_sides(Graph.from_networkx(network), True)) == {1, -1}
    with pytest.raises(InputError, match="join nodes of one side"):
        compute_sides(Graph.from_networkx(nx.cycle_graph(7)), True)


def test_minor_component_gets_local_sides():
    network = nx.disjoint_union_all([nx.path_graph(4), nx.path_graph(3), nx.empty_graph(1)])
    sides = compute_sides(Graph.from_scipy(nx.to_scipy_sparse_array(network)), True)
    assert sides.tolist() == [1, -1, 1, -1, LOCAL_SIDE, -LOCAL_SIDE, LOCAL_SIDE, UNKNOWN_SIDE]


@pytest.mark.parametrize(
    ("column", "expected"),
    [(["u", "i", "u", "i"], -1), ([30, None, 40, None], -1), ([1, 2, 3, 4], UNKNOWN_SIDE)],
)
def test_column_determines_side_of_isolated_node(column, expected):
    nodes = {"id": ["u1", "i1", "u2", "new"], "about": column}
    graph = read_graph([("u1", "i1"), ("u2", "i1")], nodes)
    assert compute_sides(graph, True).tolist() == [1, -1, 1, expected]
