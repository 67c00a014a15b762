import pytest
import torch

from .simulation import simulate_gpu


@pytest.fixture(autouse=True)
def use_one_thread():
    """PyTorch's sparse product on the CPU wakes every thread, however small the job."""
    torch.set_num_threads(1)


@pytest.fixture
def operation_counts():
    """Runs a test on the simulated GPU, and gives its counters."""
    with simulate_gpu() as counts:
        yield counts


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    """Runs a test on the simulated GPU with `TorchBackend`, and on a real one with its kernels."""
    if request.param == "simulated":
        request.getfixturevalue("operation_counts")
    return torch.device("cuda")
