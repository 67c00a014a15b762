"""Detects a forked child process, in which polars would wait forever for its parent's threads."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from gcnkit.errors import GcnkitError

_THREAD_DIRECTORY = Path("/proc/self/task")
_POOL_THREAD_NAME = re.compile(r"polars-\d|async-executor|tokio")

_had_pool_at_fork = False
_is_unsafe_child = False


def check_fork_safety() -> None:
    """Raise `GcnkitError` if this process was forked after polars had started its thread pool."""
    if _is_unsafe_child:
        raise GcnkitError(
            "This process was forked after its parent had used polars, whose threads do not "
            "survive a fork, so it would hang. Start workers with spawn: "
            'multiprocessing.get_context("spawn").'
        )


def _has_thread_pool() -> bool:
    """Importing polars starts no pool. Where threads cannot be listed, assume that it runs."""
    if "polars" not in sys.modules:
        return False
    if not _THREAD_DIRECTORY.is_dir():
        return True
    for thread in _THREAD_DIRECTORY.iterdir():
        with suppress(OSError):  # The thread has exited.
            if _POOL_THREAD_NAME.match((thread / "comm").read_text(errors="replace")):
                return True
    return False


def _record_parent_state() -> None:
    global _had_pool_at_fork
    _had_pool_at_fork = _has_thread_pool()


def _mark_child() -> None:
    global _is_unsafe_child
    _is_unsafe_child |= _had_pool_at_fork


if sys.platform != "win32":
    os.register_at_fork(before=_record_parent_state, after_in_child=_mark_child)
