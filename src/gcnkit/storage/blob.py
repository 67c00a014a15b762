"""A blob: one append-only file of arrays and table columns, which is then memory-mapped.

Columns have Arrow's in-memory layout. Numbers, dates, text and vectors of one length are mapped
without a copy. Other types are rare or small, and are loaded from Arrow's IPC format.
"""

import io
import math
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike
lazy import pyarrow as pa

from gcnkit.errors import InputError
from gcnkit.storage.limits import list_resource_limits

# Arrow's default allocator reserves 1 GiB at its first allocation, which `ulimit` counts as used.
if list_resource_limits():
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

type Span = list[int]  # The start and end of an array, in bytes.
type Layout = dict[str, Any]  # JSON values. Prepared graphs store them, so the keys are fixed.

# A string view is four 32-bit words: the length, then either the text itself or its first four
# bytes, its buffer index and its offset in that buffer.
MAX_INLINE_BYTES = 12

_MAGIC = b"gcnkit arrays\n"
_ALIGNMENT = 64
_CHUNK_ROWS = 2**16
_BUFFER_STRIDE = 2**30
_NUMPY_DTYPES: dict[Any, str] = {
    **{pl.Int8: "i1", pl.Int16: "i2", pl.Int32: "i4", pl.Int64: "i8"},
    **{pl.UInt8: "u1", pl.UInt16: "u2", pl.UInt32: "u4", pl.UInt64: "u8"},
    **{pl.Float32: "f4", pl.Float64: "f8"},
}
# [word, length]: the bits of each of a view's three text words that a string of that length fills.
_INLINE_MASKS = (
    (np.tri(MAX_INLINE_BYTES + 1, MAX_INLINE_BYTES, -1, np.uint8) * 255).view(np.uint32).T.copy()
)


class BlobWriter:
    """Appends aligned arrays to `file`, which must be empty."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.write(_MAGIC)
        self._pad_to_alignment()

    @property
    def size(self) -> int:
        return self._file.tell()

    def append_chunk(self, chunk: np.ndarray) -> None:
        """Continue the current array with `chunk`."""
        self._file.write(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)

    def write_array(self, chunks: np.ndarray | Iterable[np.ndarray]) -> Span:
        """Write one array, given whole or in chunks."""
        self._pad_to_alignment()
        start = self.size
        for chunk in [chunks] if isinstance(chunks, np.ndarray) else chunks:
            self.append_chunk(chunk)
        return [start, self.size]

    def write_frame(self, frame: pl.DataFrame) -> Layout:
        """Write `frame` one column at a time, and return the layout for `Blob.get_frame`."""
        for name, dtype in frame.schema.items():
            if dtype == pl.Object:
                raise InputError(
                    f"The column {name!r} holds Python objects, which cannot be stored. Convert "
                    "it to text or numbers, or leave it out with `ignore`."
                )
        return {
            "rows": len(frame),
            "schema": self._write_ipc(frame.clear()),
            "columns": [self._write_column(column.alias("cells")) for column in frame],
        }

    def map_file(self) -> Blob:
        self._file.flush()
        return Blob(self._file)

    def _pad_to_alignment(self) -> None:
        self._file.write(bytes(-self.size % _ALIGNMENT))

    def _write_ipc(self, frame: pl.DataFrame) -> Span:
        return self.write_array(np.frombuffer(frame.write_ipc_stream(None).getbuffer(), np.uint8))

    def _write_column(self, column: pl.Series) -> Layout:
        if width := _get_vector_width(column):
            items = (_get_physical_values(chunk.explode()) for chunk in _iterate_chunks(column))
            return {"vectors": self.write_array(items), "width": width}
        if column.dtype == pl.String:
            views = np.empty((len(column), 4), np.uint32)
            text = self.write_array(_build_string_views(column, views))
            layout = {"text": text, "views": self.write_array(views)}
        elif column.dtype in _NUMPY_DTYPES or column.dtype.is_temporal():
            layout = {"numbers": self.write_array(_get_physical_values(column))}
        else:
            return {"arrow": self._write_ipc(column.to_frame())}
        if column.has_nulls():
            validity = np.packbits(column.is_not_null().to_numpy(), bitorder="little")
            layout["valid"] = self.write_array(validity)
        return layout


class Blob:
    """A read-only map of a blob. It lives as long as any array from it, even without its file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self._map[: len(_MAGIC)] != _MAGIC:
            raise ValueError("the array file has an invalid header")

    def get_array(self, span: Span, dtype: DTypeLike, *shape: int) -> np.ndarray:
        """Return the array at `span`, after checking its bounds and, if given, its `shape`."""
        (start, end), item_size = span, np.dtype(dtype).itemsize
        count = math.prod(shape) if shape else (end - start) // item_size
        is_in_bounds = 0 <= start <= end <= len(self._map) and start % _ALIGNMENT == 0
        if not is_in_bounds or end - start != count * item_size or min(shape, default=0) < 0:
            raise ValueError("an array has an invalid size or offset")
        return np.frombuffer(self._map, dtype, count, start).reshape(shape or count)

    def get_frame(self, layout: Layout, validate: bool = False) -> pl.DataFrame:
        """Return the frame with `layout`. With `validate`, check text for bounds and UTF-8."""
        schema = self._read_ipc(layout["schema"]).schema
        columns = [
            self._get_column(column, dtype, layout["rows"], validate).alias(name)
            for (name, dtype), column in zip(schema.items(), layout["columns"], strict=True)
        ]
        return pl.DataFrame(columns)

    def _read_ipc(self, span: Span) -> pl.DataFrame:
        return pl.read_ipc_stream(io.BytesIO(self.get_array(span, np.uint8).data))

    def _get_column(self, layout: Layout, dtype: Any, row_count: int, validate: bool) -> pl.Series:
        if "arrow" in layout:
            column = self._read_ipc(layout["arrow"]).to_series()
        elif "vectors" in layout:
            shape = row_count, layout["width"]
            items = self.get_array(layout["vectors"], _NUMPY_DTYPES[dtype.inner], *shape)
            column = pl.Series(items.reshape(-1)).reshape(shape).cast(dtype)
        else:
            validity = None
            if "valid" in layout:
                validity = self.get_array(layout["valid"], np.uint8, -(-row_count // 8))
            if dtype == pl.String:
                text = self.get_array(layout["text"], np.uint8)
                # The buffers overlap, so that a string that starts in one also ends in it.
                starts = range(0, len(text), _BUFFER_STRIDE)
                buffers = [self.get_array(layout["views"], np.uint32, row_count, 4)]
                buffers += [text[start : start + 2 * _BUFFER_STRIDE - 1] for start in starts]
            else:
                item_dtype = _NUMPY_DTYPES[pl.Series(dtype=dtype).to_physical().dtype]
                buffers = [self.get_array(layout["numbers"], item_dtype, row_count)]
            column = wrap_buffers(dtype, row_count, [validity, *buffers], validate)
        if len(column) != row_count or column.dtype != dtype:
            raise ValueError("a column has the wrong length or type")
        return column


def wrap_buffers(
    dtype: pl.DataType, length: int, buffers: Sequence[np.ndarray | None], validate: bool = False
) -> pl.Series:
    """Return a series that shares `buffers`: the validity bitmap or None, then the data buffers."""
    is_text = dtype == pl.String
    arrow_type = pa.string_view() if is_text else pl.Series(dtype=dtype).to_arrow().type
    shared = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    array = pa.Array.from_buffers(arrow_type, length, shared)
    if validate and is_text:
        try:
            array.validate(full=True)
        except pa.ArrowException as error:
            raise ValueError(f"a text column is invalid ({error})") from error
    return pl.Series(array)


def _iterate_chunks(column: pl.Series) -> Iterator[pl.Series]:
    return (column.slice(start, _CHUNK_ROWS) for start in range(0, len(column), _CHUNK_ROWS))


def _get_physical_values(column: pl.Series) -> np.ndarray:
    column = column.to_physical()
    return (column.fill_null(0) if column.has_nulls() else column).to_numpy()


def _get_vector_width(column: pl.Series) -> int:
    """Return the common length of the cells if they are numeric vectors without nulls, else 0."""
    dtype = column.dtype
    if not isinstance(dtype, pl.List | pl.Array) or dtype.inner not in _NUMPY_DTYPES:
        return 0
    widths = (column.list.len() if isinstance(dtype, pl.List) else column.arr.len()).unique()
    if len(widths) != 1 or not widths[0]:
        return 0
    return 0 if any(chunk.explode().has_nulls() for chunk in _iterate_chunks(column)) else widths[0]


def _build_string_views(column: pl.Series, views: np.ndarray) -> Iterator[np.ndarray]:
    """Fill the ``[rows, 4]`` `views` of `column`, and yield the bytes that are not inlined."""
    row = written = 0
    for chunk in _iterate_chunks(column):
        lengths = chunk.str.len_bytes().fill_null(0).to_numpy().astype(np.int64)
        text = np.frombuffer(_join_bytes(chunk) + bytes(MAX_INLINE_BYTES), np.uint8)
        words = np.ndarray(len(text) - 3, np.uint32, text, strides=(1,))  # One at every byte.
        starts = np.cumsum(lengths) - lengths
        chunk_views, row = views[row : row + len(chunk)], row + len(chunk)
        chunk_views[:, 0] = lengths
        for index, masks in enumerate(_INLINE_MASKS):
            chunk_views[:, index + 1] = words[starts + 4 * index] & masks.take(lengths, mode="clip")
        if (is_long := lengths > MAX_INLINE_BYTES).any():
            ends = written + np.cumsum(lengths[is_long])
            buffer_indices, offsets = np.divmod(ends - lengths[is_long], _BUFFER_STRIDE)
            chunk_views[is_long, 2], chunk_views[is_long, 3] = buffer_indices, offsets
            written = int(ends[-1])
            yield np.frombuffer(_join_bytes(chunk.filter(is_long)), np.uint8)


def _join_bytes(text: pl.Series) -> bytes:
    return text.str.join("").cast(pl.Binary).item()
