import os
from importlib.util import find_spec

import pytest
import torch

from gcnkit.backends import TorchBackend, override_backend
from gcnkit.backends.cpu.backend import CpuBackend
lazy from gcnkit.backends.cuda.backend import CudaBackend

GPU_BACKENDS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "torch-cuda")]


@pytest.fixture(params=["torch", "cpu", "triton-interpreted", *GPU_BACKENDS])
def backend(request, monkeypatch):
    """Each backend, installed for the tensors of its device.

    The interpreter has no CUDA graphs, so there a capture is replayed by calling it again.
    """
    name = request.param
    device = torch.device("cuda:0" if name.endswith("cuda") else "cpu")
    if name == "triton-interpreted":
        if not (find_spec("triton") and os.environ.get("TRITON_INTERPRET") == "1"):
            pytest.skip("needs Triton and TRITON_INTERPRET=1")
        monkeypatch.setattr(CudaBackend, "capture_graph", lambda self, function: function)
    backend_class = (
        TorchBackend if name.startswith("torch") else CpuBackend if name == "cpu" else CudaBackend
    )
    with override_backend(backend_class, device) as installed:
        yield installed


@pytest.fixture
def assert_matches_formula(backend):
    """Compares a function and its gradients on the backend with a formula in float64."""

    def assert_matches(function, formula, *inputs, tolerance=1e-5):
        def evaluate(compute, device, dtype):
            leaves = [tensor.detach().to(device, dtype).requires_grad_() for tensor in inputs]
            output = compute(*(leaf.clone() for leaf in leaves))
            upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
            return output, *torch.autograd.grad(output, leaves, upstream.to(output))

        actual = evaluate(function, backend.device, torch.float32)
        for result, expected in zip(actual, evaluate(formula, "cpu", torch.float64), strict=True):
            assert result.shape == expected.shape
            assert (result.cpu() - expected).norm() <= tolerance * expected.norm() + 1e-7

    return assert_matches
