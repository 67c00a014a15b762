"""The losses of the node networks."""

from torch import Tensor

from gcnkit.backends import get_backend


def compute_cross_entropy(
    logits: Tensor, classes: Tensor, row_mask: Tensor | None = None
) -> Tensor:
    """Return the mean softmax cross-entropy. It may overwrite ``logits``.

    ``row_mask`` holds a boolean or a weight for each row. ``classes`` must be valid in every row.
    """
    return get_backend(logits.device).compute_cross_entropy(logits, classes, row_mask)


def compute_consistency_loss(passes: Tensor, temperature: float) -> Tensor:
    """Return the mean squared distance of each pass's probabilities from their sharpened mean.

    This is the loss of Feng et al. 2020, for logits of shape ``[rows, passes, classes]``. The mean
    is a target and takes no gradient.
    """
    # With rows in the last dimension, each step is vectorized however few the classes are.
    probabilities = passes.permute(1, 2, 0).contiguous().softmax(1)
    target = probabilities.detach().mean(0).log_().div_(temperature).softmax(0)
    return (probabilities - target).square().sum() / (passes.shape[0] * passes.shape[1])
