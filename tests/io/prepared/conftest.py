import numpy as np
import pytest
import scipy.sparse as sp
from polars.testing import assert_frame_equal

from gcnkit import InputError, prepare, read_graph
from gcnkit.io.reading import headers
from gcnkit.parsing import dates
from gcnkit.storage import spool


def assert_same_arrays(actual, expected):
    assert type(actual) is type(expected)
    if sp.issparse(expected):
        assert actual.shape == expected.shape
        for name in ("data", "indices", "indptr"):
            assert_same_arrays(getattr(actual, name), getattr(expected, name))
    elif expected is not None:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_same_graph(actual, expected):
    assert actual.ids.to_list() == expected.ids.to_list()
    assert_frame_equal(actual.nodes, expected.nodes, check_exact=True)
    for name in ("adjacency", "incoming_adjacency", "undirected_adjacency"):
        assert_same_arrays(getattr(actual, name), getattr(expected, name))
    for name in ("features", "edge_times", "partitions"):
        assert_same_arrays(getattr(actual, name), getattr(expected, name))
    for name in ("indexed_features", "id_dtype", "cell_format", "column_types"):
        assert getattr(actual.node_table, name) == getattr(expected.node_table, name)
    for name in (
        "notes",
        "directed",
        "num_edges",
        "is_weighted",
        "id_spaces",
        "unused_time_columns",
    ):
        assert getattr(actual, name) == getattr(expected, name)
    assert actual.edge_store.has_later_repeats == expected.edge_store.has_later_repeats
    nodes = range(expected.num_nodes)
    assert [*map(actual.locate, nodes)] == [*map(expected.locate, nodes)]


def read_or_get_error(read, *sources, **options):
    try:
        return read(*sources, **options)
    except InputError as error:
        return str(error)


@pytest.fixture(scope="session")
def assert_graphs_equal():
    return assert_same_graph


@pytest.fixture(scope="session")
def compare_readers(tmp_path_factory):
    """Read at once, in small chunks in memory and in small chunks on disk, and compare.

    Returns the graph, or the message that all three raised.
    """

    def read_three_ways(*sources, chunk_size=5, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(headers, "SAMPLE_ROWS", 8)  # The rows of a file's first chunk.
            expected = read_or_get_error(read_graph, *sources, **options)
            patch.setattr(spool, "MEMORY_CHUNK_SIZE", chunk_size)
            patch.setattr(spool, "DISK_CHUNK_SIZE", chunk_size)
            patch.setattr(dates, "CHUNK_ROWS", chunk_size)
            in_chunks = read_or_get_error(read_graph, *sources, **options)
            on_disk = read_or_get_error(
                prepare, *sources, out=tmp_path_factory.mktemp("graph"), **options
            )
        for actual in (in_chunks, on_disk):
            if isinstance(expected, str) or isinstance(actual, str):
                assert actual == expected
            else:
                assert_same_graph(actual, expected)
        return expected

    return read_three_ways
