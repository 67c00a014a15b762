"""Edge tables whose sources and targets are numbered separately, as users and movies are.

Where the two columns share a value, each id is qualified with the name of its space, as in
``userId:1`` and ``movieId:1``.
"""

import re

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.io.reading.column_names import compare_entities, get_declared_id_space, get_entity_name
from gcnkit.io.reading.id_index import compact_codes, count_codes
from gcnkit.io.reading.id_matching import find_id_column
from gcnkit.io.reading.matrices import pack_pairs
from gcnkit.io.reading.source_table import SourceTable, expand_scientific_ids, format_ids
from gcnkit.options.reading import ReadOptions
from gcnkit.storage import spool

type IdSpaces = tuple[str, str]

_MIN_EDGES_FOR_STATISTICS = 100


def infer_id_spaces(
    table: SourceTable,
    endpoints: tuple[str, str],
    codes: tuple[np.ndarray, np.ndarray],
    ids: pl.Series,
    node_table: SourceTable | None,
    options: ReadOptions,
) -> IdSpaces | None:
    """Return the names of the two id spaces if the ids must be qualified, and otherwise None.

    Args:
        codes: The indices into ``ids`` of the sources and of the targets.

    Raises:
        InputError: The two columns share integer ids, and may be two kinds of node.
    """
    declared = [get_declared_id_space(name) for name in endpoints]
    names = [(get_declared_id_space(name) or name).replace(":", "") for name in endpoints]
    has_names = table.has_header and all(names) and names[0] != names[1]
    spaces = (names[0], names[1]) if has_names else ("source", "target")
    if options.id_spaces:
        return spaces if options.id_spaces == "separate" else None
    relation: str | None
    if any(re.match(r"bip\b", comment) for comment in table.comments[:1]):  # KONECT
        relation = "declared"
    elif all(declared):  # Neo4j
        relation = "declared" if declared[0] != declared[1] else "same"
    else:
        relation = compare_entities(*endpoints) if table.has_header else None
    if relation == "same" or (relation is None and len(table) < _MIN_EDGES_FOR_STATISTICS):
        return None
    chunks = spool.list_chunks(len(table))
    loop_count = sum(int(np.count_nonzero(codes[0][rows] == codes[1][rows])) for rows in chunks)
    if relation is None and not loop_count:
        return None

    out_degrees, in_degrees = (count_codes(each, len(ids)) for each in codes)
    sides = [ids.filter(degrees > 0) for degrees in (out_degrees, in_degrees)]
    shared_ids = ids.filter((out_degrees > 0) & (in_degrees > 0)).drop_nulls()
    if shared_ids.is_empty():
        if node_table is None or relation not in ("declared", "different"):
            return None
        return spaces if _collides_in_node_table(node_table, spaces, sides) else None
    are_integers = shared_ids.str.contains("^[0-9]+$").all()
    if relation == "declared":
        return spaces
    if relation == "different":  # Unless each edge is also listed in reverse.
        may_be_symmetric = not loop_count and (out_degrees == in_degrees).all()
        return None if may_be_symmetric and _is_symmetric(*codes) else spaces
    # With separate numbering, rows with two equal ids occur as often as chance predicts.
    expected_loops = float(out_degrees @ in_degrees.astype(np.float64)) / len(table)
    if relation == "ambiguous":
        is_suspect = loop_count > 0 or expected_loops < 5
    else:
        is_chance = expected_loops / 3 <= loop_count <= 3 * expected_loops + 3
        is_suspect = is_chance and _are_unequal_ranges(sides)
    if are_integers and is_suspect:
        raise InputError(
            f"Columns {endpoints[0]!r} and {endpoints[1]!r} of {table.source} both have the id "
            f"{shared_ids[0]!r}, and may number two kinds of node, as in a bipartite graph. Pass "
            '`id_spaces="separate"` if they do, or `id_spaces="shared"` if it is one node.'
        )
    return None


def qualify_endpoints(
    source: np.ndarray, target: np.ndarray, ids: pl.Series, spaces: IdSpaces
) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """Return the codes and ids of the edges with each id prefixed by its space. Null stays null."""
    chunks = spool.list_chunks(len(target))
    shifted = spool.concatenate_arrays(target[rows] + len(ids) for rows in chunks)
    return compact_codes(source, shifted, pl.concat([f"{s}:" + ids for s in spaces]).alias("id"))


def compute_partitions(ids: pl.Series, spaces: IdSpaces) -> np.ndarray:
    """Return 1 for each qualified id of the source space, and -1 for the others."""
    return np.where(ids.str.starts_with(f"{spaces[0]}:").to_numpy(), np.int8(1), np.int8(-1))


def qualify_node_table(
    table: SourceTable, spaces: IdSpaces, edge_ids: pl.Series, options: ReadOptions
) -> tuple[SourceTable, str]:
    """Return a node table with qualified ids, and its id column.

    The space of a row comes from a column of space names, the id column's name or the file's name.
    """
    entities = [get_entity_name(space) for space in spaces]
    local_ids = edge_ids.str.replace("^[^:]*:", "")
    named = [name for name in table.columns if get_entity_name(name) in entities]
    named = [name for name in named if _lists_any_id(table, name, local_ids)]
    if len(named) == 1 and not options.id:
        column = named[0]
    else:
        known_ids = pl.concat([local_ids.unique(maintain_order=True), edge_ids])
        column = find_id_column(table, known_ids, options)
    ids = expand_scientific_ids(format_ids(table.frame[column]), table.source)
    if (ids.str.starts_with(f"{spaces[0]}:") | ids.str.starts_with(f"{spaces[1]}:")).all():
        return table, column

    space_of = dict(zip(entities, spaces, strict=True))
    prefixes: pl.Series | str | None = space_of.get(get_entity_name(column))
    for cells in map(format_ids, table.frame) if prefixes is None else ():
        if not cells.has_nulls() and len(values := cells.unique()) <= 2:
            mapping = {value: space_of.get(get_entity_name(value)) for value in values}
            prefixes = cells.replace_strict(mapping) if all(mapping.values()) else prefixes
    if prefixes is None:
        words = {get_entity_name(word) for word in re.findall("[A-Za-z]+", table.source)}
        matches = [space_of[entity] for entity in entities if entity in words]
        prefixes = matches[0] if len(matches) == 1 else None
    if prefixes is None:
        raise InputError(
            f"The edges have two kinds of node, {spaces[0]!r} and {spaces[1]!r}, and it is not "
            f"clear which kind {table.source} lists. Give its id column one of these names, add a "
            'column that holds them, or pass `id_spaces="shared"` if equal ids are one node.'
        )
    return table.with_columns((prefixes + ":" + ids).alias(column)), column


def _lists_any_id(table: SourceTable, column: str, ids: pl.Series) -> bool:
    return format_ids(table.frame[column]).is_in(ids.implode()).any()


def _collides_in_node_table(table: SourceTable, spaces: IdSpaces, sides: list[pl.Series]) -> bool:
    """Return whether a column that is named for one space holds an id of the other space."""
    return any(
        _lists_any_id(table, name, other_ids)
        for space, other_ids in zip(spaces, reversed(sides), strict=True)
        for name in table.columns
        if get_entity_name(name) == get_entity_name(space)
    )


def _is_symmetric(source: np.ndarray, target: np.ndarray) -> bool:
    return np.array_equal(np.sort(pack_pairs(source, target)), np.sort(pack_pairs(target, source)))


def _are_unequal_ranges(sides: list[pl.Series]) -> bool:
    """Return whether both sides count from 0 or 1, the smaller without holes, to different ends."""
    numbers = (side.cast(pl.Int64, strict=False).drop_nulls().to_numpy() for side in sides)
    smaller, larger = sorted(numbers, key=len)
    if not len(smaller) or max(smaller.min(), larger.min()) > 1:
        return False
    return len(smaller) >= 0.98 * smaller.max() and len(larger) >= 1.2 * len(smaller)
