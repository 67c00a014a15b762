"""Limits on input sizes and memory. Each is checked before the memory is allocated."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath
lazy import resource

from gcnkit.errors import InputError
from gcnkit.formatting import format_size

MAX_NODES = 1_000_000_000
MAX_EDGES = 1_000_000_000  # Both directions of all edges must fit 32-bit indices.
MAX_COLUMNS = 100_000
MAX_FEATURES = 100_000_000
MAX_LINE_BYTES = 64 * 2**20

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_SIZE_PATTERN = re.compile(r"([0-9]+(?:\.[0-9]*|,[0-9]{1,2})?|\.[0-9]+)\s*(?:([kmgt])(i)?)?b?")
_MIN_MEMORY = 1_000_000

_stated_limit: ContextVar[int | None] = ContextVar("memory", default=None)


def check_count(count: int, limit: int, noun: str, source: str) -> None:
    """Raise `InputError` if `count`, a number of `noun` (plural) in `source`, exceeds `limit`."""
    if count > limit:
        raise InputError(f"{source} has {count:,} {noun}; the limit is {limit:,}.")


def parse_memory(size: str | float) -> int:
    """Convert `size` to bytes. ``GB`` and ``g`` are powers of 1000, and ``GiB`` of 1024.

    >>> [parse_memory(size) for size in ("8GB", "500 MB", "2GiB", "8g", 4e9)]
    [8000000000, 500000000, 2147483648, 8000000000, 4000000000]
    """
    count = math.nan
    if isinstance(size, str):
        if match := _SIZE_PATTERN.fullmatch(size.strip().lower()):
            power = " kmgt".index(match[2] or " ")
            count = float(match[1].replace(",", ".")) * (1024 if match[3] else 1000) ** power
    else:
        with suppress(TypeError, OverflowError):
            count = float(size)
    if not _MIN_MEMORY <= count < math.inf:
        raise InputError(
            f"`memory` must be a size of at least 1MB, such as 8GB or 500MB, got {size!r}."
        )
    return round(count)


@contextmanager
def limit_memory(size: str | int | None) -> Iterator[None]:
    """Within the block, set the memory limit to `size`. None keeps the current limit."""
    size = parse_memory(size) if isinstance(size, str) else size
    token = _stated_limit.set(_stated_limit.get() if size is None else size)
    try:
        yield
    finally:
        _stated_limit.reset(token)


def get_memory_limit() -> int | None:
    """Return the total bytes that may be used, regardless of how many are free.

    That is the size given to `limit_memory`, or else the minimum of the physical memory, the
    cgroup limits and the resource limits of the process.
    """
    if (stated := _stated_limit.get()) is not None:
        return stated
    if sys.platform == "win32":
        return None
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = _read_cgroup_limits(_PROCESS_CGROUPS, _CGROUP_ROOT)
    return min(size for size in (machine, *list_resource_limits(), *container) if size > 0)


def list_resource_limits() -> list[int]:
    """Return the finite limits on the address space and data segment of this process."""
    if sys.platform == "win32":
        return []
    sizes = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return [size for size in sizes if size != resource.RLIM_INFINITY]


@cache
def _read_cgroup_limits(process_cgroups: Path, cgroup_root: Path) -> list[int]:
    """Return the memory limits of this process's cgroup and its ancestors, for v1 and v2."""
    try:
        memberships = [line.split(":", 2) for line in process_cgroups.read_text().splitlines()]
    except OSError:
        return []
    sizes = []
    for _, controllers, path in memberships:
        if not controllers:
            root, name = cgroup_root, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = cgroup_root / "memory", "memory.limit_in_bytes"
        else:
            continue
        cgroup = PurePosixPath(path.lstrip("/"))
        for group in (cgroup, *cgroup.parents):  # A container may see its own group as the root.
            with suppress(OSError, ValueError):
                sizes.append(int((root / group / name).read_text()))
    return sizes


def check_memory(needed: float, job: str, remedy: str) -> None:
    """Raise `InputError` if `needed` exceeds `get_memory_limit`.

    Args:
        needed: The estimate, in bytes.
        job: The start of the message, such as ``"Reading edges.csv"``.
        remedy: A sentence that says what to do instead.
    """
    total = get_memory_limit()
    if total is not None and needed > total:
        bound = "this machine has" if _stated_limit.get() is None else "`memory` allows"
        raise InputError(
            f"{job} needs about {format_size(needed)} of memory, and {bound} "
            f"{format_size(total)}. {remedy}"
        )
