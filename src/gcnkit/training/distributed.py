"""The processes that train one model together, on ``torch.distributed``.

A single process is a group of size one, in which nothing is sent.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, distributed

from gcnkit.backends import get_backend, select_device
from gcnkit.errors import GcnkitError, TrainingError


@dataclass(frozen=True)
class ProcessGroup:
    """Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @staticmethod
    def get_default() -> ProcessGroup:
        """Return the default process group if the program has one, or else ``SINGLE_PROCESS``."""
        if not (distributed.is_available() and distributed.is_initialized()):
            return SINGLE_PROCESS
        return ProcessGroup(distributed.get_rank(), distributed.get_world_size())

    def select_shard(self, items: np.ndarray) -> np.ndarray:
        """Return this rank's part of ``items``, which may be empty."""
        return items[self.rank :: self.size]

    def all_reduce_tensor(self, tensor: Tensor) -> Tensor:
        """Replace ``tensor`` by its sum over the ranks."""
        return self._run_collective(distributed.all_reduce, tensor) if self.size > 1 else tensor

    def broadcast_tensor(self, tensor: Tensor, source_rank: int) -> Tensor:
        """Replace ``tensor`` by that of ``source_rank``."""
        if self.size == 1:
            return tensor
        return self._run_collective(distributed.broadcast, tensor, source_rank)

    def broadcast_object[Value](self, value: Value) -> Value:
        """Return rank 0's value, so that ranks that round differently take the same branches."""
        if self.size == 1:
            return value
        values: list[Any] = [value if self.rank == 0 else None]
        with self._report_lost_rank():
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def all_gather_objects[Value](self, value: Value) -> list[Value]:
        """Return each rank's ``value``."""
        values = [value] * self.size
        if self.size > 1:
            with self._report_lost_rank():
                distributed.all_gather_object(values, value)
        return values

    def _run_collective(self, collective: Callable[..., Any], tensor: Tensor, *rest: int) -> Tensor:
        staged = tensor.to(get_backend(tensor.device).get_collective_device())
        with self._report_lost_rank():
            collective(staged, *rest)
        return tensor if staged is tensor else tensor.copy_(staged)

    @contextmanager
    def _report_lost_rank(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise TrainingError(
                f"Rank {self.rank} of {self.size} lost contact with another rank, which has ended "
                "or cannot be reached. Its own output gives the cause. Start all ranks again, with "
                "`resume` to continue from the last checkpoint."
            ) from error


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def join_process_group(device_name: str) -> Iterator[None]:
    """Join the ranks that torchrun launched. Without an index, a GPU is chosen by local rank."""
    device = select_device(device_name)
    if device.index is None:
        device = select_device(f"{device}:{os.environ.get('LOCAL_RANK', 0)}")
    try:
        get_backend(device).init_process_group()
    except RuntimeError as error:
        raise GcnkitError(
            f"Rank {os.environ['RANK']} could not join the others: {str(error).splitlines()[0]}"
        ) from error
    try:
        yield
    finally:
        distributed.destroy_process_group()
