"""The report and its components. All text is plain, except inside a Plotly specification."""

import html
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
lazy import jinja2
lazy import plotly.graph_objects as go
lazy from plotly.offline import get_plotlyjs

from gcnkit.formatting import escape_control_characters, shorten_text
from gcnkit.report import palette
from gcnkit.storage.files import write_atomic_file

type Spec = dict[str, Any]

MAX_TABLE_ROWS = 10
# Plotly interprets tags, entities, %{…} in templates, and $…$ where a notebook has MathJax.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "%": "&#37;"})
_AXIS_STYLE = {
    "automargin": True,
    "fixedrange": True,
    "gridcolor": palette.GRID,
    "linecolor": palette.GRAY,
    "zeroline": False,
    "title": {"standoff": 8},
}
_FIGURE_STYLE = {
    "font": {"family": palette.FONT, "size": 12, "color": palette.MUTED},
    "paper_bgcolor": palette.SURFACE,
    "plot_bgcolor": palette.SURFACE,
    "margin": {"l": 8, "r": 12, "t": 12, "b": 8},
    "hovermode": "closest",
    "hoverlabel": {
        "bgcolor": palette.SURFACE,
        "bordercolor": palette.GRAY,
        "align": "left",
        "font": {"family": palette.FONT, "color": palette.TEXT},
    },
    "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "maxheight": 0.25},
    "xaxis": _AXIS_STYLE,
    "yaxis": _AXIS_STYLE,
}


@dataclass(frozen=True)
class Figure:
    """Plotly traces and layout as plain values, which avoids Plotly's import and validation.

    Attributes:
        name: Its key in ``Report.figures`` and in the task's template, and its element id.
        height: In pixels.
        is_wide: Whether it spans both columns of the page.
    """

    name: str
    title: str
    caption: str
    data: list[Spec]
    layout: Spec
    height: int = 320
    is_wide: bool = False
    frames: list[Spec] = field(default_factory=list)

    @property
    def spec(self) -> Spec:
        layout = {"template": {"layout": _FIGURE_STYLE}, **self.layout}
        return {"data": self.data, "layout": layout, "frames": self.frames}

    def to_plotly(self) -> go.Figure:
        return go.Figure(self.spec).update_layout(height=self.height)


@dataclass(frozen=True)
class Table:
    """``columns`` maps headings to cells. The last ``numeric_count`` columns are right-aligned."""

    name: str
    title: str
    caption: str
    columns: dict[str, list[str]]
    numeric_count: int = 0
    is_wide: bool = False


@dataclass(frozen=True)
class TextBlock:
    """A list of sentences, or a code block."""

    name: str
    title: str
    caption: str = ""
    lines: tuple[str, ...] = ()
    code: str = ""
    is_wide: bool = False


type Component = Figure | Table | TextBlock


@dataclass(frozen=True)
class Headline:
    """The top of the page: the ``value`` of the primary ``metric``, and its interpretation."""

    metric: str
    value: str
    detail: str
    verdict: str = ""
    remarks: tuple[str, ...] = ()
    figure: Figure | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The page about a fit. A notebook displays it when it is a cell's last value.

    Attributes:
        task: Selects ``templates/<task>.html``, which arranges the components in sections.
        search_index: The data of the search box, from ``build_search_index``.
        explain_command: The shell command that explains a node, without ``--node``.
    """

    task: str
    title: str
    subtitle: str
    headline: Headline
    components: list[Component]
    search_index: Spec | None = None
    explain_command: str | None = None

    @cached_property
    def figures(self) -> dict[str, go.Figure]:
        """The page's figures by name, as Plotly figures to show, change or export."""
        return {figure.name: figure.to_plotly() for figure in self._list_figures()}

    def to_html(self) -> str:
        """Return the page, with its scripts and styles inline."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("gcnkit.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["display"] = format_display_text
        figures = {figure.name: figure.spec for figure in self._list_figures()}
        data = {"figures": figures, "index": self.search_index, "darkColors": palette.DARK_COLORS}
        return environment.get_template(f"{self.task}.html").render(
            report=self,
            components={component.name: component for component in self.components},
            palette=palette,
            data=dump_script_json(data),
            plotly=get_plotlyjs() if figures else "",
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one file, which opens offline."""
        content = self.to_html().encode("utf-8", "backslashreplace")
        with write_atomic_file(path) as temporary:
            temporary.write_bytes(content)

    def _list_figures(self) -> list[Figure]:
        candidates = [self.headline.figure, *self.components]
        return [component for component in candidates if isinstance(component, Figure)]

    def __repr__(self) -> str:
        names = ", ".join(figure.name for figure in self._list_figures()) or "none"
        score = f"{self.headline.metric}: {self.headline.value}"
        return f"Report({self.title}. {score}. Figures: {names})"

    def _repr_html_(self) -> str:
        """Wrap the page in a frame, which isolates its styles and scripts from the notebook's."""
        return (
            f'<iframe title="gcnkit report" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:800px;border:0" srcdoc="{html.escape(self.to_html())}">'
            "</iframe>"
        )


def round_values(values: Any) -> list[Any]:
    """Return nested lists for JSON, rounded to four significant digits of the range."""
    values = np.asarray(values, np.float64)
    value_range = float(np.ptp(values)) if values.size else 0
    if not value_range:
        return values.tolist()
    return values.round(3 - int(np.floor(np.log10(value_range)))).tolist()


def build_axis(title: str, **attributes: Any) -> Spec:
    return {"title": {"text": title}, **attributes}


def build_ticks(labels: list[str]) -> Spec:
    """Put ``labels`` at 0, 1, 2 and so on. A categorical axis would merge equal labels."""
    return {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False}


def build_tooltips(texts: list[Any]) -> Spec:
    return {"hovertext": texts, "hoverinfo": "text"}


def capitalize_first(text: str) -> str:
    """Unlike ``str.capitalize``, keep the case of all other characters."""
    return text[:1].upper() + text[1:]


def format_display_text(text: str, width: int = 1000) -> str:
    """Return ``text`` with control characters escaped, in at most ``width`` characters."""
    return shorten_text(escape_control_characters(text), width)


def escape_for_plotly(text: str, width: int = 48) -> str:
    """Return markup that Plotly displays literally, in a name, tick, title or tooltip.

    >>> escape_for_plotly("<b>R&D")
    '&lt;b&gt;R&amp;D'
    """
    return format_display_text(text, width).translate(_ENTITIES)


def abbreviate_names(names: Sequence[str], width: int) -> list[str]:
    """Shorten distinct ``names`` to distinct Plotly labels of about ``width`` characters.

    Names whose short forms collide are shown from the word where they start to differ. If that
    is not enough, they are numbered.

    >>> abbreviate_names(["Computer vision learning", "Computer graph learning", "Art"], 14)
    ['…vision learn…', '…graph learni…', 'Art']
    """
    names = list(map(escape_control_characters, names))
    labels = [shorten_text(name, width) for name in names]
    for label in [label for label, count in Counter(labels).items() if count > 1]:
        indices = [index for index, other in enumerate(labels) if other == label]
        columns = zip(*(names[index] for index in indices), strict=False)
        prefix = "".join(x[0] for x in takewhile(lambda column: len(set(column)) == 1, columns))
        start = max(prefix.rfind(" ") + 1, len(prefix) - width // 3)
        for index in indices:
            tail = "…" * (start > 0) + names[index][start:]
            labels[index] = tail if len(tail) <= width else f"{tail[: width - 1]}…"
    counts = Counter(labels)
    return [
        (f"{label} #{number}" if counts[label] > 1 else label).translate(_ENTITIES)
        for number, label in enumerate(labels, 1)
    ]


def dump_script_json(value: Any) -> str:
    """Return compact JSON that cannot close the ``<script>`` element that holds it."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c")
