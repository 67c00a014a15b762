"""Process-wide concerns: garbage collection, Ctrl-C, and the ranks that ``torchrun`` starts."""

import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module

from gcnkit.errors import GcnkitError, InputError
lazy from gcnkit.training.distributed import join_process_group

_HEAVY_MODULE = "gcnkit.estimators.nodes"


class InterruptedRunError(GcnkitError):
    """Ctrl-C ended a command that still wrote or printed partial results."""


def import_estimators() -> None:
    """Import PyTorch, Numba and the estimators with the garbage collector disabled.

    They create several hundred thousand objects that live until the process ends.
    """
    if _HEAVY_MODULE in sys.modules or not gc.isenabled():
        return
    gc.collect()
    gc.disable()
    try:
        import_module(_HEAVY_MODULE)
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def ignore_first_interrupt() -> Iterator[None]:
    """Ignore one Ctrl-C inside the block, which saves results. A second one interrupts it."""
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, previous))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def get_rank_count() -> int:
    is_launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    return int(os.environ["WORLD_SIZE"]) if is_launched else 1


def is_first_rank() -> bool:
    """Return whether this is the process that prints and writes."""
    return get_rank_count() == 1 or os.environ["RANK"] == "0"


def require_single_rank(operation: str) -> None:
    if (rank_count := get_rank_count()) > 1:
        raise InputError(
            f"{operation} runs in one process, and {rank_count} were launched. Start it without "
            "torchrun, which is for gcnkit nodes and for predict with its models."
        )


@contextmanager
def join_ranks(device: str) -> Iterator[None]:
    """Under ``torchrun``, join the process group and discard the output of all but rank 0."""
    with ExitStack() as stack:
        if get_rank_count() > 1:
            import_estimators()
            stack.enter_context(join_process_group(device))
        if not is_first_rank():
            stack.enter_context(redirect_stdout(io.StringIO()))
        yield
