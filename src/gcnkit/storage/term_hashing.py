"""64-bit hashes of words, and of sequences of hashes. Saved vocabularies depend on them."""

import numpy as np
import polars as pl

from gcnkit.storage.id_hashing import hash_ids

_KEY = "gcnkit.term"


def hash_words(words: pl.Series) -> np.ndarray:
    """Return the BLAKE2b hash of each word, as uint64."""
    return hash_ids(words, _KEY)


def mix_hashes(values: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finalizer, a bijection of uint64, to each value."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def combine_hashes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the hash of each ordered pair of uint64 values."""
    return mix_hashes(mix_hashes(first) + second)
