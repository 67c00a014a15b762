"""The validation score of a network's outputs, by which the loop selects an epoch."""

import numpy as np
from torch import Tensor

from gcnkit.training.loop import Validation
from gcnkit.training.objectives import Objective

# On a graph with more entries, mini-batch training validates on a sample, with sampled neighbors.
MAX_EXACT_VALIDATION_ENTRIES = 4_000_000
VALIDATION_SAMPLE_SIZE = 4096


def compute_validation(objective: Objective, outputs: Tensor, y: np.ndarray) -> Validation:
    """Return the loss and the selection score of ``[n, outputs]`` raw ``outputs`` against ``y``."""
    outputs = outputs.cpu()
    score = objective.compute_selection_score(outputs, y)
    loss = objective.compute_loss(outputs, objective.encode_targets(y)).item()
    return Validation(loss, -loss if score is None else score)


def sample_validation_indices(count: int) -> np.ndarray:
    """Return a fixed sorted sample of up to ``VALIDATION_SAMPLE_SIZE`` of ``count`` indices."""
    size = min(count, VALIDATION_SAMPLE_SIZE)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))
