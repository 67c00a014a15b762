"""Every operator in plain PyTorch: the reference, and the backend of a device without kernels."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from gcnkit.backends import interfaces
from gcnkit.backends.block_sampler import BlockSampler, ChannelArrays
from gcnkit.backends.dispatch import disable_compilation, is_transform_active
from gcnkit.backends.interfaces import CSRMatrix, CSRPattern, DropoutMask
from gcnkit.backends.pair_operators import PairOperators
from gcnkit.kernels.residual import LAYER_NORM_EPSILON
from gcnkit.kernels.structure import MISSING_LOOPS, NO_LOOPS

_MAX_MESSAGE_ELEMENTS = 1 << 25
# With the host's rates, a seed plans the same epochs and ensemble on every device.
_ACCELERATOR_RATES = interfaces.HOST_RATES._replace(batches_save_time=False)


class TorchBackend(PairOperators):
    """The operators on one device. A device subclasses this and overrides what it accelerates.

    Unless its docstring says otherwise, an operator is differentiable and trusts its caller to have
    matched shapes, dtypes and devices.

    Attributes:
        uses_host_memory: Whether tensors and NumPy arrays share one memory.
        chunk_row_count: The rows per chunk of a dense loop that is blocked for the cache.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.uses_host_memory = device, device.type == "cpu"
        self.chunk_row_count = 1024 if self.uses_host_memory else 1 << 16

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.device})"

    # Resources

    def get_cost_model(self) -> interfaces.CostRates:
        return interfaces.HOST_RATES if self.uses_host_memory else _ACCELERATOR_RATES

    def get_memory_capacity(self) -> int | None:
        """Return the bytes of device memory open to this process, or None for host memory."""
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory()
        if self.device.type != "cuda":
            return None
        free_bytes, total_bytes = torch.cuda.mem_get_info(self.device)
        allowed_bytes = total_bytes * torch.cuda.get_per_process_memory_fraction(self.device)
        return int(min(free_bytes + torch.cuda.memory_reserved(self.device), allowed_bytes))

    def release_memory(self) -> None:
        """Return cached device memory to the driver, as before a retry with smaller batches."""
        if not self.uses_host_memory:
            torch.get_device_module(self.device).empty_cache()

    def allocate_like(self, x: Tensor) -> Tensor:
        """Return an uninitialized contiguous tensor with the shape and dtype of ``x``."""
        return x.new_empty(x.shape)

    def get_padded_size(self, size: int) -> int:
        """Return the size to which a batch is padded so that few distinct shapes occur."""
        return size

    def init_process_group(self) -> None:
        """Join the default process group: over NCCL from a CUDA device, and else over gloo."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        torch.distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")

    def get_collective_device(self) -> torch.device:
        """Return a device whose tensors the default process group can send, this one if it can.

        The group's name does not tell: without an argument it is "undefined" but may be NCCL alone.
        """
        pairs = str(torch.distributed.get_backend_config()).split(",")
        device_types = [pair.partition(":")[0] for pair in pairs]
        return self.device if self.device.type in device_types else torch.device(device_types[0])

    # Sparse structure. None of these is differentiable.

    def build_csr(
        self, rows: Tensor, columns: Tensor, shape: tuple[int, int], loop_mode: int
    ) -> tuple[Tensor, ...]:
        """Sort and merge index pairs, with the results of ``kernels.structure.build_csr``."""
        needs_loop = torch.full((shape[0],), loop_mode != NO_LOOPS, device=rows.device)
        if loop_mode == MISSING_LOOPS:
            needs_loop[rows[rows == columns]] = False
        width = max(shape[1], 1)
        keys = torch.cat([rows.long() * width + columns, needs_loop.nonzero()[:, 0] * (width + 1)])
        keys, entries = keys.unique(return_inverse=True)
        indptr, indices = build_indptr(keys // width, shape[0]), (keys % width).int()
        return indptr, indices, entries[: len(rows)], entries[len(rows) :]

    def expand_rows(self, pattern: CSRPattern) -> Tensor:
        """Return the int32 row of each entry."""
        return torch.repeat_interleave(pattern.indptr.diff(), output_size=len(pattern.indices))

    def transpose_pattern(self, pattern: CSRPattern) -> tuple[Tensor, ...]:
        """Return the transpose's ``indptr`` and ``indices``, and each entry's original index."""
        columns, order = pattern.indices.sort(stable=True)
        indptr, order = build_indptr(columns, pattern.shape[1]), order.int()
        return indptr, self.expand_rows(pattern).index_select(0, order), order

    def is_known_symmetric(self, matrix: CSRMatrix) -> bool:
        """Return whether a square matrix equals its transpose, or False if the test is costly."""
        return False

    def build_block_sampler(self, channels: Sequence[ChannelArrays]) -> BlockSampler:
        return BlockSampler(channels)

    # Sparse products

    def sum_rows(self, pattern: CSRPattern, values: Tensor) -> Tensor:
        """Return the sum of ``values`` over each row of ``pattern``."""
        rows = self.expand_rows(pattern)
        return values.new_zeros(pattern.shape[0]).index_add_(0, rows, values)

    def divide_entries(
        self, pattern: CSRPattern, values: Tensor, divisors: Tensor, scales_columns: bool
    ) -> Tensor:
        """Divide each value by its row's divisor, and if ``scales_columns`` also by its column's.

        ``values`` may be overwritten.
        """
        # One division at a time, since the product of two tiny divisors would underflow. An entry
        # and its transpose take them in the same order, so a symmetric matrix stays exactly so.
        rows, columns = self.expand_rows(pattern), pattern.indices
        for nodes in (rows.minimum(columns), rows.maximum(columns)) if scales_columns else (rows,):
            values = values / divisors.index_select(0, nodes)
        return values

    def compute_spmm(self, matrix: CSRMatrix, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return ``matrix x + bias`` without a gradient. ``bias`` is one row or all of them."""
        if not self._has_csr_product:
            with torch.no_grad():
                return self._scatter_messages(matrix, x, bias)
        pattern = matrix.pattern
        indices, values = pattern.indices, matrix.values.detach()
        if pattern.is_transient:  # PyTorch requires sorted rows.
            order = (self.expand_rows(pattern).long() * pattern.shape[1] + indices).argsort()
            indices, values = indices[order], values[order]
        _suppress_csr_warning()
        csr = torch.sparse_csr_tensor(
            pattern.indptr, indices, values, pattern.shape, check_invariants=False
        )
        with torch.autocast(self.device.type, enabled=False):
            output = csr @ x.contiguous()
        return output if bias is None else output.add_(bias)

    @cached_property
    def _has_csr_product(self) -> bool:
        """Whether PyTorch multiplies CSR tensors on this device. On Apple's MPS it does not."""
        _suppress_csr_warning()
        try:
            one = torch.ones(1, 1, dtype=torch.float32, device=self.device)
            one.to_sparse_csr() @ one
        except NotImplementedError:
            return False
        return True

    def _scatter_messages(self, matrix: CSRMatrix, x: Tensor, bias: Tensor | None) -> Tensor:
        """``compute_spmm`` from dense operators alone, in chunks of entries."""
        entries = self.expand_rows(matrix.pattern), matrix.pattern.indices, matrix.values
        chunk_size = max(_MAX_MESSAGE_ELEMENTS // max(x.shape[1], 1), 1)
        output = x.new_zeros(matrix.shape[0], x.shape[1])
        for rows, columns, values in zip(
            *(each.split(chunk_size) for each in entries), strict=True
        ):
            messages = values[:, None] * x.index_select(0, columns.long())
            output = output.index_add(0, rows.long(), messages)
        return output if bias is None else output + bias

    def compute_sddmm(self, rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Return ``left[rows[k]] · right[columns[k]]`` for each k. Overrides have no gradient."""
        return (left.index_select(0, rows) * right.index_select(0, columns)).sum(1)

    def propagate(self, matrix: CSRMatrix, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """``compute_spmm``, differentiable to any order in the values, ``x`` and ``bias``."""
        if is_transform_active():
            return self._scatter_messages(matrix, x, bias)
        values = matrix.values if matrix.values.requires_grad else None
        if torch.is_grad_enabled() and (
            x.requires_grad or values is not None or (bias is not None and bias.requires_grad)
        ):
            return _Propagation.apply(self, matrix, x, bias, values)
        return self.compute_spmm(matrix, x, bias)

    def compute_power_sum(self, matrix: CSRMatrix, x: Tensor, power: int) -> Tensor:
        """Return ``(I + A + … + A^power) x`` by Horner's rule, without a gradient."""
        total = x
        for _ in range(power):
            total = self.compute_spmm(matrix, total, x)
        return total

    # Layers

    def apply_linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return ``x weight + bias``, where ``weight`` is ``[in, out]``."""
        return x @ weight if bias is None else torch.addmm(bias, x, weight)

    def apply_convolution(
        self, matrix: CSRMatrix, x: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """Return ``matrix x weight + bias`` for a constant ``matrix``."""
        return self.propagate(matrix, self.apply_linear(x, weight), bias)

    def gather_rows(self, x: Tensor, indices: Tensor) -> Tensor:
        """Return ``x[indices]`` for a matrix ``x``."""
        return x.index_select(0, indices)

    def apply_dropout(self, x: Tensor, mask: DropoutMask, order: Tensor | None = None) -> Tensor:
        """Return ``dropout(x)``. Overrides have no gradient.

        With ``order``, element k takes the mask of position ``order[k]``.
        """
        if order is None:
            order = torch.arange(x.numel(), device=x.device).int().view(x.shape)
        return x * _compute_keep_mask(order, mask) * mask.scale

    def apply_relu_dropout(self, x: Tensor, mask: DropoutMask) -> Tensor:
        """Return ``dropout(relu(x))``. It may overwrite ``x``, and later the output's gradient."""
        return TorchBackend.apply_dropout(self, x.relu(), mask) if mask.threshold else x.relu()

    def apply_residual_update(
        self, gathered: Tensor, weight: Tensor, affine: Tensor, mask: DropoutMask
    ) -> Tensor:
        """Return ``h + dropout(relu(layer_norm(gathered weight)))``, for ``gathered = [… h]``.

        The two rows of ``affine`` are the normalization's scale and shift.
        """
        width = weight.shape[1]
        z = torch.layer_norm(gathered @ weight, (width,), affine[0], affine[1], LAYER_NORM_EPSILON)
        return gathered[:, -width:] + self.apply_relu_dropout(z, mask)

    def pool_segments(self, x: Tensor, starts: Tensor, sum_scale: float = 1.0) -> Tensor:
        """Return ``[sum_scale · sum, mean, max]`` of each segment's rows, or zeros if it has none.

        Segment i has the rows from ``starts[i]`` to below ``starts[i + 1]``, which are int64.

        >>> backend = TorchBackend(torch.device("cpu"))
        >>> backend.pool_segments(torch.tensor([[1.0], [3.0]]), torch.tensor([0, 2, 2]))
        tensor([[4., 2., 3.],
                [0., 0., 0.]])
        """
        sizes = starts.diff()
        segments = torch.repeat_interleave(sizes, output_size=len(x))
        zeros = x.new_zeros(len(sizes), x.shape[1])
        total = zeros.index_add(0, segments, x)
        targets = segments[:, None].expand_as(x)
        maximum = zeros.scatter_reduce(0, targets, x, "amax", include_self=False)
        return torch.cat([sum_scale * total, total / sizes.clamp(min=1)[:, None], maximum], dim=1)

    def compute_cross_entropy(
        self, logits: Tensor, classes: Tensor, row_mask: Tensor | None = None
    ) -> Tensor:
        """Return the mean softmax cross-entropy. It may overwrite ``logits``.

        ``row_mask`` holds a boolean or a weight for each row. ``classes`` must be valid in all.
        """
        if row_mask is None:
            return functional.cross_entropy(logits, classes)
        row_losses = functional.cross_entropy(logits, classes, reduction="none")
        return (row_losses * row_mask).sum() / row_mask.sum()

    # Training

    def update_parameters(
        self, state: interfaces.AdamState, learning_rate: float | Tensor, weight_decay: float
    ) -> None:
        """Take one step of Adam with decoupled ``weight_decay``, in place."""
        parameters, gradients, means, squares, step_count = ([tensor] for tensor in state)
        beta1, beta2 = interfaces.ADAM_BETAS
        adam(
            parameters, gradients, means, squares, [], step_count, fused=True,
            decoupled_weight_decay=bool(weight_decay), amsgrad=False, beta1=beta1, beta2=beta2,
            lr=learning_rate, weight_decay=weight_decay, eps=interfaces.ADAM_EPSILON,
            maximize=False,
        )  # fmt: skip

    def compile_plan(self, plan: interfaces.LayerPlan) -> interfaces.PlanRunner | None:
        """Return a runner for ``plan``, or None if this backend has none and autograd must run."""
        return None

    def compile_function(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Return an equivalent of ``function``, which must do no host work and keep its shapes."""
        return function

    def compile_step(
        self,
        definition: interfaces.StepDefinition,
        optimizer: interfaces.Optimizer,
        masks: interfaces.MaskSource,
    ) -> interfaces.Step:
        """Return a function that takes one training step on a batch."""
        runner = None if definition.plan is None else self.compile_plan(definition.plan)

        def run_step(batch: Any, learning_rate: float | Tensor) -> Tensor | float:
            if runner is not None:
                loss = runner.compute_gradients(masks)
            else:
                if not self.uses_host_memory:
                    batch = map_tensors(lambda tensor: tensor.to(self.device), batch)
                loss = definition.compute_loss(batch, masks)
                optimizer.store_gradients(loss)
                loss = loss.item() if self.uses_host_memory else loss.detach()
            optimizer.update_weights(learning_rate)
            return loss

        return run_step


def map_tensors(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """Apply ``function`` to the tensors of a batch: a tensor, or nested tuples and named tuples."""
    if isinstance(batch, Tensor):
        return function(batch)
    if not isinstance(batch, tuple):
        return batch
    fields = [map_tensors(function, field) for field in batch]
    return type(batch)(*fields) if hasattr(batch, "_fields") else tuple(fields)


def build_indptr(sorted_rows: Tensor, row_count: int) -> Tensor:
    """Return the int32 CSR row pointers of entries whose rows are ``sorted_rows``."""
    rows = torch.arange(row_count + 1, dtype=sorted_rows.dtype, device=sorted_rows.device)
    return torch.searchsorted(sorted_rows, rows, out_int32=True)


def _compute_keep_mask(positions: Tensor, mask: DropoutMask) -> Tensor:
    """``kernels.dropout.is_kept`` in int32, whose sums and products wrap as uint32's do."""

    def to_int32(value: Any) -> Any:
        return (value % 2**32 + 2**31) % 2**32 - 2**31

    bits = positions + to_int32(mask.seed)
    bits = bits.bitwise_xor_((bits >> 16) & 0xFFFF).mul_(0x7FEB352D)
    bits = bits.bitwise_xor_(to_int32(mask.seed >> 32))
    bits = bits.bitwise_xor_((bits >> 15) & 0x1FFFF).mul_(to_int32(0x846CA68B))
    return bits.bitwise_xor_(-(2**31)) >= mask.threshold - 2**31


@cache
def _suppress_csr_warning() -> None:
    """Trigger PyTorch's one warning about CSR tensors, which the caller did not ask for."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


class _Propagation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        backend: TorchBackend,
        matrix: CSRMatrix,
        x: Tensor,
        bias: Tensor | None,
        values: Tensor | None,
    ) -> Tensor:
        ctx.backend, ctx.matrix = backend, matrix
        ctx.bias_shape = None if bias is None else bias.shape
        if values is not None:
            ctx.save_for_backward(x)
        return backend.compute_spmm(matrix, x, bias)

    @staticmethod
    @disable_compilation
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs_x, needs_bias, needs_values = ctx.needs_input_grad[2:]
        backend, matrix, gradient = ctx.backend, ctx.matrix, gradient.contiguous()
        if is_transform_active():
            backend = TorchBackend(backend.device)
        x_gradient = backend.propagate(matrix.T, gradient) if needs_x else None
        bias_gradient = gradient.sum_to_size(ctx.bias_shape) if needs_bias else None
        value_gradient = None
        if needs_values:
            indices = backend.expand_rows(matrix.pattern), matrix.pattern.indices
            owner = TorchBackend if torch.is_grad_enabled() else type(backend)  # Second derivative
            value_gradient = owner.compute_sddmm(backend, *indices, gradient, *ctx.saved_tensors)
        return None, None, x_gradient, bias_gradient, value_gradient
