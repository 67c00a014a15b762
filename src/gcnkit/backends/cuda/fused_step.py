"""Running a ``LayerPlan`` on a GPU, with ReLU and dropout fused into the dense products."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gcnkit.backends.cuda import pointwise
from gcnkit.backends.cuda.matmul import multiply_dense, multiply_transposed
from gcnkit.backends.cuda.spmm import compute_spmm
from gcnkit.backends.interfaces import (
    CSRMatrix,
    Dropout,
    DropoutMask,
    LayerPlan,
    Linear,
    MaskSource,
    Propagate,
    ReluDropout,
    SparseLinear,
)


class CudaPlanRunner:
    """A ``PlanRunner`` on the Triton kernels.

    With ``use_bfloat16``, dense inputs, hidden layers and their gradients are stored as bfloat16.
    Weights, outputs and all sums stay in float32.
    """

    def __init__(self, plan: LayerPlan, use_bfloat16: bool = False) -> None:
        self._stages, self._loss, self._first = plan.stages, plan.loss, plan.first_trained_index
        self._use_bfloat16 = use_bfloat16
        self._dtype = torch.bfloat16 if use_bfloat16 else torch.float32
        is_sparse = isinstance(plan.stages[0], SparseLinear)
        self._inputs = plan.inputs if is_sparse else plan.inputs.to(self._dtype)

    def compute_outputs(self, masks: MaskSource) -> Tensor:
        return self._run_forward(masks, None)

    def compute_gradients(self, masks: MaskSource) -> Tensor:
        assert self._loss is not None
        saved: dict[int, Any] = {}
        gradient = self._run_forward(masks, saved)
        if isinstance(self._loss, Tensor):
            loss = pointwise.compute_cross_entropy_(gradient, self._loss)
        else:
            loss = self._loss(gradient.requires_grad_())
            gradient, loss = torch.autograd.grad(loss, gradient)[0].contiguous(), loss.detach()
        # Each stage drops its saved input as soon as it can, which bounds the peak memory.
        for index in reversed(range(self._first, len(self._stages))):
            match self._stages[index]:
                case ReluDropout() if index in saved:
                    pointwise.backpropagate_relu_dropout(gradient, *saved.pop(index))
                case Propagate(_, bias):
                    _store_bias_gradient(bias, gradient)
                    transposed = self._transposes[index]
                    gradient = self._multiply_sparse(transposed, transposed.values, gradient)
                case Linear(weight, bias):
                    _store_bias_gradient(bias, gradient)
                    options: Any = {"use_bfloat16": self._use_bfloat16}
                    multiply_transposed(saved.pop(index), gradient, weight.grad, **options)
                    if index > self._first:
                        follows_relu = isinstance(self._stages[index - 1], ReluDropout)
                        options["gate"] = saved.pop(index - 1) if follows_relu else None
                        transpose = weight.detach().T
                        gradient = multiply_dense(gradient, transpose, dtype=self._dtype, **options)
                    del options
                case SparseLinear(features, _, weight):
                    assert weight.grad is not None
                    pattern, order = features.pattern.transposed
                    values = _drop_values(features.T.values, saved.pop(index), order)
                    compute_spmm(pattern, values, gradient, None, weight.grad)
        return loss

    @cached_property
    def _transposes(self) -> dict[int, CSRMatrix]:
        """The transposed block of each stage that needs one. Equal blocks share it."""
        blocks = {
            index: stage.block
            for index, stage in enumerate(self._stages)
            if isinstance(stage, Propagate) and index > self._first
        }
        transposes = {block: block.build_transpose() for block in set(blocks.values())}
        return {index: transposes[block] for index, block in blocks.items()}

    def _run_forward(self, masks: MaskSource, saved: dict[int, Any] | None) -> Tensor:
        x, stages, fused_mask = self._inputs, self._stages, None
        for index, stage in enumerate(stages):
            dtype = self._dtype if index + 1 < len(stages) else torch.float32
            state: Any = None
            match stage:
                case Dropout(rate):
                    x = _drop_values(x, masks.draw_mask(rate))
                case SparseLinear(features, rate, weight):
                    state = masks.draw_mask(rate)
                    x = self._multiply_sparse(features, _drop_values(x, state), weight)
                case Propagate(block, bias):
                    x = self._multiply_sparse(block, block.values, x, bias, dtype)
                case Linear(weight, bias):
                    following = stages[index + 1] if index + 1 < len(stages) else None
                    if isinstance(following, ReluDropout):
                        fused_mask = masks.draw_mask(following.rate)
                    options: Any = {"use_bfloat16": self._use_bfloat16, "dtype": dtype}
                    state, x = x, multiply_dense(x, weight, bias, relu_mask=fused_mask, **options)
                case ReluDropout(rate):
                    mask = fused_mask or masks.draw_mask(rate)
                    if fused_mask is None:
                        pointwise.apply_dropout(x, mask, x, relu=True)
                    state, fused_mask = (x, mask.scale), None
            if saved is not None:
                saved[index] = state
        return x

    def _multiply_sparse(
        self,
        matrix: CSRMatrix,
        values: Tensor,
        x: Tensor,
        bias: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        output = x.new_empty(matrix.shape[0], x.shape[1], dtype=dtype or self._dtype)
        return compute_spmm(matrix.pattern, values, x, bias, output)


def _drop_values(x: Tensor, mask: DropoutMask, order: Tensor | None = None) -> Tensor:
    return pointwise.apply_dropout(x, mask, torch.empty_like(x), order) if mask.threshold else x


def _store_bias_gradient(bias: Tensor | None, gradient: Tensor) -> None:
    if bias is not None:
        torch.sum(gradient, 0, dtype=torch.float32, out=bias.grad)
