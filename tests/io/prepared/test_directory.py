import json
import mmap
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from gcnkit import InputError, prepare, read_graph
from gcnkit.io.prepared import directory

VERSION_1 = Path(__file__).parent / "version-1"
OLD, NEW = [("a", "b")], [("x", "y"), ("y", "z")]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "copy")


def list_names(path):
    return sorted(each.name for each in path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_opening_reserves_little_of_a_data_limit():
    script = (
        "import pathlib, re, resource, sys\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**34, 2**34))\n"
        "from gcnkit.io.graph import read_graph\n"
        "status = pathlib.Path('/proc/self/status').read_text\n"
        "get_size = lambda: int(re.search(r'VmData:\\s+(\\d+)', status())[1])\n"
        "read_graph([('a', 'b')])\n"
        "before = get_size()\n"
        "read_graph(sys.argv[1])\n"
        "print(get_size() - before)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script, VERSION_1])) < 2**19  # KiB


def test_format_version_1_opens():
    graph = read_graph(VERSION_1)
    assert graph.ids.to_list() == ["bob", "ann", "a name longer than twelve bytes"]
    assert graph.adjacency.toarray().tolist() == [[0, 0, 3], [2, 0, 0.5], [0, 0, 0]]
    assert graph.incoming_adjacency.toarray().tolist() == [[0, 2, 0], [0, 0, 0], [3, 0.5, 0]]
    assert graph.undirected_adjacency.toarray().tolist() == [[0, 2, 3], [2, 0, 0.5], [3, 0.5, 0]]
    assert (graph.directed, graph.is_weighted, graph.num_edges) == (True, True, 3)
    assert graph.edge_times.tolist() == [2022, 2020, 2021]
    assert graph.features.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert graph.nodes.to_dict(as_series=False) == {
        "age": [30, None, 50],
        "label": ["né", None, "x"],
        "member": [True, False, None],
        "vector": [[0.5, 1], [1.5, 2], [2.5, 3]],
    }
    assert graph.locate(1) == "the node table, row 1 (node 'ann')"


def test_arrays_are_memory_mapped():
    def get_base_buffer(array):
        while isinstance(array, np.ndarray):
            assert not array.flags.writeable
            array = array.base
        return array.obj if isinstance(array, memoryview) else array

    graph = read_graph(VERSION_1, ignore="member")
    matrices = (graph.adjacency, graph.incoming_adjacency, graph.undirected_adjacency)
    arrays = [getattr(each, name) for each in matrices for name in ("data", "indices", "indptr")]
    (buffer,) = {get_base_buffer(array) for array in (*arrays, graph.features, graph.edge_times)}
    assert isinstance(buffer, mmap.mmap)
    for cells in (graph.nodes["age"][:1], graph.nodes["vector"].explode()):
        assert np.shares_memory(cells.to_numpy(), np.frombuffer(buffer, np.uint8))


@pytest.mark.parametrize(
    ("keys", "offset", "value", "message"),
    [
        (("adjacency", "indices"), 0, np.int32(3), "index out of range"),
        (("both_ways", "indices"), 4, np.int32(-1), "index out of range"),
        (("incoming", "indptr"), 4, np.int32(99), "invalid row offsets"),
        (("adjacency", "values"), 0, np.float32("nan"), "not a positive number"),
        (("ids", "columns", 0, "views"), 44, np.int32(9), "text column is invalid"),
        (("ids", "columns", 0, "views"), 40, np.int32(1), "text column is invalid"),
        (("ids", "columns", 0, "text"), 6, np.int32(-1), "(?i)utf-?8"),
        (("nodes", "schema"), 4, np.int32(3), ""),
    ],
)
def test_damaged_arrays_are_rejected(copy, keys, offset, value, message):
    span = manifest = json.loads((copy / directory.MANIFEST).read_text())
    for key in keys:
        span = span[key]
    with (copy / manifest["file"]).open("r+b") as file:
        file.seek(span[0] + offset)
        file.write(value.tobytes())
    with pytest.raises(InputError, match=r"copy is damaged: .*prepare again") as caught:
        read_graph(copy)
    caught.match(message or "damaged")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "format version 3, and this gcnkit reads up to 2. Upgrade"),
        ({"format": "other"}, "damaged"),
        ({"bytes": 99_999}, "bytes instead of 99,999"),
        ({"file": "gcnkit-graph-9.bin"}, "gcnkit-graph-9.bin is missing"),
        ({"num_nodes": 4}, "a row for each node"),
        ({"times": [64, 2**40]}, "invalid size or offset"),
        ({"adjacency": {}}, "lacks 'width'"),
    ],
)
def test_invalid_manifest_is_rejected(copy, change, message):
    path = copy / directory.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_graph(copy)


def test_overwrite_replaces_only_prepared_graph(tmp_path):
    out = tmp_path / "graph"
    old = prepare(OLD, out=out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds a prepared graph"):
        prepare(NEW, out=out)
    (out / directory.MANIFEST).write_text("{cut sh")
    assert prepare(NEW, out=out, overwrite=True).num_nodes == 3
    assert list_names(out) == ["gcnkit-graph-2.bin", directory.MANIFEST, "notes.txt"]
    assert old.ids.to_list() == ["a", "b"]

    for occupied, message in ((tmp_path, "holds 'graph'"), (out / "notes.txt", "it is a file")):
        with pytest.raises(InputError, match=message):
            prepare(NEW, out=occupied, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine"


def test_prepare_in_place_adds_columns(copy):
    graph = prepare(copy, {"id": ["ann"], "new": [1]}, out=copy, overwrite=True, ignore="age")
    assert graph.nodes.columns == ["new", "label", "member", "vector"]
    assert read_graph(copy, weight="amount").nodes["new"].equals(pl.Series([None, 1, None]))


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), InputError)],
)
def test_interrupted_prepare_changes_nothing(tmp_path, monkeypatch, copy, error, raised):
    def write_and_fail(blob, graph):
        blob.write_array(np.ones(9))
        raise error

    monkeypatch.setattr("gcnkit.io.graph.write_graph", write_and_fail)
    for out in (tmp_path / "new" / "graph", copy):
        with pytest.raises(raised):
            prepare(NEW, out=out, overwrite=True)
    assert list_names(tmp_path) == ["copy"]
    assert list_names(copy) == list_names(VERSION_1)
    assert read_graph(copy).ids[0] == "bob"


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_killed_prepare_leaves_no_manifest(tmp_path):
    out = tmp_path / "graph"
    script = (
        "import os, pathlib, sys, gcnkit\n"
        f"pathlib.Path.replace = lambda *_: os.kill(os.getpid(), {signal.SIGKILL.value})\n"
        "gcnkit.prepare([('a', 'b')], out=sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, out]).returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="is not finished"):
        read_graph(out)
    assert prepare(NEW, out=out).num_nodes == 3
    assert len(list_names(out)) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="directories cannot be locked")
def test_concurrent_prepare_is_rejected(tmp_path):
    with (
        directory.lock_for_writing(tmp_path, False),
        pytest.raises(InputError, match="Another run"),
    ):
        prepare(NEW, out=tmp_path)


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"folder|directory"):
        read_graph(tmp_path)
