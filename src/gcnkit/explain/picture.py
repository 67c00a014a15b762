"""An explanation as SVG: the neighbors around the node, and a bar for each cause."""

import math
import os
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl
lazy import jinja2

from gcnkit.formatting import escape_control_characters, shorten_text
from gcnkit.storage.files import write_atomic_file

POSITIVE_COLOR, NEGATIVE_COLOR = "#0072b2", "#d55e00"
_WIDTH, _HEADER_HEIGHT, _MAP_HEIGHT, _LINE_HEIGHT = 440, 48, 210, 17
_MAX_MAPPED_COUNT = 12
_MAX_BAR_LENGTH = 86
_SECTION_TITLES = {
    "neighbour": "Neighbors",
    "label": "Known labels",
    "column": "Columns",
    "word": "Words",
    "structure": "Structure",
}
type _Row = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Picture:
    """A self-contained SVG image."""

    svg: str

    def save(self, path: str | os.PathLike[str]) -> None:
        with write_atomic_file(path) as temporary:
            temporary.write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg


def draw_picture(
    causes: pl.DataFrame, node: str, edges: list[tuple[str, str]], headline: str, legend: str
) -> Picture:
    """Render the rows of an ``Explanation``. The other arguments are its attributes."""
    rows = causes.to_dicts()
    largest = max((abs(row["effect"]) for row in rows), default=0)
    for row in rows:
        row["color"] = POSITIVE_COLOR if row["effect"] > 0 else NEGATIVE_COLOR
        row["length"] = max(_MAX_BAR_LENGTH * (abs(row["effect"]) / largest), 1)
        row["caption"] = _format_caption(row)
    neighbors = [row for row in rows if row["kind"] == "neighbour"][:_MAX_MAPPED_COUNT]
    sections, y = [], _HEADER_HEIGHT + _MAP_HEIGHT * bool(neighbors)
    for kind, title in _SECTION_TITLES.items():
        if section_rows := [row for row in rows if row["kind"] == kind]:
            y += _LINE_HEIGHT + 6
            sections.append((title, y, section_rows))
            y += _LINE_HEIGHT * len(section_rows)
    svg = _load_template().render(
        width=_WIDTH,
        height=y + 12,
        line_height=_LINE_HEIGHT,
        headline=headline,
        legend=legend,
        sections=sections,
        map=_compute_map_layout(node, neighbors, edges) if neighbors else None,
    )
    return Picture(svg)


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gcnkit.explain"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": _make_printable, "shorten": _shorten_to_width}
    return environment.get_template("picture.svg")


def _compute_map_layout(
    node: str, neighbors: list[_Row], edges: list[tuple[str, str]]
) -> dict[str, Any]:
    """Place ``node`` in the center, and each of ``neighbors`` on the ring of its distance."""
    center_x, center_y = _WIDTH / 2, _HEADER_HEIGHT + _MAP_HEIGHT / 2
    max_distance = max(row["distance"] for row in neighbors)
    fractions = ((distance + 0.5) / (max_distance + 0.5) for distance in range(1, max_distance + 1))
    rings = [(fraction * 170, fraction * (_MAP_HEIGHT / 2 - 16)) for fraction in fractions]
    points = {node: (center_x, center_y)}
    for index, row in enumerate(_order_by_branch(neighbors, edges)):
        radius_x, radius_y = rings[row["distance"] - 1]
        angle = 2 * math.pi * (index + 0.3) / len(neighbors)
        x, y = center_x + radius_x * math.sin(angle), center_y - radius_y * math.cos(angle)
        points[row["name"]] = x, y
        row["radius"] = 8 + 6 * math.sqrt(abs(row["effect"] / neighbors[0]["effect"]))
    lines = [(*points[a], *points[b]) for a, b in edges if a in points and b in points]
    return {"node": node, "neighbors": neighbors, "points": points, "rings": rings, "lines": lines}


def _order_by_branch(neighbors: list[_Row], edges: list[tuple[str, str]]) -> list[_Row]:
    """Put each neighbor right after a nearer one that it is adjacent to, to reduce crossings."""
    pairs = {frozenset(edge) for edge in edges}
    order: list[_Row] = []
    for row in sorted(neighbors, key=lambda row: row["distance"]):
        adjacent = (k for k, other in enumerate(order) if {row["name"], other["name"]} in pairs)
        order.insert(next(adjacent, len(order) - 1) + 1, row)
    return order


def _format_caption(row: _Row) -> str:
    if row["kind"] == "neighbour":
        return row["name"]
    if row["kind"] == "label":
        return f"{row['name']}: {row['detail'] or 'no label'}"
    if row["own"] / row["effect"] < 0.5:
        return f"{row['name']}, nearby"
    has_value = row["kind"] == "column" and row["detail"] is not None
    return f"{row['name']} = {row['detail']}" if has_value else row["name"]


def _make_printable(text: str) -> str:
    """Escape control characters, and the two noncharacters that XML cannot represent."""
    return escape_control_characters(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")


def _shorten_to_width(text: str, width: int) -> str:
    """Shorten ``text`` to the width of ``width`` narrow characters."""
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return shorten_text(text, width * len(text) // (len(text) + wide_count or 1))
