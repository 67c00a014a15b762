"""GraphML, GEXF, GML and Pajek files.

Each parser lists the edges as the file has them, so that duplicates and directions are merged by
the same rule as in a table. NetworkX's readers merge or reject them first, and misread GML's
``1e-05``.
"""

import html
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import polars as pl

from gcnkit.errors import InputError
from gcnkit.io.reading.files import InputFile
from gcnkit.io.reading.matrices import check_graph_size
from gcnkit.io.reading.parsed_graph import EdgeRecord, ParsedGraph, convert_records
from gcnkit.io.reading.source_table import SourceTable, make_serial_ids
from gcnkit.options.reading import ReadOptions

_GML_TOKEN = re.compile(r'#.*|("[^"]*"|[\[\]"]|[^\s\[\]"]+)')
_PAJEK_TOKEN = re.compile(r'"([^"]*)"|(\S+)')
_PAJEK_COLUMN_SECTIONS = ("*partition", "*vector")
_PAJEK_OTHER_SECTIONS = ("*permutation", "*cluster", "*hierarchy")


def read_graphml(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> ParsedGraph:
    root, graph = _parse_xml_graph(file, options.get_encoding(role))

    def iterate_elements(tag: str) -> Iterator[tuple[Element, dict[str, Any]]]:
        keys = [key for key in root.findall("{*}key") if key.get("for", "all") in (tag, "all")]
        parse_attributes = _make_attribute_parser(keys, "attr.name", "attr.type")
        for element in graph.iterfind(f".//{{*}}{tag}"):
            values = [(data.get("key"), data.text) for data in element.findall("{*}data")]
            yield element, parse_attributes(values)

    nodes, name_column = [], None
    for node, data in iterate_elements("node"):
        labels = node.iterfind("{*}data//{*}NodeLabel")  # yEd
        if label := next(filter(None, ((each.text or "").strip() for each in labels)), None):
            data, name_column = {"label": label} | data, "label"
        nodes.append((node.get("id"), data))
    default, edges = str(graph.get("edgedefault") == "directed"), []
    for edge, data in iterate_elements("edge"):
        is_directed = edge.get("directed", default).lower() in ("true", "1")
        edges.append((edge.get("source"), edge.get("target"), data, is_directed))
    return convert_records(nodes, edges, file.name, notes, name_column)


def read_gexf(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> ParsedGraph:
    _, graph = _parse_xml_graph(file, options.get_encoding(role))

    def iterate_elements(tag: str) -> Iterator[tuple[Element, dict[str, Any]]]:
        declarations = graph.findall(f"{{*}}attributes[@class='{tag}']/{{*}}attribute")
        parse_attributes = _make_attribute_parser(declarations, "title", "type")
        for element in graph.iterfind(f".//{{*}}{tag}"):
            keys = ("label", "weight", "kind", *(("start", "timestamp") if tag == "edge" else ()))
            data = {key: element.get(key) for key in keys if element.get(key)}
            if data.get("label") == element.get("id"):  # Writers repeat the id if there is none.
                data.pop("label", None)
            values = element.findall("{*}attvalues/{*}attvalue")
            pairs = [(value.get("for", value.get("id")), value.get("value")) for value in values]
            yield element, data | parse_attributes(pairs)

    default = graph.get("defaultedgetype", "undirected")
    edges = [
        (edge.get("source"), edge.get("target"), data, edge.get("type", default) == "directed")
        for edge, data in iterate_elements("edge")
    ]
    nodes = [(node.get("id"), data) for node, data in iterate_elements("node")]
    return convert_records(nodes, edges, file.name, notes)


def _parse_xml_graph(file: InputFile, encoding: str) -> tuple[Element, Element]:
    """Return the root and its one graph. An ``encoding`` overrides the one that XML declares."""
    data = file.read_bytes() if encoding == "utf-8" else file.read_utf8(encoding).decode()
    root = ElementTree.fromstring(data.lstrip())
    graph = _get_only_graph(root.findall("{*}graph"), file)
    if root.find(".//{*}hyperedge") is not None:
        raise InputError(f"{file.name} has hyperedges. Export it with pairs of nodes as edges.")
    return root, graph


def _get_only_graph[Item](graphs: list[Item], file: InputFile) -> Item:
    if len(graphs) != 1:
        raise InputError(f"{file.name} should hold one graph, and holds {len(graphs)}.")
    return graphs[0]


def _make_attribute_parser(
    declarations: list[Element], name_key: str, type_key: str
) -> Callable[[list[tuple[str | None, str | None]]], dict[str, Any]]:
    """Return a function from an element's (key, text) pairs to its attributes, with defaults."""
    schema = {
        d.get("id"): (d.get(name_key) or d.attrib["id"], d.get(type_key)) for d in declarations
    }
    defaults = [(each.get("id"), each.findtext("{*}default")) for each in declarations]

    def parse_attributes(values: list[tuple[str | None, str | None]]) -> dict[str, Any]:
        attributes = {}
        for key, text in (*defaults, *values):
            name, value_type = schema.get(key, (str(key), None))
            if text := (text or "").strip():
                attributes[name] = _parse_xml_value(text, value_type)
        return attributes

    return parse_attributes


def _parse_xml_value(text: str, value_type: str | None) -> Any:
    """Convert ``text`` to its declared type. A value that does not have that type stays text."""
    with suppress(ValueError):
        if value_type in ("int", "integer", "long"):
            return int(text)
        if value_type in ("float", "double"):
            return float(text)
    if value_type == "boolean":
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    return text


def read_gml(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> ParsedGraph:
    document = _parse_gml(file.read_utf8(options.get_encoding(role)).decode())
    graph = _get_only_graph(document.get("graph", []), file)
    is_directed = graph.get("directed") == [1]

    def iterate_records(key: str) -> Iterator[dict[str, Any]]:
        for record in graph.get(key, []):  # Nested records describe the drawing.
            yield {
                name: values[0]
                if len(values) == 1
                else [v for v in values if v != "_networkx_list_start"]
                for name, values in record.items()
                if not isinstance(values[0], dict)
            }

    nodes = [(data.pop("id"), data) for data in iterate_records("node")]
    edges = [(d.pop("source"), d.pop("target"), d, is_directed) for d in iterate_records("edge")]
    return convert_records(nodes, edges, file.name, notes, "label")


def _parse_gml(text: str) -> dict[str, list[Any]]:
    """Return the values of each key. A bracketed value is a dict of the same form."""
    stack: list[dict[str, list[Any]]] = [{}]
    tokens = filter(None, _GML_TOKEN.findall(text))
    for key in tokens:
        if key == "]" and len(stack) > 1:
            stack.pop()
            continue
        token = next(tokens, "]")
        if not re.fullmatch(r"[^\W\d][\w.-]*", key) or token in ']"':
            raise ValueError(f"expected a key and a value, found {key[:40]!r}")
        value: Any = {} if token == "[" else _parse_gml_scalar(token)
        stack[-1].setdefault(key, []).append(value)
        if token == "[":
            stack.append(value)
    if len(stack) > 1:
        raise ValueError("a bracket is not closed")
    return stack[0]


def _parse_gml_scalar(token: str) -> Any:
    if token.startswith('"'):
        return re.sub(r"&#?\w+;", lambda match: html.unescape(match[0]), token[1:-1])
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(token)
    return token


def read_pajek(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> ParsedGraph:
    """Read the first network of a file. Partitions and vectors of its size become node columns."""
    nodes: dict[str, dict[str, Any]] = {}
    edges: list[EdgeRecord] = []
    columns: list[tuple[str, list[str]]] = []
    section, network_count, matrix_row, first_mode_size = "", 0, 0, 0
    text = file.read_utf8(options.get_encoding(role)).decode()
    for line_number, line in enumerate(text.split("\n"), 1):
        cells = [quoted or bare for quoted, bare in _PAJEK_TOKEN.findall(line)]
        if not cells or cells[0].startswith("%"):
            continue
        if (keyword := cells[0].lower()).startswith("*"):
            if keyword in _PAJEK_COLUMN_SECTIONS:
                section = "values"
                title = re.sub(r"\.(clu|vec)$", "", " ".join(cells[1:]))
                columns.append((title or keyword[1:], []))
            elif keyword in _PAJEK_OTHER_SECTIONS:
                section = "skipped"
            elif keyword == "*network":
                network_count += 1
                section = "skipped" if nodes else ""
            elif section not in ("values", "skipped"):
                section, matrix_row = keyword, 0
                if keyword == "*vertices" and not nodes:
                    check_graph_size(int(cells[1]), 0, file.name, node_bytes=500)
                    nodes = {str(index + 1): {} for index in range(int(cells[1]))}
                    first_mode_size = int(cells[2]) if cells[2:] and cells[2].isdecimal() else 0
        elif section == "values":
            columns[-1][1].extend(cells)
        elif section == "*vertices" and cells[0] in nodes:
            nodes[cells[0]] = {"label": cells[1]} if len(cells) > 1 else {}
        elif section in ("*edges", "*arcs") and len(cells) > 1:
            weight = {"weight": cells[2]} if cells[2:] and not cells[2].isalpha() else {}
            edges.append((cells[0], cells[1], weight, section == "*arcs"))
        elif section in ("*edgeslist", "*arcslist"):
            edges += [(cells[0], other, {}, section == "*arcslist") for other in cells[1:]]
        elif section == "*matrix":  # A two-mode matrix has a column for each vertex of the second.
            matrix_row += 1
            entries = enumerate(cells, first_mode_size + 1)
            edges += [
                (str(matrix_row), str(column), {"weight": value}, not first_mode_size)
                for column, value in entries
                if float(value)
            ]
        elif section != "skipped":
            raise InputError(
                f"{file.name}, line {line_number}: {line[:60]!r} is not a vertex or edge."
            )
    if network_count > 1:
        notes.append(f"Read the first of the {network_count} networks in {file.name}.")
    for name, values in columns:
        if len(values) != len(nodes):
            notes.append(f"Did not use {name!r} of {file.name}: its size is not the network's.")
            continue
        name = f"{name}_2" if any(name in data for data in nodes.values()) else name
        for data, value in zip(nodes.values(), values, strict=True):
            data[name] = value
    return convert_records(list(nodes.items()), edges, file.name, notes, "label")


def read_pajek_column(
    file: InputFile, role: str, options: ReadOptions, notes: list[str]
) -> SourceTable:
    """Read a ``.clu`` or ``.vec`` file as a node table, with the column named after the file."""
    text = file.read_utf8(options.get_encoding(role)).decode()
    values = re.sub(r"(?m)^\s*[*%].*", "", text).split()
    name = file.name.rpartition("/")[2].partition(".")[0]
    frame = pl.DataFrame([make_serial_ids(len(values), 1), pl.Series(name, values, pl.String)])
    return SourceTable.from_frame(frame, file.name, "vertex")
