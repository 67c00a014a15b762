import math
from collections import Counter
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from gcnkit.preprocessing.text import Tokens, Vocabulary, compute_positive_pmi
from gcnkit.storage.term_hashing import combine_hashes, hash_words

CORPORA = st.lists(st.lists(st.integers(0, 7), max_size=15), min_size=1, max_size=6)


def tokenize_texts(*texts):
    return Tokens.from_texts(pl.Series(texts, dtype=pl.String))


def hash_terms(terms):
    """Hash words, and pairs of words joined by a space."""
    parts = (hash_words(pl.Series(term.split())) for term in terms)
    return [
        (combine_hashes(part[:1], part[1:]) if len(part) == 2 else part).item() for part in parts
    ]


def compute_reference_pmi(corpus, width):
    windows = [
        set(words[start : start + width])
        for words in filter(None, corpus)
        for start in range(max(len(words) - width + 1, 1))
    ]
    word_counts = Counter(word for window in windows for word in window)
    pair_counts = Counter(pair for window in windows for pair in permutations(window, 2))
    matrix = np.zeros((8, 8))
    for (i, j), count in pair_counts.items():
        matrix[i, j] = max(math.log(count * len(windows) / (word_counts[i] * word_counts[j])), 0)
    return matrix


@given(CORPORA, st.integers(1, 6), st.integers(1, 20))
def test_pmi_matches_window_enumeration(corpus, width, max_length):
    rows = np.repeat(np.arange(len(corpus), dtype=np.int32), list(map(len, corpus)))
    words = np.array([word for words in corpus for word in words], np.int32)
    actual = compute_positive_pmi(rows, words, 8, width, max_length)
    expected = compute_reference_pmi([words[:max_length] for words in corpus], width)
    np.testing.assert_allclose(actual.toarray(), expected, atol=1e-6)
    assert actual.nnz == np.count_nonzero(expected)
    assert (actual != actual.T).nnz == 0


@given(CORPORA.filter(any))
def test_sublinear_tfidf_matches_scikit_learn(corpus):
    texts = [" ".join(f"w{word}" for word in words) for words in corpus]
    reference = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    expected = reference.fit_transform(texts).toarray()
    terms = tokenize_texts(*texts).hash_ngrams()
    vocabulary = Vocabulary.fit(terms, is_sublinear=True, max_size=1000)
    hashes = np.array(hash_terms(reference.get_feature_names_out()), np.uint64)
    assert vocabulary.hashes.tolist() == sorted(hashes)
    actual = vocabulary.compute_tfidf(terms).toarray()
    np.testing.assert_allclose(actual, expected[:, hashes.argsort()], atol=1e-6)


def test_paper_tfidf_is_count_times_log_idf():
    terms = tokenize_texts("a b b", "a c", "a").hashed_words
    vocabulary = Vocabulary.fit(terms, is_sublinear=False, max_size=10)
    actual = vocabulary.compute_tfidf(tokenize_texts("b b unseen a", None).hashed_words).toarray()
    expected = np.outer([2 * math.log(3), 0], vocabulary.hashes == hash_terms("b")[0])
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "max_size", "expected"),
    [("a " * 20 + "b", 10, "a"), ("a " * 5 + "b c", 10, "abc"), ("a a b b b c", 2, "ab")],
)
def test_min_count_applies_unless_rare_words_dominate(text, max_size, expected):
    vocabulary = Vocabulary.fit(tokenize_texts(text).hashed_words, False, max_size, min_count=5)
    assert vocabulary.hashes.tolist() == sorted(hash_terms(expected))


def test_term_hashes_are_stable():
    """Saved vocabularies depend on these values."""
    assert hash_terms(["graph", "graph network"]) == [9948176658113582965, 5618124917285995981]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Ｃafé, CAFE\u0301!", ["café", "café"]),
        ("Привет, мир", ["привет", "мир"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("股票涨5G", ["股", "股票", "票", "票涨", "涨", "5g"]),
        ("good👍", ["good", "👍"]),
        (" ... ", []),
    ],
)
def test_tokenizer_handles_each_script(text, words):
    assert tokenize_texts(text).words["term"].to_list() == words


def test_bigrams_do_not_span_documents():
    tokens = tokenize_texts("天", None, "气 x")
    assert tokens.words.rows() == [(0, "天"), (2, "气"), (2, "x")]
    ngrams = tokens.select_documents(np.array([1, 2])).hash_ngrams()
    assert ngrams.rows.tolist() == [1, 1, 1]
    assert ngrams.hashes.tolist() == hash_terms(["气", "x", "气 x"])
    assert tokens.hash_bigrams().rows.tolist() == [2]
