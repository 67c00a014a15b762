from unittest.mock import Mock

import pytest
import torch

from gcnkit import GcnkitWarning, InputError
from gcnkit.backends import TorchBackend, get_backend, is_out_of_memory, registry, select_device
from gcnkit.training.distributed import ProcessGroup

CUDA = torch.device("cuda:0")


@pytest.fixture
def mock_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(registry, "_backends", {})


@pytest.mark.usefixtures("mock_gpu")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("auto",), "cuda"),
        (("auto", 100), "cpu"),
        (("auto", 10**6), "cuda"),
        (("auto", 10**6, False), "cpu"),
        (("auto", 10**9, False), "cuda"),
        (("CUDA:0", 100), "cuda:0"),
        (("cpu", 10**9), "cpu"),
    ],
)
def test_select_device_considers_job_size_only_for_auto(arguments, expected):
    assert select_device(*arguments) == torch.device(expected)


def test_select_device_falls_back_to_cpu_without_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert select_device("auto") == torch.device("cpu")


@pytest.mark.usefixtures("mock_gpu")
@pytest.mark.parametrize(
    ("name", "message"), [("tpu", "must be auto"), ("cuda:x", "must be auto"), ("cuda:1", "no GPU")]
)
def test_select_device_rejects_invalid_name(name, message):
    with pytest.raises(InputError, match=message):
        select_device(name)


@pytest.mark.usefixtures("mock_gpu")
def test_cuda_without_triton_uses_torch_backend(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    assert type(get_backend(CUDA)) is type(get_backend("mps")) is TorchBackend


@pytest.mark.usefixtures("mock_gpu")
def test_cuda_without_c_compiler_warns_and_uses_torch_backend(monkeypatch):
    triton = Mock()
    triton.runtime.driver.active.get_current_target.side_effect = RuntimeError("No C compiler")
    monkeypatch.setattr(registry, "find_spec", lambda name: True)
    monkeypatch.setitem(vars(registry), "triton", triton)
    with pytest.warns(GcnkitWarning, match="No C compiler"):
        assert type(get_backend(CUDA)) is TorchBackend


def test_is_out_of_memory_excludes_host_errors():
    assert is_out_of_memory(torch.OutOfMemoryError())
    assert is_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"))
    assert not is_out_of_memory(MemoryError())
    assert not is_out_of_memory(RuntimeError("DefaultCPUAllocator: can't allocate memory"))


@pytest.mark.parametrize(
    ("config", "expected"), [("cuda:nccl", "cuda"), ("cpu:gloo,cuda:nccl", "cpu")]
)
def test_collective_moves_host_tensor_to_device_of_group(monkeypatch, config, expected):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: config)
    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce := Mock())
    tensor = Mock(device=torch.device("cpu"))
    ProcessGroup(0, 2).all_reduce_tensor(tensor)
    tensor.to.assert_called_once_with(torch.device(expected))
    all_reduce.assert_called_once_with(tensor.to.return_value)
    tensor.copy_.assert_called_once_with(tensor.to.return_value)


@pytest.mark.gpu
def test_default_process_group_reduces_host_tensor(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group(store=store, rank=0, world_size=1)
    try:
        assert ProcessGroup(0, 2).all_reduce_tensor(torch.ones(2)).tolist() == [1, 1]
    finally:
        torch.distributed.destroy_process_group()
