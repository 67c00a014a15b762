"""The reading options of a fit: what a model saves, and how they apply to later input."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gcnkit.errors import InputError
from gcnkit.io.reading.files import InputFile
from gcnkit.io.reading.source_table import SourceTable
from gcnkit.options.reading import ReadOptions, ReadRecord, split_role
from gcnkit.parsing.names import match_columns, normalize_name

_COLUMN_OPTIONS = ("src", "dst", "weight", "id")
# These describe one file. Forced on a file of another dialect, they would misread it.
_DIALECT_OPTIONS = ("sep", "header")

type ColumnsByRole = Mapping[str, Sequence[str]]


def get_saved_options(record: ReadRecord | None, *, directed: bool) -> dict[str, Any]:
    """Return the JSON values that a model stores about how its training graph was read.

    The encoding is not stored: text is UTF-8 unless an option says otherwise.
    """
    record = record or ReadRecord({})
    saved = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in record.options.items()
        if name not in ("encoding", "type") and value != ("",)
    }
    saved["directed"] = directed
    if time_column := record.used.get("time"):  # Later it must not be inferred to hold weights.
        saved["ignore"] = [*saved.get("ignore", ()), f"edges:{time_column}"]
    if record.used.get("id_spaces"):
        saved["id_spaces"] = "separate"
    if record.first_lines:
        saved["first_lines"] = record.first_lines
    return saved


def check_saved_options(record: ReadRecord | None, saved_options: Mapping[str, Any]) -> None:
    """Raise `InputError` if a graph was read without a saved option that applies to its source.

    An option that the caller set for this graph overrides the saved one.
    """
    if record is None or not record.used:
        return
    options = ReadOptions.from_keywords(record.options | {"saved_options": saved_options})
    applicable = _select_column_options(options, record.columns)
    omitted = {
        name: applicable[name]
        for name in _COLUMN_OPTIONS
        if name in applicable and not match_columns([record.used.get(name) or ""], applicable[name])
    }
    if "where" in applicable:
        omitted["where"] = applicable["where"]
    weight = {"edges": [record.used.get("weight") or ""]}
    if ignored := [name for name in applicable.get("ignore", ()) if _has_column(weight, name)]:
        omitted["ignore"] = ignored
    id_spaces = options.saved.id_spaces
    if not options.id_spaces and id_spaces not in (None, record.used.get("id_spaces", "shared")):
        omitted["id_spaces"] = id_spaces
    if omitted:
        raise InputError(
            f"The training graph was read with {_format_options(omitted)}, and this graph was not. "
            "Pass the same to read_graph, or pass saved_options=model.reading_."
        )


def build_read_record(options: ReadOptions, sources: Iterable[Any]) -> ReadRecord:
    """Return the options to save, with a digest of ``sources`` if a dialect option was set."""
    digest = _hash_first_lines(sources) if options.sep or options.header else None
    return ReadRecord(options.get_non_default_values(), first_lines=digest)


def resolve_direction(options: ReadOptions, is_declared: bool, notes: list[str]) -> bool:
    """Return ``options.directed`` if it is set, and otherwise what the input declares."""
    if options.directed is not None:
        return bool(options.directed)
    if is_declared:
        notes.append("The edges are declared to be directed; `directed=False` overrides that.")
    return is_declared


def get_direction(options: ReadOptions) -> bool | None:
    """Return ``options.directed``, or else the saved value."""
    return options.saved.directed if options.directed is None else options.directed


def resolve_dialect_options(options: ReadOptions, sources: Iterable[Any]) -> ReadOptions:
    """Apply the saved ``sep`` and ``header`` if ``sources`` start as the training files did.

    Otherwise the table readers use them only where inference is inconclusive.
    """
    if options.saved_digest is None or options.saved_digest != _hash_first_lines(sources):
        return options
    unset = [name for name in _DIALECT_OPTIONS if not getattr(options, name)]
    return replace(options, **{name: getattr(options.saved, name) for name in unset})


def resolve_saved_options(
    options: ReadOptions, tables: Mapping[str, SourceTable], notes: list[str]
) -> ReadOptions:
    """Merge ``options.saved`` into ``options``, as far as ``tables`` have the named columns.

    A given option replaces the saved one, except that ``ignore`` adds to it.
    """
    given, saved = options.get_non_default_values(), options.saved.get_non_default_values()
    conditions = tuple(filter(None, options.where))  # An empty one only overrides the saved ones.
    if not saved:
        return replace(options, where=conditions)
    columns = {role: table.columns for role, table in tables.items()}
    applied = _select_column_options(options, columns)
    for name in ("directed", "id_spaces", "thousands", "decimal", "date_format"):
        if name in saved and name not in given:
            applied[name] = saved[name]

    dialect = {name: saved[name] for name in _DIALECT_OPTIONS if name in saved}
    reported = applied | {name: v for name, v in dialect.items() if given.get(name) == v}
    if reported := {name: v for name, v in reported.items() if v not in (False, "shared")}:
        notes.append(f"Read as at the fit, with {_format_options(reported)}.")
    unapplied = saved.keys() - applied.keys() - given.keys()
    if absent := {name: saved[name] for name in (*_COLUMN_OPTIONS, "where") if name in unapplied}:
        notes.append(f"These options of the fit do not apply here: {_format_options(absent)}.")
    applied["ignore"] = (*applied.get("ignore", ()), *options.ignore)
    given["where"] = conditions
    return ReadOptions(**given | applied)


def _hash_first_lines(sources: Iterable[Any]) -> str:
    """Return a digest of the first line of each regular file among ``sources``."""
    digest = hashlib.sha256()
    for path in dict.fromkeys(file.path for file in sources if isinstance(file, InputFile)):
        if path.is_file():
            with path.open("rb") as stream:
                digest.update(stream.readline(4096))
    return digest.hexdigest()


def _format_options(options: Mapping[str, Any]) -> str:
    """Format options as Python keywords in backticks."""
    values = {name: list(v) if isinstance(v, tuple) else v for name, v in options.items()}
    return " ".join(f"`{name}={value!r}`" for name, value in values.items())


def _select_column_options(options: ReadOptions, columns: ColumnsByRole) -> dict[str, Any]:
    """Return the saved options whose columns exist and that no given option overrides."""
    saved = options.saved
    given_columns = {normalize_name(getattr(options, name) or "") for name in _COLUMN_OPTIONS}
    given_ignored = [split_role(name)[1] for name in _split_names(options.ignore, columns)]

    def is_available(role: str, name: str) -> bool:
        is_taken = normalize_name(name) in given_columns
        is_ignored = match_columns(given_ignored, name)
        return _has_column(columns, f"{role}:{name}") and not is_taken and not is_ignored

    selected: dict[str, Any] = {
        name: column
        for name in _COLUMN_OPTIONS
        if (column := getattr(saved, name)) and not getattr(options, name)
        if is_available("nodes" if name == "id" else "edges", column)
    }
    if any(name and not _has_column(columns, f"edges:{name}") for name in (saved.src, saved.dst)):
        selected = {name: value for name, value in selected.items() if name not in ("src", "dst")}
    # A filter whose column exists applies even if it matches no row.
    conditions = [c for c in saved.where if _has_column(columns, c.partition("=")[0].strip())]
    if conditions and not options.where:
        selected["where"] = conditions
    if ignored := [
        name
        for name in _split_names(saved.ignore, columns)
        if _has_column(columns, name) and normalize_name(split_role(name)[1]) not in given_columns
    ]:
        selected["ignore"] = ignored
    return selected


def _split_names(values: Sequence[str], columns: ColumnsByRole) -> list[str]:
    """Split the values of ``ignore`` at commas, unless a column has the whole value as its name."""
    return [
        name.strip()
        for value in values
        for name in ([value] if _has_column(columns, value) else value.split(","))
    ]


def _has_column(columns: ColumnsByRole, name: str) -> bool:
    role, name = split_role(name)
    return any(match_columns(columns[key], name) for key in columns if key.startswith(role or ""))
