"""Adam over one flat copy of all weights, so that an update costs the same at any depth."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends import TorchBackend
from gcnkit.backends.interfaces import AdamState
from gcnkit.models.network import Network
from gcnkit.training.distributed import SINGLE_PROCESS, ProcessGroup
from gcnkit.training.schedule import Schedule


class Adam:
    """Replaces a network's parameters by views of ``flat_weights`` on the backend's device.

    ``torch.optim.Adam`` gives the same numbers, but takes a second to import the compiler, and
    longer to call than a small network takes for a step.
    """

    def __init__(
        self,
        network: Network,
        schedule: Schedule,
        backend: TorchBackend,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self._backend, self._process_group = backend, process_group
        weights, groups = network.weights, network.parameter_groups
        flat = torch.cat([weight.detach().flatten() for weight in weights.values()])
        self.flat_weights = flat = flat.to(backend.device)
        gradients, means, squares = (backend.allocate_like(flat).zero_() for _ in range(3))
        self._state = AdamState(flat, gradients, means, squares, flat.new_zeros(()))

        sizes = [weight.numel() for weight in weights.values()]
        pairs = zip(flat.split(sizes), gradients.split(sizes), strict=True)
        slices = dict(zip(weights, pairs, strict=True))
        network.assign_weights({key: slices[key][0].view_as(weights[key]) for key in weights})
        for key, weight in weights.items():
            weight.requires_grad_().grad = slices[key][1].view_as(weight)
        self._parameters = list(weights.values())

        is_decoupled = schedule.decay == "decoupled"
        self._decoupled_decay = schedule.weight_decay if is_decoupled else 0.0
        self._l2_rate = schedule.weight_decay - self._decoupled_decay
        self._l2_slices = [
            pair
            for key, pair in slices.items()
            if self._l2_rate and (schedule.decay == "all" or groups[key] == "input")
        ]
        self._orthogonalized = [
            (weight.detach(), slices[key][1].view_as(weight))
            for key, weight in weights.items()
            if is_decoupled and schedule.orthogonal and groups[key] == "hidden"
        ]
        matrices = [matrix for matrix, _ in self._orthogonalized]
        self._momentum = torch.zeros_like(torch.stack(matrices)) if matrices else None

    def store_gradients(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        torch.cat([gradient.reshape(-1) for gradient in gradients], out=self._state.gradients)

    def update_weights(self, learning_rate: float | Tensor) -> None:
        """Take a step along the stored gradients, summed over the ranks."""
        self._process_group.all_reduce_tensor(self._state.gradients)
        for weight, gradient in self._l2_slices:
            gradient.add_(weight, alpha=self._l2_rate)
        if self._momentum is not None:
            self._update_orthogonally(self._momentum, learning_rate)
        self._backend.update_parameters(self._state, learning_rate, self._decoupled_decay)

    def compute_l2_penalty(self) -> float:
        """Return the L2 term of the loss."""
        return sum(self._l2_rate * weight.dot(weight).item() for weight, _ in self._l2_slices) / 2

    def export_state(self, weights_only: bool = False) -> list[np.ndarray]:
        tensors = self._list_state()[: 1 if weights_only else None]
        return [tensor.numpy(force=True).copy() for tensor in tensors]

    def load_state(self, arrays: Sequence[np.ndarray]) -> None:
        for tensor, array in zip(self._list_state(), arrays, strict=False):
            tensor.copy_(torch.tensor(array))

    def release_parameters(self) -> None:
        """Free the parameters' gradients, and stop recording them."""
        for parameter in self._parameters:
            parameter.requires_grad_(False).grad = None

    def _list_state(self) -> list[Tensor]:
        momenta = [] if self._momentum is None else [self._momentum]
        return [self.flat_weights, *self._state[2:], *momenta]

    def _update_orthogonally(self, momentum: Tensor, learning_rate: float | Tensor) -> None:
        """Apply Muon to the hidden matrices, and zero their gradients so that Adam only decays."""
        stacked = torch.stack([gradient for _, gradient in self._orthogonalized])
        updates = orthogonalize_matrices(stacked.lerp_(momentum.lerp_(stacked, 0.1), 0.9))
        scale = 0.2 * max(updates.shape[1:]) ** 0.5
        for (matrix, gradient), update in zip(self._orthogonalized, updates, strict=True):
            gradient.zero_()
            if isinstance(learning_rate, Tensor):
                matrix.addcmul_(update, learning_rate, value=-scale)
            else:
                matrix.add_(update, alpha=-learning_rate * scale)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move every singular value of a batch of tall matrices toward 1, by Newton-Schulz steps."""
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x.mT @ x
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, x, polynomial, beta=3.4445)
    return x
