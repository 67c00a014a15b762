import pytest

from gcnkit import read_graph


@pytest.fixture
def write_file(tmp_path):
    """Save text or bytes exactly as given, and return the path."""

    def write_file(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_text(write_file):
    """Read a graph from the text of its tables."""

    def read_text(edges, nodes=None, features=None, **options):
        nodes = None if nodes is None else write_file("nodes.csv", nodes)
        return read_graph(write_file("edges.csv", edges), nodes, features, **options)

    return read_text


@pytest.fixture(scope="session")
def get_edges():
    """A graph's edges by id. An undirected pair is listed once, in sorted order."""

    def get_edges(graph):
        ids, entries = graph.ids.to_list(), graph.adjacency.todok().items()
        listed = {(ids[a], ids[b]): float(weight) for (a, b), weight in entries}
        return {pair: w for pair, w in listed.items() if graph.directed or pair[0] <= pair[1]}

    return get_edges


@pytest.fixture(scope="session")
def get_pairs(get_edges):
    """Return a function from a graph to its edges as sorted text, such as ``"a-b b-c"``."""
    return lambda graph: " ".join(sorted("-".join(pair) for pair in get_edges(graph)))
