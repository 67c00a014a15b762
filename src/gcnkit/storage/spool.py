"""Chunked processing of long arrays and tables, with the results in memory or on disk.

The readers use this module, so the same code reads a graph into memory and, within
`spill_to_disk`, a graph that is larger than memory. The chunk size never changes a result.
"""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gcnkit.storage import limits
from gcnkit.storage.blob import BlobWriter

MEMORY_CHUNK_SIZE = 2**24
DISK_CHUNK_SIZE = 2**22
_MIN_CHUNK_SIZE = 2**12
_BYTES_PER_ITEM = 1000  # About five times the working memory of one item of a chunk.


class _SpillConfig(NamedTuple):
    directory: Path | None
    chunk_size: int


_spill_config: ContextVar[_SpillConfig | None] = ContextVar("spill_config", default=None)


@contextmanager
def spill_to_disk(directory: Path | None = None) -> Iterator[None]:
    """Within the block, keep results in anonymous files in `directory` or the system's."""
    chunk_size = max((limits.get_memory_limit() or 2**63) // _BYTES_PER_ITEM, _MIN_CHUNK_SIZE)
    token = _spill_config.set(_SpillConfig(directory, min(chunk_size, DISK_CHUNK_SIZE)))
    try:
        yield
    finally:
        _spill_config.reset(token)


def is_spilling() -> bool:
    return _spill_config.get() is not None


def get_chunk_size() -> int:
    """Return the number of items to process at once."""
    config = _spill_config.get()
    return MEMORY_CHUNK_SIZE if config is None else config.chunk_size


def list_chunks(count: int, width: int = 1) -> list[slice]:
    """Return at least one slice, which together cover `count` rows of `width` items."""
    step = max(get_chunk_size() // max(width, 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, count or 1, step)]


def split_column(column: pl.Series) -> list[pl.Series]:
    return [column[rows] for rows in list_chunks(len(column))]


class ArrayBuilder:
    """An array that grows along axis 0."""

    def __init__(self) -> None:
        self._writer = _open_spill_file()
        self._start = self._writer.size if self._writer else 0
        self._chunks: list[np.ndarray] = []
        self.length = 0

    def append(self, chunk: np.ndarray) -> None:
        self.length += len(chunk)
        if self._writer:
            self._writer.append_chunk(chunk)
            self._chunks = [np.empty((0, *chunk.shape[1:]), chunk.dtype)]
        else:
            self._chunks.append(chunk)

    def build_array(self) -> np.ndarray:
        """Return the concatenated chunks. There must be at least one, and all of one dtype."""
        dtype, shape = self._chunks[0].dtype, (self.length, *self._chunks[0].shape[1:])
        if self._writer:
            span = [self._start, self._writer.size]
            return self._writer.map_file().get_array(span, dtype, *shape)
        if len(self._chunks) == 1:
            return self._chunks.pop()
        result, end = np.empty(shape, dtype), self.length
        while self._chunks:  # Each chunk is freed as soon as it is copied.
            chunk = self._chunks.pop()
            result[end - len(chunk) : end] = chunk
            end -= len(chunk)
        return result


def concatenate_arrays(arrays: Iterable[np.ndarray]) -> np.ndarray:
    builder = ArrayBuilder()
    for array in arrays:
        builder.append(array)
    return builder.build_array()


def store_frames(frames: Iterable[pl.DataFrame]) -> list[pl.DataFrame]:
    """Return `frames` as a list. When spilling, only one of them is in memory at a time."""
    frames = iter(frames)
    first = list(islice(frames, 1))
    if not first or (writer := _open_spill_file()) is None:
        return [*first, *frames]
    layouts = [writer.write_frame(first.pop()), *map(writer.write_frame, frames)]
    return list(map(writer.map_file().get_frame, layouts))


def store_columns(columns: Iterable[pl.Series]) -> pl.DataFrame:
    frames = store_frames(map(pl.Series.to_frame, columns))
    return pl.DataFrame([frame.to_series() for frame in frames])


class ByteChunks:
    """Chunks of bytes that can be iterated more than once."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks: list[bytes | np.ndarray]
        if (writer := _open_spill_file()) is None:
            self._chunks = list(chunks)
        else:
            spans = [writer.write_array(np.frombuffer(chunk, np.uint8)) for chunk in chunks]
            blob = writer.map_file()
            self._chunks = [blob.get_array(span, np.uint8) for span in spans]

    def __iter__(self) -> Iterator[bytes]:
        return map(bytes, self._chunks)

    def __contains__(self, text: bytes) -> bool:
        return any(text in chunk for chunk in self)


def _open_spill_file() -> BlobWriter | None:
    if (config := _spill_config.get()) is None:
        return None
    file = tempfile.TemporaryFile(dir=config.directory)  # noqa: SIM115
    writer = BlobWriter(file)
    weakref.finalize(writer, file.raw.close)
    return writer
