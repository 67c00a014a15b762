import re

import polars as pl
import pytest

from gcnkit import InputError, prepare, read_graph
from gcnkit.options.reading import ReadRecord

EDGES = {
    "payer": [*"abc"],
    "payee": [*"bca"],
    "amount": [1, 2, 3],
    "kind": [*"xxy"],
    "day": [1] * 3,
}
NODES = {"account": [*"cba"], "age": [3, 2, 1], "label": [*"uvu"], "memo": [*"..."]}
OPTIONS = {
    **{"src": "payer", "dst": "payee", "weight": "amount", "id": "account"},
    **{"where": "kind=x", "ignore": "memo"},
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    prepare(EDGES, NODES, out=(out := tmp_path_factory.mktemp("graph")), **OPTIONS)
    return out


def test_matching_options_are_accepted(directory, assert_graphs_equal):
    graph = read_graph(
        directory, **OPTIONS | {"src": "Payer", "ignore": "memo,day"}, directed=False
    )
    assert_graphs_equal(graph, read_graph(EDGES, NODES, **OPTIONS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"src": "payee"}, "`src='payee'` does not apply"),
        ({"weight": "day"}, "`weight='day'` does not apply"),
        ({"id": "age"}, "`id='age'` does not apply"),
        ({"time": "day"}, "`time='day'` does not apply"),
        ({"where": "kind=y"}, "`where='kind=y'` does not apply"),
        ({"directed": True}, "`directed=True` does not apply"),
        ({"sep": ";"}, "`sep` does not apply"),
        ({"encoding": "cp1252"}, "`encoding` does not apply"),
        ({"features": [[1]] * 3}, "`features` does not apply"),
        ({"ignore": "amount"}, "`ignore='amount'` does not apply"),
        ({"ignore": "agee"}, "there is no column 'agee'"),
    ],
)
def test_conflicting_option_is_rejected(directory, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_graph(directory, **options)


def test_ignore_drops_node_columns(directory):
    graph = read_graph(directory, ignore="AGE")
    assert graph.nodes.columns == ["label"]
    assert graph.notes[-1] == f"Ignored 'age' in {directory}."
    assert read_graph(directory, ignore=["age", "nodes:label"]).nodes.columns == []


def test_extra_node_table_is_joined(directory, tmp_path):
    (tmp_path / "labels.csv").write_text("key|label|note\na|p|1\nc|q|2\n")
    graph = read_graph(directory, tmp_path / "labels.csv", id="key", sep="|", ignore="note")
    assert graph.ids.to_list() == [*"cba"]
    assert graph.nodes.to_dict(as_series=False) == {"label": ["q", None, "p"], "age": [3, 2, 1]}
    assert "The node table replaces 'label'" in graph.notes[-1]


def test_extra_node_table_with_unknown_id_is_rejected(directory, tmp_path):
    (tmp_path / "labels.csv").write_text("id,label\na,p\n\nz,q\n")
    with pytest.raises(InputError, match=r"labels.csv, line 4: .* has no node 'z'"):
        read_graph(directory, tmp_path / "labels.csv")


def test_saved_options_apply_where_columns_exist(directory):
    saved = {"weight": "amount", "ignore": ["age", "absent"], "id": "absent", "sep": [";"]}
    assert read_graph(directory, saved_options=saved).nodes.columns == ["label"]
    with pytest.raises(InputError, match="`weight='day'` does not apply"):
        read_graph(directory, saved_options={"weight": "day"})


def test_id_spaces_and_time_columns_are_stored(tmp_path):
    graph = read_graph([("user:1", "movie:1")]).replace(
        id_spaces=("user", "movie"), id_dtype=pl.Int64(), unused_time_columns=("day",)
    )
    record = ReadRecord({}, {"edges": ["day"], "nodes": []})
    prepared = prepare(graph.replace(read_record=record), out=tmp_path)
    assert prepared.output_ids.to_list() == [1, 1]
    assert prepared.node_type_names.to_list() == ["user", "movie"]
    assert prepared.unused_time_columns == ("day",)
    assert read_graph(tmp_path, ignore="edges:day").unused_time_columns == ()
