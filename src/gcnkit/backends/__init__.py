"""The operators of each device. No other package tests a device type."""

from gcnkit.backends.base import TorchBackend
from gcnkit.backends.interfaces import HOST_RATES, CostRates
from gcnkit.backends.registry import get_backend, is_out_of_memory, override_backend, select_device

__all__ = [
    "HOST_RATES",
    "CostRates",
    "TorchBackend",
    "get_backend",
    "is_out_of_memory",
    "override_backend",
    "select_device",
]
