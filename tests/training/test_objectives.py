"""Losses, metrics, decision rules, confidence intervals and calibration."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn import metrics as reference

from gcnkit.modelfile.codec import decode_value, encode_value
from gcnkit.options.labels import LabelOptions
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.label_codec import LabelCodec
from gcnkit.preprocessing.outliers import find_outliers
from gcnkit.training import calibration, metrics
from gcnkit.training.intervals import compute_confidence_interval, compute_margin_of_error
from gcnkit.training.objectives import (
    ClassificationObjective,
    MultilabelObjective,
    RegressionObjective,
    average_objectives,
    build_objective,
)
from gcnkit.training.predictions import build_prediction_columns, describe_objective

FRAUD = LabelCodec(("y",), "classes", ("fraud", "ok"), positive="fraud")
INDICATORS = LabelCodec(("a", "b"), "multilabel", ("a", "b"), has_columns=True)
NUMBER = LabelCodec(("y",), "number")
NUMBERS = LabelCodec(("a", "b"), "number", ("a", "b"), has_columns=True)


def sample_classes(generator, probabilities):
    return (generator.random((len(probabilities), 1)) > probabilities.cumsum(1)).sum(1)


def wrap_labels(y):
    return Examples(np.arange(len(y)), np.asarray(y))


def create_objective(codec, y, **options):
    return build_objective(codec, LabelOptions(**options), wrap_labels(y))


def predict_columns(objective, codec, estimates):
    columns = build_prediction_columns(objective, codec.classes, np.asarray(estimates))
    return {column.name: column.to_list() for column in columns}


def sample_fraud(seed, count):
    """Return calibrated estimates, hardly ever above 0.5, for about 3% of fraud."""
    generator = np.random.default_rng(seed)
    fraud = expit(generator.normal(-4, 1.1, count))
    return np.stack([fraud, 1 - fraud], 1), (generator.random(count) >= fraud).astype(np.int64)


@given(st.integers(0, 1000), st.integers(2, 5))
def test_class_metrics_match_scikit_learn(seed, class_count):
    generator, objective = np.random.default_rng(seed), ClassificationObjective(class_count)
    estimates = softmax(generator.integers(3, size=(50, class_count)), axis=1)  # with many ties
    y = np.append([0, 1], generator.integers(class_count, size=48))
    actual, predicted = objective.compute_metrics(estimates, y), estimates.argmax(1)
    expected = {
        "accuracy": reference.accuracy_score(y, predicted),
        "macro_f1": reference.f1_score(y, predicted, average="macro"),
        "micro_f1": reference.f1_score(y, predicted, average="micro"),
    }
    if class_count == 2:
        expected["roc_auc"] = reference.roc_auc_score(y, estimates[:, 1])
        expected["average_precision"] = reference.average_precision_score(y, estimates[:, 1])
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert next(iter(actual)) == ("roc_auc" if class_count == 2 else "accuracy")
    assert next(iter(actual.items())) == objective.compute_primary_metric(estimates, y)


def test_class_unseen_in_training_counts_as_wrong():
    actual = ClassificationObjective(3).compute_metrics(np.eye(3), np.array([0, 1, 3]))
    assert actual["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("validation_count", [0, 200, 2000])
def test_rare_class_is_predicted_and_scored(validation_count):
    estimates, y = sample_fraud(0, 5000)
    objective = create_objective(FRAUD, y).fit_decision_rule(*sample_fraud(1, validation_count))
    is_flagged = np.array(predict_columns(objective, FRAUD, estimates)["prediction"]) == "fraud"
    assert 0.005 < is_flagged.mean() < 0.15
    assert (y[is_flagged] == 0).mean() > 3 * (y == 0).mean()
    expected = reference.average_precision_score(y == 0, estimates[:, 0])
    assert objective.compute_metrics(estimates, y)["average_precision"] == pytest.approx(expected)
    description = describe_objective(objective, FRAUD.classes)
    assert description == {"positive": "fraud", "threshold": objective.threshold}


def test_balanced_classes_keep_threshold_of_one_half():
    for seed in range(10):
        generator = np.random.default_rng(seed)
        probabilities = expit(generator.normal(0, 2, 100))
        truth = generator.random(100) < probabilities
        assert metrics.find_binary_threshold(truth, probabilities) == 0.5


def test_given_threshold_is_not_refitted():
    estimates, y = sample_fraud(0, 500)
    objective = create_objective(FRAUD, y, threshold=0.2).fit_decision_rule(estimates, y)
    columns = predict_columns(objective, FRAUD, [[0.25, 0.75], [0.125, 0.875]])
    assert (columns["prediction"], columns["confidence"]) == (["fraud", "ok"], [0.25, 0.875])


def test_multilabel_threshold_maximizes_micro_f1():
    generator = np.random.default_rng(0)
    estimates = generator.random((300, 6)) ** 3
    y = (generator.random((300, 6)) < estimates).astype(np.int8)
    fitted = MultilabelObjective(6).fit_decision_rule(estimates, y)
    actual = fitted.compute_metrics(estimates, y)
    for average in ("micro", "macro"):
        expected = reference.f1_score(y, fitted.compute_decisions(estimates), average=average)
        assert actual[f"{average}_f1"] == pytest.approx(expected)
    for threshold in np.linspace(0, 1, 41):
        other = MultilabelObjective(6, threshold).compute_metrics(estimates, y)
        assert actual["micro_f1"] >= other["micro_f1"]


def test_separable_multilabel_validation_keeps_threshold_of_one_half():
    y = np.array([[1, 1, 0], [0, 1, 1]], np.int8)
    assert MultilabelObjective(3).fit_decision_rule(y.clip(0.001, 0.999), y).threshold == 0.5


def test_label_columns_are_scored_without_masked_cells():
    generator = np.random.default_rng(0)
    estimates, y = generator.random((200, 2)), generator.integers(-1, 2, (200, 2), np.int8)
    objective = create_objective(INDICATORS, y)
    areas = [
        reference.roc_auc_score(y[y[:, k] >= 0, k], estimates[y[:, k] >= 0, k]) for k in (0, 1)
    ]
    actual = objective.compute_metrics(estimates, y)
    assert next(iter(actual.items())) == ("roc_auc", pytest.approx(np.mean(areas)))
    per_label = describe_objective(objective, INDICATORS.classes, estimates, y)["per_label"]
    assert [per_label[name]["roc_auc"] for name in "ab"] == pytest.approx(areas)


@pytest.mark.parametrize(("last_row", "expected"), [([0, 0], ""), ([1, 1], "b")])
def test_prediction_is_empty_only_if_a_training_row_is(last_row, expected):
    objective = create_objective(INDICATORS, [[1, 0], [0, 1], last_row])
    columns = predict_columns(objective, INDICATORS, [[0.1, 0.2], [0.9, 0.8], [0.0, 0.1]])
    assert columns["prediction"] == [expected, "a|b", expected]


LABELLED_CASES = [
    (FRAUD, [0, 1, 1]),
    (LabelCodec(("y",), "multilabel", ("a", "b")), [[1, 0], [0, 1], [1, 1]]),
    (INDICATORS, [[1, -1], [0, 0], [-1, 1]]),
    (NUMBER, [0.5, 2.0, 3.0]),
    (NUMBERS, [[0.5, np.nan], [2.0, 1.0], [np.nan, 4.0]]),
]


@pytest.mark.parametrize(("codec", "y"), LABELLED_CASES)
def test_masked_loss_equals_loss_of_selected_rows(codec, y):
    objective, y = create_objective(codec, y), np.array(y)
    outputs = torch.linspace(-1, 1, 3 * objective.outputs).view(3, -1)
    targets, mask = objective.encode_targets(y), torch.tensor([True, False, True])
    expected = objective.compute_row_losses(objective.compute_estimates(outputs), y)[::2].mean()
    for loss in (
        objective.compute_loss(outputs.clone(), targets, mask),
        objective.compute_loss(outputs[mask], targets[mask]),
    ):
        assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert decode_value(encode_value(objective)) == objective


@pytest.mark.parametrize(("codec", "y"), LABELLED_CASES)
def test_loss_reads_no_tensor_values(codec, y):
    objective = create_objective(codec, y)
    outputs = torch.empty(3, objective.outputs, device="meta", requires_grad=True)
    targets = objective.encode_targets(np.array(y)).to("meta")
    for mask in (None, torch.ones(3, dtype=torch.bool, device="meta")):
        objective.compute_loss(outputs, targets, mask).backward()


@pytest.mark.parametrize(("codec", "y"), LABELLED_CASES[2::2])
def test_masked_cells_have_no_gradient(codec, y):
    objective = create_objective(codec, y)
    outputs = torch.full((3, 2), 0.3, requires_grad=True)
    objective.compute_loss(outputs, objective.encode_targets(np.array(y))).backward()
    assert (outputs.grad == 0).tolist() == [[False, True], [False, False], [True, False]]


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_conformal_interval_has_nominal_coverage(coverage):
    train, val, test = np.random.default_rng(0).standard_t(3, (3, 4000))
    estimates = np.zeros((4000, 1))
    objective = create_objective(NUMBER, train, coverage=coverage).fit_decision_rule(estimates, val)
    columns = predict_columns(objective, NUMBER, estimates)
    actual = ((columns["lower"] <= test) & (test <= columns["upper"])).mean()
    assert actual == pytest.approx(coverage, abs=0.025)
    assert describe_objective(objective, (), estimates, test)["test_coverage"] == actual


def test_conformal_interval_is_null_with_too_few_validation_labels():
    y = np.stack([np.arange(9.0), np.append(np.arange(8.0), np.nan)], 1)
    objective = create_objective(NUMBERS, y).fit_decision_rule(np.zeros((9, 2)), y)
    assert predict_columns(objective, NUMBERS, [[1.0, 2.0]]) == {
        **{"p_a": [1.0], "p_b": [2.0], "lower_a": [-7.0], "upper_a": [9.0]},
        **{"lower_b": [None], "upper_b": [None]},
    }


def test_fold_decision_rules_are_averaged():
    binary = [ClassificationObjective(2, 1, threshold) for threshold in (0.25, 0.75)]
    assert average_objectives(binary).threshold == 0.5
    regression = [RegressionObjective(1, half_widths=(width,)) for width in (1.0, None, 2.0)]
    assert average_objectives(regression).half_widths == (1.5,)


def test_outliers_need_a_gap_and_a_varying_remainder():
    generator = np.random.default_rng(0)
    values = generator.normal(1, 0.7, 1000)
    assert not find_outliers(values).any()
    assert not find_outliers(np.exp(2 * values)).any()
    assert not find_outliers(np.append(np.zeros(980), np.geomspace(1e-3, 1e3, 20))).any()
    values[[3, 5, 7]] = 1e6, -1e4, 500
    assert find_outliers(values).nonzero()[0].tolist() == [3, 5, 7]


@pytest.mark.parametrize("is_predictable", [False, True])
def test_outliers_are_clipped_unless_validation_predicts_them(is_predictable):
    y = np.append(np.linspace(0, 2, 99), 1e6)

    def estimate_validation(objective):
        fitted = objective.compute_estimates(objective.encode_targets(y))
        return fitted if is_predictable else np.full_like(fitted, objective.centers[0])

    examples = wrap_labels(y)
    objective = build_objective(NUMBER, LabelOptions(), examples, examples, estimate_validation)
    assert objective.clips_outliers != is_predictable
    assert (objective.spreads[0] < 1) != is_predictable


def test_later_outlier_is_bounded():
    objective = create_objective(NUMBER, np.linspace(0, 2, 99))
    assert objective.encode_targets(np.array([1e30])).item() < 10


@pytest.mark.parametrize("scale", [1e155, 1e-170])
def test_regression_is_invariant_to_scale(scale):
    y, noise = np.random.default_rng(0).normal(size=(2, 100))
    results = []
    for factor in (1, scale):
        objective, labels = create_objective(NUMBER, y * factor), y * factor
        estimates = objective.compute_estimates(objective.encode_targets(labels + noise * factor))
        actual = objective.compute_metrics(estimates, labels)
        lower, upper = compute_confidence_interval(objective, estimates, labels)
        loss = objective.compute_row_losses(estimates, labels).mean()
        results.append(
            [actual["rmse"] / factor, actual["r2"], lower / factor, upper / factor, loss]
        )
    assert results[1] == pytest.approx(results[0])


def test_calibration_error_matches_manual_computation():
    confidence, is_correct = np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1])
    actual = metrics.compute_calibration_error(confidence, is_correct)
    assert actual == pytest.approx((0.9 + 0.9) / 4)


@pytest.mark.parametrize("correct_count", [0, 13, 20])
def test_accuracy_has_wilson_interval(correct_count):
    estimates = np.eye(3)[(np.arange(20) >= correct_count).astype(int)]
    actual = compute_confidence_interval(ClassificationObjective(3), estimates, np.zeros(20, int))
    expected = binomtest(correct_count, 20).proportion_ci(method="wilson")
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        (ClassificationObjective(2), np.arange(12) % 2),
        (MultilabelObjective(2), np.eye(2, dtype=np.int8)[np.arange(12) % 2]),
        (MultilabelObjective(2, has_columns=True), np.eye(2, dtype=np.int8)[np.arange(12) % 2]),
        (RegressionObjective(1), np.arange(12.0)),
    ],
)
def test_perfect_score_has_interval_of_positive_width(objective, y):
    estimates = objective.decode_label_matrix(objective.build_label_matrix(y))
    lower, upper = compute_confidence_interval(objective, estimates, y)
    assert upper - lower > 0.2


def test_two_test_examples_give_no_significant_difference():
    objective, y = ClassificationObjective(3), np.zeros(2, int)
    models = [(objective, np.eye(3)[[index, index]]) for index in (0, 1)]
    assert compute_margin_of_error(models, y) >= 1


@pytest.mark.parametrize("size", [500, 40_000])
def test_bootstrap_matches_standard_error_of_rmse(size):
    y = np.random.default_rng(0).normal(size=size)
    lower, upper = compute_confidence_interval(RegressionObjective(1), np.zeros((size, 1)), y)
    assert (upper - lower) / 2 == pytest.approx(1.96 / np.sqrt(2 * size), rel=0.2)


@pytest.mark.parametrize("factor", [0.3, 1, 4])
def test_calibration_inverts_wrong_temperature(factor):
    generator = np.random.default_rng(0)
    logits = generator.normal(size=(5000, 4)) * 1.5
    y, estimates = sample_classes(generator, softmax(logits, axis=1)), softmax(logits * factor, 1)
    fitted = calibration.fit_inverse_temperature(ClassificationObjective(4), estimates, y)
    assert fitted * factor == pytest.approx(1, abs=0.08)


def test_large_validation_set_gives_optimal_ensemble_weights():
    generator = np.random.default_rng(0)
    y = generator.normal(size=20_000)
    estimates = [(y + generator.normal(size=len(y)) * std)[:, None] for std in (1, 1.2)]
    estimates.append(np.full((len(y), 1), 9.0))
    weights = calibration.fit_ensemble_weights(RegressionObjective(1), estimates, y)
    assert weights == pytest.approx([1.44 / 2.44, 1 / 2.44, 0], abs=0.03)


def test_small_validation_set_gives_equal_members_similar_weights():
    generator, objective, largest = np.random.default_rng(0), ClassificationObjective(4), []
    for _ in range(10):
        logits = generator.normal(size=(40, 4))
        estimates = [softmax(logits + 0.3 * generator.normal(size=(40, 4)), 1) for _ in range(5)]
        y = sample_classes(generator, softmax(logits, axis=1))
        largest.append(calibration.fit_ensemble_weights(objective, estimates, y).max())
    assert np.mean(largest) < 0.4
