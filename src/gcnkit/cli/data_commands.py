"""The commands that only read data. Each docstring is the command's ``--help``."""

import shlex
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

import gcnkit
from gcnkit.cli import options
from gcnkit.cli.flags import replace_keywords_with_flags
from gcnkit.cli.summary import print_graph_summary
from gcnkit.cli.terminal import print_lines, print_notes, print_table
from gcnkit.errors import InputError
from gcnkit.options.labels import LabelOptions
lazy from gcnkit.preprocessing.columns import FeatureEncoder
lazy from gcnkit.preprocessing.labels import read_label_set

_MAX_LISTED_COLUMNS = 40


def run_inspect(
    edges: options.Edges,
    /,
    *,
    nodes: options.Nodes = None,
    features: options.Features = None,
    label: str | None = None,
    split: options.Split = None,
    json: options.Switch = False,
    reading: options.Reading = options.READING,
) -> None:
    """Show how files are read, and everything that is inferred about them. Trains nothing.

    Args:
        label: The column to learn, to see how it would be read.
        json: Print one JSON object.
    """
    if split is not None and label is None:
        raise InputError("--split divides the labels. Name their column with --label.")
    graph = gcnkit.read_graph(edges, nodes, features, **asdict(reading))
    if not json:
        print_graph_summary(graph)
    table = graph.node_table
    label_set = None if label is None else read_label_set(table, label, split, LabelOptions())
    encoder = FeatureEncoder.fit(table, supervision=label_set)
    notes = [*(label_set.notes if label_set else ()), *encoder.notes]
    columns = encoder.describe_columns()

    if json:
        summary = {
            "nodes": graph.num_nodes,
            "edges": graph.num_edges,
            "directed": graph.directed,
            "features": encoder.width,
            "columns": {name: replace_keywords_with_flags(text) for name, text in columns.items()},
            "notes": list(map(replace_keywords_with_flags, [*graph.notes, *notes])),
        }
        if label_set is not None:
            codec = label_set.codec
            summary["label"] = {
                "column": codec.column,
                "task": codec.kind,
                "classes": codec.classes,
            }
        print_lines(*dumps(summary, indent=2).split("\n"))
        return
    print_notes(notes)
    if columns:
        print_lines("", "Columns:")
        listed = list(columns.items())[:_MAX_LISTED_COLUMNS]
        print_table([(name, replace_keywords_with_flags(text)) for name, text in listed])
    if len(columns) > _MAX_LISTED_COLUMNS:
        print_lines(f"  and {len(columns) - _MAX_LISTED_COLUMNS:,} more, which --json lists")
    print_lines("", f"Features for the network: {encoder.width:,}")


def run_prepare(
    edges: options.Edges,
    /,
    *,
    out: Path,
    nodes: options.Nodes = None,
    features: options.Features = None,
    time: str | None = None,
    memory: options.Memory = None,
    overwrite: options.Switch = False,
    reading: options.Reading = options.READING,
) -> None:
    """Store a large graph in a directory that other commands take in place of its tables.

    Args:
        out: A new or empty directory for the prepared graph.
        time: A column of the edges with dates or numbers, by which links then splits them.
        overwrite: Replace the prepared graph in that directory.
    """
    keywords: dict[str, Any] = asdict(reading) | {"memory": memory, "time": time}
    graph = gcnkit.prepare(edges, nodes, features, out=out, overwrite=overwrite, **keywords)
    print_graph_summary(graph)
    example = shlex.join(["gcnkit", "inspect", str(out)])
    print_lines("", f"Wrote {out}. Give it in place of the edges, as in:", f"  {example}")
