"""Temperature scaling and ensemble weights, regularized against a small validation set."""

import math
from itertools import combinations

import numpy as np

from gcnkit.storage.chunking import iterate_chunks
from gcnkit.training.objectives import Objective

# The strengths of the priors, as numbers of validation examples: towards an inverse temperature
# of 1, and towards equal weights.
_TEMPERATURE_PRIOR, _WEIGHT_PRIOR = 2.0, 60.0
_MIN_WEIGHT = 0.04
# Validation estimates are subsampled to this many values.
_MAX_VALUES = 200_000
_MAX_STEPS, _TOLERANCE = 2000, 1e-10


def average_predictions(estimates: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """Return the float64 weighted mean of ``[n, outputs]`` arrays, in cache-sized chunks."""
    row_count, width = estimates[0].shape
    mean = np.empty((row_count, width))
    for chunk in iterate_chunks(row_count, width * len(estimates), cached=True):
        mean[chunk] = np.average([each[chunk] for each in estimates], axis=0, weights=weights)
    return mean


def fit_inverse_temperature(objective: Objective, estimates: np.ndarray, y: np.ndarray) -> float:
    """Return the inverse temperature that minimizes the loss on ``y`` (Guo et al. 2017)."""
    if objective.kind == "number":
        return 1.0
    stride = estimates.size // _MAX_VALUES + 1
    estimates, y = estimates[::stride], y[::stride]

    def compute_cost(log_value: float) -> float:
        scaled = objective.apply_temperature(estimates, math.exp(log_value))
        loss = float(objective.compute_row_losses(scaled, y).sum())
        return loss + _TEMPERATURE_PRIOR * log_value**2 / 2

    ratio, low, high = (math.sqrt(5) - 1) / 2, -2.5, 2.5
    inner = low + ratio * (high - low)
    best_cost = compute_cost(inner)
    for _ in range(12):
        mirrored = low + high - inner
        cost = compute_cost(mirrored)
        if cost < best_cost:
            inner, mirrored, best_cost = mirrored, inner, cost
        low, high = (mirrored, high) if mirrored < inner else (low, mirrored)
    return math.exp(inner)


def fit_ensemble_weights(
    objective: Objective, estimates: list[np.ndarray], y: np.ndarray
) -> np.ndarray:
    """Return a weight for each member's validation ``estimates``. The weights sum to 1.

    They minimize the validation loss plus a penalty towards equal weights on the members that are
    not significantly worse than the best. A small validation set therefore gives a plain average
    of the good members, and a large one the best mixture.
    """
    stride = estimates[0].size // _MAX_VALUES + 1
    estimates, y = [each[::stride] for each in estimates], y[::stride]
    row_losses = np.array([objective.compute_row_losses(each, y) for each in estimates], np.float64)
    member_count, losses = len(estimates), row_losses.mean(1)
    differences = row_losses - row_losses[losses.argmin()]
    standard_errors = differences.std(1) / math.sqrt(len(y)) + 1e-12
    prior = np.exp(-(np.minimum(differences.mean(1) / standard_errors, 30) ** 2) / 8)
    prior /= prior.sum()
    # The loss of an average is below the average loss by about half the members' disagreement,
    # which is quadratic in the weights and so determined by the pairs.
    gains = np.zeros((member_count, member_count))
    for i, j in combinations(range(member_count), 2):
        pair_losses = objective.compute_row_losses((estimates[i] + estimates[j]) / 2, y)
        gain = (losses[i] + losses[j]) / 2 - pair_losses.mean(dtype=np.float64)
        gains[i, j] = gains[j, i] = 4 * gain
    penalty = _WEIGHT_PRIOR * losses.min() / len(y)
    curvature = gains.max() + 2 * penalty + 1e-12
    weights = prior
    for _ in range(_MAX_STEPS):
        gradient = losses - gains @ weights + 2 * penalty * (weights - prior)
        previous = weights
        weights = _project_onto_simplex(weights - gradient / (member_count * curvature))
        if np.abs(weights - previous).max() < _TOLERANCE:
            break
    weights[weights < min(_MIN_WEIGHT, weights.max())] = 0
    return weights / weights.sum()


def _project_onto_simplex(point: np.ndarray) -> np.ndarray:
    """Return the non-negative vector with sum 1 that is nearest to ``point``."""
    excess = (np.sort(point)[::-1].cumsum() - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - excess.max(), 0)
