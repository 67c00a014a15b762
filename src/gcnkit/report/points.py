"""Examples as scatter points: their markers, their tooltips and the search index."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp
lazy from scipy.sparse.csgraph import dijkstra

from gcnkit.formatting import escape_control_characters, format_count, shorten_text
from gcnkit.parsing.cells import factorize_values
from gcnkit.report import palette
from gcnkit.report.page import (
    Spec,
    abbreviate_names,
    build_tooltips,
    dump_script_json,
    escape_for_plotly,
    format_display_text,
    round_values,
)
from gcnkit.sampling.report_rows import ReportRows

# Above this many adjacency entries, only the drawn nodes' entries are read.
MAX_SCANNED_ENTRIES = 4_000_000
_MAX_INDEX_BYTES, _MAX_RELATED_BYTES, _MAX_TOOLTIP_BYTES = 2_000_000, 1_500_000, 1_000_000
_ID_WIDTH, _VALUE_WIDTH = 80, 48


@dataclass(frozen=True)
class PointSet:
    """How to display any of the examples. Each callback takes sorted rows.

    Attributes:
        get_attributes: The text columns of tooltips and search results, by title.
        get_colors: Numbers for a color scale, whose name titles it, or class names.
        is_outlined: A mask over all examples of the markers that get an outline.
        classes: The classes that get their own marker, in legend order.
    """

    ids: pl.Series
    get_attributes: Callable[[np.ndarray], dict[str, pl.Series]]
    get_colors: Callable[[np.ndarray], pl.Series] | None = None
    is_outlined: np.ndarray | None = None
    classes: tuple[str, ...] = ()

    def build_traces(self, rows: np.ndarray, positions: np.ndarray) -> list[Spec]:
        """Return scatter traces of ``rows`` at ``positions``, with the rows as ``customdata``."""
        tooltips = np.array(self.format_tooltips(rows), object)
        x, y = np.array(round_values(positions)).T
        outlined = np.zeros(len(rows), bool) if self.is_outlined is None else self.is_outlined[rows]
        size = float(np.clip(round(48 / len(rows) ** 0.3), 5, 16))
        # If many markers are outlined, thick outlines would hide their colors.
        outline_width = 0.5 if outlined.mean() > 0.2 and len(rows) > 300 else size / 8 + 0.5
        groups, in_legend, traces = self._group_points(rows), set(), []
        # Outlined markers come last, so that they are on top and the legend shows plain ones.
        for layer, width in ((~outlined, 0.0), (outlined, outline_width)):
            for group, (is_member, name, style) in enumerate(groups):
                if not len(indices := np.flatnonzero(is_member & layer)):
                    continue
                outline = {"color": palette.TEXT, "width": width}
                marker: Spec = style | {"size": size, "line": outline}
                if "colorscale" in marker:
                    marker["color"] = round_values(marker["color"][indices])
                    marker["showscale"] = group not in in_legend
                trace = {
                    "type": "scatter",
                    "mode": "markers",
                    "name": name,
                    "marker": marker,
                    "legendgroup": str(group),
                    "legendrank": group + 1 + 100 * (marker["color"] == palette.GRAY),
                    "showlegend": bool(name) and group not in in_legend,
                    "x": x[indices].tolist(),
                    "y": y[indices].tolist(),
                    "customdata": rows[indices].tolist(),
                }
                traces.append(trace | build_tooltips(tooltips[indices].tolist()))
                in_legend.add(group)
        return traces

    def format_tooltips(self, rows: np.ndarray) -> list[str]:
        """Return Plotly markup for each row. Values are cut shorter if the total is too large."""
        ids, attributes = self.ids.gather(rows).to_list(), self.get_attributes(rows)
        for width in (_VALUE_WIDTH, _VALUE_WIDTH // 3):
            lines = [[f"<b>{escape_for_plotly(example_id, width)}</b>" for example_id in ids]]
            for title, column in attributes.items():
                prefix, values = f"<br>{escape_for_plotly(title, 24)}: ", column.to_list()
                markup = {v: prefix + escape_for_plotly(v, width) for v in set(values) - {None}}
                lines.append([markup.get(value, "") for value in values])
            tooltips = list(map("".join, zip(*lines, strict=True)))
            if _measure_json(tooltips) <= _MAX_TOOLTIP_BYTES:
                break
        return tooltips

    def _group_points(self, rows: np.ndarray) -> list[tuple[np.ndarray, str, Spec]]:
        """Return each trace's mask over ``rows``, its legend entry and its marker."""
        if self.get_colors is None:
            return [(np.ones(len(rows), bool), "", {"color": palette.LIGHT_BLUE})]
        colors, gray = self.get_colors(rows), {"color": palette.GRAY}
        if colors.dtype != pl.String:
            values = colors.cast(pl.Float64).to_numpy()
            is_finite = np.isfinite(values)
            low, high = np.quantile(values[is_finite], [0.01, 0.99]) if is_finite.any() else (0, 1)
            title = {"text": escape_for_plotly(colors.name, 30), "side": "top"}
            bar: Spec = {"thickness": 10, "len": 0.6, "outlinewidth": 0, "title": title}
            bar |= {"orientation": "h", "y": 0, "yanchor": "top"}
            scale = {"color": values, "colorscale": palette.NUMBER_SCALE, "colorbar": bar}
            scale |= {"cmin": float(low), "cmax": float(high)}
            return [(~is_finite, "none", gray), (is_finite, "", scale)]
        class_index = {name: index for index, name in enumerate(self.classes)}
        codes = np.array([-2 if name is None else class_index.get(name, -1) for name in colors])
        return [
            (codes == -2, "none", gray),
            (codes == -1, "others", gray),
            *(
                (codes == index, label or " ", dict(palette.get_class_marker(index)))
                for index, label in enumerate(abbreviate_names(self.classes, 24))
            ),
        ]


class RelatedExamples(NamedTuple):
    """What a search result lists: labelled neighbors, or recommended links.

    Attributes:
        sources: The row that each entry belongs to, ascending.
        targets: The row that each entry lists.
        notes: The text that follows each target.
    """

    title: str
    sources: np.ndarray
    targets: np.ndarray
    notes: pl.Series


def build_search_index(
    points: PointSet,
    noun: str,
    rows: ReportRows,
    adjacency: sp.csr_array | None = None,
    related: RelatedExamples | None = None,
) -> Spec:
    """Return the data of the search box: for every example if that fits, else for those drawn.

    Text columns are dictionary-encoded as ``values`` and ``codes``.

    Args:
        adjacency: The undirected graph. It locates a node that is not drawn by its nearest drawn
            node.
    """
    total, drawn = len(points.ids), rows.drawn
    index = None
    if len(drawn) == total or (len(rows.indexed) == total and _can_index_all(points)):
        index = _index_rows(points, np.arange(total))
    if index and (len(drawn) == total or _measure_json(index) <= _MAX_INDEX_BYTES):
        indexed = np.arange(total)
        index["scope"] = f"Search any of the {format_count(total, noun)}, or click a point."
        index["notFound"] = f"is not the id of any {noun}."
        if len(drawn) < total and adjacency is not None and adjacency.nnz <= MAX_SCANNED_ENTRIES:
            options = {"unweighted": True, "min_only": True, "return_predecessors": True}
            nearest_drawn = dijkstra(adjacency, indices=drawn, **options)[2]
            index["nearestDrawn"] = nearest_drawn.clip(-1).tolist()
    else:
        indexed, index = drawn, _index_rows(points, drawn) | {"rows": drawn.tolist()}
        index["scope"] = f"This page holds only the {len(drawn):,} drawn {noun}s, of {total:,}."
        index["notFound"] = (
            f"is not among the {len(drawn):,} sampled {noun}s that this page holds. "
            f"The results table has all {total:,}."
        )
    if related is not None:
        for sources in (indexed, drawn):
            if encoded := _encode_related(related, points.ids, indexed, sources):
                index["related"] = encoded
                break
    return index | {"noun": noun}


def select_legend_classes(values: pl.Series, order: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return ``order`` if each of its classes can have a marker, else the most frequent values."""
    if 0 < len(order) <= palette.MAX_CLASS_COUNT:
        return order
    counts = values.alias("name").drop_nulls().value_counts()
    names = counts.sort("count", "name", descending=[True, False])["name"]
    return tuple(names.head(palette.MAX_CLASS_COUNT))


def format_numbers(values: Any, formatter: Callable[[Any], str] = "{:,}".format) -> pl.Series:
    """Apply ``formatter`` once per distinct value. NaN becomes null."""
    distinct, codes = np.unique(np.asarray(values), return_inverse=True)
    texts = [None if np.isnan(value) else formatter(value) for value in distinct.tolist()]
    return pl.Series(texts, dtype=pl.String)[codes]


def _measure_json(value: Any) -> int:
    return len(dump_script_json(value).encode())


def _can_index_all(points: PointSet) -> bool:
    """Return whether a lower bound on the size of the full index is within the limit."""
    overhead = 3 + 2 * len(points.get_attributes(np.zeros(1, np.int64)))
    return (points.ids.str.len_chars().clip(0, _ID_WIDTH) + overhead).sum() <= _MAX_INDEX_BYTES


def _index_rows(points: PointSet, rows: np.ndarray) -> Spec:
    attributes = [
        {"title": escape_control_characters(title), **_encode_column(column)}
        for title, column in points.get_attributes(rows).items()
    ]
    return {"ids": _shorten_ids(points.ids, rows), "idWidth": _ID_WIDTH, "attributes": attributes}


def _shorten_ids(ids: pl.Series, rows: np.ndarray) -> list[str]:
    return [shorten_text(example_id, _ID_WIDTH) for example_id in ids.gather(rows).to_list()]


def _encode_column(column: pl.Series) -> Spec:
    values, codes = factorize_values(column)
    texts = [value and format_display_text(value, 2 * _VALUE_WIDTH) for value in values]
    return {"values": texts, "codes": codes.tolist()}


def _encode_related(
    related: RelatedExamples, ids: pl.Series, indexed: np.ndarray, sources: np.ndarray
) -> Spec | None:
    """Encode the entries of ``sources``, or return None if they exceed the size limit.

    ``counts`` has the number of entries of each indexed row, or -1 where they are left out.
    ``targets`` are indices into the indexed ids followed by ``otherIds``.
    """
    entries = np.flatnonzero(np.isin(related.sources, sources))
    if 6 * len(entries) > _MAX_RELATED_BYTES:
        return None
    counts = np.bincount(indexed.searchsorted(related.sources[entries]), minlength=len(indexed))
    targets = related.targets[entries]
    others = np.setdiff1d(targets, indexed)
    other_indices = len(indexed) + others.searchsorted(targets)
    targets = np.where(np.isin(targets, others), other_indices, indexed.searchsorted(targets))
    encoded = {
        "title": related.title,
        "counts": np.where(np.isin(indexed, sources), counts, -1).tolist(),
        "targets": targets.tolist(),
        "otherIds": _shorten_ids(ids, others),
        **_encode_column(related.notes.gather(entries)),
    }
    return encoded if _measure_json(encoded) <= _MAX_RELATED_BYTES else None
