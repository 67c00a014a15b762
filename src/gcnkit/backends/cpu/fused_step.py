"""Running a ``LayerPlan`` on the CPU, forward and backward, without autograd.

On a small graph, autograd and the conversions between tensors and arrays take longer than the
kernels do. A runner calls the same kernels, with the same masks, on arrays that it prepares once.
"""

from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends import interfaces
from gcnkit.backends.cpu import products
from gcnkit.backends.cpu.memory import ReusableBuffer, release_freed_memory
from gcnkit.backends.dispatch import get_thread_count, to_array
from gcnkit.backends.interfaces import LayerPlan, MaskSource
from gcnkit.kernels import dropout, fused_mlp
from gcnkit.kernels.dense_product import CHUNK_ROWS, allocate_panels

# A first hidden layer with this many elements is recomputed in chunks, and never stored.
_MIN_FUSED_MLP_ELEMENTS = 1 << 21


class CpuPlanRunner:
    """A ``PlanRunner`` on the Numba kernels."""

    def __init__(self, plan: LayerPlan) -> None:
        self._inputs, self._loss = to_array(plan.inputs), plan.loss
        self._stages: list[_Stage] = []
        self._first_trained_index = first = plan.first_trained_index
        stages, shape = list(plan.stages), tuple(plan.inputs.shape)
        match stages:
            case [
                interfaces.Linear() as hidden,
                interfaces.ReluDropout(rate),
                interfaces.Linear(bias=None) as output,
                *later,
            ] if _should_fuse_mlp(shape[0], hidden.weight, output.weight):
                self._stages.append(_FusedMlp(shape[0], hidden, rate, output.weight))
                stages, shape = later, (shape[0], output.weight.shape[1])
        for stage in stages:
            index = len(self._stages)
            match stage:
                case interfaces.Dropout(rate):
                    self._stages.append(_Dropout(shape, rate))
                case interfaces.ReluDropout(rate):
                    self._stages.append(_ReluDropout(shape[0] * shape[1], rate))
                case interfaces.SparseLinear(features, _, weight):
                    self._stages.append(_SparseLinear(stage))
                    shape = features.shape[0], weight.shape[1]
                case interfaces.Linear(weight):
                    self._stages.append(_Linear(stage, shape[0], is_first=index == first))
                    shape = shape[0], weight.shape[1]
                case interfaces.Propagate(block):
                    has_backward = plan.loss is not None and index > first
                    self._stages.append(_Propagate(stage, shape[1], has_backward))
                    shape = block.shape[0], shape[1]

    def compute_outputs(self, masks: MaskSource) -> Tensor:
        return torch.from_numpy(self._run_forward(masks))

    def compute_gradients(self, masks: MaskSource) -> float:
        assert self._loss is not None
        gradient = self._run_forward(masks)
        if isinstance(self._loss, Tensor):
            loss = products.compute_cross_entropy_(gradient, self._loss.numpy())
        else:
            outputs = torch.from_numpy(gradient).requires_grad_()
            value = self._loss(outputs)
            loss, gradient = value.item(), to_array(torch.autograd.grad(value, outputs)[0])
            del outputs, value
        for stage in reversed(self._stages[self._first_trained_index :]):
            gradient = stage.backward(gradient)
        return loss

    def _run_forward(self, masks: MaskSource) -> np.ndarray:
        x = self._inputs
        for stage in self._stages:
            x = stage.forward(x, masks)
        return x


def _should_fuse_mlp(row_count: int, first: Tensor, second: Tensor) -> bool:
    return (
        row_count * first.shape[1] >= _MIN_FUSED_MLP_ELEMENTS
        and products.is_faster_than_blas(*first.shape)
        and products.is_faster_than_blas(*second.shape)
    )


class _Stage(Protocol):
    """Either method may overwrite its argument, and its own result of the previous step."""

    def forward(self, x: np.ndarray, masks: MaskSource) -> np.ndarray: ...

    def backward(self, gradient: np.ndarray) -> Any:
        """Write the weights' gradients, and return the input's."""


class _Weight(NamedTuple):
    """The memory of a tensor and of its ``grad``. An absent bias has neither."""

    value: Any = None
    gradient: Any = None

    @classmethod
    def from_tensor(cls, tensor: Tensor | None) -> Self:
        if tensor is None:
            return cls()
        return cls(to_array(tensor), None if tensor.grad is None else tensor.grad.numpy())

    def store_summed_gradient(self, terms: np.ndarray) -> None:
        if self.gradient is not None:
            torch.sum(torch.from_numpy(terms), 0, out=torch.from_numpy(self.gradient))


class _Dropout:
    def __init__(self, shape: tuple[int, ...], rate: float) -> None:
        self._rate, self._output = rate, ReusableBuffer(shape)

    def forward(self, x: np.ndarray, masks: MaskSource) -> np.ndarray:
        mask = masks.draw_mask(self._rate)
        if not mask.threshold:
            return x
        output = self._output.get_array()
        dropout.apply_dropout(get_thread_count(x.size), x.ravel(), *mask, output.ravel())
        return output

    def backward(self, gradient: np.ndarray) -> None:
        raise AssertionError("Dropout precedes the first trained stage.")


class _SparseLinear:
    def __init__(self, stage: interfaces.SparseLinear) -> None:
        self._features, self._rate = features, _ = stage[:2]
        self._weight, self._width = _Weight.from_tensor(stage.weight), stage.weight.shape[1]
        self._multiply = products.build_spmm(features.pattern, self._width)
        self._output = ReusableBuffer((features.shape[0], self._width))
        self._dropped = ReusableBuffer(features.values.shape)
        self._thread_count = get_thread_count(len(features.values))

    @cached_property
    def _transposed(self) -> tuple[Any, np.ndarray, np.ndarray]:
        pattern, order = self._features.pattern.transposed
        values = to_array(self._features.values)[order.numpy()]
        return products.build_spmm(pattern, self._width), values, order.numpy()

    def forward(self, x: np.ndarray, masks: MaskSource) -> np.ndarray:
        self._mask, output = masks.draw_mask(self._rate), self._output.get_array()
        if self._mask.threshold:
            dropped = self._dropped.get_array()
            dropout.apply_dropout(self._thread_count, x, *self._mask, dropped)
            x = dropped
        self._multiply(x, self._weight.value, None, output)
        return output

    def backward(self, gradient: np.ndarray) -> None:
        multiply, values, order = self._transposed
        if self._mask.threshold:
            dropped = self._dropped.get_array()
            dropout.apply_permuted_dropout(self._thread_count, values, order, *self._mask, dropped)
            values = dropped
        multiply(values, gradient, None, self._weight.gradient)


class _Linear:
    """The first trained stage returns no gradient for its input."""

    def __init__(self, stage: interfaces.Linear, row_count: int, is_first: bool) -> None:
        self._weight, self._bias = map(_Weight.from_tensor, stage)
        (depth, width), self._is_first = stage.weight.shape, is_first
        self._multiply = products.build_matmul(row_count, depth, width)
        self._multiply_back = products.build_matmul(row_count, width, depth)
        self._multiply_transposed = products.build_transposed_matmul(row_count, depth, width)
        self._output = ReusableBuffer((row_count, width))
        self._x_gradient = ReusableBuffer((row_count, depth))

    def forward(self, x: np.ndarray, masks: MaskSource) -> np.ndarray:
        self._x, output = x if masks.is_training else None, self._output.get_array()
        self._multiply(x, self._weight.value, self._bias.value, output)
        return output

    def backward(self, gradient: np.ndarray) -> np.ndarray | None:
        self._multiply_transposed(self._x, gradient, self._weight.gradient)
        self._bias.store_summed_gradient(gradient)
        self._x = None
        if self._is_first:
            return None
        x_gradient = self._x_gradient.get_array()
        self._multiply_back(gradient, self._weight.value.T, None, x_gradient)
        return x_gradient


class _Propagate:
    def __init__(self, stage: interfaces.Propagate, width: int, has_backward: bool) -> None:
        block, self._bias = stage.block, _Weight.from_tensor(stage.bias)
        self._multiply = products.build_spmm(block.pattern, width)
        self._values = to_array(block.values)
        self._output, self._x_gradient = (ReusableBuffer((size, width)) for size in block.shape)
        if has_backward:
            block = block.build_transpose()
            self._transposed = products.build_spmm(block.pattern, width), to_array(block.values)
            release_freed_memory()

    def forward(self, x: np.ndarray, masks: MaskSource) -> np.ndarray:
        output = self._output.get_array()
        self._multiply(self._values, x, self._bias.value, output)
        return output

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        (multiply, values), x_gradient = self._transposed, self._x_gradient.get_array()
        self._bias.store_summed_gradient(gradient)
        multiply(values, gradient, None, x_gradient)
        return x_gradient


class _ReluDropout:
    def __init__(self, element_count: int, rate: float) -> None:
        self._thread_count, self._rate = get_thread_count(element_count), rate

    def forward(self, x: np.ndarray, masks: MaskSource) -> np.ndarray:
        mask = masks.draw_mask(self._rate)
        self._scale, self._output = mask.scale, x.ravel() if masks.is_training else None
        dropout.apply_relu_dropout(self._thread_count, x.ravel(), *mask)
        return x

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        dropout.backpropagate_relu_dropout(
            self._thread_count, self._output, self._scale, gradient.ravel()
        )
        self._output = None
        return gradient


class _FusedMlp:
    """The first ``Linear``, ``ReluDropout`` and ``Linear`` of a plan, without the hidden layer.

    That adds a product to each step, and saves two of the largest arrays that a step would hold.
    """

    def __init__(
        self, row_count: int, first: interfaces.Linear, rate: float, second: Tensor
    ) -> None:
        self._weights, self._rate = tuple(map(_Weight.from_tensor, (*first, second))), rate
        self._hidden_width, self._width = second.shape
        self._thread_count = get_thread_count(row_count * self._hidden_width)
        self._output = ReusableBuffer((row_count, self._width))
        self._first_panels = allocate_panels(self._thread_count, *first.weight.shape)
        self._zeros = np.zeros(max(second.shape), np.float32)

    def forward(self, x: np.ndarray, masks: MaskSource) -> np.ndarray:
        (first, bias, second), output = self._weights, self._output.get_array()
        bias_value = self._zeros if bias.value is None else bias.value
        self._x, self._layer = x, (first.value, bias_value, *masks.draw_mask(self._rate))
        second_panels = allocate_panels(self._thread_count, self._hidden_width, self._width)
        scratch = self._allocate_chunk(), self._first_panels, second_panels
        fused_mlp.compute_mlp(
            self._thread_count, x, self._layer, second.value, self._zeros, scratch, output
        )
        return output

    def backward(self, gradient: np.ndarray) -> None:
        thread_count, hidden_width, width = self._thread_count, self._hidden_width, self._width
        shapes = (width, hidden_width), (CHUNK_ROWS, width), (CHUNK_ROWS, hidden_width)
        panels = self._first_panels, *(allocate_panels(thread_count, *shape) for shape in shapes)
        scratch = self._allocate_chunk(), self._allocate_chunk(), *panels
        partial_sums = tuple(
            np.zeros((thread_count, *((0,) if value is None else value.shape)), np.float32)
            for value, _ in self._weights
        )
        second = self._weights[2].value.T.copy()
        fused_mlp.backpropagate_mlp(
            thread_count, self._x, self._layer, second, self._zeros, gradient, scratch, partial_sums
        )
        for weight, terms in zip(self._weights, partial_sums, strict=True):
            weight.store_summed_gradient(terms)

    def _allocate_chunk(self) -> tuple[np.ndarray, np.ndarray]:
        shape = self._thread_count, fused_mlp.HIDDEN_CHUNK_ROWS, self._hidden_width
        chunk = ReusableBuffer(shape).get_array()
        return chunk, chunk.reshape(self._thread_count, -1)
