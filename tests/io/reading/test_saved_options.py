"""What a graph records about its reading, and how a model's saved options apply to later input."""

import datetime as dt
import json

import pytest

from gcnkit import InputError, read_graph
from gcnkit.io.reading.saved_options import check_saved_options, get_saved_options

EXPORT = "payer,payee,amount,kind\na,b,2,x\nb,c,3,x\nc,d,4,y\n"
OPTIONS = {"src": "payee", "dst": "payer", "weight": "amount", "where": "kind=x", "directed": True}


def save_options(graph):
    return json.loads(json.dumps(get_saved_options(graph.read_record, directed=graph.directed)))


@pytest.fixture
def saved(read_text):
    return save_options(read_text(EXPORT, **OPTIONS))


def test_saved_options_apply_where_columns_exist(read_text, get_edges, saved):
    assert get_edges(read_text(EXPORT, saved_options=saved)) == {("b", "a"): 2, ("c", "b"): 3}
    graph = read_text("from,to,amount\na,b,5\n", saved_options=saved)
    assert get_edges(graph) == {("a", "b"): 5}
    assert any("do not apply here: `src='payee'`" in note for note in graph.notes)


@pytest.mark.parametrize(
    ("options", "weights"), [({"where": ""}, [2, 3, 4]), ({"ignore": "amount"}, [1, 1])]
)
def test_given_option_overrides_saved(read_text, get_edges, saved, options, weights):
    graph = read_text(EXPORT, saved_options=saved, **options)
    assert sorted(get_edges(graph).values()) == weights
    check_saved_options(graph.read_record, saved)


def test_check_rejects_graph_read_without_weight(read_text, saved):
    graph = read_text(EXPORT, **OPTIONS | {"weight": None})
    with pytest.raises(InputError, match="`weight='amount'`"):
        check_saved_options(graph.read_record, saved)
    check_saved_options(read_text("from,to\na,b\n").read_record, saved)


def test_saved_header_resolves_only_ambiguous_files(read_text):
    saved = save_options(read_text("oak,elm\nfir,yew\n", header="none"))
    assert read_text("ash,bay\nbox,fig\n", saved_options=saved).num_edges == 2
    assert read_text("from,to\nbox,fig\n", saved_options=saved).num_edges == 1


def test_saved_id_spaces_keep_ids_qualified(read_text):
    saved = save_options(read_text("user,item\n1,1\n"))
    assert read_text("user,item\n1,2\n", saved_options=saved).ids.to_list() == ["user:1", "item:2"]


@pytest.mark.parametrize(
    ("name", "values", "is_time"),
    [
        ("seen", ["2024-01-31", "2024-02-01"], True),
        ("seen", [dt.date(2024, 1, 31), dt.date(2024, 2, 1)], True),
        ("ymd", [20240301, 20240328], True),
        ("timestamp", [5, 9], True),
        ("Year", ["2019", "2020"], True),
        ("t", [1600000000, 1600000100], True),
        ("date", ["2024-01-31", "2024-01-31"], False),
        ("travel_time", [12, 30], False),
        ("amount", [1600000000, 1600000100], False),
    ],
)
def test_unused_time_columns_are_recorded(name, values, is_time):
    edges = {"from": ["a", "b"], "to": ["b", "c"], name: values}
    assert read_graph(edges).unused_time_columns == ((name,) if is_time else ())
    assert read_graph(edges, ignore=name).unused_time_columns == ()
    assert read_graph(edges, time=name).unused_time_columns == ()
