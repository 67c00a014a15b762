"""JSON tables, and the JSON graph dialects of NetworkX, D3, Cytoscape, vis.js and graphology."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.io.reading.column_names import find_endpoint_pairs, find_id_columns
from gcnkit.io.reading.files import InputFile
from gcnkit.io.reading.frames import convert_frame
from gcnkit.io.reading.parsed_graph import EdgeRecord, ParsedGraph, convert_records
from gcnkit.io.reading.source_table import SourceTable
from gcnkit.options.reading import ReadOptions
from gcnkit.storage import limits

MAX_JSON_DEPTH = 32
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_EDGE_LIST_KEYS = ("links", "edges", "relationships")
_NODE_ID_KEYS = ("id", "key", "name", "label")
_ATTRIBUTE_KEYS = ("data", "attributes", "metadata", "properties")


def load_json(file: InputFile, encoding: str) -> Any:
    """Return the value in ``file``, or the list of its values if it has one on each line."""
    data = _read_checked_text(file, encoding)
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        return [json.loads(line) for line in data.split(b"\n") if line.strip()]


def read_json_lines(
    file: InputFile, role: str, options: ReadOptions, notes: list[str]
) -> SourceTable:
    data = _read_checked_text(file, options.get_encoding(role))
    frame = pl.read_ndjson(data, infer_schema_length=None)
    return SourceTable.from_frame(frame, file.name, "record")


def read_json(
    file: InputFile, role: str, options: ReadOptions, notes: list[str]
) -> SourceTable | ParsedGraph:
    """Read a graph in one of the common dialects, or a table of records, rows or columns."""
    document = load_json(file, options.get_encoding(role))
    if isinstance(document, dict):  # JSON Graph Format and Cytoscape wrap the graph.
        if isinstance(document.get("graphs"), list) and len(document["graphs"]) == 1:
            document = document["graphs"][0]
        for key in ("graph", "elements"):
            inner = document.get(key)
            if isinstance(inner, list | dict) and not {"nodes", *_EDGE_LIST_KEYS} & set(document):
                document = inner
                break
    if isinstance(document, list) and document and all(map(_is_cytoscape_element, document)):
        nodes = [element for element in document if "source" not in element["data"]]
        document = {"nodes": nodes, "edges": [e for e in document if "source" in e["data"]]}
    if isinstance(document, dict):
        has_edge_list = any(isinstance(document.get(key), list) for key in _EDGE_LIST_KEYS)
        if has_edge_list or "adjacency" in document:
            return _parse_node_link(document, file.name, notes)
        keys, values = list(document), list(document.values())
        find_key_columns = find_endpoint_pairs if role == "edges" else find_id_columns
        if {"columns", "data"} <= document.keys():  # pandas, with orient="split"
            names = document["columns"]
            document = [dict(zip(names, row, strict=True)) for row in document["data"]]
        elif find_key_columns(keys) or options.src in document:
            columns = [list(v.values()) if isinstance(v, dict) else v for v in values]
            document = dict(zip(keys, columns, strict=True))
        elif role == "edges":
            return _parse_adjacency_dict(document, file.name, options, notes)
        elif all(isinstance(value, dict) for value in values):
            document = [{"id": key} | value for key, value in document.items()]
        elif not any(isinstance(value, list) for value in values):
            document = {"id": keys, "label": values}
        else:
            raise InputError(f"{file.name} is no table. Pass lists of indices with `features`.")
    if not isinstance(document, list | dict):
        raise InputError(f"{file.name} holds a single JSON value, and no graph or table.")
    table = convert_frame(document, file.name)
    numbered = SourceTable.from_frame(table.frame, file.name, "record")
    return replace(numbered, has_header=table.has_header)


def _read_checked_text(file: InputFile, encoding: str) -> bytes:
    """Return the text, if it is nested at most `MAX_JSON_DEPTH` deep. polars aborts otherwise."""
    data = file.read_utf8(encoding)
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~is_quote & ~np.logical_xor.accumulate(is_quote)]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    depth = int(steps.cumsum(dtype=np.int32).max(initial=0))
    limits.check_count(depth, MAX_JSON_DEPTH, "levels of nesting", file.name)
    return data


def _is_cytoscape_element(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("data"), dict) and "source" not in item


def _flatten_record(record: dict[str, Any]) -> dict[str, Any]:
    """Merge a record's nested attributes into it, and drop Cytoscape's display state."""
    if _is_cytoscape_element(record) and not record.keys() & {*_NODE_ID_KEYS, "from"}:
        return dict(record["data"])
    nested = [record.pop(key) for key in _ATTRIBUTE_KEYS if isinstance(record.get(key), dict)]
    return {key: value for each in (*nested, record) for key, value in each.items()}


def _parse_node_link(document: dict[str, Any], source: str, notes: list[str]) -> ParsedGraph:
    items = document.get("nodes", document.get("vertices", []))
    if isinstance(items, dict):
        items = [{"id": key} | (v if isinstance(v, dict) else {}) for key, v in items.items()]
    nodes = [_flatten_record(item) if isinstance(item, dict) else {"id": item} for item in items]
    graph_options = document["options"] if isinstance(document.get("options"), dict) else {}
    is_directed = document.get("directed") is True or graph_options.get("type") == "directed"
    if "adjacency" in document:  # networkx.adjacency_data
        rows = zip(nodes, document["adjacency"], strict=True)
        links = [{"source": n["id"], "target": e.pop("id")} | e for n, row in rows for e in row]
    else:
        links = next(document[k] for k in _EDGE_LIST_KEYS if isinstance(document.get(k), list))
        names = ("source", "target", "weight")
        links = [
            _flatten_record(link)
            if isinstance(link, dict)
            else dict(zip(names, link, strict=False))
            for link in links
        ]
    pairs = find_endpoint_pairs(list(links[0])) if links else []
    endpoint_keys = pairs[0] if pairs else ("source", "target")
    endpoints = [link.pop(key) for link in links for key in endpoint_keys]

    id_key, endpoints = _resolve_endpoints(nodes, endpoints, source)
    records = [(row if id_key is None else n.pop(id_key), n) for row, n in enumerate(nodes)]
    edges: list[EdgeRecord] = [
        (a, b, link, link.pop("directed", is_directed) is True and not link.pop("undirected", 0))
        for a, b, link in zip(endpoints[::2], endpoints[1::2], links, strict=True)
    ]
    return convert_records(records, edges, source, notes, "name" if id_key is None else None)


def _resolve_endpoints(
    nodes: list[dict[str, Any]], endpoints: list[Any], source: str
) -> tuple[str | None, list[Any]]:
    """Return the node attribute that is the id (None for the position), and endpoints as ids."""
    keys = list(dict.fromkeys([*_NODE_ID_KEYS, *(nodes[0] if nodes else ())]))
    keys = [key for key in keys if nodes and all(key in node for node in nodes)]
    # D3 replaces each endpoint by its node object.
    object_key = next((key for key in keys if key in (*_NODE_ID_KEYS, "index")), "id")
    endpoints = [each[object_key] if isinstance(each, dict) else each for each in endpoints]
    distinct = set(map(str, endpoints))
    coverage = {key: len(distinct & {str(node[key]) for node in nodes}) for key in keys}
    complete = [key for key in keys if coverage[key] == len(distinct)]
    if complete and complete[0] in _NODE_ID_KEYS[:3]:
        return complete[0], endpoints
    if nodes and all(type(each) is int and 0 <= each < len(nodes) for each in endpoints):
        if "id" in keys:
            return "id", [nodes[each]["id"] for each in endpoints]
        return None, endpoints
    best_key = max(keys, key=coverage.__getitem__, default=None)
    if nodes and not coverage.get(best_key or ""):
        raise InputError(
            f"The edges of {source} refer to nodes such as {endpoints[0]!r}, which no attribute "
            'of its nodes holds. Give each node that value as its "id".'
        )
    return best_key, endpoints


def _parse_adjacency_dict(
    document: dict[str, Any], source: str, options: ReadOptions, notes: list[str]
) -> ParsedGraph:
    """Read ``{node: [neighbor, ...]}``, or ``{node: {neighbor: weight or attributes}}``."""
    edges: list[EdgeRecord] = []
    is_valid = all(isinstance(neighbors, list | dict) for neighbors in document.values())
    for node, neighbors in document.items() if is_valid else ():
        if isinstance(neighbors, list):
            edges += [(node, neighbor, {}, False) for neighbor in neighbors]
        else:
            for other, data in neighbors.items():
                attributes = data if isinstance(data, dict) else {"weight": data}
                edges.append((node, other, attributes, False))
    if not is_valid or not all(isinstance(edge[1], str | int) for edge in edges):
        raise InputError(
            f'{source} is no known JSON graph. Expected "nodes" with "links" or "edges", a list of '
            "edge records, or a list of neighbors for each node."
        )
    # Lists of feature indices have the same form.
    unlisted = [edge[1] for edge in edges if str(edge[1]) not in document]
    is_stated = "adjacency-list" in (options.layout, options.saved.layout)
    if not is_stated and (any(isinstance(n, int) for n in unlisted) or len(unlisted) == len(edges)):
        raise InputError(
            f"The lists in {source} hold values that are not among its keys. Pass "
            '`layout="adjacency-list"` if they are neighbors, or pass indices as `features`.'
        )
    return convert_records([(node, {}) for node in document], edges, source, notes)
