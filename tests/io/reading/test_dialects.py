"""Tables as people and their tools save them give the clean file's result."""

import gzip
import unicodedata
import zipfile
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from gcnkit import InputError, read_graph

EDGES = "source,target,weight\nann,bob,1.5\nbob,José,1200.25\nJosé,ann,3\n"
NODES = "id,age,team\nbob,45,red\nann,,blue\nJosé,28,red\n"
WEIGHTS = {("ann", "bob"): 1.5, ("José", "bob"): 1200.25, ("José", "ann"): 3}


def map_lines(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def quote_cells(sep):
    return map_lines(lambda line: sep.join(f'"{cell}"' for cell in line.split(",")))


DIALECTS = {
    "clean": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r", 1).replace("\n", "\r\n", 1),
    "no last line end": str.rstrip,
    "bom": lambda text: "\ufeff" + text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces around cells": lambda text: text.replace(",", " , "),
    "quotes": quote_cells(","),
    "quotes and spaces": quote_cells(" , "),
    "quotes between spaces": quote_cells("  "),
    "title": lambda text: "Our network, March\n\n" + text,
    "padded title": lambda text: "Our network,,\n,,\n" + text,
    "export details": lambda text: "Made by:,Ann\nDate:,2024-01-01\n\n" + text,
    "comments": lambda text: "# one, two\n" + text + "# the end, at last\n",
    "commented header": lambda text: "# A graph\n# " + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "code fence": lambda text: f"```csv\n{text}```\n",
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
    "trailing separator": map_lines(lambda line: line + ","),
    "one trailing separator": lambda text: text.rstrip() + ",,\n",
    "header case": lambda text: text[:3].upper() + text[3:],
    "column order": map_lines(lambda line: ",".join(reversed(line.split(",")))),
    "header again": lambda text: text + text.splitlines()[0],
    "units": lambda text: text.replace("\n", "\n-,-,(kg)\n", 1),
    "totals": lambda text: text + "Total,,1204.75\n",
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_edge_dialects_give_same_graph(read_text, get_edges, dialect):
    assert get_edges(read_text(DIALECTS[dialect](EDGES), NODES)) == WEIGHTS


@pytest.mark.parametrize("dialect", DIALECTS)
def test_node_dialects_give_same_table(read_text, dialect):
    graph = read_text(EDGES, DIALECTS[dialect](NODES))
    assert graph.ids.str.normalize("NFC").to_list() == ["bob", "ann", "José"]
    assert graph.nodes.to_dict(as_series=False) == {
        "age": ["45", None, "28"],
        "team": ["red", "blue", "red"],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2\n 2   3 \n", {("1", "2"): 1, ("2", "3"): 1}),
        ("1 2\n\n2\t3\n3 4\n", {("1", "2"): 1, ("2", "3"): 1, ("3", "4"): 1}),
        ("ann,bob\nbob,cy\n", {("ann", "bob"): 1, ("bob", "cy"): 1}),
        ("person,friend\nann,bob\n", {("ann", "bob"): 1}),
        ("who,whom\n1,2\n", {("1", "2"): 1}),
        ("n1,n2\nn3,n4\n", {("n1", "n2"): 1, ("n3", "n4"): 1}),
        ("#a,#b\n#b,#c\n", {("#a", "#b"): 1, ("#b", "#c"): 1}),
        ("Ann Lee,Bo Wu\nBo Wu,Cy Ng\n", {("Ann Lee", "Bo Wu"): 1, ("Bo Wu", "Cy Ng"): 1}),
        ("a;b;0,5\nb;c;2,5\n", {("a", "b"): 0.5, ("b", "c"): 2.5}),
        ("a b 0,5\nb c 2,5\n", {("a", "b"): 0.5, ("b", "c"): 2.5}),
        ("1 2 1700000000\n", {("1", "2"): 1}),
        ("a b {}\nb c {'kind': 'x', 'weight': 2.5}\n", {("a", "b"): 1, ("b", "c"): 2.5}),
        (",source,target\n0,a,b\n", {("a", "b"): 1}),
        ('source,target\n5" nail,6" nail\n', {('5" nail', '6" nail'): 1}),
        ('source,target\n"a, ""b""",c\n', {('a, "b"', "c"): 1}),
    ],
)
def test_edge_list_structure_is_inferred(read_text, get_edges, text, expected):
    assert get_edges(read_text(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("source,target\n", "no edges in edges.csv"),
        ("source\na\n", "two columns"),
        ("source,target\na,b\nc,d,e\n", "line 3 has more cells"),
        ("source,target\na,b\n\nSee the notes,\n", "line 4 has no target"),
        ('source,target\na,b\n"c,d\ne,f\n', "line 3: a cell opens with a quote"),
        ("oak,elm\nfir,yew\n", "`header="),
        ("1 2 0\n2 3 1\n", "`weight='column_3'`"),
        ('source,target,weight\na,b,"1,234"\n', "1.234 or 1234"),
        ("source,target\na,b\nJosé,b\n".encode("cp1252"), "line 3.*`encoding"),
        (EDGES.encode("utf-16"), "`encoding"),
        ("source,target\na,b\n".encode("utf-16-le"), "`encoding"),
    ],
)
def test_malformed_edge_tables_are_rejected(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_options_resolve_ambiguous_tables(read_text, get_edges):
    assert read_text("oak,elm\nfir,yew\n", header="none").num_edges == 2
    assert read_text("oak,elm\nfir,yew\n", header="edges").num_edges == 1
    assert get_edges(read_text("1:2\n", "id,x\n1,a\n", sep="edges::")) == {("1", "2"): 1}
    assert get_edges(read_text(EDGES.encode("utf-16"), encoding="utf-16")) == WEIGHTS


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1,x\n2,y\n", ["label"]),
        ("1,0,1,x\n2,1,0,y\n", ["column_2", "column_3", "label"]),
        ("1,\n2,y\n", ["label"]),
        ("user,team\n1,x\n2,y\n", ["team"]),
        (",team\n1,x\n2,y\n", ["team"]),
        (",id,team\n0,1,x\n1,2,y\n", ["team"]),
        ("id,x,x\n1,a,b\n2,a,b\n", ["x", "x_2"]),
        ("id,^x$,*\n1,a,b\n2,a,b\n", ["^x$_", "*_"]),
        ("id\n1\n2\n", []),
    ],
)
def test_node_columns_get_unique_names(read_text, text, columns):
    graph = read_text("source,target\n2,1\n", text)
    assert (graph.ids.to_list(), graph.nodes.columns) == (["1", "2"], columns)


def test_single_id_column_keeps_spaces(read_text):
    assert read_text("from,to\nAnn Lee,Bo Wu\n", "name\nBo Wu\nAnn Lee\n").ids[0] == "Bo Wu"


@pytest.mark.parametrize("padding", ["", " "])
def test_line_numbers_count_every_physical_line(read_text, padding):
    graph = read_text("from,to\na,c\n", f'Title\n\nid,text\n\na,{padding}"one\n# two"\nb,NA\n')
    assert graph.nodes["text"].to_list() == ["one\n# two", "NA", None]
    assert [graph.locate(row) for row in range(3)] == [
        "nodes.csv, line 5 (node 'a')",
        "nodes.csv, line 7 (node 'b')",
        "node 'c'",
    ]


def test_compressed_files_and_archives_are_read(write_file, get_edges, tmp_path):
    assert (
        get_edges(read_graph(write_file("E [1].CSV.gz", gzip.compress(EDGES.encode())))) == WEIGHTS
    )
    with zipfile.ZipFile(tmp_path / "g.zip", "w") as archive:
        for name, text in {"g/nodes.csv": NODES, "g/edges.csv": EDGES, "README": "Hi"}.items():
            archive.writestr(name, text)
    graph = read_graph(tmp_path / "g.zip")
    assert (get_edges(graph), graph.nodes.columns) == (WEIGHTS, ["age", "team"])


@pytest.mark.parametrize(
    "suffix", [".csv.gz", ".zip", ".xlsx", ".parquet", ".graphml", ".gml", ".json", ".mtx", ".npz"]
)
def test_corrupt_file_errors_name_file(write_file, suffix):
    with pytest.raises(InputError, match=f"broken{suffix}"):
        read_graph(write_file(f"broken{suffix}", "not what the name says"))


def test_missing_file_and_empty_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_graph(tmp_path / "absent.csv")
    with pytest.raises(InputError, match=tmp_path.name):
        read_graph(tmp_path)


def test_parquet_keeps_types(tmp_path, get_edges):
    pl.DataFrame({"src": [1, 2], "dst": [2.0, 3.0]}).write_parquet(tmp_path / "e.parquet")
    pl.DataFrame({"id": [3], "ok": [True]}).write_parquet(tmp_path / "n.parquet")
    graph = read_graph(tmp_path / "e.parquet", tmp_path / "n.parquet")
    assert get_edges(graph) == {("1", "2"): 1, ("2", "3"): 1}
    assert graph.nodes["ok"].to_list() == [True, None, None]


def test_workbook_supplies_edges_and_nodes(tmp_path, get_edges, caplog):
    day = datetime(2024, 3, 1)
    with xlsxwriter.Workbook(tmp_path / "g.xlsx", {"default_date_format": "d/m/y"}) as book:
        sheets = {
            "Nodes": [
                [],
                ["People"],
                [],
                ["id", "x", "on", "gap"],
                [7, 1e-12, day],
                [],
                ["007", 2],
            ],
            "Edges": [["Source", "Target"], [7, "007"]],
            "Old": [["Source", "Target"], [1, 2]],
        }
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    graph = read_graph(tmp_path / "g.xlsx")
    assert get_edges(graph) == {("007", "7"): 1}
    assert graph.nodes.rows() == [(1e-12, day, None), (2, None, None)]
    assert graph.locate(1) == "g.xlsx, sheet 'Nodes', row 7 (node '007')"
    assert get_edges(read_graph(tmp_path / "g.xlsx", sheet="old")) == {("1", "2"): 1}
    assert not caplog.records
