"""Tokens, hashed vocabularies, TF-IDF and pointwise mutual information."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.kernels.cooccurrence import write_positive_pmi
from gcnkit.modelfile import stored_as
from gcnkit.parsing.cells import cast_to_text, factorize_values
from gcnkit.preprocessing.columns.categorical import UNSEGMENTED_SCRIPTS, WORD_PATTERN
from gcnkit.storage import limits
from gcnkit.storage.term_hashing import combine_hashes, hash_words

_TOKEN_PATTERN = rf"{WORD_PATTERN}|[{UNSEGMENTED_SCRIPTS}\p{{Extended_Pictographic}}]"
_MEMORY_PER_TEXT_BYTE = 25
# The peak while the graph is assembled and normalized.
_BYTES_PER_EDGE = 60
# Rare terms are kept if they exceed this fraction of the tokens, as in short texts.
_MAX_DROPPED_FRACTION = 0.1
# A document is truncated beyond both this many words and this multiple of the median length.
_MIN_LENGTH_LIMIT, _MAX_MEDIAN_MULTIPLE = 1000, 10


class HashedTerms(NamedTuple):
    """Term occurrences: ``hashes[i]`` (uint64) occurs in the document ``rows[i]``."""

    rows: np.ndarray
    hashes: np.ndarray
    document_count: int


@dataclass(frozen=True, eq=False)
class Tokens:
    """The words and emoji of some texts. In scripts without spaces, each character is a token.

    Attributes:
        frame: The columns ``row`` and ``term``, in reading order.
        document_count: The number of texts, empty ones included.

    >>> Tokens.from_texts(pl.Series(["GPU 很快!"])).words["term"].to_list()
    ['gpu', '很', '很快', '快']
    """

    frame: pl.DataFrame
    document_count: int

    @classmethod
    def from_texts(cls, texts: pl.Series) -> Self:
        """Tokenize `texts` after NFKC normalization and conversion to lower case."""
        texts = cast_to_text(texts)
        byte_count = _MEMORY_PER_TEXT_BYTE * int(texts.str.len_bytes().cast(pl.Int64).sum())
        limits.check_memory(byte_count, "Splitting the texts into words", "Give fewer documents.")
        normalized = texts.str.normalize("NFKC").str.to_lowercase()
        lists = normalized.str.extract_all(_TOKEN_PATTERN).to_frame("term").with_row_index("row")
        return cls(lists.explode("term").drop_nulls().rechunk(), len(texts))

    def select_documents(self, rows: np.ndarray) -> Self:
        """Return the documents at the sorted `rows`, renumbered from 0."""
        new_rows = np.full(self.document_count, -1, np.int32)
        new_rows[rows] = np.arange(len(rows))
        renumbered = self.frame.with_columns(row=new_rows[self.frame["row"].to_numpy()])
        return type(self)(renumbered.filter(pl.col("row") >= 0), len(rows))

    @cached_property
    def words(self) -> pl.DataFrame:
        """`frame`, with each pair of adjacent unsegmented characters inserted between the two."""
        is_character = self.frame["term"].str.contains(f"^[{UNSEGMENTED_SCRIPTS}]")
        if not is_character.any():
            return self.frame
        frame, term = self.frame.with_row_index("position"), pl.col("term")
        is_pair = (frame["row"] == frame["row"].shift(-1)) & is_character & is_character.shift(-1)
        pairs = frame.with_columns(term + term.shift(-1)).filter(is_pair)
        return pl.concat([frame, pairs]).sort("position", maintain_order=True).drop("position")

    @cached_property
    def hashed_tokens(self) -> HashedTerms:
        return self._hash_frame(self.frame)

    @cached_property
    def hashed_words(self) -> HashedTerms:
        return self.hashed_tokens if self.words is self.frame else self._hash_frame(self.words)

    def hash_bigrams(self) -> HashedTerms:
        """Return each pair of adjacent tokens within a document, in reading order."""
        rows, hashes, document_count = self.hashed_tokens
        is_pair = rows[:-1] == rows[1:]
        bigrams = combine_hashes(hashes[:-1], hashes[1:])
        return HashedTerms(rows[:-1][is_pair], bigrams[is_pair], document_count)

    def hash_ngrams(self) -> HashedTerms:
        """Return the tokens, followed by the bigrams."""
        tokens, bigrams = self.hashed_tokens, self.hash_bigrams()
        rows = np.append(tokens.rows, bigrams.rows)
        return HashedTerms(rows, np.append(tokens.hashes, bigrams.hashes), self.document_count)

    def _hash_frame(self, frame: pl.DataFrame) -> HashedTerms:
        terms, codes = factorize_values(frame["term"])
        rows = frame["row"].to_numpy().astype(np.int32)
        return HashedTerms(rows, hash_words(terms)[codes], self.document_count)


@stored_as("vocabulary")
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Terms with their inverse document frequencies. It holds only the terms' hashes.

    Attributes:
        is_sublinear: Weight a term by ``(1 + log count) · (1 + log((1 + N) / (1 + df)))`` and
            scale each document to unit norm. Otherwise by ``count · log(N / df)``, as in TextGCN.
        max_length: Without `is_sublinear`, a longer document's counts are scaled to this total.
    """

    hashes: np.ndarray
    idf: np.ndarray
    is_sublinear: bool
    max_length: int

    @classmethod
    def fit(cls, terms: HashedTerms, is_sublinear: bool, max_size: int, min_count: int = 1) -> Self:
        """Select the terms and compute their inverse document frequencies.

        Args:
            max_size: The number of terms to keep, by document frequency.
            min_count: How often a term must occur, unless rarer terms are much of the text.
        """
        occurrences = pl.DataFrame({"row": terms.rows, "hash": terms.hashes})
        counts = occurrences.group_by("hash").agg(pl.len(), df=pl.col("row").n_unique())
        frequent = counts.filter(pl.col("len") >= min_count)
        if frequent["len"].sum() >= (1 - _MAX_DROPPED_FRACTION) * len(occurrences):
            counts = frequent
        if len(counts) > max_size:
            counts = counts.top_k(max_size, by=["df", "len", "hash"])
        counts = counts.sort("hash")
        frequencies, document_count = counts["df"].to_numpy(), terms.document_count
        if is_sublinear:
            idf = 1 + np.log((1 + document_count) / (1 + frequencies))
        else:
            idf = np.log(document_count / frequencies)
        lengths = np.bincount(terms.rows)
        median_length = np.median(lengths[lengths > 0]) if len(lengths) else 0
        max_length = max(_MIN_LENGTH_LIMIT, int(_MAX_MEDIAN_MULTIPLE * median_length))
        return cls(counts["hash"].to_numpy(), idf.astype(np.float32), is_sublinear, max_length)

    def __len__(self) -> int:
        return len(self.hashes)

    def index_terms(self, terms: HashedTerms) -> tuple[np.ndarray, np.ndarray]:
        """Return the int32 row and vocabulary index of each known term, in input order."""
        indices = pl.DataFrame({"hash": self.hashes, "index": np.arange(len(self), dtype=np.int32)})
        occurrences = pl.DataFrame({"row": terms.rows, "hash": terms.hashes})
        known = occurrences.join(indices, "hash", maintain_order="left")
        return known["row"].to_numpy(writable=True), known["index"].to_numpy(writable=True)

    def compute_tfidf(self, terms: HashedTerms) -> sp.csr_array:
        """Return the float32 ``[documents, len(self)]`` TF-IDF matrix."""
        rows, indices = self.index_terms(terms)
        shape = terms.document_count, len(self)
        matrix = sp.csr_array((np.ones(len(rows)), (rows, indices)), shape=shape)
        if self.is_sublinear:
            matrix.data = 1 + np.log(matrix.data)
        else:
            excess = np.maximum(np.bincount(rows, minlength=shape[0]) / self.max_length, 1)
            matrix.data /= excess.repeat(np.diff(matrix.indptr))
        matrix.data *= self.idf[matrix.indices]
        matrix.eliminate_zeros()
        if self.is_sublinear:
            matrix.data /= np.sqrt(matrix.power(2).sum(axis=1)).repeat(np.diff(matrix.indptr))
        return matrix.astype(np.float32)


def compute_positive_pmi(
    rows: np.ndarray, words: np.ndarray, vocabulary_size: int, window: int, max_length: int
) -> sp.csr_array:
    """Return ``log(p(i, j) / (p(i) p(j)))`` where it is positive, with ``p`` over windows.

    A window is `window` consecutive words of one document, or the whole of a shorter one.

    Args:
        rows, words: The document and the vocabulary index of each word, in reading order.
        max_length: Documents are truncated to this many words.
    """
    lengths = np.bincount(rows)
    if lengths.max(initial=0) > max_length:
        mask = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows] < max_length
        rows, words, lengths = rows[mask], words[mask], np.minimum(lengths, max_length)
    window_counts = np.maximum(lengths - window + 1, lengths > 0)
    document_starts, positions = (lengths.cumsum() - lengths)[rows], np.arange(len(words))

    order = np.argsort(words, kind="stable")
    is_repeat = words[order[1:]] == words[order[:-1]]
    previous = np.full(len(words), -1)
    previous[order[1:][is_repeat]] = order[:-1][is_repeat]
    starts = np.maximum(np.maximum(document_starts, positions - window + 1), previous + 1)
    stops = np.minimum(positions + 1, document_starts + window_counts[rows])

    total = float(max(window_counts.sum(), 1))
    probabilities = np.bincount(words, np.maximum(stops - starts, 0), vocabulary_size) / total
    offsets = np.append(0, np.bincount(words, minlength=vocabulary_size).cumsum())
    indptr = np.zeros(vocabulary_size + 1, np.int64)
    scratch = np.zeros((2, vocabulary_size), np.int64)
    arguments = words, starts, stops, order, offsets, probabilities, total, window, *scratch, indptr

    def write_entries(entry_count: int) -> tuple[np.ndarray, np.ndarray]:
        indices, values = np.empty(entry_count, np.int32), np.empty(entry_count, np.float32)
        write_positive_pmi(*arguments, indices, values)
        return values, indices

    write_entries(0)
    entry_count = int(indptr[-1])
    limits.check_count(entry_count // 2, limits.MAX_EDGES, "edges", "The word graph")
    remedy = "Use fewer documents, or a lower `window`."
    limits.check_memory(entry_count * _BYTES_PER_EDGE, "The word graph", remedy)
    shape = vocabulary_size, vocabulary_size
    return sp.csr_array((*write_entries(entry_count), indptr.astype(np.int32)), shape)
