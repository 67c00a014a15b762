"""Molecules from a table with a SMILES column, a ``.smi`` file or an SDF file."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.graph import CollectionMetadata, EdgeRows, GraphData, Origin, Table
from gcnkit.io.collection.assembly import assemble_collection
from gcnkit.io.collection.chemistry import (
    MAX_SMILES_LENGTH,
    convert_mol_blocks,
    count_atoms,
    featurize_molecules,
)
from gcnkit.io.reading.column_names import find_id_columns, normalize_column_name
from gcnkit.io.reading.files import InputFile
from gcnkit.io.reading.formats import read_tables
from gcnkit.io.reading.frames import convert_frame
from gcnkit.io.reading.saved_options import build_read_record, resolve_saved_options
from gcnkit.io.reading.selection import compute_row_masks, drop_ignored_columns
from gcnkit.io.reading.source_table import (
    SourceTable,
    deduplicate_names,
    drop_totals_row,
    is_unique_key,
    make_serial_ids,
    read_ids,
)
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.cells import cast_to_text
from gcnkit.parsing.names import find_column, to_snake_case

_SMI_SUFFIXES = (".smi", ".smiles")
_SDF_SUFFIXES = (".sdf", ".sd", ".mol")
_SDF_TERMINATOR = re.compile(r"^\$\$\$\$[^\n]*\n?", re.MULTILINE)
_SDF_DATA_ITEM = re.compile(r"^>[^<\n]*<([^\n]*)>[^\n]*\n((?:[^\n]+\n?)*)", re.MULTILINE)
_ID_NAME = re.compile(r"(^|_)(id|cid|name)$")
_SAMPLE_SIZE = 20
_MAX_INVALID_SMILES_NOTES = 20


def is_molecule_file(source: Any) -> bool:
    return isinstance(source, InputFile) and source.suffix in (*_SMI_SUFFIXES, *_SDF_SUFFIXES)


def read_graph_table(
    source: Any, header_name: str | None, options: ReadOptions, notes: list[str]
) -> SourceTable:
    """Read a table with one row per graph. A row that contains `header_name` is its header."""
    if not isinstance(source, InputFile):
        return convert_frame(source, "the table")
    return read_tables({"nodes": source}, replace(options, id=header_name), notes)["nodes"]


def read_molecules(
    source: Any, smiles: str | None, saved_column: str | None, options: ReadOptions
) -> GraphData:
    """Read one molecule per row.

    Args:
        smiles: The SMILES column, if the user named it.
        saved_column: The SMILES column of a fitted model. It applies if the table has it.
    """
    notes: list[str] = []
    table, column = _read_molecule_table(source, smiles, saved_column, options, notes)
    options = resolve_saved_options(options, {"nodes": table}, notes)
    table = drop_totals_row(table, [column], None, notes)
    ids, id_column = _find_ids(table, column, options)
    id_dtype = table.get_integer_dtype(id_column)
    tables = {"molecules": table}
    mask = compute_row_masks(tables, options, notes)["molecules"]
    table = drop_ignored_columns(tables, {"molecules": [column]}, options, notes)["molecules"]
    table, ids = table.select_rows(mask), ids.filter(mask)
    texts = cast_to_text(table.frame[column])
    molecules = featurize_molecules(texts.to_list())
    is_valid = molecules.atom_counts > 0
    if not is_valid.any() and not (saved_column and len(table)):
        content = f"holds {texts[0]!r} and no" if len(texts) else "holds no"
        raise InputError(
            f"The column {column!r} of {table.source} {content} SMILES that RDKit can read. "
            "Name the column of molecules with `smiles`."
        )
    id_source = f"ids in {id_column!r}" if id_column else "their rows from 0 as ids"
    notes.append(
        f"Read {format_count(len(table), 'molecule')} from column {column!r} of {table.source}, "
        f"with {id_source}."
    )
    notes += _describe_invalid_smiles(table.origin, texts, is_valid)
    frame = table.frame.select(c for c in table.columns if c == column or c != id_column)
    codes = molecules.canonical_smiles.select(pl.all().rank("dense").fill_null(0))
    first_atoms, second_atoms = molecules.bond_atoms.T
    collection = assemble_collection(
        Table(ids, frame, molecules.descriptors, table.origin, id_dtype=id_dtype),
        np.repeat(np.arange(len(table)), molecules.atom_counts),
        Table(make_serial_ids(len(molecules.atoms)), features=molecules.atoms),
        EdgeRows(first_atoms, second_atoms, Table(ids.clear(), features=molecules.bonds)),
        False,
        notes,
        CollectionMetadata(is_valid, codes, {"smiles": column}),
    )
    return collection.replace(read_record=build_read_record(options, [source]))


def _read_molecule_table(
    source: Any,
    smiles: str | None,
    saved_column: str | None,
    options: ReadOptions,
    notes: list[str],
) -> tuple[SourceTable, str]:
    """Return the table and the name of its SMILES column."""
    is_file = isinstance(source, InputFile)
    if is_file and source.suffix in _SDF_SUFFIXES:
        records = _read_sdf(source, options)
        return records, _find_smiles_column(records, smiles) if smiles else records.columns[0]
    table = _read_smi(source, options) if is_molecule_file(source) else None
    if table is None:
        table = read_graph_table(source, smiles or saved_column or "smiles", options, notes)
    if is_file and not len(table) and not any(count_atoms(table.columns)):
        table.require_rows("molecules")
    name = smiles or (saved_column if saved_column in table.columns else None)
    column = _find_smiles_column(table, name)
    is_header_inferred = is_file and options.header is None and not smiles and table.has_header
    if is_header_inferred and count_atoms([column])[0]:  # The first row is a molecule.
        notes.clear()
        return _read_molecule_table(source, None, None, replace(options, header="none"), notes)
    return table, column


def _read_smi(file: InputFile, options: ReadOptions) -> SourceTable | None:
    """Read Daylight's format: a SMILES and an optional name per line. None for a table."""
    lines = pl.Series(file.read_utf8(options.get_encoding("nodes")).decode().split("\n"))
    cells = lines.str.strip_chars().str.extract_groups(r"^(?<smiles>[^\s#]\S*)\s*(?<name>.+)?$")
    frame = cells.struct.unnest()
    table = SourceTable.from_frame(frame, file.name, "line").drop_empty_rows()
    is_table = options.sep or options.header or frame["name"].str.contains("\t").any()
    return table if not is_table and any(count_atoms(table.frame["smiles"][:1])) else None


def _read_sdf(file: InputFile, options: ReadOptions) -> SourceTable:
    """Read an SDF file as the columns ``smiles``, ``name`` and one for each data item.

    A record with an invalid structure keeps its row, with a null ``smiles``.
    """
    content = file.read_utf8(options.get_encoding("nodes")).decode()
    blocks, data_items, line_numbers, line_number = [], [], [], 1
    for record in _SDF_TERMINATOR.split(re.sub(r"[ \t\r]+\n", "\n", content)):
        if record.strip():
            block, terminator, data = record.partition("\nM  END")
            blocks.append(block + terminator + "\n")
            data_items.append({name: text.strip() for name, text in _SDF_DATA_ITEM.findall(data)})
            line_numbers.append(line_number)
        line_number += record.count("\n") + 1
    smiles = convert_mol_blocks(blocks)
    if not any(smiles):
        raise InputError(f"{file.name} has no SDF record with a structure that RDKit can read.")
    item_names = list(dict.fromkeys(name for items in data_items for name in items))
    item_columns = [[items.get(name) or None for items in data_items] for name in item_names]
    titles = [block.partition("\n")[0].strip() or None for block in blocks]
    # The data items keep their names; the structure and the title take a suffix on a conflict.
    *names, smiles_name, title_name = deduplicate_names([*item_names, "smiles", "name"])
    columns = {smiles_name: smiles} | ({title_name: titles} if any(titles) else {})
    columns |= zip(names, item_columns, strict=True)
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return SourceTable(frame, Origin(file.name, "line", np.array(line_numbers)))


def _describe_invalid_smiles(origin: Origin, texts: pl.Series, is_valid: np.ndarray) -> list[str]:
    rows = np.flatnonzero(~is_valid).tolist()
    notes = []
    for row in rows[:_MAX_INVALID_SMILES_NOTES]:
        text = texts[row] or ""
        subject = f"the SMILES {text[:60]!r}" if text else "the molecule"
        limit = f" The limit is {MAX_SMILES_LENGTH:,} characters." * (len(text) > MAX_SMILES_LENGTH)
        notes.append(
            f"{origin.locate(row)}: {subject} cannot be read, so its row of the results is "
            f"empty.{limit}"
        )
    if remaining := origin.row_numbers[rows[_MAX_INVALID_SMILES_NOTES:]].tolist():
        locations = ", ".join(map(str, remaining[:1000])) + ", ..." * (len(remaining) > 1000)
        notes.append(f"The SMILES cannot be read either at {origin.unit} {locations}.")
    return notes


def _find_smiles_column(table: SourceTable, name: str | None) -> str:
    """Find the column `name`; without one, the column whose name or cells indicate SMILES."""
    if name is not None:
        return find_column(table.columns, name, option="smiles", table=table.source)
    if len(table.columns) == 1:
        return table.columns[0]
    keys = {column: normalize_column_name(column) for column in table.columns}
    candidates = [column for column, key in keys.items() if key == "smiles"]
    candidates = candidates or [column for column, key in keys.items() if "smiles" in key]
    if len(candidates) != 1:
        candidates = [name for name in candidates or keys if _contains_smiles(table.frame[name])]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(
            f"Several columns of {table.source} hold SMILES: {format_names(candidates)}. "
            "Choose one with `smiles`."
        )
    raise InputError(
        f"No column of {table.source} ({format_names(table.columns)}) holds SMILES. For molecules, "
        "name the column with `smiles`. For a table of edges, name the column that gives each "
        "edge's graph with `graph_id`, and the table of labels with `graphs`."
    )


def _contains_smiles(column: pl.Series) -> bool:
    """Test a sample. A column of single atoms such as ``N`` or ``C`` counts as category codes."""
    if column.dtype not in (pl.String, pl.Categorical):
        return False
    sample = cast_to_text(column.drop_nulls().head(_SAMPLE_SIZE))
    if not sample.str.contains("[CNOcno]").any():
        return False
    atom_counts = np.array(count_atoms(sample))
    return bool(np.mean(atom_counts > 0) >= 0.6 and atom_counts.max() > 1)


def _find_ids(
    table: SourceTable, smiles_column: str, options: ReadOptions
) -> tuple[pl.Series, str | None]:
    """Return the ids and their column, or the row indices and None if no column is a key."""
    if options.id:
        column = find_column(table.columns, options.id, "id", table.source)
        ids = read_ids(table, column, "id")
        if not is_unique_key(ids):
            first, second = (ids == ids.filter(ids.is_duplicated())[0]).arg_true()[:2]
            raise InputError(
                f"The id {ids[first]!r} is at {table.origin.locate(first)} and again at "
                f"{table.origin.unit} {table.origin.row_numbers[second]}. Name another column "
                "with `id`, or leave it out to number the rows."
            )
        return ids, column
    id_like = [column for column in table.columns if _ID_NAME.search(to_snake_case(column))]
    for column in [*find_id_columns(table.columns), *id_like, *filter(None, [table.index_column])]:
        ids = cast_to_text(table.frame[column])
        if column != smiles_column and is_unique_key(ids):
            return ids, column
    return make_serial_ids(len(table)), None
