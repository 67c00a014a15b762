"""Matching of column names that ignores letter case, spaces and type suffixes."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from gcnkit.errors import InputError
from gcnkit.formatting import format_names

# The type that Neo4j and Neptune exports append to a column name.
_TYPE_SUFFIX = re.compile(
    r":(string|int|long|short|byte|float|double|bool|boolean|date|datetime)(\[\])?$", re.IGNORECASE
)


def normalize_name(name: str) -> str:
    """Return `name` in lowercase and without whitespace."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def strip_type_suffix(name: str) -> str:
    return _TYPE_SUFFIX.sub("", name)


def to_snake_case(name: str) -> str:
    """Convert a name such as ``userID:int`` to ``user_id``."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", strip_type_suffix(name) or name)
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def match_columns(columns: Iterable[str], name: str) -> list[str]:
    """Return the column `name`, or else all that differ from it in case, spaces or type suffix.

    >>> match_columns(["~id", "country:string"], "Country")
    ['country:string']
    """
    columns = list(columns)
    if name in columns:
        return [name]
    key = normalize_name(name)
    matches = [column for column in columns if normalize_name(column) == key]
    return matches or [c for c in columns if strip_type_suffix(normalize_name(c)) == key]


def find_column(columns: Iterable[str], name: str, option: str, table: str) -> str:
    """Return the one column that matches `name`.

    Args:
        option: The keyword that supplied `name`, such as ``"label"``.
        table: The description of the table for messages, such as ``"the node table"``.

    Raises:
        InputError: No column matches, or several do.

    >>> find_column(["id", "Page Type"], "pagetype", option="label", table="nodes.csv")
    'Page Type'
    """
    columns = list(columns)
    matches = match_columns(columns, name)
    if len(matches) == 1:
        return matches[0]
    option = f"`{option}`" if option.isidentifier() else option
    if matches:
        raise InputError(
            f"{option} {name!r} fits several columns of {table}: {format_names(matches)}. "
            "Type one of them exactly."
        )
    by_key = {normalize_name(column): column for column in columns}
    similar = [by_key[key] for key in difflib.get_close_matches(normalize_name(name), by_key)]
    hint = f" Did you mean {' or '.join(map(repr, similar))}?" if similar else ""
    listing = f"The columns are {format_names(columns)}." if columns else "It has no such columns."
    raise InputError(f"{option}: there is no column {name!r} in {table}.{hint} {listing}")
