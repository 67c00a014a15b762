"""Fuzz tests: any input gives a graph or an `InputError`, and every layout reads back equal."""

import json
import os
from contextlib import suppress

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gcnkit import InputError, read_graph
from gcnkit.options.reading import LAYOUTS

SCALE = int(os.environ.get("GCNKIT_FUZZ_SCALE", "1"))
CELLS = [
    *("0", "1", "2", "3", "0", "1", "", "", "a", "b", "x", "é", "NA", "0.5", "-1", "1e+05", "1,5"),
    *("source", "target", "id", "weight", "Type", "Directed", "user", "item", "Total", "2024-01"),
    *('"', '"a"', "#", "# c", "% bip", "(0, 1)", "[1, 2]", "a;b", "{}", "*", "^a$", "\0", "²"),
    "9" * 30,
]  # fmt: skip
TOKENS = {
    "g.gml": 'graph [ [ ] ] node edge id source target label weight directed 1 2 "a" " -Inf #',
    "g.net": '*Vertices *Edges *Arcs *Matrix *Arcslist *Partition *Network 1 2 3 0 "a" % \n \n \n',
    "g.sif": "a b pp \t \n \n NA",
    "g.adjlist": "a b 1 # : \n \n",
    "g.mtx": "1 2 3 0 -1 0.5 1D2 x % \n \n",
}
PREFIXES = {"g.gml": "graph [ ", "g.mtx": "%%MatrixMarket matrix coordinate real general\n"}
JSON_KEYS = st.sampled_from(
    ["nodes", "links", "edges", "id", "key", "source", "target", "data", "elements", "weight", "a"]
)
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 0.5, "a", "b", 10**30]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(JSON_KEYS, inner, max_size=4),
    max_leaves=15,
)


@st.composite
def draw_table(draw):
    cells = st.sampled_from(draw(st.sampled_from([CELLS, CELLS[:6], CELLS[:11]])))
    rows = draw(st.lists(st.lists(cells, min_size=draw(st.integers(0, 4)), max_size=5), max_size=6))
    separator = draw(st.sampled_from(",\t ;"))
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture(scope="module")
def write_input(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")

    def write_input(name, text):
        (directory / name).write_text(text, encoding="utf-8")
        return directory / name

    return write_input


def check_graph_or_input_error(*sources, **options):
    with suppress(InputError):
        graph = read_graph(*sources, **options)
        assert graph.ids.n_unique() == graph.ids.count() == graph.adjacency.shape[0]
        assert (graph.adjacency.data > 0).all()


@settings(max_examples=150 * SCALE)
@given(draw_table(), st.none() | draw_table(), st.none() | st.sampled_from(LAYOUTS))
def test_any_table_gives_graph_or_input_error(write_input, edges, nodes, layout):
    nodes = None if nodes is None else write_input("nodes.csv", nodes)
    check_graph_or_input_error(write_input("edges.csv", edges), nodes, layout=layout)


@pytest.mark.parametrize("name", TOKENS)
@settings(max_examples=30 * SCALE)
@given(st.data())
def test_any_tokens_give_graph_or_input_error(write_input, name, data):
    tokens = data.draw(st.lists(st.sampled_from(TOKENS[name].split(" ")), max_size=25))
    check_graph_or_input_error(write_input(name, PREFIXES.get(name, "") + " ".join(tokens)))


@settings(max_examples=60 * SCALE)
@given(JSON_VALUES, st.booleans())
def test_any_json_gives_graph_or_input_error(write_input, value, is_node_table):
    path = write_input("g.json", json.dumps(value))
    check_graph_or_input_error(*([[("a", "b")], path] if is_node_table else [path]))


def format_rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def format_matrix(graph, has_names):
    rows = nx.to_numpy_array(graph, dtype=int).tolist()
    named = [["", *graph], *([node, *row] for node, row in zip(graph, rows, strict=True))]
    return format_rows(named if has_names else rows)


# For each file name: the layout, and the function that writes a graph in it.
WRITERS = {
    "list.csv": ("edge-list", lambda g: format_rows([("source", "target"), *g.edges])),
    "matrix.csv": ("matrix", lambda g: format_matrix(g, False)),
    "named.csv": ("matrix", lambda g: format_matrix(g, True)),
    "adjacency.txt": ("adjacency-list", lambda g: format_rows(([n, *g[n]] for n in g), " ")),
    "index.csv": ("edge-index", lambda g: format_rows(np.transpose(list(g.edges)))),
    "triples.tsv": ("triples", lambda g: format_rows(((a, "to", b) for a, b in g.edges), "\t")),
    "g.sif": (None, lambda g: format_rows((a, "pp", b) for a, b in g.edges).replace(",", " ")),
    "g.gml": (None, lambda g: "\n".join(nx.generate_gml(g))),
    "g.net": (None, lambda g: "\n".join(nx.generate_pajek(g))),
    "g.graphml": (None, lambda g: "\n".join(nx.generate_graphml(g))),
    "g.cyjs": (None, lambda g: json.dumps(nx.cytoscape_data(g))),
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=10 * SCALE)
@given(st.integers(6, 14), st.integers(8, 30), st.integers(0, 1000))
def test_layouts_round_trip(write_input, get_edges, name, node_count, edge_count, seed):
    """With `layout` the graph is read back equal; without it, equal or refused."""
    graph = nx.gnm_random_graph(node_count, edge_count, seed, directed=True)
    layout, format_graph = WRITERS[name]
    path = write_input(name, format_graph(graph))
    expected = {(str(a), str(b)): 1 for a, b in graph.edges}
    assert get_edges(read_graph(path, directed=True, layout=layout)) == expected
    with suppress(InputError):
        assert get_edges(read_graph(path, directed=True)) == expected


@given(st.integers(2, 8), st.integers(3, 8), st.integers(0, 1000))
def test_two_mode_matrix_round_trips(write_input, get_edges, height, width, seed):
    matrix = np.random.default_rng(seed).integers(0, 4, (height, width))
    matrix[0, 0] = 1
    rows = [["", *(f"c{k}" for k in range(width))], *([f"r{k}", *r] for k, r in enumerate(matrix))]
    graph = read_graph(write_input("m.csv", format_rows(rows)))
    assert get_edges(graph) == {(f"c{c}", f"r{r}"): v for (r, c), v in np.ndenumerate(matrix) if v}
