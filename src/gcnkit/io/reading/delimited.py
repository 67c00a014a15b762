"""CSV, TSV and space-separated text: its comments, its separator and its first row."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.io.reading import headers
from gcnkit.io.reading.column_names import is_id_like_name, is_known_header, is_number
from gcnkit.io.reading.csv_parser import iterate_records, parse_cells, parse_ragged_rows
from gcnkit.io.reading.files import InputFile
from gcnkit.io.reading.source_table import MISSING_ID_MARKERS, CellGrid, SourceTable
from gcnkit.options.reading import ReadOptions, get_role_option
from gcnkit.storage import limits
from gcnkit.storage.spool import ByteChunks

_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_PREAMBLE = re.compile(rb'(?:(?:[#%]+(?: .*)?|```.*|"?sep=(.)"?[,;\t]*|[ \t]*)(?:\n|\Z))*+')
_MARKED_LINE = re.compile(rb"^[#%].*", re.MULTILINE)
# networkx.write_edgelist writes a dict of attributes, and tuples as in "(0, 1) (0, 2) {}".
_ATTRIBUTE_DICT = re.compile(rb" \{(?:.*'weight': (?:np\.\w+\()?([^,})]+))?.*\}$", re.MULTILINE)
_TUPLE_END = re.compile(rb"\)[ ,;](?=[(0-9])")


@dataclass(frozen=True, eq=False)
class DelimitedText:
    """The text of a table from its first row on, before it is split into cells.

    Attributes:
        first_line: The line number of the first row in the file.
        sample: The cells of the first non-empty rows.
        comments: The comments above the table.
        comment_header: Column names found in `comments`.
    """

    name: str
    text: ByteChunks
    separator: str
    first_line: int
    sample: list[list[str]]
    comments: tuple[str, ...]
    comment_header: list[str] | None

    def count_rows(self) -> int:
        """Return the number of lines that are not blank."""
        pattern = re.compile(rb"^[%b \t]*+." % re.escape(self.separator.encode()), re.MULTILINE)
        return sum(1 for chunk in self.text for _ in pattern.finditer(chunk))

    def parse_grid(self) -> CellGrid:
        width = len(self.sample[0])
        table = parse_cells(self.text, self.separator, width, self.name, self.first_line)
        table = replace(table.drop_empty_rows(), comments=self.comments)
        if not len(table):
            raise InputError(f"{self.name} has no rows.")
        return CellGrid(table, width, self.comment_header, next(iter(self.text)).startswith(b'"'))

    def parse_rows(self) -> SourceTable:
        return parse_ragged_rows(self.text, self.separator, self.name, self.first_line)


def read_delimited(
    file: InputFile, role: str, options: ReadOptions, notes: list[str], prose: bool = False
) -> DelimitedText:
    """Infer the separator, and skip comments, titles and a line of sizes.

    Args:
        prose: Whether a row may start with any text, so that none is a comment.
    """
    preamble, text = _split_preamble(file.iterate_text_chunks(options.get_encoding(role)))
    comments = re.findall(r"(?m)^[#%]+ (.*)", preamble.decode())
    first_line = preamble.count(b"\n") + 1
    if b"```" in preamble:
        text = ByteChunks(_strip_code_fence(text))
    head = _read_head(text, file.name)
    if re.match(r"(\S+|\(.*\)) (\S+|\(.*\)) \{('.*)?\}(\n|\Z)", head[:10_000]):
        is_weighted = b"'weight': " in text
        text = ByteChunks(
            _ATTRIBUTE_DICT.sub(lambda m: b" " + (m[1] or b"1") if is_weighted else b"", chunk)
            for chunk in text
        )
        head, comments = _read_head(text, file.name), ["source target" + " weight" * is_weighted]
    stated = get_role_option(options.sep, role) or (_match_preamble(preamble)[1] or b"").decode()
    if role == "edges" and not stated and re.match(r"\([^\t\n]*, [^\t\n]*\)[ ,;]\(", head[:1000]):
        text = ByteChunks(_TUPLE_END.sub(b")\t", chunk) for chunk in text)
        head, stated = _read_head(text, file.name), "\t"
    if stated == "::" or (not stated and re.match(r"[0-9]+::[^\t:\n]+::", head)):  # MovieLens
        text = ByteChunks(chunk.replace(b"::", b"\t") for chunk in text)
        head, stated = _read_head(text, file.name), "\t"
    separator = _parse_separator(stated) if stated else _infer_separator(head, role, options)

    records = list(islice(iterate_records([head], separator), headers.SAMPLE_ROWS))
    rows = [row for _, row in records]
    start = headers.find_table_start(rows, role, options)
    headers.report_skipped_rows(rows[:start], file.name, notes)
    if line_count := records[start][0] if records else 0:
        text, first_line = _skip_lines(text, line_count), first_line + line_count
    rows = [row for row in rows[start:] if any(row)]
    if not prose and _has_marked_lines(text) and b'"' not in text:
        text = _blank_comments(text, rows, separator, bool(comments), file.name, notes)
        rows = [row for row in _sample_rows(_read_head(text, file.name), separator) if any(row)]
    if not rows:
        raise InputError(f"{file.name} has no rows.")
    if separator != "," and not stated:
        notes.append(f"{file.name} is separated by {_SEPARATOR_NAMES.get(separator, separator)}.")

    names = _find_comment_header(comments, separator, headers.get_modal_width(rows), role, options)
    result = DelimitedText(file.name, text, separator, first_line, rows, tuple(comments), names)
    if options.header is None and _starts_with_sizes(result, role, options):
        notes.append(f"Skipped the line of sizes at {file.name}, line {first_line}.")
        text = _skip_lines(text, 1)
        return replace(result, text=text, first_line=first_line + 1, sample=rows[1:])
    return result


def _match_preamble(data: bytes) -> re.Match[bytes]:
    match = _PREAMBLE.match(data)
    assert match is not None
    return match


def _split_preamble(chunks: Iterator[bytes]) -> tuple[bytes, ByteChunks]:
    """Return the leading comments, and the rest, whose first chunk holds all the sampled lines."""
    data = next(chunks, b"")
    for chunk in chunks:
        if data.count(b"\n", _match_preamble(data).end()) > headers.SAMPLE_ROWS:
            chunks = chain([chunk], chunks)
            break
        data += chunk
    preamble = _match_preamble(data)[0]
    return preamble, ByteChunks(chain([data[len(preamble) :]], chunks))


def _skip_lines(text: ByteChunks, count: int) -> ByteChunks:
    return ByteChunks(chunk if k else chunk.split(b"\n", count)[-1] for k, chunk in enumerate(text))


def _strip_code_fence(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = b""
    for chunk in chunks:
        if pending and chunk.strip():
            yield pending
            pending = b""
        pending += chunk
    yield pending.rstrip().removesuffix(b"```")


def _has_marked_lines(text: ByteChunks) -> bool:
    """Return whether a line after the first starts with a comment character."""
    return any(
        mark in chunk and (b"\n" + mark in chunk or (index and chunk.startswith(mark)))
        for index, chunk in enumerate(text)
        for mark in (b"#", b"%")
    )


def _blank_comments(
    text: ByteChunks,
    sample: list[list[str]],
    separator: str,
    has_preamble: bool,
    name: str,
    notes: list[str],
) -> ByteChunks:
    """Replace comment lines by empty ones. Ids such as ``#python`` that fit the table are kept."""
    unmarked = [row for row in sample if not row[0].startswith(("#", "%"))]
    width, is_spaced = headers.get_modal_width(unmarked), separator in " \t"
    has_hashtags = 2 * len(unmarked) < len(sample) or any(
        cell.startswith("#") for row in sample for cell in row[1:2]
    )
    has_numeric_ids = len(unmarked) > 1 and all(is_number(row[0]) for row in unmarked[1:])
    comment_count = 0

    def blank_comment(chunk_index: int, match: re.Match[bytes]) -> bytes:
        nonlocal comment_count
        cells = match[0].decode().split(None if separator == " " else separator)
        if match[0][1:2] == b" " and (has_preamble or is_spaced):
            is_comment = True
        elif has_hashtags or cells[0].strip() in MISSING_ID_MARKERS:
            is_comment = False
        else:
            is_comment = len(cells) != width or has_numeric_ids or separator == " "
        if not is_comment or chunk_index == match.start() == 0:
            return match[0]
        comment_count += 1
        return b""

    result = ByteChunks(
        _MARKED_LINE.sub(partial(blank_comment, index), chunk) for index, chunk in enumerate(text)
    )
    if comment_count:
        notes.append(f"Skipped {format_count(comment_count, 'comment line')} inside {name}.")
    return result


def _read_head(text: ByteChunks, name: str) -> str:
    """Return the first ``SAMPLE_ROWS`` lines."""
    data, end = next(iter(text)), 0
    for _ in range(headers.SAMPLE_ROWS):
        line_end = data.find(b"\n", end) + 1 or len(data)
        limits.check_count(line_end - end, limits.MAX_LINE_BYTES, "bytes in one line", name)
        end = line_end
    return data[:end].decode()


def _sample_rows(head: str, separator: str) -> list[list[str]]:
    return [row for _, row in islice(iterate_records([head], separator), headers.SAMPLE_ROWS)]


def _parse_separator(value: str) -> str:
    separator = _SEPARATOR_ALIASES.get(value.lower(), value)
    if len(separator.encode()) != 1 or separator in '"\n\r':
        raise InputError(f"`sep` must be one ASCII character, 'tab' or 'space', got {value!r}.")
    return separator


def _infer_separator(head: str, role: str, options: ReadOptions) -> str:
    """Return the separator that reveals a known header, or else gives the most uniform rows."""
    saved = [_parse_separator(value)] if (value := get_role_option(options.saved.sep, role)) else []
    samples = {s: _sample_rows(head, s) for s in [*saved, *_SEPARATOR_NAMES] if s in head}
    uniformity = {}
    for separator, rows in samples.items():
        header_index = headers.find_known_header(rows, role, options)
        if header_index is not None and len(rows[header_index]) > 1:
            return separator
        if (width := headers.get_modal_width(rows)) > 1:
            widths = [len(row) for row in rows if any(row)]
            uniformity[separator] = widths.count(width) / len(widths)
    if saved and saved[0] in uniformity:
        return saved[0]
    first_line = head.partition("\n")[0]
    first_separators = set(first_line) & set(_SEPARATOR_NAMES)
    if role == "nodes" and not first_separators and is_id_like_name(first_line):
        uniformity.pop(" ", None)  # One column of ids, which may contain spaces.
    has_decimal_commas = "," in uniformity and not re.search(r"(?<![0-9]),|,(?![0-9])", head)
    is_spaced = uniformity.get(" ") == 1 and headers.get_modal_width(samples[" "]) > 2
    if has_decimal_commas and is_spaced:
        del uniformity[","]
    others = set(uniformity) - {" "}
    if others and (uniformity.get(" ") != 1 or set(first_line) & others):
        uniformity.pop(" ", None)  # Spaces also occur inside cells.
    # In an adjacency list, most lines may have one cell.
    default = next(iter(samples), ",") if role == "edges" else ","
    return max(uniformity, key=uniformity.__getitem__, default=default)


def _find_comment_header(
    comments: list[str], separator: str, width: int, role: str, options: ReadOptions
) -> list[str] | None:
    """Return the column names among the comments above the table, as SNAP writes them."""
    for comment in reversed(comments):
        for candidate in dict.fromkeys([separator, ",", " "]):
            for cells in _sample_rows(comment, candidate):
                is_tabbed = candidate == "\t" and comment is comments[-1]
                if len(cells) == width > 0 and (is_tabbed or is_known_header(cells, role, options)):
                    return cells
    return None


def _starts_with_sizes(table: DelimitedText, role: str, options: ReadOptions) -> bool:
    """Return whether the first row has the counts that word2vec or Matrix Market text starts with.

    Raises:
        InputError: The row may equally be an edge.
    """
    first, *rest = table.sample
    if len(rest) < 2 or not re.fullmatch(r"[0-9]{1,12}( [0-9]{1,12}){1,2}", " ".join(first)):
        return False
    if not all(map(str.isdecimal, first)):
        return False
    *sizes, last = map(int, first)
    width = headers.get_modal_width(rest)
    if role == "nodes":  # The number of rows, and the dimension.
        if len(first) != 2 or width != last + 1 or sizes[0] < len(rest):
            return False
        has_floats = not any(row[-1].isdecimal() for row in rest)
        return width > 2 or (has_floats and sizes[0] == table.count_rows() - 1)
    # The number of nodes, once or twice, and the number of edges.
    ids = [cell for row in rest for cell in row[:2]]
    if not all(cell.isdecimal() and len(cell) <= 12 and int(cell) <= max(sizes) for cell in ids):
        return False
    if len(rest) < 3 or last < len(rest) or len(set(map(len, rest))) > 1:
        return False
    if last != sum(chunk.count(b"\n") for chunk in table.text) - 1 and (
        last > 1_000_000 or last != table.count_rows() - 1
    ):
        return False
    if width != len(first) or sizes[1:] == sizes[:1]:
        return True
    if options.layout or options.saved.header:
        return options.saved.header in ("edges", "both")
    raise InputError(
        f"{table.name}, line {table.first_line}: {' '.join(first)!r} may be an edge, or the counts "
        'of nodes and edges. Pass `header="edges"` to skip it, or `header="none"`.'
    )
