"""Statistics of numeric labels that hold at any magnitude and beside outliers."""

import math

import numpy as np

# Outliers lie this many times as far from the median as the farthest other value.
_MIN_DISTANCE_RATIO = 4.0
_MAX_OUTLIER_FRACTION = 0.05
_MIN_VALUE_COUNT = 5
_MEDIAN_SAMPLE_SIZE = 20_000


def compute_scale(values: np.ndarray) -> float:
    """Return a power of two near ``max(abs(values))``.

    Division by it is exact, and squares of the quotients neither overflow nor vanish.
    """
    return math.ldexp(0.5, math.frexp(np.abs(values).max(initial=0))[1])


def compute_mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and standard deviation of ``[n]`` finite values of any magnitude."""
    scale = compute_scale(values)
    scaled = values / scale
    return float(scaled.mean() * scale), float(scaled.std() * scale)


def find_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the few ``[n]`` values that would dominate a squared error. NaN is skipped.

    They are separated from all other values by a gap, and account for most of the squared
    deviation from the median. A heavy tail without such a gap has no outliers.

    >>> find_outliers(np.array([1, 2, 3, 2, 1, 2, 3, 1e6])).nonzero()[0].tolist()
    [7]
    """
    present = values[~np.isnan(values)]
    if len(present) < _MIN_VALUE_COUNT:
        return np.zeros(len(values), bool)
    distances = np.abs(values - np.median(present[:: len(present) // _MEDIAN_SAMPLE_SIZE + 1]))
    # Values at the median are not counted, or all non-zeros of a sparse target would be outliers.
    nonzero = distances[distances > 0]
    if len(nonzero) < _MIN_VALUE_COUNT:
        return np.zeros(len(values), bool)
    start = len(nonzero) - max(int(_MAX_OUTLIER_FRACTION * len(nonzero)), 1) - 1
    ranked = np.sort(np.partition(nonzero, start)[start:])[::-1]
    gaps = np.flatnonzero(ranked[:-1] > _MIN_DISTANCE_RATIO * ranked[1:])
    if len(gaps):
        threshold, energy = ranked[gaps[-1]], np.square(nonzero / ranked[0])
        if 2 * energy[nonzero >= threshold].sum() > energy.sum():
            return distances >= threshold
    return np.zeros(len(values), bool)
