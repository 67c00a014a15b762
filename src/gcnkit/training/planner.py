"""The choice between full-batch and mini-batch training, and what memory allows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch

from gcnkit.backends import get_backend
from gcnkit.errors import InputError
from gcnkit.formatting import format_size
from gcnkit.storage.limits import get_memory_limit
from gcnkit.training.cost_model import Cost
from gcnkit.training.schedule import Schedule

# From this many nodes on, inference is always layer by layer.
LARGE_NODE_COUNT = 200_000
DEFAULT_BATCH_SIZE = 1024
# What Python, PyTorch and the table library take before any graph.
_PROCESS_BYTES = 5e8
# Mini-batches are chosen for speed if full-batch training needs more work than this, and more
# than twice as much as they do.
_MAX_FULL_BATCH_WORK = 120


class BatchOptions(Protocol):
    @property
    def batch_size(self) -> int | None: ...
    @property
    def fanout(self) -> Any: ...
    @property
    def recipe(self) -> str: ...


def get_mini_batch_reason(
    options: BatchOptions,
    device: torch.device,
    rank_count: int,
    full_batch: Cost,
    mini_batch: Cost,
) -> str | None:
    """Return why to train in mini-batches, as a clause, or None to train full-batch."""
    if options.batch_size == 0:
        if rank_count > 1:
            raise InputError(
                f"`batch_size=0` takes the whole graph at once, which {rank_count} ranks cannot "
                "share. Leave it out, or run in one process."
            )
        return None
    if options.batch_size or options.fanout is not None:
        return "as asked"
    if rank_count > 1:
        return f"shared among {rank_count} ranks"
    if not fits_in_memory(full_batch.memory, device):
        size = format_size(full_batch.memory)
        return f"since the whole graph at once would need about {size} of memory"
    is_slow = full_batch.work > max(_MAX_FULL_BATCH_WORK, 2 * mini_batch.work)
    saves_time = get_backend(device).get_cost_model().batches_save_time
    if is_slow and saves_time and options.recipe != "paper":
        ratio = full_batch.work / mini_batch.work
        return f"which need about 1/{ratio:.0f} of the work of the whole graph at once"
    return None


def fits_in_memory(byte_count: float, device: torch.device) -> bool:
    """Return whether ``byte_count`` fits both the memory limit and the memory of ``device``."""
    capacity = get_backend(device).get_memory_capacity()
    total = min(get_memory_limit() or math.inf, capacity or math.inf)
    return byte_count <= max(total - _PROCESS_BYTES, total / 4)


def scale_schedule_to_batches[S: Schedule](schedule: S, step_count: int) -> S:
    """Adapt a full-batch ``schedule`` to s = ``step_count`` steps per epoch.

    It takes √s times as many steps in all, and the learning rate is divided by ⁴√s.
    """
    root, fourth_root = step_count**0.5, step_count**0.25
    return replace(
        schedule,
        epochs=math.ceil(schedule.epochs / root),
        patience=math.ceil(schedule.patience / root),
        validate_every=math.ceil(schedule.validate_every / root),
        lr=schedule.lr / fourth_root,
        weight_decay=schedule.weight_decay / (fourth_root if schedule.decay == "decoupled" else 1),
    )


def format_full_batch_note(byte_count: float) -> str:
    return f"Training is full-batch, which needs about {format_size(byte_count)} of memory."


def format_mini_batch_note(batch_size: str, fanout: Sequence[int], reason: str) -> str:
    """Return the note for batches of ``batch_size``, such as ``"1,024 nodes"``."""
    numbers = ",".join(map(str, fanout))
    return f'Training is in mini-batches of {batch_size} with `fanout="{numbers}"`, {reason}.'
