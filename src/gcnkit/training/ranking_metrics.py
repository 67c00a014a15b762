"""Metrics of scored node pairs and of top-k lists."""

import math

import numpy as np
import scipy.sparse as sp

from gcnkit.sampling.ranking import Ranking
from gcnkit.training.intervals import Z_95
from gcnkit.training.metrics import compute_average_precision, compute_roc_auc

_HITS_RANK = 100


def compute_pair_metrics(is_link: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Return ROC AUC, average precision and, given 100 non-links, Hits@100. Empty without pairs.

    Hits@100 is the fraction of the links that score above the 100th highest non-link.
    """
    if not len(is_link):
        return {}
    metrics = {
        "roc_auc": compute_roc_auc(is_link, scores),
        "average_precision": compute_average_precision(is_link, scores),
    }
    if len(negatives := np.sort(scores[~is_link])) >= _HITS_RANK:
        metrics[f"hits_at_{_HITS_RANK}"] = float(np.mean(scores[is_link] > negatives[-_HITS_RANK]))
    return metrics


def compute_auc_interval(auc: float, positive_count: int, negative_count: int) -> list[float]:
    """Return the 95% interval of a ROC AUC, by the variance of Hanley and McNeil (1982).

    The variance is taken at a smoothed score, so that it is positive for a perfect one.
    """
    min_count = min(positive_count, negative_count)
    a = (auc * min_count + 1) / (min_count + 2)
    variance = a * (1 - a) + (positive_count - 1) * (a / (2 - a) - a * a)
    variance += (negative_count - 1) * (2 * a * a / (1 + a) - a * a)
    margin = Z_95 * math.sqrt(variance / (positive_count * negative_count))
    return [max(auc - margin, 0.0), min(auc + margin, 1.0)]


def count_hits(ranking: Ranking, relevant: sp.csr_array) -> int:
    """Return the number of pairs in ``ranking`` that are entries of ``relevant``."""
    return int(np.count_nonzero(relevant[*ranking.pairs])) if len(ranking.ranks) else 0


def compute_recall(ranking: Ranking, relevant: sp.csr_array, sources: np.ndarray) -> float:
    """Return the fraction of the entries in the rows ``sources`` that ``ranking`` contains."""
    return count_hits(ranking, relevant) / relevant[sources].nnz
