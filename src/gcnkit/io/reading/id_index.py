"""Factorization and lookup of ids, with a vectorized hash table."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from gcnkit.io.reading.source_table import format_ids
from gcnkit.storage import spool
from gcnkit.storage.blob import MAX_INLINE_BYTES

_CHUNK_SIZE = 2**17
_SLOT_CHUNK_SIZE = 2**13  # Small enough that the slots are still cached when they are read back.
_REHASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SAMPLING_RATIO = 256


def factorize_ids(*columns: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Encode the ids of equally long ``columns`` in order of appearance, row by row.

    Ids that differ only in Unicode normalization are one id, with its first spelling.

    Returns:
        The int32 code of each cell in row-major order, and the distinct ids.

    >>> codes, ids = factorize_ids(pl.Series(["b", "b"]), pl.Series(["007", "7"]))
    >>> codes.tolist(), ids.to_list()
    ([0, 1, 0, 2], ['b', '007', '7'])
    """
    codes, ids = _factorize_columns(columns)
    new_codes, ids = _merge_unicode_variants(ids)
    return codes if new_codes is None else new_codes[codes], ids


def factorize_endpoints(
    source: pl.Series, target: pl.Series
) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """`factorize_ids` in chunks, for columns of any type. Returns both codes, and the text ids."""
    is_integer = source.dtype == target.dtype and source.dtype.is_integer()
    builders, seen_ids, start = (spool.ArrayBuilder(), spool.ArrayBuilder()), None, 0
    while seen_ids is None or start < len(source):
        # `seen_ids` is factorized again with each chunk, so a chunk is at least as long.
        step = max(spool.get_chunk_size(), 0 if seen_ids is None else len(seen_ids))
        chunks = [column.slice(start, step) for column in (source, target)]
        codes, ids = _factorize_columns(tuple(chunks if is_integer else map(format_ids, chunks)))
        if seen_ids is not None:
            global_codes, ids = _factorize_columns((pl.concat([seen_ids, ids]),))
            codes = global_codes[len(seen_ids) :].take(codes)
        start += step
        seen_ids = ids if is_integer or start >= len(source) else _copy_ids(ids)
        for offset, builder in enumerate(builders):
            builder.append(codes[offset::2])
    new_codes, ids = _merge_unicode_variants(format_ids(seen_ids))
    source_codes, target_codes = (builder.build_array() for builder in builders)
    if new_codes is None:
        return source_codes, target_codes, ids
    return remap_codes(source_codes, new_codes), remap_codes(target_codes, new_codes), ids


def compact_codes(
    source: np.ndarray, target: np.ndarray, ids: pl.Series
) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """Return the codes and ids of the same edges, without the ``ids`` that no edge uses."""
    source, target, old_codes = factorize_endpoints(pl.Series(source), pl.Series(target))
    return source, target, ids.gather(old_codes.cast(pl.UInt32))


def remap_codes(codes: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """Compute ``mapping[codes]`` in chunks."""
    chunks = spool.list_chunks(len(codes))
    return spool.concatenate_arrays(mapping.take(codes[rows]) for rows in chunks)


def count_codes(codes: np.ndarray, size: int) -> np.ndarray:
    """Compute ``bincount(codes, minlength=size)`` in chunks."""
    counts = np.zeros(size, np.int64)
    for rows in spool.list_chunks(len(codes)):
        counts += np.bincount(codes[rows], minlength=size)
    return counts


def find_id_indices(queries: pl.Series, ids: pl.Series) -> np.ndarray:
    """Return the index of each of ``queries`` among the distinct ``ids``, or -1."""
    if queries.equals(ids):
        return np.arange(len(ids), dtype=np.int32)
    if not len(ids):
        return np.full(len(queries), -1, np.int32)
    indices = factorize_ids(pl.concat([ids, queries]))[0][len(ids) :]
    return np.where(indices < len(ids), indices, -1)


def _merge_unicode_variants(ids: pl.Series) -> tuple[np.ndarray | None, pl.Series]:
    """Return the new code of each id, or None if none are equal under NFC, and the new ids."""
    if ids.str.len_bytes().sum() != ids.str.len_chars().sum():
        new_codes, normalized = _factorize_columns((ids.str.normalize("NFC"),))
        if len(normalized) < len(ids):
            return new_codes, _copy_ids(ids.gather(np.unique(new_codes, return_index=True)[1]))
    return None, _copy_ids(ids)


def _copy_ids(ids: pl.Series) -> pl.Series:
    """Copy the text, so that the distinct ids do not keep the whole table's buffers alive."""
    if (ids.str.len_bytes() > MAX_INLINE_BYTES).any():
        ids = ids + ""
    return ids.rechunk().alias("id")


def _factorize_columns(columns: tuple[pl.Series, ...]) -> tuple[np.ndarray, pl.Series]:
    width, height = len(columns), len(columns[0])
    slot_hashes, fingerprints = np.empty((2, width * height), np.uint64)

    def hash_rows(rows: slice) -> None:
        for offset, column in enumerate(columns):
            slot_hashes[offset::width][rows] = column[rows].hash(1).to_numpy()
            fingerprints[offset::width][rows] = column[rows].hash(2).to_numpy()

    _run_in_chunks(hash_rows, height)
    codes = _find_first_occurrences(slot_hashes, fingerprints)
    first_indices = np.flatnonzero(codes == np.arange(len(codes), dtype=np.uint32))
    ranks = slot_hashes.view(np.uint32)  # Reused, because new pages are slow to fault in.
    ranks[first_indices] = np.arange(len(first_indices))
    _run_in_chunks(lambda rows: np.copyto(codes[rows], ranks.take(codes[rows])), len(codes))
    rows, offsets = np.divmod(first_indices, width)
    return codes.view(np.int32), pl.concat(columns).gather(offsets * height + rows)


def _find_first_occurrences(slot_hashes: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Return, for each item, the index of the first item that equals it.

    This is a hash table built in whole-array steps, several times faster than one of strings. Each
    slot stores the smallest index that hashes to it, and the fingerprint tells whether that item
    is equal. Colliding items are rehashed. Two ids are confused only if they share both hashes:
    among a billion ids, the probability is below 1e-10.
    """
    count = len(slot_hashes)
    sample = fingerprints[fingerprints < 2**64 // _SAMPLING_RATIO]
    distinct_estimate = len(np.unique(sample)) * _SAMPLING_RATIO
    bits = min(2 * distinct_estimate + 1024, 2 * count + 1).bit_length()
    table = np.full(2**bits, count, np.uint32)
    first_indices, has_collided = np.empty(count, np.uint32), np.empty(count, bool)
    for start in range(0, count, _SLOT_CHUNK_SIZE):
        rows = slice(start, start + _SLOT_CHUNK_SIZE)
        slots = (slot_hashes[rows] >> np.uint64(64 - bits)).view(np.int64)
        np.minimum.at(table, slots, np.arange(start, start + len(slots), dtype=np.uint32))
        first_indices[rows] = table.take(slots)

    def compare_fingerprints(rows: slice) -> None:
        has_collided[rows] = fingerprints.take(first_indices[rows]) != fingerprints[rows]

    _run_in_chunks(compare_fingerprints, count)
    if len(retry := np.flatnonzero(has_collided)):
        rehashed = slot_hashes[retry] * _REHASH_MULTIPLIER
        first_indices[retry] = retry[_find_first_occurrences(rehashed, fingerprints[retry])]
    return first_indices


def _run_in_chunks(function: Callable[[slice], None], count: int) -> None:
    """Call ``function`` on cache-sized slices of ``range(count)``, with polars' thread count."""
    if count <= _CHUNK_SIZE:
        return function(slice(None))
    chunks = (slice(start, start + _CHUNK_SIZE) for start in range(0, count, _CHUNK_SIZE))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        list(pool.map(function, chunks))
