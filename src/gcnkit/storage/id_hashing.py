"""Keyed hashes that stand for ids in a model file.

The key is stored beside the hashes, because prediction needs it. A holder of the file can
therefore test a guessed id, but cannot list the ids or use a precomputed table.
"""

import hashlib

import numpy as np
import polars as pl

_CHUNK_SIZE = 1 << 16


def compute_id_key(ids: pl.Series) -> str:
    """Return a 128-bit digest of all ``ids`` in order, as hexadecimal text.

    Deriving the key from the data keeps a seeded fit reproducible byte for byte.
    """
    digest = hashlib.sha256()
    for start in range(0, len(ids), _CHUNK_SIZE):
        chunk = ids.slice(start, _CHUNK_SIZE).cast(pl.String)
        digest.update(chunk.str.len_bytes().to_numpy().astype("<u4").tobytes())
        digest.update(chunk.str.join("").item().encode())
    return digest.hexdigest()[:32]


def hash_ids(ids: pl.Series, key: str) -> np.ndarray:
    """Return the 64-bit BLAKE2b hash of each id under ``key``, as ``[N]`` uint64."""
    keyed = hashlib.blake2b(digest_size=8, key=key.encode())

    def hash_id(value: bytes) -> bytes:
        hasher = keyed.copy()
        hasher.update(value)
        return hasher.digest()

    hashes = np.empty(len(ids), np.uint64)
    for start in range(0, len(ids), _CHUNK_SIZE):
        chunk = ids.slice(start, _CHUNK_SIZE).cast(pl.String).cast(pl.Binary).to_list()
        hashes[start : start + len(chunk)] = np.frombuffer(b"".join(map(hash_id, chunk)), "<u8")
    return hashes


def find_hashes(queries: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the index of each of ``queries`` in ``hashes``, or -1, in the shape of ``queries``."""
    if not len(hashes):
        return np.full(queries.shape, -1)
    order = np.argsort(hashes)
    indices = order[np.searchsorted(hashes[order], queries).clip(max=len(hashes) - 1)]
    return np.where(hashes[indices] == queries, indices, -1)
