import hashlib
import pickle
import shutil
import threading
from collections import defaultdict
from fractions import Fraction
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import networkx as nx
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from gcnkit import InputError, datasets
from gcnkit.io.datasets import download
from gcnkit.preprocessing.labels import read_label_set

FEATURES = np.arange(1, 13, dtype=np.float32).reshape(6, 2)


@pytest.fixture
def published(tmp_path):
    """Six nodes in the Planetoid layout. The test nodes are 5 and 3, so the files skip node 4."""
    directory = tmp_path / "published"
    directory.mkdir()
    onehot = np.eye(2, dtype=np.int32)[[0, 1, 1, 0, 0, 1]]
    parts = {"graph": defaultdict(list, {0: [1, 1], 1: [0], 2: [2, 5], 3: [], 4: [0], 5: []})}
    for prefix, rows in {"": [0, 1], "all": [0, 1, 2], "t": [5, 3]}.items():
        parts |= {f"{prefix}x": sp.csr_matrix(FEATURES[rows]), f"{prefix}y": onehot[rows]}
    for part, value in parts.items():
        (directory / f"ind.pubmed.{part}").write_bytes(pickle.dumps(value, protocol=2))
    (directory / "ind.pubmed.test.index").write_text("5\n3\n")
    return directory


@pytest.fixture
def requests(published, tmp_path, monkeypatch):
    """Serves ``published`` on the loopback address, and lists the requested paths."""
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

        def log_error(self, *_):
            pass

    checksums = {
        path.name.removeprefix("ind."): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in published.iterdir()
        if path.suffix != ".allx"
    }
    monkeypatch.setattr(download, "CHECKSUMS", checksums)
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=published)) as server:
        monkeypatch.setenv("GCNKIT_PLANETOID_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GCNKIT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield requested_paths
        server.shutdown()
        thread.join()


def test_karate_matches_networkx():
    graph = datasets.karate()
    assert graph.ids.to_list() == [str(i) for i in range(34)]
    assert graph.features is None
    reference = nx.to_numpy_array(nx.karate_club_graph(), weight=None)
    np.testing.assert_array_equal(graph.adjacency.toarray(), reference)
    supervision = read_label_set(graph.node_table, "label", "split")
    assert supervision.train.tolist() == [0, 4, 8, 24]
    assert supervision.y[supervision.train].tolist() == [1, 3, 0, 2]
    assert (len(supervision.val), len(supervision.test)) == (0, 30)
    communities = [np.flatnonzero(supervision.y == label).tolist() for label in range(4)]
    assert nx.community.modularity(nx.karate_club_graph(), communities, weight=None) > 0.41


def test_planetoid_rows_are_assigned_to_nodes(published):
    graph = datasets.planetoid("PubMed", published)
    np.testing.assert_array_equal(graph.features.toarray(), FEATURES * np.c_[[1, 1, 1, 1, 0, 1]])
    assert graph.nodes["label"].to_list() == [0, 1, 1, 0, None, 1]
    assert graph.nodes["split"][[0, 1, 2, 3, 5]].to_list() == [*["train"] * 2, "val", *["test"] * 2]
    assert dict(sp.triu(graph.adjacency).todok().items()) == dict.fromkeys(
        [(0, 1), (0, 4), (2, 2), (2, 5)], 1
    )
    assert "Not the published files" in graph.notes[-1]


@pytest.mark.parametrize(("name", "train", "loops"), [("cora", 140, 0), ("citeseer", 120, 124)])
def test_planetoid_matches_published_graph(real_data, name, train, loops):
    graph = datasets.planetoid(name, real_data / "planetoid")
    neighbors = pickle.loads((real_data / "planetoid" / f"ind.{name}.graph").read_bytes())
    assert (graph.adjacency != nx.adjacency_matrix(nx.from_dict_of_lists(neighbors))).nnz == 0
    assert graph.adjacency.diagonal().sum() == loops
    assert not any("published" in note for note in graph.notes)

    tables = real_data / "tables" / name
    assert (graph.features != sp.load_npz(tables / "features.npz")).nnz == 0
    table = pl.read_csv(tables / "nodes.csv")
    assert graph.nodes["split"].to_list() == table["split"].to_list()
    supervision = read_label_set(graph.node_table, "label", "split")
    assert (len(supervision.train), len(supervision.val)) == (train, 500)
    rows = np.flatnonzero(supervision.y >= 0)
    assert [f"c{label}" for label in supervision.y[rows]] == table["label"][rows].to_list()


def test_checksums_match_recorded_sources(real_data):
    record = pl.read_csv(real_data / "sources.tsv", separator="\t")
    known = {name[4:]: sha for name, sha in record["file", "sha256"].rows() if name[:4] == "ind."}
    assert known == download.CHECKSUMS


def test_download_is_cached_quiet_and_repaired(requests, tmp_path, capfd):
    assert datasets.planetoid("pubmed").num_nodes == 6
    datasets.planetoid("pubmed")
    assert len(requests) == 8
    (tmp_path / "cache" / "planetoid" / "ind.pubmed.ty").write_bytes(b"cut")
    assert datasets.planetoid("pubmed").nodes["label"][5] == 1
    assert requests[8:] == ["/ind.pubmed.ty"]
    assert capfd.readouterr() == ("", "")


def test_download_with_wrong_checksum_is_discarded(requests, published, tmp_path):
    (published / "ind.pubmed.tx").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"ind\.pubmed\.tx \(its checksum is wrong"):
        datasets.planetoid("pubmed")
    assert not (tmp_path / "cache" / "planetoid" / "ind.pubmed.tx").exists()


def test_failed_download_names_files_and_directory(requests, published, tmp_path):
    backup = published.rename(tmp_path / "backup")
    with pytest.raises(InputError, match="--data") as error:
        datasets.planetoid("pubmed")
    cache = tmp_path / "cache" / "planetoid"
    assert str(cache) in str(error.value)
    assert all(path.name in str(error.value) for path in backup.iterdir())
    shutil.copytree(backup, cache, dirs_exist_ok=True)
    assert datasets.planetoid("pubmed").num_nodes == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(Fraction(1, 2)), "fractions.Fraction, which is not allowed"),
        (pickle.dumps(np.array([None]), protocol=2), "array of type object"),
        (b"<html>", "not a Planetoid file"),
        (pickle.dumps(sp.csr_matrix(np.ones((9, 2))), protocol=2), "are inconsistent"),
    ],
    ids=["class", "objects", "html", "shape"],
)
def test_file_without_checksum_is_validated(requests, published, content, message):
    (published / "ind.pubmed.allx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        datasets.planetoid("pubmed")


def test_unknown_name_and_missing_file_are_rejected(published):
    with pytest.raises(InputError, match="cora, citeseer, pubmed"):
        datasets.planetoid("core", published)
    (published / "ind.pubmed.ty").unlink()
    with pytest.raises(InputError, match=r"lacks ind\.pubmed\.ty\."):
        datasets.planetoid("pubmed", published)
