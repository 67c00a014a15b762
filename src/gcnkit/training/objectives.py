"""What differs between classification, multi-label classification and regression.

``outputs`` are a network's ``[n, outputs]`` values. ``estimates`` have the same shape, and hold
probabilities or values in the label's unit. ``y`` is encoded as in ``LabelSet.y``.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, final

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn import functional

from gcnkit.modelfile import stored_as
from gcnkit.nn.losses import compute_cross_entropy
from gcnkit.options.labels import LabelOptions
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.label_codec import LabelCodec
from gcnkit.preprocessing.outliers import compute_mean_and_std, find_outliers
from gcnkit.training import metrics

type _Columns = list[tuple[np.ndarray, np.ndarray]]
type Scores = dict[str, float]

_EPSILON = 1e-12
# Without validation examples, a class below this frequency gets a threshold below 0.5.
_RARE_FREQUENCY = 0.25
# Outliers stay unclipped if that lowers the validation RMSE to this fraction or less.
_MAX_UNCLIPPED_RMSE_RATIO = 0.95


@dataclass(frozen=True)
class Objective(ABC):
    """The loss, the metrics and the decision rule of one kind of label.

    Attributes:
        outputs: The number of classes, labels or numeric columns.
    """

    outputs: int
    kind: ClassVar[str]

    @abstractmethod
    def encode_targets(self, y: np.ndarray) -> Tensor:
        """Return the host tensor that ``compute_loss`` compares outputs with."""

    @abstractmethod
    def compute_loss(
        self, outputs: Tensor, targets: Tensor, row_mask: Tensor | None = None
    ) -> Tensor:
        """Return the mean loss, without host synchronization. It may overwrite ``outputs``.

        Args:
            row_mask: ``[n]`` booleans or weights. The mean is weighted by it.
        """

    @abstractmethod
    def encode_labels(self, y: np.ndarray) -> sp.csr_array:
        """Return labels as input features, in which an empty row means an unknown label."""

    @abstractmethod
    def build_label_matrix(self, y: np.ndarray) -> np.ndarray:
        """Return labels as dense ``[n, outputs]`` values of unit scale that can be averaged.

        A masked cell holds its column's mean.
        """

    def decode_label_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Convert averages of the rows of ``build_label_matrix`` to estimates."""
        return matrix

    @abstractmethod
    def compute_estimates(self, outputs: Tensor) -> np.ndarray:
        """Convert network outputs to estimates."""

    @abstractmethod
    def compute_decisions(self, estimates: np.ndarray) -> np.ndarray:
        """Return the predicted labels, in the shape of ``y``."""

    @abstractmethod
    def compute_row_losses(self, estimates: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the ``[n]`` losses of the examples."""

    @abstractmethod
    def compute_metrics(self, estimates: np.ndarray, y: np.ndarray) -> Scores:
        """Return the metrics by name, the primary metric first."""

    @abstractmethod
    def compute_primary_metric(self, estimates: np.ndarray, y: np.ndarray) -> tuple[str, float]:
        """Return the first item of ``compute_metrics``, without computing the others."""

    def compute_column_metrics(self, estimates: np.ndarray, y: np.ndarray) -> list[Scores]:
        """Return the metrics of each label column, if the label has several."""
        return []

    def compute_selection_score(self, outputs: Tensor, y: np.ndarray) -> float | None:
        """Return the score by which the best epoch is selected, or None to select by the loss."""
        return None

    def apply_temperature(self, estimates: np.ndarray, inverse_temperature: float) -> np.ndarray:
        """Return the estimates of logits multiplied by ``inverse_temperature``."""
        return estimates

    @abstractmethod
    def fit_decision_rule(self, estimates: np.ndarray, y: np.ndarray) -> Self:
        """Return the objective with thresholds or interval widths fitted to validation examples."""


@final
@stored_as("classification_objective")
@dataclass(frozen=True)
class ClassificationObjective(Objective):
    """One class for each example.

    Attributes:
        positive: The index of the positive one of two classes.
        threshold: The probability from which it is predicted. None predicts the likeliest class.
        is_threshold_fixed: Whether the user set ``threshold``.
    """

    positive: int = 1
    threshold: float | None = None
    is_threshold_fixed: bool = False
    kind = "classes"

    def encode_targets(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy(y)

    def compute_loss(
        self, outputs: Tensor, targets: Tensor, row_mask: Tensor | None = None
    ) -> Tensor:
        return compute_cross_entropy(outputs, targets, row_mask)

    def encode_labels(self, y: np.ndarray) -> sp.csr_array:
        arrays = np.ones(len(y), np.float32), y, np.arange(len(y) + 1)
        return sp.csr_array(arrays, (len(y), self.outputs))

    def build_label_matrix(self, y: np.ndarray) -> np.ndarray:
        return self.encode_labels(y).toarray()

    def compute_estimates(self, outputs: Tensor) -> np.ndarray:
        return outputs.softmax(1).numpy(force=True)

    def compute_decisions(self, estimates: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            is_positive = estimates[:, self.positive] >= self.threshold
            return np.where(is_positive, self.positive, 1 - self.positive)
        if not estimates.flags.f_contiguous:
            return estimates.argmax(1)
        # On this layout, argmax would first copy the matrix row by row.
        highest, best = estimates.max(1), np.zeros(len(estimates), np.int32)
        for index in reversed(range(self.outputs)):
            np.putmask(best, estimates[:, index] == highest, index)
        return best

    def compute_row_losses(self, estimates: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(estimates[np.arange(len(y)), y] + _EPSILON)

    def compute_metrics(self, estimates: np.ndarray, y: np.ndarray) -> Scores:
        predicted = self.compute_decisions(estimates)
        is_correct, confidence = predicted == y, estimates[np.arange(len(y)), predicted]
        counts = metrics.count_class_outcomes(y, predicted, self.outputs)
        ranking = {}
        if self.outputs == 2:
            truth = y == self.positive
            ranking = metrics.compute_ranking_metrics(truth, estimates[:, self.positive])
        return {
            **ranking,
            "accuracy": float(is_correct.mean()),
            **metrics.compute_f1_scores(*counts),
            "calibration_error": metrics.compute_calibration_error(confidence, is_correct),
        }

    def compute_primary_metric(self, estimates: np.ndarray, y: np.ndarray) -> tuple[str, float]:
        if self.outputs == 2 and metrics.has_both_classes(truth := y == self.positive):
            return "roc_auc", metrics.compute_roc_auc(truth, estimates[:, self.positive])
        return "accuracy", float((self.compute_decisions(estimates) == y).mean())

    def compute_selection_score(self, outputs: Tensor, y: np.ndarray) -> float:
        logits = outputs.numpy(force=True)
        if self.outputs == 2 and metrics.has_both_classes(truth := y == 1):
            return metrics.compute_roc_auc(truth, logits[:, 1] - logits[:, 0])
        return np.count_nonzero(logits.argmax(1) == y) / len(y)

    def apply_temperature(self, estimates: np.ndarray, inverse_temperature: float) -> np.ndarray:
        if inverse_temperature == 1:
            return estimates
        odds = (estimates / estimates.max(1, keepdims=True)) ** inverse_temperature
        return odds / odds.sum(1, keepdims=True)

    def fit_decision_rule(self, estimates: np.ndarray, y: np.ndarray) -> Self:
        truth = y == self.positive
        if self.outputs != 2 or self.is_threshold_fixed or not metrics.has_both_classes(truth):
            return self
        threshold = metrics.find_binary_threshold(truth, estimates[:, self.positive])
        return replace(self, threshold=threshold)


@final
@stored_as("multilabel_objective")
@dataclass(frozen=True)
class MultilabelObjective(Objective):
    """Any number of labels for each example.

    Attributes:
        threshold: The probability from which a label is predicted.
        is_threshold_fixed: Whether the user set ``threshold``.
        column_thresholds: If not empty, a threshold for each label in place of ``threshold``.
        has_columns: Whether each label is a column of its own, whose cells may be masked. The
            primary metric is then the mean ROC AUC, and otherwise micro-F1.
        allows_empty: Whether an example may have no label. If not, it gets its likeliest.
        logit_offset: Subtracted from the outputs, which start near 0, since labels are rare.
    """

    threshold: float = 0.5
    is_threshold_fixed: bool = False
    column_thresholds: tuple[float, ...] = ()
    has_columns: bool = False
    allows_empty: bool = False
    logit_offset: float = 0.0
    kind = "multilabel"

    def encode_targets(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy(y.astype(np.float32))

    def compute_loss(
        self, outputs: Tensor, targets: Tensor, row_mask: Tensor | None = None
    ) -> Tensor:
        compute_bce = functional.binary_cross_entropy_with_logits
        logits, cell_mask = outputs - self.logit_offset, None
        if self.has_columns:
            cell_mask, targets = (targets >= 0).to(targets.dtype), targets.clamp(min=0)
        if row_mask is None:
            return compute_bce(logits, targets, cell_mask, reduction="sum") / len(targets)
        cell_losses = compute_bce(logits, targets, cell_mask, reduction="none")
        return _average_rows(cell_losses.sum(1), row_mask)

    def encode_labels(self, y: np.ndarray) -> sp.csr_array:
        features = y == 1
        if self.allows_empty:  # A last column tells a row of negatives from an unknown one.
            features = np.column_stack([features, np.ones(len(y), bool)])
        return sp.csr_array(features, dtype=np.float32)

    def build_label_matrix(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, _compute_frequencies(y).astype(np.float32), y)

    def compute_estimates(self, outputs: Tensor) -> np.ndarray:
        return (outputs - self.logit_offset).sigmoid().numpy(force=True)

    def compute_decisions(self, estimates: np.ndarray) -> np.ndarray:
        selected = estimates >= (self.column_thresholds or self.threshold)
        if not self.allows_empty:
            empty_rows = np.flatnonzero(~selected.any(1))
            selected[empty_rows, estimates[empty_rows].argmax(1)] = True
        return selected

    def compute_row_losses(self, estimates: np.ndarray, y: np.ndarray) -> np.ndarray:
        likelihoods = np.where(y == 1, estimates, 1 - estimates)
        return -(np.log(likelihoods + _EPSILON) * (y >= 0)).sum(1)

    def compute_metrics(self, estimates: np.ndarray, y: np.ndarray) -> Scores:
        selected = self.compute_decisions(estimates) & (y >= 0)
        f1 = metrics.compute_f1_scores(*metrics.count_class_outcomes(y, selected, self.outputs))
        return {
            **metrics.average_metrics(self.compute_column_metrics(estimates, y)),
            "micro_f1": f1["micro_f1"],
            "macro_f1": f1["macro_f1"],
            "accuracy": float((selected == (y == 1)).all(1).mean()),
        }

    def compute_primary_metric(self, estimates: np.ndarray, y: np.ndarray) -> tuple[str, float]:
        areas = [
            metrics.compute_roc_auc(truth, scores)
            for truth, scores in self._list_columns(estimates, y)
            if metrics.has_both_classes(truth)
        ]
        if areas:
            return "roc_auc", float(np.mean(areas))
        return "micro_f1", self.compute_metrics(estimates, y)["micro_f1"]

    def compute_column_metrics(self, estimates: np.ndarray, y: np.ndarray) -> list[Scores]:
        return [metrics.compute_ranking_metrics(*each) for each in self._list_columns(estimates, y)]

    def apply_temperature(self, estimates: np.ndarray, inverse_temperature: float) -> np.ndarray:
        positive = estimates**inverse_temperature
        return positive / (positive + (1 - estimates).clip(0) ** inverse_temperature)

    def fit_decision_rule(self, estimates: np.ndarray, y: np.ndarray) -> Self:
        if self.is_threshold_fixed or not (y == 1).any():
            return self
        if self.has_columns:
            defaults = self.column_thresholds or [self.threshold] * self.outputs
            thresholds = (
                metrics.find_binary_threshold(*each) if metrics.has_both_classes(each[0]) else old
                for each, old in zip(self._list_columns(estimates, y), defaults, strict=True)
            )
            return replace(self, column_thresholds=tuple(thresholds))
        scores = estimates.copy()
        if not self.allows_empty:
            scores[np.arange(len(scores)), scores.argmax(1)] = 1
        return replace(self, threshold=metrics.find_best_threshold(y.ravel(), scores.ravel()))

    def _list_columns(self, estimates: np.ndarray, y: np.ndarray) -> _Columns:
        """Return the truth and the scores of each label column, without its masked cells."""
        pairs = zip(y.T, estimates.T, strict=True) if self.has_columns else ()
        return [(labels[labels >= 0] == 1, scores[labels >= 0]) for labels, scores in pairs]


@final
@stored_as("regression_objective")
@dataclass(frozen=True)
class RegressionObjective(Objective):
    """One or more numbers for each example. Each tuple has an item for each label column.

    Attributes:
        centers, spreads: Networks learn ``(label - center) / spread``.
        lower_limits, upper_limits: If not empty, labels are clipped to these wherever they train,
            select or feed a network. Metrics and intervals use the labels as given.
        clips_outliers: Whether the limits exclude training labels.
        coverage: The nominal coverage of the conformal interval. None gives no interval.
        half_widths: Of that interval. None where too few examples validated to calibrate it.
    """

    centers: tuple[float, ...] = (0.0,)
    spreads: tuple[float, ...] = (1.0,)
    lower_limits: tuple[float, ...] = ()
    upper_limits: tuple[float, ...] = ()
    clips_outliers: bool = False
    coverage: float | None = None
    half_widths: tuple[float | None, ...] = (None,)
    kind = "number"

    def encode_targets(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy(self._standardize_labels(y)).float()

    def compute_loss(
        self, outputs: Tensor, targets: Tensor, row_mask: Tensor | None = None
    ) -> Tensor:
        if self.outputs > 1:  # A masked cell gets a residual of 0.
            targets = torch.where(targets.isnan(), outputs.detach(), targets)
        if row_mask is None:
            return functional.mse_loss(outputs, targets)
        return _average_rows((outputs - targets).square().mean(1), row_mask)

    def encode_labels(self, y: np.ndarray) -> sp.csr_array:
        values = self.encode_targets(y).numpy()
        return sp.csr_array(np.hstack([np.nan_to_num(values), ~np.isnan(values)]))

    def build_label_matrix(self, y: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._standardize_labels(y))

    def decode_label_matrix(self, matrix: np.ndarray) -> np.ndarray:
        return matrix * np.array(self.spreads) + self.centers

    def compute_estimates(self, outputs: Tensor) -> np.ndarray:
        return self.decode_label_matrix(outputs.numpy(force=True))

    def compute_decisions(self, estimates: np.ndarray) -> np.ndarray:
        return estimates[:, 0] if self.outputs == 1 else estimates

    def compute_row_losses(self, estimates: np.ndarray, y: np.ndarray) -> np.ndarray:
        labels = self._clip_labels(y)
        residuals = np.where(np.isnan(labels), 0, estimates - labels)
        return np.square(residuals / self.spreads).mean(1)

    def compute_metrics(self, estimates: np.ndarray, y: np.ndarray) -> Scores:
        return metrics.average_metrics(self.compute_column_metrics(estimates, y))

    def compute_primary_metric(self, estimates: np.ndarray, y: np.ndarray) -> tuple[str, float]:
        columns = self._list_columns(estimates, y)
        rmses = [metrics.compute_rmse(values - labels) for labels, values in columns if len(labels)]
        return "rmse", float(np.mean(rmses))

    def compute_column_metrics(self, estimates: np.ndarray, y: np.ndarray) -> list[Scores]:
        columns = self._list_columns(estimates, y)
        return [metrics.compute_regression_metrics(*column) for column in columns]

    def fit_decision_rule(self, estimates: np.ndarray, y: np.ndarray) -> Self:
        """Calibrate split conformal intervals on the absolute residuals."""
        if self.coverage is None:
            return self
        half_widths = []
        for labels, values in self._list_columns(estimates, y):
            rank = max(math.ceil((len(labels) + 1) * self.coverage - 1e-9), 1)
            residuals = np.sort(np.abs(values - labels))
            half_widths.append(float(residuals[rank - 1]) if rank <= len(labels) else None)
        return replace(self, half_widths=tuple(half_widths))

    def _clip_labels(self, y: np.ndarray) -> np.ndarray:
        labels = y.reshape(len(y), self.outputs)
        return labels.clip(self.lower_limits, self.upper_limits) if self.lower_limits else labels

    def _standardize_labels(self, y: np.ndarray) -> np.ndarray:
        return (self._clip_labels(y) - self.centers) / self.spreads

    def _list_columns(self, estimates: np.ndarray, y: np.ndarray) -> _Columns:
        """Return the labels and the estimates of each label column, without its masked cells."""
        pairs = zip(y.reshape(len(y), self.outputs).T, estimates.T, strict=True)
        return [(labels[~np.isnan(labels)], values[~np.isnan(labels)]) for labels, values in pairs]


def _average_rows(row_losses: Tensor, row_mask: Tensor) -> Tensor:
    """Return the mean of ``[n]`` losses weighted by ``row_mask``; 0 if no row has a weight."""
    weights = row_mask.to(row_losses.dtype)
    return (row_losses * weights).sum() / weights.sum().clamp(min=_EPSILON)


def build_objective(
    codec: LabelCodec,
    options: LabelOptions,
    train_examples: Examples,
    validation_examples: Examples | None = None,
    estimate_validation: Callable[[Objective], np.ndarray] | None = None,
) -> Objective:
    """Build the objective for ``codec.kind`` from the statistics of the training labels.

    Args:
        estimate_validation: Trains one cheap network with the given objective, and returns its
            estimates for ``validation_examples``. It is called only for a regression with
            outliers, which are clipped unless the unclipped fit validates clearly better.
    """
    y = train_examples.y
    threshold = None if options.threshold is None else float(options.threshold)
    if codec.kind == "classes":
        return _build_classification(codec, y, threshold)
    if codec.kind == "multilabel":
        return _build_multilabel(codec, y, threshold)
    clipped = _build_regression(y, float(options.coverage), may_clip=True)
    if not (clipped.clips_outliers and validation_examples and estimate_validation):
        return clipped
    unclipped = _build_regression(y, float(options.coverage), may_clip=False)
    clipped_rmse, unclipped_rmse = (
        each.compute_primary_metric(estimate_validation(each), validation_examples.y)[1]
        for each in (clipped, unclipped)
    )
    return unclipped if unclipped_rmse < _MAX_UNCLIPPED_RMSE_RATIO * clipped_rmse else clipped


def _build_classification(codec: LabelCodec, y: np.ndarray, threshold: float | None) -> Objective:
    if codec.positive is None:
        return ClassificationObjective(len(codec.classes))
    positive = codec.classes.index(codec.positive)
    if threshold is not None:
        return ClassificationObjective(2, positive, threshold, is_threshold_fixed=True)
    return ClassificationObjective(2, positive, _compute_default_threshold((y == positive).mean()))


def _build_multilabel(codec: LabelCodec, y: np.ndarray, threshold: float | None) -> Objective:
    objective = MultilabelObjective(
        len(codec.classes),
        threshold=0.5 if threshold is None else threshold,
        is_threshold_fixed=threshold is not None,
        allows_empty=not (y == 1).any(1).all(),
        logit_offset=float(np.log(max(len(codec.classes) - 1, 1))),
    )
    if not codec.has_columns:
        return objective
    frequencies = _compute_frequencies(y)
    thresholds = tuple(map(_compute_default_threshold, frequencies)) if threshold is None else ()
    prior = float(frequencies.mean().clip(1e-4, 1 - 1e-4))
    offset = math.log((1 - prior) / prior)
    return replace(objective, has_columns=True, column_thresholds=thresholds, logit_offset=offset)


def _compute_frequencies(y: np.ndarray) -> np.ndarray:
    """Return the ``[C]`` fractions of positives among each column's unmasked cells."""
    return (y == 1).sum(0) / np.maximum((y >= 0).sum(0), 1)


def _compute_default_threshold(frequency: float) -> float:
    """Return 0.5, or for a rare class the geometric mean of 0.5 and its frequency."""
    rare_frequency = min(frequency, 1 - frequency)
    if not 0 < rare_frequency < _RARE_FREQUENCY:
        return 0.5
    threshold = math.sqrt(rare_frequency / 2)
    return threshold if frequency < 0.5 else 1 - threshold


def _build_regression(y: np.ndarray, coverage: float, may_clip: bool) -> RegressionObjective:
    statistics, clips_outliers = [], False
    for column in y.reshape(len(y), -1).T:
        values = np.zeros(1) if np.isnan(column).all() else column[~np.isnan(column)]
        inliers = values[~find_outliers(values)] if may_clip else values
        low, high = float(inliers.min()), float(inliers.max())
        if len(inliers) < len(values):
            clips_outliers = True
        else:  # These limits only guard against outliers among validation, test and later labels.
            low, high = low - (high - low), high + (high - low)
        center, spread = compute_mean_and_std(values.clip(low, high))
        statistics.append((center, spread or abs(center) or 1.0, low, high))
    centers, spreads, lows, highs = zip(*statistics, strict=True)
    count = len(statistics)
    return RegressionObjective(
        count, centers, spreads, lows, highs, clips_outliers, coverage, (None,) * count
    )


def average_objectives(objectives: Sequence[Objective]) -> Objective:
    """Return the first fold's objective, with the mean of all folds' decision rules."""

    def average_values(values: Sequence[float | None]) -> float | None:
        present = [value for value in values if value is not None]
        return float(np.mean(present)) if len(set(present)) > 1 else next(iter(present), None)

    changes: dict[str, Any] = {}
    for name in {"threshold", "column_thresholds", "half_widths"} & vars(objectives[0]).keys():
        values = [getattr(objective, name) for objective in objectives]
        if name == "threshold":
            changes[name] = average_values(values)
        else:
            changes[name] = tuple(map(average_values, zip(*values, strict=True)))
    return replace(objectives[0], **changes)
