"""Fitting the fallback mixtures of a node ensemble on its validation examples."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gcnkit.learners.constant import ConstantLearner
from gcnkit.learners.label_propagation import BRIEF_PROPAGATION
from gcnkit.tasks.nodes.candidates import compute_explained_variance
from gcnkit.tasks.nodes.fallbacks import KEPT_EDGE_FRACTION, Fallbacks, Mixture, compute_mean_degree
from gcnkit.tasks.nodes.model import NodeDataset, NodePredictor
from gcnkit.tasks.nodes.recipes import FEATURES, RESERVE
from gcnkit.training import calibration
from gcnkit.training.context import RunContext
from gcnkit.training.ensemble import calibrate_outputs
from gcnkit.training.ensemble_fitting import EnsembleFit
from gcnkit.training.objectives import Objective, RegressionObjective
from gcnkit.training.recipe import Recipe
from gcnkit.training.validation import sample_validation_indices
from gcnkit.transforms.degree_features import OWN_COLUMNS
from gcnkit.transforms.inputs import GraphInputs, TrainingInputs
from gcnkit.transforms.node_matching import expand_mask, label_components

# Validation represents a kind of node if more than this fraction of the validation nodes is of it.
_MIN_REPRESENTED_FRACTION = 0.02
_MAX_LABEL_RADIUS = 3
_MIN_VALIDATION_EDGES = 20
# The label variance that a node's own degree statistics must explain for networks with degree
# features to be used on other graphs: beside other features, and alone.
_MIN_OWN_VARIANCE, _MIN_OWN_VARIANCE_ALONE = 0.01, 0.1
# The reserve network gets this weight, unless the others' loss is lower by the first of these
# numbers of standard errors. At the second it gets none.
_RESERVE_WEIGHT, _RESERVE_Z_SCORES = 0.5, (2.0, 4.0)


class _Candidate(NamedTuple):
    """A predictor with its estimates of the validation sample, at ``inverse_temperature``."""

    predictor: Any
    estimates: np.ndarray
    inverse_temperature: float = 1.0


class FallbackFitter:
    """Fits the fallbacks of one ensemble on a sample of its validation examples.

    Attributes:
        predictors: Those of the ensemble's members, followed by those that only fallbacks use.
    """

    def __init__(self, dataset: NodeDataset, fold: EnsembleFit, context: RunContext) -> None:
        self._dataset, self._fold, self._context = dataset, fold, context
        self._indices = sample_validation_indices(len(fold.split.validation))
        self._split = replace(fold.split, validation=fold.split.validation.select(self._indices))
        self._objective, self._y = dataset.objective, self._split.validation.y
        self.predictors = [member.predictor for member in fold.ensemble.members]

    def fit_fallbacks(self, is_searched: bool) -> Fallbacks:
        """Without a search, there are no other networks to fall back on."""
        dataset, inputs, trials = self._dataset, self._dataset.inputs, self._fold.trials

        def needs_matching(recipe: Recipe) -> bool:
            return inputs.is_transductive(recipe) or recipe.degrees

        predictors = [member.predictor for member in self._fold.ensemble.active_members]
        recipes = [predictor.recipe for predictor in predictors]
        is_transductive = any(map(inputs.is_transductive, recipes))
        fallbacks = Fallbacks(is_portable=not is_transductive)
        if is_transductive and inputs.encoded is None and not is_searched:
            fallbacks = replace(fallbacks, transfer=self._build_constant_mixture())
        if not len(self._y):
            return fallbacks
        transfers = is_searched and any(map(needs_matching, recipes))
        if is_searched and not transfers:
            trials = tuple(trial for trial in trials if not needs_matching(trial.predictor.recipe))
        reads_labels = any(recipe.labels for recipe in recipes) and len(dataset.input_labels) > 0
        if reads_labels or transfers:
            labelled = [
                _Candidate(each.predictor, each.estimates[self._indices], each.inverse_temperature)
                for each in trials
            ]
            unlabelled = [
                self._validate_without_labels(each.predictor, inputs)
                if each.predictor.recipe.labels
                else each
                for each in labelled
            ]
            mixture = self._fit_mixture(unlabelled) if reads_labels else None
            radius = self._measure_label_radius()
            fallbacks = replace(fallbacks, unlabelled=mixture, label_radius=radius)
            if transfers:
                fallbacks = self._add_transfer(fallbacks, labelled, unlabelled)
        if is_searched and fallbacks.is_portable and not inputs.is_batched:
            if mixture := fallbacks.transfer or fallbacks.unlabelled:
                predictors = [self.predictors[index] for index in mixture.member_indices]
            sparse, mean_degree = self._fit_sparse_mixture(predictors), compute_mean_degree(inputs)
            fallbacks = replace(fallbacks, sparse=sparse, mean_degree=mean_degree)
        return fallbacks

    def _add_transfer(
        self, fallbacks: Fallbacks, labelled: list[_Candidate], unlabelled: list[_Candidate]
    ) -> Fallbacks:
        propagation = self._fit_propagation()
        portable = self._select_portable(labelled, propagation)
        with_labels = [labelled[index] for index in portable]
        if not any(candidate.predictor.recipe.labels for candidate in with_labels):
            with_labels.append(propagation)
        without_labels = [unlabelled[index] for index in portable]
        transfer = self._fit_mixture(without_labels) if portable else self._build_constant_mixture()
        return replace(
            fallbacks,
            transfer=transfer,
            labelled_transfer=self._fit_mixture(with_labels, has_labels=True),
            is_portable=bool(portable),
            unsupervised_rows=None if fallbacks.is_portable else self._find_unsupervised_rows(),
        )

    def _fit_sparse_mixture(self, predictors: list[NodePredictor]) -> Mixture:
        """Weight and calibrate ``predictors`` on the graph with most of its edges dropped."""
        inputs = self._dataset.inputs
        assert isinstance(inputs, TrainingInputs)
        graph = inputs.graph
        edges = graph.adjacency.copy() if graph.directed else sp.triu(graph.adjacency, format="csr")
        edges.data *= np.random.default_rng(0).random(edges.nnz) < KEPT_EDGE_FRACTION
        edges.eliminate_zeros()
        state = inputs.export_state(predictor.recipe for predictor in predictors)
        thinned = inputs.with_edges(edges if graph.directed else edges.maximum(edges.T), state)
        return self._fit_mixture([self._validate_without_labels(p, thinned) for p in predictors])

    def _validate_without_labels(self, predictor: NodePredictor, inputs: GraphInputs) -> _Candidate:
        dataset = NodeDataset(inputs, self._objective, self._split.train.select(slice(0)))
        outputs = predictor.predict_rows(dataset, self._split.validation.rows, self._context)
        return _Candidate(predictor, calibrate_outputs(self._objective, outputs))

    def _fit_propagation(self) -> _Candidate:
        result = BRIEF_PROPAGATION.fit_predictor(self._dataset, self._split, self._context)
        return self._calibrate_candidate(
            _Candidate(result.predictor, np.asarray(result.validation_outputs))
        )

    def _select_portable(self, candidates: list[_Candidate], propagation: _Candidate) -> list[int]:
        """Return the indices of the networks that can be trusted on another graph.

        The statistics of a node's neighborhood identify its community in the training graph, so
        validation rewards degree features that mean nothing elsewhere. They are trusted if a
        node's own statistics explain the label, or if communities explain it less well.
        """
        inputs, train = self._dataset.inputs, self._split.train
        recipes = [candidate.predictor.recipe for candidate in candidates]
        inductive = [i for i, recipe in enumerate(recipes) if not inputs.is_transductive(recipe)]
        with_degrees = [index for index in inductive if recipes[index].degrees]
        others = [index for index in inductive if index not in with_degrees]
        has_features = inputs.encoded is not None
        if not with_degrees or (has_features and not any(recipes[i].normalization for i in others)):
            return inductive
        own_features = inputs.degree_features[train.rows][:, OWN_COLUMNS]
        variance = compute_explained_variance(own_features, self._objective.encode_labels(train.y))
        advantage = max(
            self._compute_z_score(candidates[index].estimates, propagation.estimates)
            for index in with_degrees
        )
        min_variance = _MIN_OWN_VARIANCE if has_features else _MIN_OWN_VARIANCE_ALONE
        return inductive if variance > min_variance or advantage > _RESERVE_Z_SCORES[0] else others

    def _fit_mixture(self, candidates: list[_Candidate], has_labels: bool = False) -> Mixture:
        """Weight and calibrate ``candidates``, preferring the reserve network where they tie."""
        objective, y = self._objective, self._y
        candidates = list(map(self._calibrate_candidate, candidates))
        estimates, weights = [candidate.estimates for candidate in candidates], np.ones(1)
        if len(candidates) > 1:
            weights = calibration.fit_ensemble_weights(objective, estimates, y)
        for index, (predictor, *_) in enumerate(candidates):
            if isinstance(predictor, NodePredictor) and predictor.recipe.name == RESERVE.name:
                mean = calibration.average_predictions(estimates, weights.tolist())
                z_score = self._compute_z_score(mean, estimates[index])
                reserve_weight = np.interp(z_score, _RESERVE_Z_SCORES, (_RESERVE_WEIGHT, 0))
                weights *= 1 - reserve_weight
                weights[index] += reserve_weight
                break
        weights = np.array(self._context.process_group.broadcast_object(weights.tolist()))
        mean = calibration.average_predictions(estimates, weights.tolist())
        inverse_temperature = calibration.fit_inverse_temperature(objective, mean, y)
        mean = objective.apply_temperature(mean, inverse_temperature)
        objective = objective.fit_decision_rule(mean, y)
        matches_validation = has_labels or self._dataset.has_remote_targets
        if isinstance(objective, RegressionObjective) and not matches_validation:
            objective = self._widen_intervals(objective, mean)
        selected = [candidates[index] for index in np.flatnonzero(weights)]
        return Mixture(
            objective,
            tuple(self._register_predictor(candidate.predictor) for candidate in selected),
            tuple(weights[weights > 0].tolist()),
            tuple(candidate.inverse_temperature for candidate in selected),
            inverse_temperature,
        )

    def _widen_intervals(self, objective: RegressionObjective, estimates: np.ndarray) -> Objective:
        """Widen the intervals by the error that ``estimates`` avoid by memorizing communities.

        Hiding the labels does not undo that memorization. Its gain is at most the shared gain over
        any reference that memorizes little: the mean, the reserve or the features-only network.
        In a new community the gain is lost, and the memorized offsets add as much error again.
        """
        rows, y = self._split.validation.rows, self._y.reshape(estimates.shape)
        edges = sp.triu(self._dataset.inputs.symmetric_adjacency[rows][:, rows], 1).coords
        references = [
            trial.estimates[self._indices]
            for trial in self._fold.trials
            if trial.predictor.recipe.name in (RESERVE.name, FEATURES.name)
        ]
        labels = y.clip(objective.lower_limits, objective.upper_limits)
        own, constant, *others = (
            np.nan_to_num(each - labels) / objective.spreads
            for each in (estimates, objective.centers, *references)
        )
        gain = np.min([_estimate_shared_gain(own, each, edges) for each in (constant, *others)], 0)
        error = np.square(own).mean(0).clip(min=1e-12)
        widened = np.minimum(error + 2 * gain, np.square(constant).mean(0))
        factors = np.sqrt(widened / error).clip(min=1).tolist()
        pairs = zip(objective.half_widths, factors, strict=True)
        half_widths = tuple(None if width is None else width * factor for width, factor in pairs)
        return replace(objective, half_widths=half_widths)

    def _build_constant_mixture(self) -> Mixture:
        objective, rows = self._objective, self._split.validation.rows
        predictor: Any = ConstantLearner().fit_predictor(None, self._split, self._context).predictor
        if len(rows):
            objective = objective.fit_decision_rule(
                predictor.estimate.repeat(len(rows), 0), self._y
            )
        return Mixture(objective, (self._register_predictor(predictor),), (1.0,), (1.0,), 1.0)

    def _register_predictor(self, predictor: Any) -> int:
        if predictor not in self.predictors:
            self.predictors.append(predictor)
        return self.predictors.index(predictor)

    def _calibrate_candidate(self, candidate: _Candidate) -> _Candidate:
        predictor, estimates, inverse_temperature = candidate
        if inverse_temperature != 1:
            return candidate
        inverse_temperature = calibration.fit_inverse_temperature(
            self._objective, estimates, self._y
        )
        estimates = self._objective.apply_temperature(estimates, inverse_temperature)
        return _Candidate(predictor, estimates, inverse_temperature)

    def _compute_z_score(self, estimates: np.ndarray, reference: np.ndarray) -> float:
        """Return by how many standard errors the loss of ``estimates`` is below ``reference``'s."""
        compute_losses = self._objective.compute_row_losses
        gains = compute_losses(reference, self._y) - compute_losses(estimates, self._y)
        return float(gains.mean() / (gains.std() / len(gains) ** 0.5 + 1e-12))

    def _measure_label_radius(self) -> int | None:
        """Return the fewest hops within which nearly every validation node has a training label."""
        inputs, split = self._dataset.inputs, self._fold.split
        is_near = np.zeros(inputs.node_count, bool)
        is_near[split.train.rows] = True
        for radius in range(1, _MAX_LABEL_RADIUS + 1):
            is_near = expand_mask(inputs.symmetric_adjacency, is_near, 1)
            if np.mean(~is_near[split.validation.rows]) <= _MIN_REPRESENTED_FRACTION:
                return radius
        return None

    def _find_unsupervised_rows(self) -> np.ndarray | None:
        split = self._fold.split
        components = label_components(self._dataset.inputs.symmetric_adjacency)
        is_unsupervised = ~np.isin(components, components[split.train.rows])
        if is_unsupervised[split.validation.rows].mean() > _MIN_REPRESENTED_FRACTION:
            return None
        return np.flatnonzero(is_unsupervised).astype(np.int32)


def _estimate_shared_gain(
    residuals: np.ndarray, reference: np.ndarray, edges: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Bound the part of the drop in mean squared error from ``reference`` that neighbors share.

    The bound is the drop in the covariance of the ``[n, outputs]`` residuals across ``edges``, plus
    two standard errors. With too few edges it is the whole drop.
    """
    gain = (np.square(reference) - np.square(residuals)).mean(0).clip(min=0)
    sources, targets = edges
    if len(sources) < _MIN_VALIDATION_EDGES:
        return gain
    drops = reference[sources] * reference[targets] - residuals[sources] * residuals[targets]
    return np.clip(drops.mean(0) + 2 * drops.std(0) / len(drops) ** 0.5, 0, gain)
