"""Behavior that all estimators share."""

import copy
import filecmp
import pickle
import random
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from sklearn.base import clone

import gcnkit
from gcnkit.training import checkpoints

SAVED = Path(__file__).with_name("saved")
ESTIMATOR_NAMES = [
    name for name in gcnkit.__all__ if name.endswith(("ifier", "essor", "ictor", "edder"))
]


def build_fit_arguments(estimator_name):
    """Return the training data and the other positional arguments of `fit`."""
    generator, y = np.random.RandomState(0), np.arange(60) % 3
    labels = (
        (y + generator.rand(60)).tolist()
        if "Regressor" in estimator_name
        else ["abc"[each] for each in y]
    )
    if estimator_name == "TextClassifier":
        texts = [
            " ".join(f"w{word}" for word in 5 * each + generator.randint(9, size=8)) for each in y
        ]
        return {"text": texts, "label": labels}, ()
    if estimator_name.startswith("Graph"):
        builders = nx.path_graph, nx.cycle_graph, nx.star_graph
        return [builders[each](generator.randint(4, 9)) for each in y], (labels,)
    adjacency = generator.rand(60, 60) < np.where(y[:, None] == y, 0.2, 0.01)
    features = np.eye(3, 5)[y] + generator.randn(60, 5)
    return gcnkit.Graph.from_scipy(adjacency, features, {"label": labels}), ()


def perturb_data(data):
    """The same labels, with one other word, graph or feature."""
    if isinstance(data, dict):
        return data | {"text": ["w0", *data["text"][1:]]}
    if isinstance(data, list):
        return [nx.complete_graph(len(data[0])), *data[1:]]
    return data.replace(features=data.features + np.eye(60, 5, -59, np.float32))


def create_estimator(estimator_name, **options):
    return getattr(gcnkit, estimator_name)(effort="quick", epochs=4, **options)


def fit_estimator(estimator_name, **options):
    data, arguments = build_fit_arguments(estimator_name)
    return create_estimator(estimator_name, **options).fit(data, *arguments)


def compute_output(model):
    data, _ = build_fit_arguments(type(model).__name__)
    return getattr(model, "predict", model.transform)(data)


@pytest.fixture(scope="module", params=ESTIMATOR_NAMES)
def estimator_name(request):
    return request.param


@pytest.fixture(scope="module")
def model(estimator_name):
    return fit_estimator(estimator_name)


def test_suite_covers_all_estimators():
    assert len(ESTIMATOR_NAMES) == 7


def test_clone_copies_params_without_fitted_state(estimator_name, model, tmp_path):
    duplicate = clone(model)
    assert duplicate.get_params() == model.get_params()
    assert repr(duplicate) == f"{estimator_name}(effort='quick', epochs=4)"
    for call in (
        compute_output,
        lambda unfitted: unfitted.save(tmp_path / "model"),
        type(duplicate).report,
    ):
        with pytest.raises(ValueError, match="not fitted"):
            call(duplicate)
    with pytest.raises(gcnkit.InputError, match="no parameter 'depth'"):
        duplicate.set_params(depth=2)
    assert all(name.endswith("_") for name in vars(model).keys() - vars(duplicate).keys())


def test_copied_pickled_and_loaded_models_predict_identically(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = gcnkit.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.metrics_ == model.metrics_
    for duplicate in (loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert compute_output(duplicate).equals(compute_output(model))
    loaded.save(tmp_path / "again")
    assert filecmp.cmp(tmp_path / "model", tmp_path / "again", shallow=False)


def test_fit_depends_only_on_seed(estimator_name, model, capsys):
    def get_global_states():
        legacy = np.random.get_state()[1].tolist()  # noqa: NPY002
        return random.getstate(), legacy, torch.get_rng_state().tolist()

    before, (data, arguments) = get_global_states(), build_fit_arguments(estimator_name)
    other = fit_estimator(estimator_name, seed=1)
    assert not compute_output(other).equals(compute_output(model))
    assert compute_output(other.set_params(seed=0).fit(data, *arguments)).equals(
        compute_output(model)
    )
    assert get_global_states() == before
    assert capsys.readouterr() == ("", "")


def test_transform_returns_finite_vectors_by_id(estimator_name, model):
    vectors = model.transform(build_fit_arguments(estimator_name)[0])
    assert vectors.columns[:2] == ["id", "e0"]
    assert vectors["id"].n_unique() == 60
    assert np.isfinite(vectors.drop("id").to_numpy()).all()


@pytest.mark.parametrize("option", [{"lr": -1}, {"device": "tpu"}, {"memory": "lots"}])
def test_fit_rejects_invalid_option_by_name(estimator_name, option):
    with pytest.raises(gcnkit.InputError, match=f"`{next(iter(option))}`"):
        fit_estimator(estimator_name, **option)


def test_interrupted_fit_keeps_model_and_resumes_from_checkpoints(
    estimator_name, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoints, "MIN_WRITE_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MIN_INTERVAL_RATIO", 0)

    def raise_interrupt(progress):
        if progress.epoch == 2:
            raise KeyboardInterrupt

    (data, arguments), estimator = (
        build_fit_arguments(estimator_name),
        create_estimator(estimator_name, checkpoints=tmp_path),
    )
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(data, *arguments, progress=raise_interrupt)
    assert estimator.metrics_["interrupted"]
    assert compute_output(estimator).columns == compute_output(model).columns

    done = []
    estimator.fit(data, *arguments, progress=lambda progress: done.append(progress.done))
    assert compute_output(estimator).equals(compute_output(model))
    assert done == sorted(done)
    assert 0 < done[-1] <= 1
    with pytest.raises(gcnkit.InputError, match="differs in `seed`"):
        estimator.set_params(seed=1).fit(data, *arguments)
    with pytest.raises(gcnkit.InputError, match="differs in its data"):
        estimator.set_params(seed=0).fit(perturb_data(data), *arguments)


def test_format_1_model_keeps_predictions(estimator_name):
    expected = pl.read_parquet(SAVED / "kinds" / f"{estimator_name}-1.parquet")
    actual = compute_output(gcnkit.load(SAVED / "kinds" / f"{estimator_name}-1.safetensors"))
    assert_frame_equal(actual.select(pl.col(pl.Float32, pl.Float64)), expected, abs_tol=1e-4)
