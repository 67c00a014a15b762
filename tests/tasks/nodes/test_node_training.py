"""The full-batch training module."""

import numpy as np
import pytest
import scipy.sparse as sp

import gcnkit
from gcnkit.tasks.nodes.training import FullBatchModule

LABEL_GENERATORS = {
    "classes": lambda rng: rng.choice(["a", "b", "c"], 120),
    "multilabel": lambda rng: rng.choice(["a|b", "b", "c|a", "c"], 120),
    "number": lambda rng: rng.normal(size=120),
}


@pytest.mark.parametrize("kind", LABEL_GENERATORS)
@pytest.mark.parametrize("recipe", ["paper", "plain"])
def test_fused_fit_matches_autograd_fit(monkeypatch, kind, recipe):
    rng = np.random.default_rng(0)
    graph = gcnkit.Graph.from_scipy(
        sp.random_array((120, 120), density=0.03, rng=rng),
        features=rng.standard_normal((120, 10), np.float32),
        nodes={"label": LABEL_GENERATORS[kind](rng), "split": ["train", "val", "test"] * 40},
    )
    estimator = gcnkit.NodeRegressor if kind == "number" else gcnkit.NodeClassifier
    calls, compute_loss = [], FullBatchModule.compute_loss
    monkeypatch.setattr(
        FullBatchModule, "compute_loss", lambda *given: calls.append(1) or compute_loss(*given)
    )

    def trace_fit():
        evaluation = estimator(recipe=recipe, epochs=8).fit(graph, "label", "split").evaluation_
        history, test = evaluation.members[0].history, evaluation.folds[0].splits["test"]
        validation_losses = [validation.loss for validation in history.validations.values()]
        return np.r_[history.losses, validation_losses, test.estimates.ravel()]

    fused = trace_fit()
    assert not calls
    monkeypatch.setattr(FullBatchModule, "build_layer_plan", lambda module: None)
    np.testing.assert_allclose(fused, trace_fit(), rtol=1e-3, atol=1e-4)
    assert len(calls) == 8


def test_traced_hidden_layers_end_at_fitted_embedding():
    graph = gcnkit.datasets.karate()
    model = gcnkit.NodeClassifier(recipe="paper", epochs=5).fit(graph, "label", "split")
    layers = model.trace_hidden_layers()
    assert len(layers) == 6
    assert layers[-1] == pytest.approx(model.transform(graph).drop("id").to_numpy(), abs=1e-5)
