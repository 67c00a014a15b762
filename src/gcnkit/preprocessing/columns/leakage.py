"""Detection of columns that reveal the label, or that the rows to be predicted do not have.

Only training labels are read. A column is given as floats with NaN where missing, or as integer
category codes with -1 where missing.
"""

from math import lgamma, log, log2

import numpy as np

from gcnkit.preprocessing.labels import LabelSet

RESTATES = "restates the label"
NEARLY_COPIES = "nearly copies the label"
REFINES = "determines the label, and may be unknown for unlabelled rows"
UNAVAILABLE = "is constant or empty on the unlabelled rows"
LEAK_REASONS = (RESTATES, NEARLY_COPIES, REFINES, UNAVAILABLE)

_SAMPLE_ROWS = 20_000
_FALSE_POSITIVE_RATE = 1e-3  # The probability that a table of unrelated columns loses one.
_MAX_COPY_ERROR_RATE = 0.015  # As a share of the rows.
_MAX_COPY_ERROR_RATIO = 0.25  # As a share of the majority class's errors.
_MAX_PREDICTOR_ERROR_RATIO = 0.1
_MIN_PREDICTOR_CORRELATION = 0.95
_MIN_BASELINE_ERRORS = 10
_MIN_CONSTANT_SHARE = 0.995
_MIN_UNLABELLED_ROWS = 10
_MAX_BINS = 256


class LeakageDetector:
    """Tests the columns of one table against its labels.

    Args:
        row_count: The number of leading rows that the table lists. Later rows have no cells.
        column_count: The number of columns to be tested, for the Bonferroni correction.
    """

    def __init__(self, label_set: LabelSet, row_count: int, column_count: int) -> None:
        self._train_rows = _sample_rows(label_set.train)
        is_unlabelled = np.arange(len(label_set.y)) < row_count
        for rows in (label_set.train, label_set.val, label_set.test):
            is_unlabelled[rows] = False
        self._unlabelled_rows = _sample_rows(np.flatnonzero(is_unlabelled))
        self._log_alpha = log(_FALSE_POSITIVE_RATE / column_count)
        rows, y = self._train_rows, label_set.y[self._train_rows]
        if label_set.codec.kind == "number":
            self._targets = [
                _Target(rows[~np.isnan(column)], column[~np.isnan(column)], True, column_count)
                for column in y.reshape(len(y), -1).T
                if not np.isnan(column).all()
            ]
        else:
            self._targets = [_Target(rows, y, False, column_count)]

    def find_leak(self, values: np.ndarray) -> str | None:
        """Return the one of `LEAK_REASONS` that applies to the column `values`, if any."""
        for target in self._targets:
            x = values[target.rows]
            if target.is_restated_by(x):
                return RESTATES
            if target.is_nearly_copied_by(x):
                return NEARLY_COPIES
            if target.is_refined_by(x) and not self._is_available(values):
                return REFINES
        return UNAVAILABLE if self._is_unavailable(values) else None

    def is_strong_predictor(self, values: np.ndarray) -> bool:
        """Return whether rows with the same or a close value nearly determine a row's label."""
        return any(target.is_predicted_by(values[target.rows]) for target in self._targets)

    def _is_available(self, values: np.ndarray) -> bool:
        """Return whether the unlabelled rows vary, and mostly have values seen in training."""
        x = _fill_missing(values[self._unlabelled_rows])
        if len(x) < _MIN_UNLABELLED_ROWS or x.min() == x.max():
            return False
        return bool(np.isin(x, _fill_missing(values[self._train_rows])).mean() > 0.5)

    def _is_unavailable(self, values: np.ndarray) -> bool:
        """Return whether the unlabelled rows share one value, unlike the training rows."""
        if not len(self._unlabelled_rows):
            return False
        x = _fill_missing(values[self._unlabelled_rows])
        mode = np.partition(x, len(x) // 2)[len(x) // 2]
        other_count = int((x != mode).sum())
        if other_count > (1 - _MIN_CONSTANT_SHARE) * len(x):
            return False
        train_count = len(self._train_rows)
        train_other_count = int((_fill_missing(values[self._train_rows]) != mode).sum())
        if other_count / len(x) >= 0.1 * train_other_count / train_count:
            return False
        # The hypergeometric probability of these counts, if both groups had one distribution.
        log_probability = (
            _log_binomial(len(x), other_count)
            + _log_binomial(train_count, train_other_count)
            - _log_binomial(len(x) + train_count, other_count + train_other_count)
        )
        return log_probability < self._log_alpha


class _Target:
    """Compares columns with the labels `y` of `rows`: classes, label indicators or numbers."""

    def __init__(self, rows: np.ndarray, y: np.ndarray, is_number: bool, column_count: int) -> None:
        self.rows, self._y, self._is_number = rows, y, is_number
        keys = np.packbits(y == 1, axis=1) if y.ndim == 2 else y[:, None]
        self._codes = _factorize_values(
            np.ascontiguousarray(keys).view(f"V{keys[0].nbytes}").ravel()
        )
        self._log_alpha = log(_FALSE_POSITIVE_RATE / column_count)
        self._min_errors = _MIN_BASELINE_ERRORS + log2(column_count)
        self._baseline_errors = len(y) - int(np.bincount(self._codes).max())
        self._last_factorized: tuple[np.ndarray, np.ndarray] | None = None

    def is_restated_by(self, x: np.ndarray) -> bool:
        """Return whether `x` is the label, or the indicator of one class, under other names."""
        codes, is_present = self._factorize_column(x), _find_present(x)
        if self._has_same_groups(codes, self._codes):
            return True
        if codes.max() == 1 and not self._is_number:
            errors, sizes, counts = self._compare_with_classes(codes == 1)
            for index in np.flatnonzero((errors == 0) & (sizes > 0)):
                log_probability = log(2 * len(sizes)) - _log_binomial(counts[index], sizes[index])
                if log_probability < self._log_alpha:
                    return True
        if 2 * is_present.sum() < len(x):
            return False
        if not is_present.all() and self._has_same_groups(
            _factorize_values(x[is_present]), _factorize_values(self._codes[is_present])
        ):
            return True
        return self._is_monotonic(x, max_error_rate=0)

    def is_nearly_copied_by(self, x: np.ndarray) -> bool:
        """Return whether `x`, or whether it is missing or zero, is the label but for a few rows."""
        codes, is_present = self._factorize_column(x), _find_present(x)
        if self._has_nearly_same_groups(codes, self._codes):
            return True
        if len(x) / 2 <= is_present.sum() < len(x) and self._has_nearly_same_groups(
            _factorize_values(x[is_present]), self._codes[is_present]
        ):
            return True
        if self._is_number:
            return self._is_monotonic(x, max_error_rate=2 * _MAX_COPY_ERROR_RATE)
        is_set = is_present & (x != 0) if x.dtype.kind == "f" else is_present
        for mask in [codes == 1] if codes.max() == 1 else [is_present, is_set]:
            errors, sizes, counts = self._compare_with_classes(mask)
            # An indicator of one of many classes must match closely: a telling word is no leak.
            is_two_class = self._y.ndim == 2 or len(sizes) == 2
            counts = counts if is_two_class else np.minimum(counts, 4 * sizes)
            if self._is_within_tolerance(errors, counts, sizes).any():
                return True
        return False

    def is_refined_by(self, x: np.ndarray) -> bool:
        """Return whether each value of `x` occurs with one label, but for a few rows."""
        if self._is_number:
            return False
        errors = _count_errors(self._factorize_column(x), self._codes)
        return bool(self._is_within_tolerance(errors, len(x), self._baseline_errors))

    def is_predicted_by(self, x: np.ndarray) -> bool:
        if self._is_number:
            return self._is_correlated(x)
        if self._baseline_errors < self._min_errors:
            return False
        codes, bin_count = _factorize_values(x), min(len(x) // 5, _MAX_BINS)
        if x.dtype.kind == "f" and codes.max() >= bin_count > 1:
            codes = (_compute_ranks(codes) * bin_count / len(x)).astype(np.int64)
        errors = _count_errors(codes, self._codes)
        return bool(errors <= _MAX_PREDICTOR_ERROR_RATIO * self._baseline_errors)

    def _factorize_column(self, x: np.ndarray) -> np.ndarray:
        if self._last_factorized is None or self._last_factorized[0] is not x:
            self._last_factorized = x, _factorize_values(x)
        return self._last_factorized[1]

    def _is_within_tolerance(
        self, errors: int | np.ndarray, row_count: int | np.ndarray, baseline: int | np.ndarray
    ) -> np.ndarray:
        """Return whether `errors` are few, against both `row_count` and the `baseline` errors."""
        is_rare = errors <= np.maximum(_MAX_COPY_ERROR_RATE * row_count, 1)
        return (
            is_rare & (errors <= _MAX_COPY_ERROR_RATIO * baseline) & (baseline >= self._min_errors)
        )

    def _has_same_groups(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Return whether two codings partition the rows identically, and not by chance."""
        if first.max() != second.max():
            return False
        mapping = np.empty(first.max() + 1, dtype=np.int64)
        mapping[first] = second
        if (mapping[first] != second).any():
            return False
        sizes = np.bincount(first)
        log_count = _sum_log_factorials(sizes) + _sum_log_factorials(np.bincount(sizes))
        return log_count - lgamma(len(first) + 1) < self._log_alpha

    def _has_nearly_same_groups(self, codes: np.ndarray, label_codes: np.ndarray) -> bool:
        if abs(codes.max() - label_codes.max()) > _MAX_COPY_ERROR_RATE * len(codes) + 1:
            return False
        baseline = len(codes) - int(np.bincount(label_codes).max())
        pairs = (codes, label_codes), (label_codes, codes)
        return all(
            self._is_within_tolerance(_count_errors(*p), len(codes), baseline) for p in pairs
        )

    def _compare_with_classes(self, mask: np.ndarray) -> tuple[np.ndarray, ...]:
        """Compare `mask` and its complement with the indicator of each class or label.

        Returns:
            Per class: the number of mismatches, the size of the smaller side of the indicator,
            and the number of rows on which the indicator is known.
        """
        if self._y.ndim == 2:
            is_positive, is_known = self._y == 1, self._y >= 0
            sizes, counts = is_positive.sum(axis=0), is_known.sum(axis=0)
            errors = sizes - 2 * is_positive[mask].sum(axis=0) + is_known[mask].sum(axis=0)
        else:
            sizes = np.bincount(self._codes)
            counts = np.full(len(sizes), len(mask))
            errors = sizes - 2 * np.bincount(self._codes[mask], minlength=len(sizes)) + mask.sum()
        return np.minimum(errors, counts - errors), np.minimum(sizes, counts - sizes), counts

    def _is_monotonic(self, x: np.ndarray, max_error_rate: float) -> bool:
        """Return whether a numeric label rises or falls with `x`, apart from rounding ties."""
        is_present = _find_present(x)
        if not self._is_number or x.dtype.kind != "f" or 2 * is_present.sum() < len(x):
            return False
        x, y = x[is_present], self._y[is_present]
        fewer, more = sorted([len(np.unique(x)), len(np.unique(y))])
        if fewer < 0.8 * more or log(2) - lgamma(fewer + 1) >= self._log_alpha:
            return False
        descents = (np.count_nonzero(np.diff(z[np.lexsort((z, x))]) < 0) for z in (y, -y))
        return any(count <= max_error_rate * fewer for count in descents)

    def _is_correlated(self, x: np.ndarray) -> bool:
        is_present = _find_present(x)
        if is_present.sum() < max(2 * self._min_errors, len(x) / 2):
            return False
        codes, target = (
            _factorize_values(x[is_present]),
            _compute_ranks(_factorize_values(self._y[is_present])),
        )
        if x.dtype.kind == "f":
            estimate = _compute_ranks(codes)
        else:  # The leave-one-out mean of each row's category.
            other_count = np.bincount(codes)[codes] - 1
            total = np.bincount(codes, weights=target)[codes] - target
            estimate = np.where(other_count > 0, total / np.maximum(other_count, 1), target.mean())
        if not np.ptp(estimate) or not np.ptp(target):
            return False
        correlation = np.corrcoef(estimate, target)[0, 1]
        correlation = abs(correlation) if x.dtype.kind == "f" else correlation
        return bool(correlation > _MIN_PREDICTOR_CORRELATION)


def _sample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[:: max(len(rows) // _SAMPLE_ROWS, 1)]


def _factorize_values(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and (values == (values > 0)).all():  # Binary, so no need to sort.
        return (values > values.min()).astype(np.int64)
    return np.unique(values, return_inverse=True)[1]


def _count_errors(codes: np.ndarray, label_codes: np.ndarray) -> int:
    """Count the rows whose label is not the most frequent one among the rows with their code.

    A code that occurs once predicts nothing, and both rows of a pair that disagrees are errors.
    """
    code_count, label_count = codes.max() + 1, label_codes.max() + 1
    pairs = codes * label_count + label_codes
    if code_count * label_count <= 4 * len(codes):
        counts = np.bincount(pairs, minlength=code_count * label_count)
        majority_counts = counts.reshape(code_count, label_count).max(axis=1)
    else:
        pairs, counts = np.unique(pairs, return_counts=True)
        majority_counts = np.zeros(code_count, dtype=np.int64)
        np.maximum.at(majority_counts, pairs // label_count, counts)
    return int(len(codes) - majority_counts[majority_counts > 1].sum())


def _compute_ranks(codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes)
    return (np.cumsum(counts) - (counts + 1) / 2)[codes]


def _find_present(x: np.ndarray) -> np.ndarray:
    return ~np.isnan(x) if x.dtype.kind == "f" else x >= 0


def _fill_missing(x: np.ndarray) -> np.ndarray:
    """Replace NaN by infinity, which compares equal to itself and is never a valid cell."""
    return np.where(np.isnan(x), np.inf, x) if x.dtype.kind == "f" else x


def _log_binomial(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def _sum_log_factorials(counts: np.ndarray) -> float:
    return sum(lgamma(count + 1) for count in counts[counts > 1].tolist())
