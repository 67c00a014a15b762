"""The recipes of the node task."""

from dataclasses import replace

from gcnkit.training.recipe import Recipe

PAPER = Recipe(
    name="paper",
    network="convolutional",
    hidden=16,
    layers=2,
    bias=False,
    dropout=0.5,
    input_dropout=0.5,
    self_loops="add",
    scaling="sum",
    weight_decay=5e-4,
    decay="first",
    patience=10,
    stopping="window",
)
PLAIN = Recipe(
    name="plain",
    network="convolutional",
    hidden=64,
    layers=2,
    dropout=0.5,
    weight_decay=5e-4,
    epochs=300,
    patience=50,
)
RESIDUAL = Recipe(
    name="residual",
    network="residual",
    hidden=64,
    layers=3,
    rectify_inputs=True,
    dropout=0.3,
    self_loops="none",
    degrees=True,
    bins=True,
    lr=0.02,
    weight_decay=0.2,
    decay="decoupled",
    orthogonal=True,
    anneal=True,
    epochs=120,
    validate_every=5,
)
LABELS = replace(RESIDUAL, name="labels", labels=True)
SPECTRAL = replace(
    LABELS, name="spectral", spectral=True, bins=False, lr=0.02, weight_decay=0.5, epochs=100
)
DEEP = replace(
    LABELS,
    name="deep",
    hidden=32,
    layers=6,
    dropout=0.05,
    normalization="mean",
    gain=3.0,
    lr=0.04,
    weight_decay=0.2,
    epochs=250,
)
FEATURES = replace(
    RESIDUAL, name="features", layers=1, normalization=None, degrees=False, epochs=80
)
DIFFUSION = Recipe(
    name="diffusion",
    network="diffusion",
    hidden=32,
    layers=8,
    dropout=0.5,
    input_dropout=0.5,
    node_dropout=0.5,
    scaling="shares",
    consistency=1.0,
    lr=0.02,
    weight_decay=5e-4,
    anneal=True,
    epochs=300,
    validate_every=5,
)
SMOOTH = replace(
    DIFFUSION,
    name="smooth",
    hidden=64,
    layers=2,
    input_dropout=0.4,
    node_dropout=0.1,
    scaling="length",
    consistency=0.0,
    lr=0.03,
    weight_decay=1e-5,
    epochs=100,
)

RECIPES = {
    recipe.name: recipe
    for recipe in (PAPER, PLAIN, RESIDUAL, LABELS, SPECTRAL, DEEP, DIFFUSION, SMOOTH, FEATURES)
}

# Variants that only the automatic search uses. On a large graph, NARROW_SPECTRAL has time for twice
# the epochs of the usual width.
NARROW_SPECTRAL = replace(
    SPECTRAL, hidden=32, rectify_inputs=False, dropout=0.1, gain=2.0, lr=0.04, weight_decay=0.2
)
SHORT_DIFFUSION = replace(
    DIFFUSION, layers=4, input_dropout=0.75, node_dropout=0.2, consistency=1.5
)
REGULARIZED_SMOOTH = replace(SMOOTH, hidden=32, lr=0.01, weight_decay=5e-4)
# The reference network on a shorter schedule. It reads no labels and no derived features, so it
# depends least on the graph that it was trained on. It keeps its last weights: on a small
# validation set, selecting an epoch loses more than it gains.
RESERVE = replace(PLAIN, lr=0.03, anneal=True, epochs=120, patience=0, validate_every=120)
