"""Which recipes suit a dataset, from statistics of the graph and the training labels."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from gcnkit.preprocessing.examples import Examples
from gcnkit.tasks.nodes.costs import NodeCosts
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.tasks.nodes.recipes import (
    DEEP,
    DIFFUSION,
    FEATURES,
    LABELS,
    NARROW_SPECTRAL,
    REGULARIZED_SMOOTH,
    RESIDUAL,
    SHORT_DIFFUSION,
    SMOOTH,
    SPECTRAL,
)
from gcnkit.training.recipe import Recipe

# Labels are few below this fraction of the nodes, and below this mean count per class.
_FEW_LABELS_FRACTION, _FEW_LABELS_PER_CLASS = 0.15, 100
_MIN_HOMOPHILY = 0.3
_MIN_LABELLED_EDGES = 20
_HOMOPHILY_SAMPLE_SIZE = 50_000
# The label variance that degree features must explain to be used, and to be binned too.
_MIN_DEGREE_VARIANCE, _MIN_DEGREE_BIN_VARIANCE = 0.01, 0.04


def adapt_recipe(recipe: Recipe, dataset: NodeDataset, train: Examples) -> Recipe:
    """Adapt ``recipe`` to the kind of features. ``paper`` and ``plain`` never change."""
    inputs = dataset.inputs
    if recipe.network == "diffusion" and inputs.encoded is None:
        return replace(recipe, node_dropout=0.0)  # On identity features it equals input dropout.
    if recipe.network == "diffusion" and not inputs.has_bag_of_words:
        # A table column carries far more information than one word, so fewer are dropped.
        return replace(recipe, input_dropout=recipe.input_dropout / 2)
    if recipe.degrees:
        # Degree features that are unrelated to the label only help a network to memorize nodes.
        is_limited = inputs.is_batched and not NodeCosts(dataset).affords_structural_features()
        degrees = inputs.log_degrees if is_limited else inputs.degree_features
        labels = dataset.objective.encode_labels(train.y)
        explained = compute_explained_variance(degrees[train.rows], labels)
        is_only_input = inputs.encoded is None and not recipe.spectral
        allows_bins = recipe.bins and not inputs.has_bag_of_words
        recipe = replace(
            recipe,
            degrees=is_only_input or explained > _MIN_DEGREE_VARIANCE,
            degree_bins=allows_bins and explained > _MIN_DEGREE_BIN_VARIANCE,
        )
    if recipe.network == "residual" and inputs.has_bag_of_words:
        recipe = replace(recipe, rectify_inputs=False, input_dropout=0.2, bins=False)
        if recipe.name != DEEP.name:
            layers = min(recipe.layers, 2)
            return replace(
                recipe, layers=layers, dropout=0.5, lr=0.03, weight_decay=0.05, epochs=80
            )
    return recipe


def list_candidates(dataset: NodeDataset, train: Examples, is_quick: bool) -> list[Recipe]:
    """Return the recipes to try, the likeliest first. The last is inductive and reads no labels."""
    inputs = dataset.inputs
    is_homophilous = compute_homophily(dataset, train) >= _MIN_HOMOPHILY
    has_few_labels = _has_few_labels(dataset, train)
    mean_labels = replace(LABELS, normalization="mean")
    if has_few_labels and is_homophilous and inputs.encoded is None:
        spectral_diffusion = replace(DIFFUSION, spectral=True)
        recipes = [replace(REGULARIZED_SMOOTH, layers=8), SPECTRAL, spectral_diffusion]
        recipes.append(NARROW_SPECTRAL)
    elif has_few_labels and is_homophilous:
        recipes = [DIFFUSION, SHORT_DIFFUSION, replace(SMOOTH, layers=4), LABELS]
    elif inputs.encoded is None:
        mean_spectral = replace(mean_labels, name=SPECTRAL.name, spectral=True)
        recipes = [NARROW_SPECTRAL, SPECTRAL, mean_spectral]
    elif inputs.has_bag_of_words:
        recipes = [LABELS, replace(SMOOTH, layers=1), replace(mean_labels, spectral=True)]
        recipes.append(replace(SMOOTH, layers=3) if is_homophilous else DEEP)
    else:
        recipes = [LABELS, DEEP, SMOOTH] if is_homophilous else [DEEP, mean_labels]
        recipes.append(SPECTRAL)
    if has_few_labels and not is_homophilous:
        recipes.append(DIFFUSION)
    if dataset.has_remote_targets:
        recipes = [_remove_local_inputs(recipe, dataset) for recipe in recipes]
    last = FEATURES if inputs.encoded is not None else replace(RESIDUAL, hidden=32, layers=2)
    recipes = [*recipes[: 1 if is_quick else None], last]
    return [adapt_recipe(recipe, dataset, train) for recipe in recipes]


def select_structural_recipe(dataset: NodeDataset, train: Examples) -> Recipe:
    """Return the recipe for labels that follow the communities more than the features."""
    hop_count = 2 if dataset.inputs.is_batched else 8  # A batch grows with each hop.
    return adapt_recipe(replace(SMOOTH, spectral=True, layers=hop_count), dataset, train)


def select_default_recipe(dataset: NodeDataset, train: Examples) -> Recipe:
    """Return the recipe to use when there are no validation examples to choose by."""
    if len(train) > _FEW_LABELS_PER_CLASS * dataset.objective.outputs:
        return list_candidates(dataset, train, is_quick=True)[0]
    # The fewer the labels, the further each must propagate.
    hop_count = np.clip(round(2 * np.log2(len(dataset) / len(train))), 2, 16)
    return adapt_recipe(replace(REGULARIZED_SMOOTH, layers=int(hop_count)), dataset, train)


def compute_homophily(dataset: NodeDataset, train: Examples) -> float:
    """Return the correlation of the training labels across edges: 1 if neighbors agree.

    It is 0 by chance, and taken to be 1 if too few edges join two labelled nodes.
    """
    sample = train.select(slice(None, None, len(train) // _HOMOPHILY_SAMPLE_SIZE + 1))
    adjacency = dataset.inputs.symmetric_adjacency[sample.rows][:, sample.rows]
    edges = (adjacency > 0).astype(np.float32).tocoo()
    edges.data[edges.row == edges.col] = 0
    degrees = edges.sum(1)
    if degrees.sum() < 2 * _MIN_LABELLED_EDGES:
        return 1.0
    labels = dataset.objective.encode_labels(sample.y)
    chance = np.square(degrees @ labels).sum() / degrees.sum()
    variance = degrees @ labels.power(2).sum(1) - chance
    return float(((edges @ labels * labels).sum() - chance) / variance) if variance > 0 else 1.0


def compute_explained_variance(features: np.ndarray, labels: sp.csr_array) -> float:
    """Return the R² of a linear fit of ``labels`` on ``features``, less what chance could give."""
    count, width = features.shape
    left, singular_values, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    basis = left[:, singular_values > 1e-4 * singular_values[0]]
    total = labels.power(2).sum() - np.square(labels.sum(0)).sum() / count
    chance = (width + 4 * (2 * width) ** 0.5) / count
    return float(np.square(basis.T @ labels).sum() / max(total, 1e-12) - chance)


def _has_few_labels(dataset: NodeDataset, train: Examples) -> bool:
    objective = dataset.objective
    limit = min(_FEW_LABELS_FRACTION * len(dataset), _FEW_LABELS_PER_CLASS * objective.outputs)
    return objective.kind == "classes" and len(train) < limit


def _remove_local_inputs(recipe: Recipe, dataset: NodeDataset) -> Recipe:
    """Drop the inputs that are informative only near training labels, if features remain."""
    is_spectral = recipe.spectral and dataset.inputs.encoded is None
    name = recipe.name if is_spectral or recipe.name not in ("labels", "spectral") else "residual"
    return replace(recipe, name=name, labels=False, spectral=is_spectral)
