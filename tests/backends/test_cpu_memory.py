import numpy as np
import torch

from gcnkit.backends.cpu.memory import ReusableBuffer, allocate_tensor, reuse_buffers

SHAPE = (1000, 100)


def test_buffer_is_reused_only_after_last_view_is_deleted():
    with reuse_buffers():
        view = allocate_tensor(SHAPE, torch.float32).fill_(1)[3:].detach()
        address = view.untyped_storage().data_ptr()
        other = allocate_tensor(SHAPE, torch.float32).fill_(2)
        assert other.data_ptr() != address
        assert (view == 1).all()
        del view
        assert allocate_tensor(SHAPE, torch.float32).data_ptr() == address


def test_allocated_tensor_is_cache_aligned():
    assert allocate_tensor(SHAPE, torch.float64).data_ptr() % 64 == 0


def test_view_keeps_reusable_buffer_in_use():
    buffer = ReusableBuffer((1000, 1000))
    with reuse_buffers():
        view = buffer.get_array().ravel()[5:]
        assert not np.shares_memory(view, buffer.get_array())
        address = view.ctypes.data - 20
        del view
        assert address in {each.ctypes.data for each in (buffer.get_array(), buffer.get_array())}
