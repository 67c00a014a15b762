import torch

from gcnkit.nn.sampled_softmax import compute_sampled_softmax_loss


def test_loss_and_gradients_match_log_softmax():
    generator = torch.Generator().manual_seed(0)
    queries, positives, negatives = inputs = [
        torch.randn(count, 4, generator=generator).requires_grad_() for count in (2500, 2500, 9)
    ]
    weights = torch.rand(2500, generator=generator) / 2500
    scores = torch.hstack([(queries * positives).sum(1, keepdim=True), queries @ negatives.T])
    losses = compute_sampled_softmax_loss(*inputs, weights), -weights @ scores.log_softmax(1)[:, 0]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, inputs) for loss in losses))
