"""Encoders with a vocabulary: one-hot categories and TF-IDF terms.

A vocabulary is saved in the model file. An entry that occurs in one row only, or that equals the
id of a row, is stored as a digest.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.graph import Matrix, Table
from gcnkit.modelfile import stored_as
from gcnkit.parsing.cells import (
    SEPARATOR,
    cast_to_text,
    factorize_text,
    factorize_values,
    find_case_variants,
    find_indices,
    normalize_spelling,
)
from gcnkit.storage.chunking import iterate_chunks

MAX_CATEGORIES = 1_000
FEW_CATEGORIES = 20
MAX_TERMS = 5_000

# Scripts that do not separate words by spaces, or that attach particles to them.
UNSEGMENTED_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
)
WORD_PATTERN = rf"[\w--[{UNSEGMENTED_SCRIPTS}]]+"

_DIGEST_PREFIX = "hash:"
_MAX_SERIAL_DIGITS = 4  # A number this short equals some row's id by coincidence.


def _compute_digest(column: str, entry: str) -> str:
    return _DIGEST_PREFIX + blake2b(f"{column}\0{entry}".encode(), digest_size=8).hexdigest()


def _hash_private_entries(
    column: str, entries: Sequence[str], ids: pl.Series, singletons: Collection[str] = ()
) -> tuple[str, ...]:
    """Replace each of `entries` that is in `ids` or `singletons` by its digest."""
    keys = [e.lower() for e in entries if not (e.isdigit() and len(e) <= _MAX_SERIAL_DIGITS)]
    matching_ids: set[str] = set()
    for rows in iterate_chunks(len(ids), 4) if keys else ():
        chunk = ids[rows].str.to_lowercase()
        matching_ids.update(chunk.filter(chunk.is_in(keys)))
    return tuple(
        _compute_digest(column, entry)
        if entry and (entry in singletons or entry.lower() in matching_ids)
        else entry
        for entry in entries
    )


def _look_up_entries(column: str, keys: pl.Series, entries: Sequence[str]) -> np.ndarray:
    """Return the index of each of `keys` in `entries`, in clear or as a digest, or -1."""
    vocabulary = pl.Series(entries, dtype=pl.String)
    indices = find_indices(keys, vocabulary)
    if (indices < 0).any() and vocabulary.str.starts_with(_DIGEST_PREFIX).any():
        unknown, codes = factorize_values(keys.filter(indices < 0))
        digests = pl.Series([_compute_digest(column, key) for key in unknown], dtype=pl.String)
        indices[indices < 0] = find_indices(digests, vocabulary)[codes]
    return indices


class Categories(NamedTuple):
    """A factorized column.

    Attributes:
        keys: The distinct results of `normalize_spelling`, with ``""`` for a missing value.
        codes: Each row's index into `keys`.
        case_sensitive_keys: The lowercase keys whose spellings were kept apart.
    """

    keys: pl.Series
    codes: np.ndarray
    case_sensitive_keys: Sequence[str]


def factorize_categories(
    column: pl.Series, case_sensitive_keys: Sequence[str] | None = None
) -> Categories:
    """Factorize `column`. `case_sensitive_keys` may hold digests, and are inferred if None."""
    values, codes = factorize_text(column)
    if case_sensitive_keys is None:
        counts = np.bincount(codes, minlength=len(values))
        case_sensitive_keys = find_case_variants(values, counts).distinct_keys
    elif any(key.startswith(_DIGEST_PREFIX) for key in case_sensitive_keys):
        lowercase = normalize_spelling(values).fill_null("")
        is_listed = _look_up_entries(column.name, lowercase, case_sensitive_keys) >= 0
        case_sensitive_keys = lowercase.filter(is_listed).to_list()
    keys, key_codes = factorize_values(
        normalize_spelling(values, case_sensitive_keys).fill_null("")
    )
    return Categories(keys, key_codes[codes], case_sensitive_keys)


@stored_as("categorical_encoder")
@dataclass(frozen=True, eq=False)
class CategoricalEncoder:
    """One-hot encodes one column. A category that is new, or was too rare at `fit`, gives zeros."""

    column: str
    categories: tuple[str, ...]
    case_sensitive_keys: tuple[str, ...]

    @classmethod
    def fit(cls, column: str, categories: Categories, ids: pl.Series) -> Self:
        counts = pl.DataFrame({"key": categories.keys, "count": np.bincount(categories.codes)})
        repeated = counts.filter(pl.col("count") > 1)
        if len(counts) > FEW_CATEGORIES and (repeated["key"] != "").any():
            counts = repeated
        counts = counts.sort("count", "key", descending=[True, False]).head(MAX_CATEGORIES)
        singletons = set(counts.filter(pl.col("count") == 1)["key"])
        entries = _hash_private_entries(column, sorted(counts["key"]), ids, singletons)
        used = {key.lower() for key in counts["key"]}
        case_sensitive_keys = [key for key in categories.case_sensitive_keys if key in used]
        return cls(column, entries, _hash_private_entries(column, case_sensitive_keys, ids))

    @property
    def width(self) -> int:
        return len(self.categories)

    def get_feature_names(self) -> list[str]:
        return [self.column + (f" = {key}" if key else " is missing") for key in self.categories]

    def transform(self, table: Table) -> list[Matrix]:
        keys, codes, _ = factorize_categories(table.columns[self.column], self.case_sensitive_keys)
        indices = _look_up_entries(self.column, keys, self.categories)[codes]
        is_known = indices >= 0
        values, indptr = np.ones(is_known.sum(), np.float32), np.r_[0, np.cumsum(is_known)]
        return [sp.csr_array((values, indices[is_known], indptr), shape=(len(table), self.width))]


def count_words(text: pl.Series) -> np.ndarray:
    """Estimate the number of words in each cell. A code or address without spaces is one."""
    breaks = text.str.count_matches(rf"[\s;{SEPARATOR}]+|,\p{{L}}").to_numpy()
    return np.maximum(breaks + 1, text.str.count_matches(f"[{UNSEGMENTED_SCRIPTS}]").to_numpy() / 2)


def _count_terms(column: pl.Series) -> pl.DataFrame:
    """Count words, and unigrams and bigrams of unsegmented scripts: ``row``, ``term``, ``len``."""
    text = pl.col("text")
    cells = cast_to_text(column).str.normalize("NFKC").str.to_lowercase()
    rows = cells.to_frame("text").with_row_index("row")

    def extract_terms(frame: pl.DataFrame, pattern: str, start: int = 0) -> pl.DataFrame:
        matches = frame.select("row", text.str.slice(start).str.extract_all(pattern))
        return matches.explode("text").drop_nulls()

    runs = extract_terms(rows, f"[{UNSEGMENTED_SCRIPTS}]+")
    terms = [extract_terms(rows, WORD_PATTERN), extract_terms(runs, ".")]
    terms += [extract_terms(runs, "..", start) for start in (0, 1)]
    return pl.concat(terms).group_by("row", text.alias("term")).len()


@stored_as("tfidf_encoder")
@dataclass(frozen=True, eq=False)
class TfidfEncoder:
    """Encodes one text column as ``(1 + log count) · idf``, with each row scaled to unit length."""

    column: str
    terms: tuple[str, ...]
    idf: np.ndarray

    @classmethod
    def fit(cls, column: pl.Series, ids: pl.Series) -> Self:
        """Keep the `MAX_TERMS` most frequent of the terms that occur in at least two cells."""
        counts = _count_terms(column).group_by("term").len().filter(pl.col("len") > 1)
        counts = counts.sort("len", "term", descending=[True, False]).head(MAX_TERMS).sort("term")
        idf = 1 + np.log((1 + len(column)) / (1 + counts["len"].to_numpy()))
        terms = _hash_private_entries(column.name, counts["term"].to_list(), ids)
        return cls(column.name, terms, idf)

    @property
    def width(self) -> int:
        return len(self.terms)

    def get_feature_names(self) -> list[str]:
        return [f"{self.column} has {term}" for term in self.terms]

    def transform(self, table: Table) -> list[Matrix]:
        counts = _count_terms(table.columns[self.column])
        indices = _look_up_entries(self.column, counts["term"], self.terms)
        counts, indices = counts.filter(indices >= 0), indices[indices >= 0]
        weights = (1 + np.log(counts["len"].to_numpy())) * self.idf[indices]
        shape = (len(table), self.width)
        matrix = sp.csr_array((weights, (counts["row"].to_numpy(), indices)), shape=shape)
        matrix.sort_indices()  # Fixes the order of summation, which `group_by` does not.
        matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
        return [matrix.astype(np.float32)]
