"""Parsing of numbers with any decimal mark and thousands separator.

A convention is identified by its *group mark*, the character that groups thousands: ``","`` (with
a decimal point), ``"."`` (with a decimal comma) or ``""`` (both are decimal marks). It matters
only for *ambiguous* cells such as ``1.250``. Every other cell has at most one valid reading.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from gcnkit.errors import InputError
from gcnkit.options.columns import DEFAULT_CELL_FORMAT, CellFormat

_AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_SAMPLE_ROWS = 1_000
_MIN_EVIDENCE_SHARE = 0.2


class NumberParser:
    """Parses one text column, given as `chunks`, with a single convention for all of them.

    Attributes:
        evidence: The group mark under which alone some cells are valid, or None if no cell
            decides or cells contradict each other.
    """

    def __init__(self, chunks: Sequence[pl.Series], first_cast: pl.Series | None = None) -> None:
        """`first_cast` is ``chunks[0]`` cast to Float64, if the caller has computed it."""
        self._chunks = chunks
        self._cache: dict[str, tuple[int, tuple[pl.Series, ...]]] = {}
        if first_cast is not None:
            self._cache["cast"] = 0, (first_cast,)
        self._is_plain = all(
            self._cast_chunk(index).null_count() == chunk.null_count()
            for index, chunk in enumerate(chunks)
        )
        self._is_mostly_numeric, self._has_marks = True, True
        needs_point = needs_comma = False
        if self._is_plain:
            texts = chunks[0].head(100), *chunks  # The first cells usually decide.
            self._has_marks = any(text.str.contains(".", literal=True).any() for text in texts)
            needs_point = self._has_marks and any(
                (text.str.contains(".", literal=True) & ~text.str.contains(_AMBIGUOUS)).any()
                for text in texts
            )
        else:
            number_count = 0
            for index in range(len(chunks)):
                text, with_point, with_comma = self._parse_chunk(index)
                needs_point |= (with_point.is_not_null() & with_comma.is_null()).any()
                needs_comma |= (with_comma.is_not_null() & with_point.is_null()).any()
                number_count += _coalesce_readings(with_point, with_comma, text).count()
            self._is_mostly_numeric = 2 * number_count > sum(chunk.count() for chunk in chunks)
        self._is_mixed = needs_point and needs_comma
        self.evidence = None if needs_point == needs_comma else "," if needs_point else "."

    def find_ambiguous_cell(self, pattern: str = "") -> str | None:
        """Return the first ambiguous cell that contains the regular expression `pattern`."""
        for text in self._iterate_text() if self._has_marks else ():
            cells = text.filter(text.str.contains(_AMBIGUOUS))
            if len(cells := cells.filter(cells.str.contains(pattern))):
                return cells[0]
        return None

    def choose_group_mark(self, cell_format: CellFormat = DEFAULT_CELL_FORMAT) -> str | None:
        """Return the group mark from the cells, else from `cell_format`, or None if undecided.

        Raises:
            InputError: Most cells are numbers, and nothing decides an ambiguous one.
        """
        if self.evidence is not None:
            return self.evidence
        if cell_format.group_mark is not None:
            return cell_format.group_mark
        default = None if self._is_mixed else cell_format.default_group_mark
        if default == ".":
            return default
        cell = self.find_ambiguous_cell()
        if cell is not None and default is not None:
            cell = self.find_ambiguous_cell(",") or self._find_grouped_integer()
            if cell is None:
                return default
        if cell is not None and self._is_mostly_numeric:
            raise self.build_ambiguity_error(cell, "its other cells do not decide which")
        return None

    def build_ambiguity_error(self, cell: str, reason: str) -> InputError:
        mark = "," if "," in cell else "."
        fraction, integer = float(cell.replace(",", ".")), cell.replace(mark, "")
        return InputError(
            f"Column {self._chunks[0].name!r} holds {cell!r}, which may mean {fraction:g} or "
            f'{integer}, and {reason}. Pass `decimal="{mark}"` for {fraction:g} or '
            f'`thousands="{mark}"` for {integer}.'
        )

    def iterate_values(self, group_mark: str | None) -> Iterator[pl.Series]:
        """Yield each chunk as Float64. Ambiguous cells are null if `group_mark` is None."""
        for index in range(len(self._chunks)):
            if self._is_plain and not (group_mark == "." and self._has_marks):
                yield self._cast_chunk(index).fill_nan(None)
                continue
            text, with_point, with_comma = self._parse_chunk(index)
            if group_mark == ".":
                yield _coalesce_readings(with_comma, with_point, text)
                continue
            values = _coalesce_readings(with_point, with_comma, text)
            is_ambiguous = (with_point != with_comma).fill_null(False)
            if group_mark is None:
                values = values.set(is_ambiguous, None)
            elif group_mark == "":
                has_comma = text.str.contains(",", literal=True).fill_null(False)
                values = with_comma.zip_with(is_ambiguous & has_comma, values)
            yield values

    def _find_grouped_integer(self) -> str | None:
        """Return a cell such as ``1.250`` if the other cells suggest that it is an integer.

        They do if integers stop at three digits, and either reach three digits or stand beside
        a trailing zero: no program pads some decimals with zeros and not others.
        """

        def has_integer(digits: str) -> bool:
            pattern = rf"^[+-]?[0-9]{digits}$"
            return any(text.str.contains(pattern).any() for text in self._iterate_text())

        if not has_integer("+") or has_integer("{4,}"):
            return None
        return self.find_ambiguous_cell("" if has_integer("{3}") else "0$")

    def _iterate_text(self) -> Iterator[pl.Series]:
        for index, chunk in enumerate(self._chunks):
            yield chunk if self._is_plain else self._parse_chunk(index)[0]

    # Both methods cache one chunk, so that a column of one chunk is parsed only once.

    def _cast_chunk(self, index: int) -> pl.Series:
        if self._cache.get("cast", (-1,))[0] != index:
            self._cache["cast"] = index, (self._chunks[index].cast(pl.Float64, strict=False),)
        return self._cache["cast"][1][0]

    def _parse_chunk(self, index: int) -> tuple[pl.Series, ...]:
        """Return the normalized text and its values with a decimal point and a decimal comma."""
        if self._cache.get("parse", (-1,))[0] != index:
            text = self._chunks[index].str.normalize("NFKC").str.strip_chars()
            text = text.str.replace("−", "-", literal=True)
            readings = _parse_with_marks(text, ".", ","), _parse_with_marks(text, ",", ".")
            self._cache["parse"] = index, (text, *readings)
        return self._cache["parse"][1]


def parse_numbers(text: pl.Series, cell_format: CellFormat = DEFAULT_CELL_FORMAT) -> pl.Series:
    """Parse a text column as Float64, with null where a cell is not a number.

    Commas, points, spaces and apostrophes may group thousands. ``NaN`` gives null, and ``inf`` is
    kept for the caller to reject.

    >>> parse_numbers(pl.Series(["1.234,5", "12,5", "1.000", "n/a"])).to_list()
    [1234.5, 12.5, 1000.0, None]

    Raises:
        InputError: Most cells are numbers, and neither they nor `cell_format` decide between the
            two readings of a cell such as ``1,234``.
    """
    return next(parse_number_chunks([text.cast(pl.String)], cell_format))


def parse_number_chunks(
    chunks: Sequence[pl.Series], cell_format: CellFormat = DEFAULT_CELL_FORMAT
) -> Iterator[pl.Series]:
    """Apply `parse_numbers` to a column in chunks, with the convention of the whole column."""
    parser = NumberParser(chunks)
    return parser.iterate_values(parser.choose_group_mark(cell_format))


def infer_cell_format(
    cell_format: CellFormat, frame: pl.DataFrame, separator: str | None
) -> CellFormat:
    """Set `default_group_mark` for a table that was read with the field separator `separator`.

    Semicolons are usual where the comma is the decimal mark. In such a file a decimal point is
    assumed only if some column of `frame` shows one.
    """
    if separator != ";" or pl.String not in frame.dtypes:
        return cell_format
    group_marks = []
    for decimal, group_mark in (".,", ",."):
        fraction = rf"[{decimal}]([0-9]{{1,2}}|[0-9]{{4,}})"
        pattern = rf"^\W*([0-9{group_mark}]*[0-9]{fraction}|0[{decimal}][0-9]+)\W*$"
        shares = frame.head(_SAMPLE_ROWS).select(pl.col(pl.String).str.contains(pattern).mean())
        if any((share or 0) >= _MIN_EVIDENCE_SHARE for share in shares.row(0)):
            group_marks.append(group_mark)
    default = group_marks[0] if len(group_marks) == 1 else None
    return replace(cell_format, default_group_mark=default)


def _coalesce_readings(first: pl.Series, second: pl.Series, text: pl.Series) -> pl.Series:
    infinities = text.cast(pl.Float64, strict=False).fill_nan(None)
    return first.fill_null(second).fill_null(infinities)


def _parse_with_marks(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    """Parse the cells that are well-formed numbers under one convention."""
    marks = f"[{thousands} '’]"
    integer = rf"([0-9]+|[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+)"
    number = rf"^[+-]?({integer}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?$"
    digits = pl.first().str.replace_all(marks, "").str.replace(decimal, ".", literal=True)
    value = pl.when(pl.first().str.contains(number)).then(digits).cast(pl.Float64, strict=False)
    return text.to_frame().select(value).to_series().alias(text.name)
