"""Metrics and decision thresholds, in NumPy: scikit-learn takes a second to import.

``truth`` is a boolean ``[n]`` mask of the positive examples, and ``scores`` is ``[n]``.
"""

import math

import numpy as np

from gcnkit.preprocessing.outliers import compute_mean_and_std, compute_scale

# The labels outweigh the predicted probabilities from this many examples of the rarer class.
_PRIOR_EXAMPLE_COUNT = 20
# A class is under-predicted below this fraction of its frequency.
_MIN_PREDICTED_FRACTION = 2 / 3


def _count_positives(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct scores in decreasing order, and the true and false positives at each."""
    order = np.argsort(-scores)
    ranked = scores[order]
    last_indices = np.flatnonzero(np.append(np.diff(ranked) != 0, True))
    true_positives = np.cumsum(truth[order], dtype=np.float64)[last_indices]
    return ranked[last_indices], true_positives, last_indices + 1 - true_positives


def has_both_classes(truth: np.ndarray) -> bool:
    return 0 < int(np.count_nonzero(truth)) < len(truth)


def compute_roc_auc(truth: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve, ties counting half. Requires both classes."""
    positives, negatives = np.sort(scores.compress(truth)), np.sort(scores.compress(~truth))
    ranks = sum(negatives.searchsorted(positives, side).sum() for side in ("left", "right"))
    return float(ranks / (2 * len(positives) * len(negatives)))


def compute_average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the precision-recall step curve. Requires a positive example."""
    _, true_positives, false_positives = _count_positives(truth, scores)
    precision = true_positives / (true_positives + false_positives)
    return float(np.sum(np.diff(true_positives, prepend=0) * precision) / true_positives[-1])


def compute_ranking_metrics(truth: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Return ``roc_auc`` and ``average_precision``, or nothing if a class is absent."""
    if not has_both_classes(truth):
        return {}
    return {
        "roc_auc": compute_roc_auc(truth, scores),
        "average_precision": compute_average_precision(truth, scores),
    }


def find_best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """Return a threshold with the highest F1 of the positive class: 0.5 if that is one."""
    cuts, true_positives, false_positives = _count_positives(truth, scores)
    half_f1 = true_positives / (true_positives + false_positives + true_positives[-1])
    best = half_f1.argmax()
    upper, lower = float(cuts[best]), float(np.append(cuts, 0)[best + 1])
    return 0.5 if lower < 0.5 <= upper else (lower + upper) / 2


def find_binary_threshold(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the threshold with the highest macro-F1. Requires both classes.

    0.5 is kept if it is within noise of the best and under-predicts neither class. With few
    examples of the rarer class, the labels are smoothed towards the calibrated ``probabilities``.
    """
    count, positive_count = len(truth), np.count_nonzero(truth)
    rare_count = min(positive_count, count - positive_count)
    label_weight = rare_count / (rare_count + _PRIOR_EXAMPLE_COUNT)
    soft_truth = label_weight * truth + (1 - label_weight) * probabilities
    cuts, true_positives, false_positives = _count_positives(soft_truth, probabilities)
    if len(cuts) == 1:
        return 0.5
    errors = false_positives + true_positives[-1] - true_positives
    true_negatives = false_positives[-1] - false_positives
    correct = np.stack([true_positives, true_negatives])
    macro_f1 = (correct / (2 * correct + errors)).sum(0)
    best = int(macro_f1[:-1].argmax())
    predicted_count = np.count_nonzero(probabilities >= 0.5)
    fractions = predicted_count / positive_count, (count - predicted_count) / (~truth).sum()
    if min(fractions) >= _MIN_PREDICTED_FRACTION:
        gain = macro_f1[best] - macro_f1[np.count_nonzero(cuts >= 0.5) - 1]
        if gain <= 0.5 / math.sqrt(count):
            return 0.5
    return (float(cuts[best]) + float(cuts[best + 1])) / 2


def count_class_outcomes(
    y: np.ndarray, decisions: np.ndarray, class_count: int
) -> tuple[np.ndarray, ...]:
    """Return the true, actual and predicted positives of each class or unmasked label.

    For ``[n]`` classes, a last count is for the index ``class_count``, which is no known class.
    """
    if y.ndim == 2:
        actual, predicted = y == 1, decisions & (y >= 0)
        return (actual & predicted).sum(0), actual.sum(0), predicted.sum(0)
    parts = y[y == decisions], y, decisions
    return tuple(np.bincount(part, minlength=class_count + 1) for part in parts)


def compute_f1_scores(
    true_positives: np.ndarray, actual: np.ndarray, predicted: np.ndarray
) -> dict[str, float]:
    """Return ``macro_f1`` and ``micro_f1`` from the result of ``count_class_outcomes``.

    The macro mean skips classes that neither occur nor are predicted.
    """
    totals = actual + predicted
    by_class = 2 * true_positives[totals > 0] / totals[totals > 0]
    return {
        "macro_f1": float(by_class.mean()) if len(by_class) else 0.0,
        "micro_f1": float(2 * true_positives.sum() / max(totals.sum(), 1)),
    }


def assign_calibration_bins(probabilities: np.ndarray) -> np.ndarray:
    """Return each probability's index among ten bins of equal width."""
    return np.minimum(probabilities * 10, 9).astype(np.uint8)


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over the bins of ``assign_calibration_bins``."""
    bins = assign_calibration_bins(confidence)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence))


def compute_rmse(residuals: np.ndarray) -> float:
    """Return the root mean square of ``[n]`` residuals of any magnitude."""
    scale = compute_scale(residuals)
    return float(np.sqrt(np.mean(np.square(residuals / scale))) * scale)


def compute_regression_metrics(y: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """Return ``rmse``, ``mae`` and, unless ``y`` is constant, ``r2``. Both arrays are ``[n]``."""
    if not len(y):
        return {}
    residuals = predictions - y
    result = {"rmse": compute_rmse(residuals), "mae": compute_mean_and_std(np.abs(residuals))[0]}
    if y.min() < y.max():
        result["r2"] = 1 - min(result["rmse"] / compute_mean_and_std(y)[1], 1e150) ** 2
    return result


def average_metrics(parts: list[dict[str, float]]) -> dict[str, float]:
    """Return each metric's mean over the ``parts`` that have it."""
    names = dict.fromkeys(name for part in sorted(parts, key=len, reverse=True) for name in part)
    return {name: float(np.mean([part[name] for part in parts if name in part])) for name in names}
