"""Scored node pairs, ranked within each source."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    """``[2, P]`` pairs, their scores, and their ranks within each source, from 1."""

    pairs: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Ranking:
        return Ranking(self.pairs.take(rows, 1), self.scores[rows], self.ranks[rows])


def rank_pairs(pairs: np.ndarray, scores: np.ndarray) -> Ranking:
    """Rank by descending score within each source. Of tied pairs, the earlier ranks first."""
    bits = (-scores).astype(np.float32).view(np.int32).astype(np.int64)
    score_keys = np.where(bits < 0, ~bits & 0x7FFFFFFF, bits + 2**31)  # Ordered as the floats are.
    order = np.argsort(pairs[0].astype(np.int64) << 32 | score_keys, kind="stable")
    counts, ranks = np.bincount(pairs[0]), np.empty(len(order), np.int64)
    ranks[order] = np.arange(1, len(order) + 1) - np.repeat(counts.cumsum() - counts, counts)
    return Ranking(pairs, scores, ranks)


def merge_top_k(rankings: Iterable[Ranking], k: int) -> Ranking:
    """Return the top ``k`` pairs of rankings with disjoint sources, sorted by source and rank."""
    empty = Ranking(np.zeros((2, 0), np.int32), np.zeros(0, np.float32), np.zeros(0, np.int64))
    chunks = [empty, *(each.select_rows(np.flatnonzero(each.ranks <= k)) for each in rankings)]
    merged = Ranking(*map(np.hstack, zip(*chunks, strict=True)))
    return merged.select_rows(np.lexsort((merged.ranks, merged.pairs[0])))
