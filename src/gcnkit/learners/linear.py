"""A linear SVM on the TF-IDF of words and word pairs: a text baseline and ensemble member."""

import warnings
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
lazy from sklearn import config_context
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.svm import LinearSVC

from gcnkit.modelfile import stored_as
from gcnkit.nn.adjacency import Adjacency, propagate
from gcnkit.preprocessing.text import Tokens, Vocabulary
from gcnkit.training.context import RunContext
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.objectives import MultilabelObjective, Objective

_MAX_TERMS, _MAX_WEIGHTS = 500_000, 50_000_000
# Brings margins to about the scale of logits, from which calibration starts.
_MARGIN_SCALE, _MAX_LOGIT = 4.0, 40
_WORK_PER_TOKEN_AND_CLASS = 2e-7


class TokenDataset(Protocol):
    @property
    def tokens(self) -> Tokens: ...


@stored_as("linear_text_predictor")
@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """One-versus-rest classifiers, with ``[terms, outputs]`` `weights`."""

    vocabulary: Vocabulary
    weights: np.ndarray
    bias: np.ndarray

    def predict_rows(
        self, dataset: TokenDataset, rows: np.ndarray | None, context: RunContext
    ) -> Tensor:
        tokens = dataset.tokens if rows is None else dataset.tokens.select_documents(rows)
        x = Adjacency.from_scipy(self.vocabulary.compute_tfidf(tokens.hash_ngrams()))
        margins = propagate(x, torch.from_numpy(self.weights), torch.from_numpy(self.bias))
        return margins.mul_(_MARGIN_SCALE).clamp_(-_MAX_LOGIT, _MAX_LOGIT)


class LinearLearner:
    """Reads only the training documents. Each label is fitted on the rows where it is observed."""

    name = "linear"

    def estimate_cost(
        self, dataset: TokenDataset, split: TrainingSplit, context: RunContext
    ) -> float:
        assert split.objective is not None
        return _WORK_PER_TOKEN_AND_CLASS * len(dataset.tokens.frame) * split.objective.outputs

    def fit_predictor(
        self, dataset: TokenDataset, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        assert split.objective is not None
        y, output_count = split.train.y, split.objective.outputs
        terms = dataset.tokens.select_documents(split.train.rows).hash_ngrams()
        vocabulary = Vocabulary.fit(terms, True, min(_MAX_TERMS, _MAX_WEIGHTS // output_count))
        x = vocabulary.compute_tfidf(terms).astype(np.float64)
        weights = np.zeros((output_count, len(vocabulary)), np.float32)
        bias = np.zeros(output_count, np.float32)
        for index in range(output_count):
            column = y[:, index] if y.ndim == 2 else (y == index).astype(np.int8)
            is_observed = column >= 0
            is_positive = column[is_observed] == 1
            if is_positive.all() or not is_positive.any() or not len(vocabulary):
                bias[index] = 2 * is_positive.sum() / max(len(is_positive), 1) - 1
                continue
            with (
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
                config_context(assume_finite=True, skip_parameter_validation=True),
            ):
                svm = LinearSVC(dual=True, tol=1e-2, random_state=0)
                svm.fit(x if is_observed.all() else x[is_observed], is_positive)
            weights[index], bias[index] = svm.coef_[0], svm.intercept_[0]
        bias += get_logit_offset(split.objective) / _MARGIN_SCALE
        return FitResult(LinearPredictor(vocabulary, np.ascontiguousarray(weights.T), bias))


def get_logit_offset(objective: Objective | None) -> float:
    """Return what `objective` subtracts from a predictor's outputs to obtain logits."""
    return objective.logit_offset if isinstance(objective, MultilabelObjective) else 0.0
