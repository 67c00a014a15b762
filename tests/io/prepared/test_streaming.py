"""``prepare``, with chunks of a few rows, against the reader that takes each file at once."""

import datetime as dt
import gzip
import tracemalloc
import zipfile

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from gcnkit import Graph, prepare

IDS = ["7", "007", "NA", "é", "e\u0301", "x^", "a,b", "two\nlines", "longer than twelve bytes"]
ROWS = "".join(f"n{k % 7},n{k * k % 11}\n" for k in range(20))
PLAIN = "source,target\n" + ROWS


def add_third_column(name, cells):
    """The edges with one more column, whose last cells are given."""
    cells = [cells[0]] * (20 - len(cells)) + cells
    return f"source;target;{name}\n" + "".join(
        f"{row.replace(',', ';')};{cell}\n" for row, cell in zip(ROWS.split(), cells, strict=True)
    )


@given(st.data())
def test_random_tables_match_reader(compare_readers, tmp_path_factory, data):
    draw, directory = data.draw, tmp_path_factory.mktemp("tables")
    ids = st.sampled_from(draw(st.sampled_from([IDS, range(-1, 12)])))
    row = st.tuples(ids, ids, st.sampled_from([0, 0.1, 1, 2.5]), st.integers(0, 5), st.booleans())
    schema = ["source", "target", "weight", "when", "kept"]
    edges = pl.DataFrame(draw(st.lists(row, min_size=9, max_size=25)), schema, orient="row")
    listed = [edges["source"][0], *draw(st.lists(ids, max_size=12))]
    codes = [ord(str(id)[-1]) for id in listed]
    nodes = pl.DataFrame({"id": listed, "odd": [m % 2 for m in codes], "text": map(chr, codes)})
    np.save(directory / "x.npy", np.array(codes, float)[:, None] * [1, 2])
    files = []
    for name, table in (("edges", edges), ("nodes", nodes)):
        files.append(directory / f"{name}.{draw(st.sampled_from(['csv', 'parquet']))}")
        getattr(table, f"write_{files[-1].suffix[1:]}")(files[-1])
    count = draw(st.integers(1, 3))
    filters = ["kept=TRUE", *[f"odd={codes[0] % 2}"] * (count > 1)]
    compare_readers(
        *[*files, directory / "x.npy"][:count],
        chunk_size=draw(st.integers(2, 12)),
        directed=draw(st.booleans()),
        time=draw(st.sampled_from([None, "when"])),
        ignore=draw(st.sampled_from([(), "weight"])),
        where=draw(st.lists(st.sampled_from(filters), unique=True)),
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeffAn export\r\n\r\n" + (PLAIN + ",\n" + "\n" * 50 + PLAIN).replace("\n", "\r\n"), {}),
        ("# note\n" * 12 + "# From\tTo\n" + (ROWS.replace(",", "\t") + "# more\n") * 2, {}),
        ("```\n" + PLAIN + "```" + "\n" * 50, {}),
        (ROWS.replace(",", "   ").replace("\n", " \n ") + "a b", {}),
        (ROWS.replace(",", " ").replace("\n", " {}\n") + "a b {'weight': 2.5}\n", {}),
        (PLAIN + '"a\n' + "b\n" * 30 + '",c\n' + ROWS + '"d""",e', {}),
        (PLAIN + '5" disk,a\n' + "\n" * 9 + ROWS + '"b\n' + "c\n" * 30 + '" ,d\n', {}),
        ((PLAIN + '"open,a\n' + ROWS).replace(",", "\t"), {}),
        (PLAIN + "a,b,,\n" + ROWS + "Total,\n", {}),
        (ROWS + "a,b,c\n", {}),
        ("source,target\n" + "".join(f"u{k % 4},i{k % 5}\n" for k in range(20)), {}),
        (add_third_column("weight", ["1.000", "2,5"]), {}),
        (
            add_third_column("day", ["03/02/2020 10:00", "02/03/2020", "02/25/2020"]),
            {"time": "day"},
        ),
        (add_third_column("kind", ["a", "A", "b"]), {"where": ["kind=A", "kind=B"]}),
        (PLAIN + "é,ü\n", {"encoding": "utf-16"}),
    ],
)
def test_irregular_text_matches_reader(compare_readers, tmp_path, text, options):
    (tmp_path / "edges.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
    assert isinstance(compare_readers(tmp_path / "edges.csv", **options), Graph)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PLAIN + '\n\n"a\nb",c\n' + ROWS + "a z,\n", {}, "line 46 has no target"),
        (PLAIN + "\n" * 40 + "a z,\n" + ROWS + ",b z\n", {}, "line 83 has no source"),
        (PLAIN + "a,b,c\n", {}, "line 22 has more cells"),
        (PLAIN + '"a,b\n' + ROWS, {}, "line 22: a cell opens with a quote"),
        (PLAIN * 200 + "é,b\n", {}, "line 4201: this is not utf-8"),
        (PLAIN, {"encoding": "klingon"}, "is unknown"),
        (add_third_column("weight", ["1", "-2"]), {}, "line 21: the weight '-2' is negative"),
        (add_third_column("weight", ["3", "1.250"]), {}, "may mean 1.25 or 1250"),
        (add_third_column("weight", ["3e38"]) * 2, {}, "of the summed edges has the weight inf"),
        (add_third_column("day", ["03/02/2020"]), {"time": "day"}, "day or the month"),
        (add_third_column("day", ["1", "soon"]), {"time": "day"}, "line 21: the time 'soon'"),
        (add_third_column("kind", ["a", "b"]), {"where": "kind=c"}, "include 'a', 'b'"),
        ("", {}, "has no rows"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_errors_match_reader(compare_readers, tmp_path, text, options, message):
    (tmp_path / "edges.csv").write_bytes(text.encode("cp1252"))
    assert message in compare_readers(
        tmp_path / "edges.csv", chunk_size=5 + len(text) // 100, **options
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_memory_is_independent_of_edge_count(tmp_path, suffix):
    """Of Python's and NumPy's memory, that is: polars' own cannot be traced."""
    peaks = []
    for count in (60_000, 240_000):
        endpoints = np.random.default_rng(0).integers(1, 1000, (3, count))
        table = pl.DataFrame(dict(zip(["source", "target", "weight"], endpoints, strict=True)))
        getattr(table, f"write_{suffix}")(path := tmp_path / f"edges.{suffix}")
        tracemalloc.start()
        prepare(path, out=tmp_path / "graph", overwrite=True, memory="25MB", directed=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 180_000


def test_compressed_files_match_reader(compare_readers, tmp_path):
    compressed = gzip.compress(PLAIN.encode())
    (tmp_path / "edges.csv.gz").write_bytes(compressed)
    assert compare_readers(tmp_path / "edges.csv.gz").num_nodes == 8
    (tmp_path / "edges.csv.gz").write_bytes(compressed[:-20])
    assert "cannot be read" in compare_readers(tmp_path / "edges.csv.gz")
    assert "There is no file" in compare_readers(tmp_path / "absent.parquet")
    with zipfile.ZipFile(tmp_path / "graph.zip", "w") as archive:
        archive.writestr("edges.csv.gz", compressed)
        archive.writestr("nodes.csv", "id,age\nn3,5\n")
        archive.writestr("features.json", '{"n3": [4], "n1": [0, 2]}')
    assert compare_readers(tmp_path / "graph.zip").node_table.indexed_features


def test_typed_columns_keep_dtypes(compare_readers, tmp_path):
    endpoints = pl.DataFrame({"source": [*"abcabca"], "target": [*"bcdddca"]}).cast(pl.Categorical)
    endpoints.with_columns(day=dt.date(2020, 1, 1)).write_parquet(tmp_path / "edges[1].parquet")
    nodes = {"id": ["c", "a"], "seen": [dt.date(2020, 1, 2), None], "vector": [[1.0], [2.0]]}
    pl.DataFrame(nodes).write_parquet(tmp_path / "nodes.parquet")
    graph = compare_readers(tmp_path / "edges[1].parquet", tmp_path / "nodes.parquet", time="day")
    assert graph.nodes["vector"].to_list() == [[1.0], [2.0], None, None]


def test_feature_file_is_validated_in_chunks(compare_readers, tmp_path):
    values, edges = np.asfortranarray(np.arange(24.0).reshape(8, 3)), [(0, 1), (1, 7)]
    values[2, 1] = np.nan
    np.save(tmp_path / "x.npy", values)
    np.testing.assert_array_equal(compare_readers(edges, None, tmp_path / "x.npy").features, values)
    values[6, 2] = np.inf
    np.save(tmp_path / "x.npy", values)
    assert "Row 6, column 2" in compare_readers(edges, None, tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", np.array([{}]))
    assert "pickled" in compare_readers(edges, None, tmp_path / "x.npy")


@pytest.mark.parametrize("directed", [False, True])
def test_chunked_adjacency_matches_scipy(compare_readers, directed):
    """The graph has more nodes than the row partition has bins."""
    rng, size = np.random.default_rng(0), 70_000
    source, target = (size * rng.random((2, 3000)) ** 6).astype(int)
    weights = rng.integers(1, 9, len(source))
    expected = sp.csr_array((weights, (source, target)), (size, size))
    expected = expected if directed else expected.maximum(expected.T)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Graph, "locate", lambda *_: "")
        edges = {"source": source, "target": target, "weight": weights}
        graph = compare_readers(edges, {"id": np.arange(size)}, chunk_size=700, directed=directed)
    assert (graph.adjacency != expected).nnz == 0
