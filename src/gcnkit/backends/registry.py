"""Choosing a device, and the backend that runs on it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch
lazy import triton

from gcnkit.backends.base import TorchBackend
from gcnkit.backends.dispatch import is_transform_active
from gcnkit.errors import GcnkitWarning, InputError
lazy from gcnkit.backends.cpu.backend import CpuBackend
lazy from gcnkit.backends.cuda.backend import CudaBackend

# Below these numbers of nodes plus edges, a job ends on the CPU before a GPU has started.
_MIN_TRAINING_ELEMENTS, _MIN_INFERENCE_ELEMENTS = 20_000, 20_000_000
_MIN_COMPUTE_CAPABILITY = (8, 0)
_CPU = torch.device("cpu")
_backends: dict[torch.device, TorchBackend] = {}


def get_backend(device: torch.device | str) -> TorchBackend:
    """Return the fastest backend for ``device``.

    Under ``torch.func`` or forward-mode differentiation that is ``TorchBackend``, since they follow
    only PyTorch's own operators.
    """
    if isinstance(device, str):
        device = torch.device(device)
    if is_transform_active():
        return TorchBackend(device)
    if (backend := _backends.get(device)) is None:
        if device.type == "cuda" and device.index is None:
            return get_backend(torch.device("cuda", torch.cuda.current_device()))
        backend = _backends.setdefault(device, _select_backend_class(device)(device))
    return backend


def _select_backend_class(device: torch.device) -> type[TorchBackend]:
    if device.type == "cpu":
        return CpuBackend
    return CudaBackend if device.type == "cuda" and _can_run_triton(device) else TorchBackend


def _can_run_triton(device: torch.device) -> bool:
    """Return whether Triton is installed, supports this GPU, and can build its launcher."""
    if torch.version.hip or not find_spec("triton"):
        return False
    if torch.cuda.get_device_capability(device) < _MIN_COMPUTE_CAPABILITY:
        return False
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Triton raises several types, for a missing compiler or header.
        message = f"Triton cannot start, so {device} uses PyTorch's slower operators: {error}"
        warnings.warn(message, GcnkitWarning, stacklevel=2)
        return False
    return True


@contextmanager
def override_backend(
    backend_class: type[TorchBackend] = TorchBackend, device: torch.device = _CPU
) -> Iterator[TorchBackend]:
    """Run the tensors of ``device`` on ``backend_class``, in every thread. This is for tests."""
    previous = _backends.get(device)
    _backends[device] = backend_class(device)
    try:
        yield _backends[device]
    finally:
        del _backends[device]
        if previous is not None:
            _backends[device] = previous


def select_device(
    name: str | torch.device, element_count: int | None = None, is_training: bool = True
) -> torch.device:
    """Resolve the ``device`` option: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.

    ``auto`` is a CUDA device if there is one and the job repays its start-up, and else the CPU.

    Args:
        element_count: The number of nodes plus edges, or of tokens. None stands for a large job.
        is_training: Whether the job trains, and so passes over the elements many times.

    Raises:
        InputError: If ``name`` is invalid, or PyTorch does not find that device.
    """
    kind, _, index = str(name).lower().partition(":")
    if kind not in ("auto", "cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise InputError(f"`device` must be auto, cpu, cuda, cuda:N or mps, got {name!r}.")
    if kind == "auto":
        min_count = _MIN_TRAINING_ELEMENTS if is_training else _MIN_INFERENCE_ELEMENTS
        is_large = element_count is None or element_count >= min_count
        kind = "cuda" if is_large and torch.cuda.is_available() else "cpu"
    if kind == "cpu":
        return _CPU
    if int(index or 0) >= torch.get_device_module(kind).device_count():
        raise InputError(f'PyTorch finds no GPU {name!r} on this machine. Use `device="cpu"`.')
    return torch.device(f"{kind}:{index}" if index else kind)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether ``error`` reports that a GPU, not the host, ran out of memory."""
    messages = "CUDA error: out of memory", "[CUDA]: out of memory", "_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(message in str(error) for message in (*messages, "MPS backend out of memory"))
    )
