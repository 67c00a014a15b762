"""The options for reading a graph. ``gcnkit --help`` imports this, so it uses no heavy library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from gcnkit.errors import InputError

# The options that do not concern edges.
SINGLE_TABLE_OPTIONS = (
    *("id", "ignore", "where", "encoding", "sep", "header", "sheet"),
    *("type", "thousands", "decimal", "date_format", "saved_options"),
)
LAYOUTS = ("edge-list", "matrix", "two-mode", "adjacency-list", "triples", "edge-index")

_CHOICES = {
    "header": ("both", "edges", "nodes", "none"),
    "layout": LAYOUTS,
    "id_spaces": ("shared", "separate"),
}
_LAYOUT_ALIASES = {
    "edges": "edge-list",
    "edgelist": "edge-list",
    "adjacency-matrix": "matrix",
    "two-mode-matrix": "two-mode",
    "adjlist": "adjacency-list",
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a graph's tables. Unset options are inferred from the files.

    Attributes:
        src: The column of the edge table that holds each edge's source.
        dst: The column of the edge table that holds each edge's target.
        weight: The column of edge weights. By default, a column named weight.
        id: The column of the node table that holds the ids that the edges use.
        ignore: Columns to drop from either table. Repeat it, or separate names with commas.
        where: Keep only the rows with COLUMN=VALUE. Repeat it for more values or columns; start
            with edges: or nodes: to name the table.
        directed: Whether edges have a direction. By default they have none, unless the file
            declares it.
        layout: How the table holds the edges: edge-list, matrix, two-mode, adjacency-list,
            triples or edge-index.
        id_spaces: Whether sources and targets are numbered together (shared), or as two kinds of
            node, so that user 1 is not movie 1 (separate).
        encoding: The encoding of text files, such as cp1252 or utf-16; by default UTF-8. Start
            with edges: or nodes: for one table only.
        sep: The separator of text tables: one character, tab or space. Start with edges: or
            nodes: for one table only.
        header: Which tables start with column names: both, edges, nodes or none.
        sheet: The sheet to read from a workbook. Start with edges: or nodes: for one table only.
        type: The type of a column, as COLUMN=number, category, text or date. Repeat it for more
            columns.
        thousands: The thousands separator of ambiguous numbers such as 1.250: a point, a comma,
            space or none.
        decimal: The decimal mark of ambiguous numbers such as 1,250: a point or a comma.
        date_format: The format of ambiguous dates, in strptime codes: %d/%m/%y or %y/%m/%d.
    """

    src: str | None = None
    dst: str | None = None
    weight: str | None = None
    id: str | None = None
    ignore: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    directed: bool | None = None
    layout: str | None = None
    id_spaces: str | None = None
    encoding: tuple[str, ...] = ()
    sep: tuple[str, ...] = ()
    header: str | None = None
    sheet: tuple[str, ...] = ()
    type: tuple[str, ...] = ()
    thousands: str | None = None
    decimal: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        for name in ("ignore", "where", "encoding", "sep", "sheet", "type"):
            value = () if getattr(self, name) is None else getattr(self, name)
            if isinstance(value, Mapping):
                value = [f"{key}={item}" for key, item in value.items()]
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))

    @staticmethod
    def from_keywords(keywords: Mapping[str, Any]) -> ReadOptions:
        """Validate a reader's keywords: the fields, and ``saved_options`` from a fitted model."""
        values = dict(keywords)
        saved_options = values.pop("saved_options", None)
        names = [option.name for option in fields(ReadOptions)]
        if unknown := [name for name in values if name not in names]:
            raise InputError(f"There is no option {unknown[0]!r}. There are: {', '.join(names)}.")
        if isinstance(values.get("header"), bool):
            values["header"] = "both" if values["header"] else "none"
        if isinstance(values.get("layout"), str):
            layout = values["layout"].lower().replace("_", "-").replace(" ", "-")
            values["layout"] = _LAYOUT_ALIASES.get(layout, layout)
        for name, choices in _CHOICES.items():
            if values.get(name) not in (None, *choices):
                raise InputError(
                    f"`{name}` must be one of {', '.join(choices)}, got {keywords[name]!r}."
                )
        if not saved_options:
            return ReadOptions(**values)
        saved = ReadOptions(**{n: value for n, value in saved_options.items() if n in names})
        return _OptionsWithDefaults(
            **values, defaults=saved, digest=saved_options.get("first_lines")
        )

    @property
    def saved(self) -> ReadOptions:
        """The options of an earlier fit, which are defaults wherever they apply."""
        return ReadOptions()

    @property
    def saved_digest(self) -> str | None:
        """The digest of the first lines of the files that `saved` was used for."""
        return None

    def get_non_default_values(self) -> dict[str, Any]:
        """Return the fields that are set."""
        values = {option.name: getattr(self, option.name) for option in fields(ReadOptions)}
        return {name: value for name, value in values.items() if value not in (None, ())}

    def get_encoding(self, role: str) -> str:
        """Return the text encoding of the ``edges`` or ``nodes`` file."""
        return get_role_option(self.encoding, role) or "utf-8"


@dataclass(frozen=True, kw_only=True)
class _OptionsWithDefaults(ReadOptions):
    """A subclass, because each field of `ReadOptions` itself becomes a command-line flag."""

    defaults: ReadOptions
    digest: str | None

    @property
    def saved(self) -> ReadOptions:
        return self.defaults

    @property
    def saved_digest(self) -> str | None:
        return self.digest


@dataclass(frozen=True)
class ReadRecord:
    """How a graph was read, in JSON values.

    Attributes:
        options: The reading options that were set.
        columns: The column names of the ``edges`` and ``nodes`` tables.
        used: The column that was read for each of ``src``, ``dst``, ``weight``, ``time`` and
            ``id``, and ``id_spaces`` if the ids were qualified.
        first_lines: A digest of the files' first lines, if ``sep`` or ``header`` was set.
    """

    options: dict[str, Any]
    columns: dict[str, list[str]] = field(default_factory=lambda: {"edges": [], "nodes": []})
    used: dict[str, str | None] = field(default_factory=dict)
    first_lines: str | None = None

    @classmethod
    def from_options(cls, options: ReadOptions) -> Self:
        return cls(options.get_non_default_values())


def split_role(value: str) -> tuple[str | None, str]:
    """Split the prefix ``edges:`` or ``nodes:`` from an option value."""
    role, colon, rest = value.partition(":")
    return (role, rest) if colon and role in ("edges", "nodes") else (None, value)


def get_role_option(values: Sequence[str], role: str) -> str | None:
    """Return the value with the prefix of ``role``, or else the value without a prefix."""
    by_role = dict(map(split_role, values))
    return by_role.get(role, by_role.get(None))
