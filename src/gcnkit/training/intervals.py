"""95% confidence intervals of the primary metric on a test set."""

import math

import numpy as np

from gcnkit.preprocessing.outliers import compute_mean_and_std
from gcnkit.training.objectives import Objective, RegressionObjective

Z_95 = 1.959964
_RESAMPLE_COUNT = 200
_MAX_RESAMPLE_CELLS = 50_000
# Below this many examples, the bootstrap understates the spread of an RMSE.
_MIN_BOOTSTRAP_COUNT = 30
# A standard error below this fraction of the score is rounding noise.
_MIN_RELATIVE_ERROR = 1e-9


def compute_wilson_interval(proportion: float, count: float) -> tuple[float, float]:
    """Return Wilson's score interval for a ``proportion`` of ``count`` independent trials."""
    weight = Z_95**2 / count
    center = (proportion + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * (proportion * (1 - proportion) + weight / 4)) / (1 + weight)
    lower = 0.0 if proportion == 0 else center - half_width
    return lower, 1.0 if proportion == 1 else center + half_width


def compute_confidence_interval(
    objective: Objective, estimates: np.ndarray, y: np.ndarray
) -> tuple[float, float]:
    """Return the interval of the primary metric. Its width is never zero.

    An accuracy has Wilson's interval. ROC AUC and F1 have it too, for the number of trials that
    gives the bootstrap's standard error. An RMSE has a log-normal interval with that error.
    """
    name, score = objective.compute_primary_metric(estimates, y)
    if name == "accuracy":
        return compute_wilson_interval(score, len(y))
    error = _bootstrap_standard_error([(objective, estimates)], y)
    is_degenerate = error <= _MIN_RELATIVE_ERROR * score
    if isinstance(objective, RegressionObjective):
        if not score:  # The rule of three: up to 3 / n of the examples may have a typical error.
            return 0.0, float(np.mean(objective.spreads)) * math.sqrt(3 / len(y))
        relative_error = error / score
        if is_degenerate or len(y) < _MIN_BOOTSTRAP_COUNT:
            relative_error = max(relative_error, 1 / math.sqrt(2 * len(y)))
        return score * math.exp(-Z_95 * relative_error), score * math.exp(Z_95 * relative_error)
    if not is_degenerate and 0 < score < 1:
        return compute_wilson_interval(score, score * (1 - score) / error**2)
    count = len(y)
    if name == "roc_auc":  # Only the rarer side of each column counts.
        count = np.minimum((y == 1).sum(0), (y == 0).sum(0)).sum()
    return compute_wilson_interval(score, max(int(count), 1))


def compute_margin_of_error(models: list[tuple[Objective, np.ndarray]], y: np.ndarray) -> float:
    """Return the 95% margin of one model's primary metric, or of the difference between two.

    Args:
        models: One or two pairs of an objective and its estimates for the examples ``y``.
    """
    primary = [objective.compute_primary_metric(estimates, y) for objective, estimates in models]
    scale = max(score for _, score in primary) if primary[0][0] == "rmse" else 1.0
    error = _bootstrap_standard_error(models, y)
    if error > _MIN_RELATIVE_ERROR * scale:
        return Z_95 * error
    # All resamples agree, which bounds only the fraction of examples that could differ.
    return len(models) * scale * compute_wilson_interval(0.0, len(y))[1]


def _bootstrap_standard_error(models: list[tuple[Objective, np.ndarray]], y: np.ndarray) -> float:
    """Return the standard error of one model's primary metric, or of the difference of two."""
    objective, estimates = models[0]
    name, _ = objective.compute_primary_metric(estimates, y)
    generator, draws = np.random.default_rng(0), []
    # Smaller resamples suffice for a large test set: the error falls as the root of the size.
    size = min(len(y), max(_MAX_RESAMPLE_CELLS // estimates.shape[1], 1000), 5000)
    for _ in range(_RESAMPLE_COUNT):
        rows = generator.integers(len(y), size=size)
        results = [each.compute_primary_metric(values[rows], y[rows]) for each, values in models]
        if results[0][0] == name:  # A resample of one class has no ROC AUC.
            draws.append(results[0][1] - sum(score for _, score in results[1:]))
    return compute_mean_and_std(np.array(draws or [0.0]))[1] * math.sqrt(size / len(y))
