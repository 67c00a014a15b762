"""Softmax cross-entropy over nodes, with one sample of negatives that all queries share."""

from typing import Any

import torch
from torch import Tensor

from gcnkit.backends import get_backend


def compute_sampled_softmax_loss(
    queries: Tensor, positives: Tensor, negatives: Tensor, weights: Tensor
) -> Tensor:
    """Return the weighted cross-entropy of each query's positive against all negatives.

    Scores are dot products. ``queries`` and ``positives`` are ``[N, D]``, ``negatives`` is
    ``[S, D]`` and ``weights`` is ``[N]``.
    """
    return _SampledSoftmaxLoss.apply(queries, positives, negatives, weights)


class _SampledSoftmaxLoss(torch.autograd.Function):
    """Computes the gradients while a chunk of scores is in the cache, so no score is stored."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, positives: Tensor, negatives: Tensor, weights: Tensor
    ) -> Tensor:
        loss, negative_gradient = queries.new_zeros(()), torch.zeros_like(negatives)
        backend = get_backend(queries.device)
        query_gradient, chunk_size = backend.allocate_like(queries), backend.chunk_row_count
        positive_gradient = backend.allocate_like(positives) if ctx.needs_input_grad[1] else None
        for start in range(0, len(queries), chunk_size):
            rows = slice(start, start + chunk_size)
            scores = queries[rows] @ negatives.T
            positive_scores = torch.linalg.vecdot(queries[rows], positives[rows])
            maxima = scores.amax(1).maximum(positive_scores)
            # The lower bound avoids subnormal numbers, which are slow to multiply.
            negative_sums = scores.sub_(maxima[:, None]).clamp_(min=-40).exp_().sum(1)
            positive_scores -= maxima
            sums = negative_sums + positive_scores.exp()
            loss += weights[rows] @ (sums.log() - positive_scores)
            factors = weights[rows] / sums
            positive_factors = (-factors * negative_sums)[:, None]
            torch.mm(scores, negatives, out=query_gradient[rows]).mul_(factors[:, None])
            query_gradient[rows] += positive_factors * positives[rows]
            if positive_gradient is not None:
                torch.mul(positive_factors, queries[rows], out=positive_gradient[rows])
            if ctx.needs_input_grad[2]:
                negative_gradient.addmm_(scores.T, queries[rows] * factors[:, None])
        ctx.save_for_backward(query_gradient, positive_gradient, negative_gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(each if each is None else each.mul_(gradient) for each in ctx.saved_tensors), None
