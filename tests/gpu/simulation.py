"""A simulated ``cuda:0`` that computes on the CPU, and rejects mixed devices as CUDA does.

It finds the tasks' misplaced tensors and host synchronizations without a GPU. It runs no CUDA or
Triton kernel. Lazy modules, autocast, inference mode, forward-mode derivatives,
compiling, pickling and other threads are unsupported.

Python sees its tensors on ``cuda:0``. PyTorch's C++ sees them on ``meta``, a device that every
build has, so the tensors that autograd makes for itself are placed as they would be on a GPU.
"""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from gcnkit.backends import registry

CPU, CUDA, META = torch.device("cpu"), torch.device("cuda:0"), torch.device("meta")
aten = torch.ops.aten

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host needs their result, or its size, and so blocks on the device's queue.
_SYNCHRONIZING = {
    aten._local_scalar_dense,
    aten.equal,
    aten.nonzero,
    aten._unique2,
    aten.masked_select,
}
_CONVERSIONS = (
    Tensor.to_sparse,
    Tensor.to_sparse_coo,
    Tensor.to_sparse_csr,
    Tensor.coalesce,
    Tensor.to_dense,
)
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.mv, aten.dot}
# Beside elementwise operators, these take a scalar in a CPU tensor.
_ACCEPTING_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_, *_INDEXING}


class SimulatedTensor(Tensor):
    """A tensor on the device. ``host_tensor`` is the CPU tensor that has its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_meta = CUDA, True, False

    def __new__(cls, host_tensor):
        strides = host_tensor.stride() if host_tensor.layout == torch.strided else None
        self = Tensor._make_wrapper_subclass(
            cls, host_tensor.shape, strides=strides, dtype=host_tensor.dtype, device=META
        )
        self.host_tensor = host_tensor
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("A tensor of the simulated device has outlived the simulation.")

    @property
    def layout(self):
        return self.host_tensor.layout

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):  # How ``Module.to`` changes a parameter's type.
        Tensor.data.__set__(self, other)
        self.host_tensor = other.host_tensor

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def __repr__(self):
        return f"SimulatedTensor({self.dtype}, {list(self.shape)})"


def _is_simulated_device(device_name):
    if isinstance(device_name, str):
        return device_name.startswith("cuda")
    return isinstance(device_name, torch.device) and device_name.type in ("cuda", "meta")


def _map_nested(function, value):
    if type(value) in (list, tuple):
        return type(value)([_map_nested(function, each) for each in value])
    if isinstance(value, dict):
        return {name: _map_nested(function, each) for name, each in value.items()}
    return function(value)


def _list_tensors(values):
    tensors = []
    for each in values:
        if isinstance(each, Tensor):
            tensors.append(each)
        elif type(each) in (list, tuple):
            tensors += _list_tensors(each)
    return tensors


def _unwrap_tensor(value):
    return value.host_tensor if isinstance(value, SimulatedTensor) else value


def _check_same_device(func, on_host):
    if on_host:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {func} got cuda:0 and cpu."
        )


class _DispatchMode(TorchDispatchMode):
    """Runs each operator on the host tensors, once it has checked where its arguments are."""

    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    @classmethod
    def _should_skip_dynamo(cls):  # Otherwise the compiler is imported, which takes seconds.
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = _list_tensors((*args, *kwargs.values()))
        was_on_device = any(isinstance(each, SimulatedTensor) for each in tensors)
        is_on_device = (
            _is_simulated_device(kwargs["device"]) if kwargs.get("device") else was_on_device
        )
        if not (was_on_device or is_on_device):
            return func(*args, **kwargs)
        if func is aten.copy_.default:
            self._count_copy(*(isinstance(each, SimulatedTensor) for each in (args[1], args[0])))
        elif func is aten._to_copy.default:
            self._count_copy(was_on_device, is_on_device)
        elif was_on_device:
            self._check_arguments(func, args, kwargs, tensors)
        if kwargs.get("device"):
            kwargs["device"] = CPU
        if torch.Tag.inplace_view in func.tags:
            with no_dispatch():
                func(*args, **kwargs)
        result = func(*_map_nested(_unwrap_tensor, args), **_map_nested(_unwrap_tensor, kwargs))
        given = (
            {id(_unwrap_tensor(each)): each for each in tensors} if func._schema.is_mutable else {}
        )

        def wrap_result(each):
            if id(each) in given:
                return given[id(each)]
            return SimulatedTensor(each) if is_on_device and isinstance(each, Tensor) else each

        return _map_nested(wrap_result, result)

    def _count_copy(self, was_on_device, is_on_device):
        if was_on_device != is_on_device:
            self.counts["uploads" if is_on_device else "synchronizations"] += 1

    def _check_arguments(self, func, args, kwargs, tensors):
        kind = func.overloadpacket
        self.counts[kind.__name__] += 1
        if kind in _INDEXING and isinstance(args[0], SimulatedTensor):
            indices, tensors = _list_tensors(args[1]), _list_tensors(args[2:])
            self.counts["uploads"] += sum(not isinstance(each, SimulatedTensor) for each in indices)
            self.counts["synchronizations"] += sum(each.dtype == torch.bool for each in indices)
        on_host = [each for each in tensors if not isinstance(each, SimulatedTensor)]
        if torch.Tag.pointwise in func.tags or kind in _ACCEPTING_SCALARS:
            written = args[0] if func._schema.is_mutable else None
            on_host = [each for each in on_host if each.dim() or each is written]
        _check_same_device(func, on_host)
        if kind in _PRODUCTS and not tensors[0].is_floating_point():
            raise RuntimeError(f"{func} is not implemented on CUDA for {tensors[0].dtype}.")
        is_unsized = func is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None
        self.counts["synchronizations"] += kind in _SYNCHRONIZING or is_unsized


class _FunctionMode(TorchFunctionMode):
    """Turns ``cuda`` into ``meta``, and does what PyTorch does before it reaches an operator."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.device or func.__name__ == "__get__":
            return func(*args, **kwargs or {})
        args, kwargs = _map_nested(
            lambda each: META if _is_simulated_device(each) else each, (args, kwargs or {})
        )
        if func is Tensor.numpy and isinstance(args[0], SimulatedTensor):
            return args[0].numpy(**kwargs)
        if func is Tensor.cuda:
            return args[0].to(META)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == META:
            requires_grad = kwargs.pop("requires_grad", False)
            tensor = func(*args, **kwargs | {"device": CPU}).to(META)
            return tensor.requires_grad_() if requires_grad else tensor
        tensors = _list_tensors((*args, *kwargs.values()))
        on_device = [each for each in tensors if isinstance(each, SimulatedTensor)]
        if not on_device:
            return func(*args, **kwargs)
        if func is torch.sparse_csr_tensor:
            _check_same_device(func, len(tensors) - len(on_device))
            # Sorted and distinct columns, which cuSPARSE may rely on.
            kwargs |= {"check_invariants": True, "device": CPU}
            return SimulatedTensor(func(*_map_nested(_unwrap_tensor, args), **kwargs))
        if func in _CONVERSIONS:
            return SimulatedTensor(func(*_map_nested(_unwrap_tensor, args), **kwargs))
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            keys = args[1] if isinstance(args[1], tuple) else (args[1],)
            keys = [torch.as_tensor(k) if isinstance(k, list | np.ndarray) else k for k in keys]
            args = (args[0], tuple(keys), *args[2:])
        return func(*args, **kwargs)


@contextmanager
def simulate_gpu(memory=8 << 30):
    """Within the block and thread there is one GPU.

    Yields a counter of ``uploads``, of ``synchronizations``, and of each operator.
    """
    counts, run_backward = Counter(), torch.autograd._engine_run_backward

    def backward(*arguments, **options):  # The mode is off while it handles `autograd.grad`.
        with _FunctionMode():
            return run_backward(*arguments, **options)

    with (
        patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: 1,
            current_device=lambda: 0,
            memory_reserved=lambda device: 0,
            get_per_process_memory_fraction=lambda device: 1.0,
            mem_get_info=lambda device=None: (memory, memory),
        ),
        patch.multiple(registry, _backends={}, _can_run_triton=lambda device: False),
        patch.object(torch.autograd, "_engine_run_backward", backward),
        _DispatchMode(counts),
        _FunctionMode(),
    ):
        yield counts
