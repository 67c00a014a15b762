import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from gcnkit import InputError
from gcnkit.storage import limits

EDGES, NODES = "source,target\na,b\nb,c\n", "id\nb\na\n"
X = np.array([[0, 1, 1], [1, 0, 0]])
WRITERS = {
    "dense.npy": lambda path: np.save(path, X),
    "dense.npz": lambda path: np.savez(path, X),
    "sparse.npz": lambda path: sp.save_npz(path, sp.csc_matrix(X)),
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, sp.coo_array(X)),
    "by_id.json": lambda path: path.write_text('{"z": [1], "a": [0], "b": [2, 1, 2]}'),
    "by_row.json": lambda path: path.write_text("[[1, 2], [0]]"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_feature_formats_give_zero_rows_to_unlisted_nodes(read_text, tmp_path, name):
    WRITERS[name](tmp_path / name)
    features = read_text(EDGES, NODES, tmp_path / name).features
    assert features.dtype == np.float32
    assert sp.csr_array(features).toarray().tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]


def test_features_reject_wrong_row_count(read_text):
    with pytest.raises(InputError, match=r"3 rows in the feature matrix and 2 in nodes\.csv"):
        read_text(EDGES, NODES, np.eye(3))


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_feature_rows_follow_merged_nodes(read_text, kind):
    nodes = "id\nb\nb\na\nc\n"
    features = read_text(EDGES, nodes, kind([[np.nan], [np.nan], [2], [3]])).features
    np.testing.assert_array_equal(sp.csr_array(features).toarray(), [[np.nan], [2], [3]])
    with pytest.raises(InputError, match="'b' has two different rows"):
        read_text(EDGES, nodes, kind([[1], [9], [2], [3]]))


def test_where_selects_among_duplicate_feature_rows(read_text):
    graph = read_text(EDGES, "id,kind\na,old\na,new\n", np.array([[1], [2]]), where="kind=new")
    assert graph.features.ravel().tolist() == [2, 0, 0]


def test_features_without_node_table_require_row_number_ids(read_text):
    assert read_text("2 0\n", None, np.eye(3)).ids.to_list() == ["0", "1", "2"]
    assert read_text("3 1\n", None, np.eye(3)).ids.to_list() == ["1", "2", "3"]
    for edges in (EDGES, "1 2\n", "0 3\n"):
        with pytest.raises(InputError, match="`nodes`"):
            read_text(edges, None, np.eye(3))


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
@pytest.mark.parametrize("value", [-np.inf, 1e300])
def test_features_reject_infinity_with_location(read_text, kind, value):
    with pytest.raises(InputError, match="Row 1, column 2"):
        read_text(EDGES, NODES, kind([[1, 0, np.nan], [0, 0, value]]))


@pytest.mark.parametrize("text", ['{"a": [0.5]}', '{"a": [-1]}', "[[0,1,1],[1,0,0]]", "7"])
def test_json_features_reject_non_indices(read_text, write_file, text):
    with pytest.raises(InputError, match="feature indices"):
        read_text(EDGES, NODES, write_file("x.json", text))


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_numpy_reader_rejects_pickles(read_text, tmp_path):
    objects = np.array([PicklePayload(tmp_path / "mark")] * 2)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", objects)
    np.savez(tmp_path / "c.npz", format=objects, data=objects)
    (tmp_path / "d.npy").write_bytes(pickle.dumps(objects))
    for name in ("a.npy", "b.npz", "c.npz", "d.npy"):
        with pytest.raises(InputError, match=name):
            read_text(EDGES, NODES, tmp_path / name)
    assert not (tmp_path / "mark").exists()


def test_npz_rejects_out_of_range_indices(read_text, tmp_path):
    parts = {"data": [1.0], "indices": [99], "indptr": [0, 1, 1], "shape": [2, 2]}
    np.savez(tmp_path / "x.npz", format="csc", **parts)
    with pytest.raises(InputError, match=r"x\.npz"):
        read_text(EDGES, NODES, tmp_path / "x.npz")


def test_readers_enforce_size_limits(read_text, write_file, monkeypatch):
    with pytest.raises(InputError, match="the limit is 100,000,000"):
        read_text(EDGES, NODES, write_file("x.json", '{"a": [5000000000]}'))
    with pytest.raises(InputError, match="the limit is 100,000"):
        read_text("1," * 100_001)
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 50)
    with pytest.raises(
        InputError, match=r"Reading edges.csv needs about .* of memory.*gcnkit prepare"
    ):
        read_text(EDGES)
