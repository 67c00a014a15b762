from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.special import softmax

from gcnkit.backends import get_backend
from gcnkit.preprocessing.examples import Examples
from gcnkit.training.context import Progress, RunContext
from gcnkit.training.ensemble import Ensemble, EnsembleMember
from gcnkit.training.ensemble_fitting import EnsemblePolicy, fit_ensemble
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import History
from gcnkit.training.objectives import ClassificationObjective

Y = np.arange(600) % 3
OBJECTIVE = ClassificationObjective(3)
SPLIT = TrainingSplit(
    Examples.from_rows(np.arange(100), Y), Examples.from_rows(np.arange(100, 600), Y), OBJECTIVE
)
BACKEND = get_backend(torch.device("cpu"))
CONTEXT = RunContext(BACKEND, seed=7)


@dataclass
class LogitPredictor:
    logits: np.ndarray
    split: TrainingSplit | None = None
    context: RunContext | None = None

    def predict_rows(self, dataset, rows, context):
        return torch.from_numpy(self.logits if rows is None else self.logits[rows])


@dataclass
class NoisyLearner:
    signal: float
    interrupts: bool = False
    name = "noisy"

    def estimate_cost(self, dataset, split, context):
        return 1.0

    def fit_predictor(self, dataset, split, context):
        if self.interrupts:
            raise KeyboardInterrupt
        if context.progress is not None:
            context.progress(Progress(self.name, 5, 5, 0.0, 1.0))
        logits = self.signal * np.eye(3)[Y] + np.random.default_rng(context.seed).random((600, 3))
        predictor = LogitPredictor(logits.astype(np.float32), split, context)
        return FitResult(predictor, History([0.0] * 5, best_epoch=3))


def test_predict_rows_matches_float64_formula():
    logits = np.random.default_rng(0).normal(size=(3, 50, 3)).astype(np.float32)
    members = [
        EnsembleMember(LogitPredictor(each), weight, inverse_temperature)
        for each, weight, inverse_temperature in zip(logits, (1, 0, 3), (2, 1, 0.5), strict=True)
    ]
    mean = 0.25 * softmax(2.0 * logits[0], axis=1) + 0.75 * softmax(0.5 * logits[2], axis=1)
    actual = Ensemble(OBJECTIVE, tuple(members), 1.5).predict_rows(None, None, CONTEXT)
    np.testing.assert_allclose(actual, softmax(1.5 * np.log(mean), axis=1), atol=1e-6)


def test_fit_ensemble_drops_uninformative_member():
    learners = [NoisyLearner(0), NoisyLearner(2)]
    result = fit_ensemble(learners, None, SPLIT, EnsemblePolicy(), CONTEXT)
    assert result.weights == (0, 1)
    assert result.member_indices == (1,)


def test_refit_reuses_seed_and_selected_epoch():
    updates, examples = [], Examples.from_rows(np.arange(600), Y)
    context = RunContext(BACKEND, progress=updates.append)
    learners = [NoisyLearner(0.5)] * 2
    result = fit_ensemble(learners, None, SPLIT, EnsemblePolicy(), context, refit_examples=examples)
    before, after = (
        [member.predictor for member in ensemble.members]
        for ensemble in (result.ensemble, result.final_ensemble)
    )
    assert [each.context.seed for each in after] == [each.context.seed for each in before]
    assert len({each.context.member_id for each in before + after}) == 4
    assert [(len(each.split.train), each.split.last_epoch) for each in after] == [(600, 3)] * 2
    assert [len(each.split.train) for each in before] == [100] * 2
    assert [update.done for update in updates] == pytest.approx([0.325, 0.65, 0.825, 1])


def test_policy_proposes_learners_from_earlier_trials():
    class DoublingPolicy(EnsemblePolicy):
        def propose_learners(self, state):
            while state.spent_work < 3:
                yield NoisyLearner(2 * state.trials[-1].learner.signal)

    result = fit_ensemble([NoisyLearner(0.1)], None, SPLIT, DoublingPolicy(), CONTEXT)
    assert [trial.learner.signal for trial in result.trials] == [0.1, 0.2, 0.4]


def test_interrupt_keeps_finished_trials():
    learners = [NoisyLearner(1), NoisyLearner(1, interrupts=True), NoisyLearner(1)]
    result = fit_ensemble(learners, None, SPLIT, EnsemblePolicy(), CONTEXT)
    assert result.is_interrupted
    assert len(result.trials) == 1


def test_interrupt_before_first_trial_is_raised():
    with pytest.raises(KeyboardInterrupt):
        fit_ensemble([NoisyLearner(1, interrupts=True)], None, SPLIT, EnsemblePolicy(), CONTEXT)
