"""The types that cross the backend boundary. Higher packages supply or consume them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
# CSR indices are int32, and the kernels read up to two elements past a count.
MAX_ENTRIES = 2**31 - 3


class CSRPattern(Protocol):
    """The indices of a CSR matrix, as ``nn.pattern.Pattern`` documents them."""

    @property
    def indptr(self) -> Tensor: ...
    @property
    def indices(self) -> Tensor: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def is_transient(self) -> bool: ...
    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]: ...
    @property
    def plans(self) -> dict[str, Any]: ...
    @property
    def transposed(self) -> tuple[CSRPattern, Tensor]: ...


class CSRMatrix(Protocol):
    """A pattern with values, as ``nn.Adjacency`` documents it."""

    @property
    def pattern(self) -> CSRPattern: ...
    @property
    def values(self) -> Tensor: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def T(self) -> CSRMatrix: ...

    def build_transpose(self) -> CSRMatrix: ...


class DropoutMask(NamedTuple):
    """A mask that is computed from each element's flat position, the same on every backend.

    Attributes:
        scale: The factor on kept elements.
        seed: A 63-bit integer. In a captured step, an int64 tensor that holds it.
        threshold: An element is dropped if its 32-bit hash is below this. 0 keeps all.
    """

    scale: float
    seed: int | Tensor
    threshold: int


KEEP_ALL = DropoutMask(1.0, 0, 0)


class MaskSource(Protocol):
    """The dropout masks of a run, as ``nn.random_streams.RandomStreams`` documents them."""

    is_training: bool
    seed_slots: Iterator[Tensor] | None
    seed_count: int

    def draw_seed(self) -> int: ...

    def draw_mask(self, rate: float) -> DropoutMask: ...


class Dropout(NamedTuple):
    """Dropout on dense features, which take no gradient."""

    rate: float


class SparseLinear(NamedTuple):
    """``dropout(features) weight``. It is the first stage, and reads no input."""

    features: CSRMatrix
    rate: float
    weight: Tensor


class Linear(NamedTuple):
    """``x weight + bias``."""

    weight: Tensor
    bias: Tensor | None = None


class Propagate(NamedTuple):
    """``block x + bias``."""

    block: CSRMatrix
    bias: Tensor | None = None


class ReluDropout(NamedTuple):
    """``dropout(relu(x))``."""

    rate: float


type Stage = Dropout | SparseLinear | Linear | Propagate | ReluDropout
type PlanLoss = Tensor | Callable[[Tensor], Tensor]


class LayerPlan(NamedTuple):
    """A network on one fixed input as a chain of stages, which a backend runs without autograd.

    Attributes:
        inputs: The dense features, or the values of the sparse ones.
        loss: The int64 classes of a softmax cross-entropy, or a function of the outputs. None in a
            plan for inference.
    """

    inputs: Tensor
    stages: Sequence[Stage]
    loss: PlanLoss | None = None

    @property
    def first_trained_index(self) -> int:
        """The index of the first stage with weights. Earlier stages need no backward pass."""
        is_trained = [isinstance(stage, SparseLinear | Linear) for stage in self.stages]
        return is_trained.index(True)


class PlanRunner(Protocol):
    """A compiled ``LayerPlan``. It follows in-place updates of the weights."""

    def compute_outputs(self, masks: MaskSource) -> Tensor:
        """Run the stages. The next call may overwrite the result."""

    def compute_gradients(self, masks: MaskSource) -> Tensor | float:
        """Return the loss, and write each weight's gradient to its existing ``grad``."""


class AdamState(NamedTuple):
    """Flat float32 tensors of one length, and the number of steps taken as a float32 scalar."""

    parameters: Tensor
    gradients: Tensor
    means: Tensor
    squares: Tensor
    step_count: Tensor


class Optimizer(Protocol):
    def store_gradients(self, loss: Tensor) -> None:
        """Write the gradient of ``loss`` to each weight's ``grad``."""

    def update_weights(self, learning_rate: float | Tensor) -> None: ...


class StepDefinition(NamedTuple):
    """What a training step computes. ``training.loop.TrainingModule`` documents the fields."""

    compute_loss: Callable[[Any, Any], Tensor]
    plan: LayerPlan | None = None
    has_static_shapes: bool = False
    allows_bfloat16: bool = False


# From a batch and a learning rate to the loss before the update. A tensor has not been read yet.
type Step = Callable[[Any, float], Tensor | float]


class CostRates(NamedTuple):
    """Seconds per operation on a device, for planning from sizes and never from a clock.

    Attributes:
        call: One operator call in a training step.
        dense, sparse: One multiplication in a dense or a sparse product.
        sparse_uncached: As ``sparse``, where the dense operand exceeds ``cache_bytes``.
        item: One element of an elementwise pass.
        draw: One sampled neighbor.
        fetch: One stored feature value gathered for a mini-batch.
        budget_scale: The factor on the seconds that an ``effort`` allows on two CPU cores.
        batches_save_time: Whether mini-batches can be faster than a full batch that fits in memory.
    """

    call: float
    dense: float
    sparse: float
    sparse_uncached: float
    cache_bytes: float
    item: float
    draw: float
    fetch: float
    budget_scale: float
    batches_save_time: bool


HOST_RATES = CostRates(2.5e-5, 1.5e-11, 6e-11, 2.5e-10, 64e6, 3e-10, 3e-8, 1.5e-9, 1.0, True)
