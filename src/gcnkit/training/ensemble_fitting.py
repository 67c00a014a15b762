"""``fit_ensemble``: trials, interruption, calibration, weights and refitting, for every task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gcnkit.preprocessing.examples import Examples
from gcnkit.training.calibration import (
    average_predictions,
    fit_ensemble_weights,
    fit_inverse_temperature,
)
from gcnkit.training.context import RunContext
from gcnkit.training.ensemble import Ensemble, EnsembleMember, calibrate_outputs
from gcnkit.training.evaluation import MemberRecord
from gcnkit.training.learner import FitResult, Learner, TrainingSplit
from gcnkit.training.loop import History

# The fraction of a fit's work that the trials get when the selected members are then refitted.
TRIAL_FRACTION = 0.65


class Trial(NamedTuple):
    """A learner fitted on the training examples.

    Attributes:
        estimates: The calibrated estimates of the validation examples. None without any.
        loss: Their mean loss.
    """

    learner: Learner[Any]
    seed: int
    predictor: Any
    history: History | None
    inverse_temperature: float = 1.0
    estimates: Any = None
    loss: float | None = None


@dataclass(frozen=True, kw_only=True)
class EnsemblePolicy:
    """The choices in which tasks differ. A task subclasses it to override a rule.

    Attributes:
        budget: The work that the trials are expected to take, if more than the listed learners'.
        calibrates_members: Whether each member gets its own temperature.
        calibrates_average: Whether the average gets one, unless it is one calibrated member.
    """

    budget: float = 0.0
    calibrates_members: bool = True
    calibrates_average: bool = True

    def derive_seed(self, seed: int, trial_index: int) -> int:
        return int(seed) + (trial_index << 32)

    def propose_learners(self, state: TrialState) -> Iterator[Learner[Any]]:
        """Yield further learners after the listed ones. ``state`` is updated after each."""
        return iter(())

    def compute_weights(self, trials: Sequence[Trial], split: TrainingSplit) -> np.ndarray:
        """Return a weight for each trial. They sum to 1, and are equal without validation."""
        if len(trials) == 1 or split.objective is None or not split.has_validation_labels:
            return np.full(len(trials), 1 / len(trials))
        estimates = [trial.estimates for trial in trials]
        return fit_ensemble_weights(split.objective, estimates, split.validation.y)

    def select_members(self, state: TrialState, weights: Sequence[float]) -> list[int]:
        """Return the indices of the trials that the model keeps, in the model's order."""
        return [index for index, weight in enumerate(weights) if weight > 0]


@dataclass
class TrialState:
    """The trials of one ensemble so far.

    Attributes:
        spent_work: The trials' estimated cost, reduced in proportion for those that stopped early.
        is_interrupted: Whether Ctrl-C ended the trials.
    """

    dataset: Any
    split: TrainingSplit
    policy: EnsemblePolicy
    context: RunContext
    trials: list[Trial] = field(default_factory=list)
    spent_work: float = 0.0
    is_interrupted: bool = False

    def compute_weights(self) -> list[float]:
        """Return the policy's weights for the trials so far, identical on all ranks."""
        weights = self.policy.compute_weights(self.trials, self.split).tolist()
        return self.context.process_group.broadcast_object(weights)


class EnsembleFit(NamedTuple):
    """The result of `fit_ensemble`.

    Attributes:
        ensemble: The model of the training examples alone, which the metrics are computed with.
        final_ensemble: The model to save: refitted if that was asked for, else ``ensemble``.
        weights: The weight of each trial.
        member_indices: The trial behind each member of both ensembles.
    """

    ensemble: Ensemble
    final_ensemble: Ensemble
    split: TrainingSplit
    trials: tuple[Trial, ...]
    weights: tuple[float, ...]
    member_indices: tuple[int, ...]
    is_interrupted: bool

    def list_member_records(self) -> list[MemberRecord]:
        return [
            MemberRecord(trial.learner.name, trial.history, weight, trial.loss)
            for trial, weight in zip(self.trials, self.weights, strict=True)
        ]


def fit_ensemble(
    learners: Sequence[Learner[Any]],
    dataset: Any,
    split: TrainingSplit,
    policy: EnsemblePolicy,
    context: RunContext,
    *,
    refit_examples: Examples | None = None,
    earlier_trials: Sequence[Trial] = (),
) -> EnsembleFit:
    """Fit ``learners`` and those that ``policy`` proposes, then weight and calibrate them.

    Ctrl-C ends the trials, and the result is built from those that exist. It is re-raised if
    there is none yet, or if there are several ranks, which would stop at different steps.

    Args:
        refit_examples: If given, the selected members are fitted again on these, each for as many
            epochs as validation selected.
        earlier_trials: Trials on the same split that join the ensemble without being fitted again.
    """
    state = TrialState(dataset, split, policy, context, list(earlier_trials))
    trial_fraction = 1.0 if refit_examples is None else TRIAL_FRACTION
    try:
        _run_trials(learners, state, trial_fraction)
    except KeyboardInterrupt:
        if not state.trials or context.process_group.size > 1:
            raise
        state.is_interrupted = True
    weights = state.compute_weights()
    indices = policy.select_members(state, weights)
    ensemble = final_ensemble = _build_ensemble(state, weights, indices)
    if refit_examples is not None and not state.is_interrupted:
        members = _refit_members(state, ensemble, indices, refit_examples)
        final_ensemble = replace(ensemble, members=members)
    return EnsembleFit(
        ensemble,
        final_ensemble,
        split,
        tuple(state.trials),
        tuple(weights),
        tuple(indices),
        state.is_interrupted,
    )


def _run_trials(learners: Sequence[Learner[Any]], state: TrialState, fraction: float) -> None:
    dataset, split, policy, context = state.dataset, state.split, state.policy, state.context
    listed_work = sum(learner.estimate_cost(dataset, split, context) for learner in learners)
    planned_work, done = max(policy.budget, listed_work, 1e-12), 0.0

    def iterate_learners() -> Iterator[Learner[Any]]:
        yield from learners
        yield from policy.propose_learners(state)

    for learner in iterate_learners():
        index, cost = len(state.trials), learner.estimate_cost(dataset, split, context)
        stop = max(done, fraction * min((state.spent_work + cost) / planned_work, 1))
        member_context = replace(
            context,
            seed=policy.derive_seed(context.seed, index),
            member_id=f"{context.member_id}-{index}",
            progress=context.scale_progress(done, stop),
        )
        result = learner.fit_predictor(dataset, split, member_context)
        history, done = result.history, stop
        state.is_interrupted = history is not None and history.interrupted
        # Only validation can give a partly trained network the low weight that it deserves.
        if not (state.is_interrupted and state.trials and not split.has_validation_labels):
            state.trials.append(_validate_result(learner, result, state, member_context))
        state.spent_work += cost * result.completed_fraction
        if state.is_interrupted:
            return


def _validate_result(
    learner: Learner[Any], result: FitResult, state: TrialState, context: RunContext
) -> Trial:
    trial = Trial(learner, context.seed, result.predictor, result.history)
    objective, examples = state.split.objective, state.split.validation
    if objective is None or not state.split.has_validation_labels:
        return trial
    outputs = result.validation_outputs
    if outputs is None:
        outputs = result.predictor.predict_rows(state.dataset, examples.rows, context)
    estimates = objective.compute_estimates(outputs) if isinstance(outputs, Tensor) else outputs
    inverse_temperature = 1.0
    if state.policy.calibrates_members:
        inverse_temperature = fit_inverse_temperature(objective, estimates, examples.y)
        estimates = calibrate_outputs(objective, estimates, inverse_temperature)
    loss = float(objective.compute_row_losses(estimates, examples.y).mean())
    return trial._replace(inverse_temperature=inverse_temperature, estimates=estimates, loss=loss)


def _build_ensemble(state: TrialState, weights: list[float], indices: list[int]) -> Ensemble:
    trials, policy, objective = state.trials, state.policy, state.split.objective
    members = tuple(
        EnsembleMember(trials[index].predictor, weights[index], trials[index].inverse_temperature)
        for index in indices
    )
    if objective is None or not state.split.has_validation_labels:
        return Ensemble(objective, members)
    y, inverse_temperature = state.split.validation.y, 1.0
    mean = average_predictions([trial.estimates for trial in trials], weights)
    is_calibrated = policy.calibrates_members and np.count_nonzero(weights) == 1
    if policy.calibrates_average and not is_calibrated:
        inverse_temperature = fit_inverse_temperature(objective, mean, y)
    mean = objective.apply_temperature(mean, inverse_temperature)
    return Ensemble(objective.fit_decision_rule(mean, y), members, inverse_temperature)


def _refit_members(
    state: TrialState, ensemble: Ensemble, indices: list[int], examples: Examples
) -> tuple[EnsembleMember, ...]:
    """Fit the members again on ``examples``. After Ctrl-C, the remaining ones stay as they are."""
    members, context = list(ensemble.members), state.context
    split = TrainingSplit(examples, examples.select(slice(0)), state.split.objective)
    bounds = np.linspace(TRIAL_FRACTION, 1, len(indices) + 1).tolist()
    try:
        for position, index in enumerate(indices):
            trial = state.trials[index]
            member_context = replace(
                context,
                seed=trial.seed,
                member_id=f"{context.member_id}-{index}-refit",
                progress=context.scale_progress(bounds[position], bounds[position + 1]),
            )
            last_epoch = None if trial.history is None else trial.history.best_epoch
            member_split = replace(split, last_epoch=last_epoch)
            result = trial.learner.fit_predictor(state.dataset, member_split, member_context)
            if result.history is not None and result.history.interrupted:
                raise KeyboardInterrupt
            members[position] = replace(members[position], predictor=result.predictor)
    except KeyboardInterrupt:
        if context.process_group.size > 1:
            raise
        state.is_interrupted = True
    return tuple(members)
