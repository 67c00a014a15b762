"""Saving the state of a fit's training runs, so that the same fit can resume after a crash.

A fit is a deterministic function of its inputs and seed. To resume, it is run again: each network
loads the file of its member id and continues from there, or is already finished.
"""

import os
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.graph import GraphData
from gcnkit.modelfile import container
from gcnkit.training.distributed import ProcessGroup

type CheckpointState = dict[str, Any]

# The minimum time between two writes: in seconds, and as a multiple of the last write's duration.
MIN_WRITE_INTERVAL, MIN_INTERVAL_RATIO = 2.0, 50


class Checkpoints:
    """A directory with a file for each member id. Only rank 0 reads and writes it.

    Args:
        inputs: Everything that the fit depends on, by the name to use in an error message.
    """

    def __init__(
        self, directory: Path, inputs: Mapping[str, Any], process_group: ProcessGroup
    ) -> None:
        self.directory, self._inputs, self._process_group = directory, inputs, process_group
        self._next_write_time = time.monotonic() + MIN_WRITE_INTERVAL
        self._pending_states: dict[str, CheckpointState] = {}

    def load_state(self, member_id: str) -> CheckpointState | None:
        """Return the state saved for ``member_id``, or None.

        Raises:
            InputError: If it was saved by a fit with other inputs.
        """
        path, state = self._get_path(member_id), None
        if self._process_group.rank == 0 and path.exists():
            saved = container.read_state(path)
            for name, checksum in self._fingerprint.items():
                if saved["fingerprint"].get(name) != checksum:
                    raise InputError(
                        f"The checkpoints in {self.directory} are from a run that differs in "
                        f"{name}. Repeat that run exactly, or delete the directory to restart."
                    )
            state = saved["state"]
        return self._process_group.broadcast_object(state)

    def offer_state(
        self, member_id: str, export_state: Callable[[], CheckpointState], is_final: bool = False
    ) -> None:
        """Write a member's state if a write is due. A final state is queued for the next write."""
        is_due = time.monotonic() >= self._next_write_time
        if self._process_group.rank > 0 or not (is_due or is_final):
            return
        self._pending_states[member_id] = export_state()
        if is_due:
            fingerprint, start = self._fingerprint, time.monotonic()
            self.directory.mkdir(parents=True, exist_ok=True)
            for pending_id, state in self._pending_states.items():
                contents = {"fingerprint": fingerprint, "state": state}
                container.write_state(self._get_path(pending_id), contents)
            self._pending_states.clear()
            end = time.monotonic()
            interval = max(MIN_WRITE_INTERVAL, MIN_INTERVAL_RATIO * (end - start))
            self._next_write_time = end + interval

    def _get_path(self, member_id: str) -> Path:
        return self.directory / f"{quote(member_id, safe='')}.safetensors"

    @cached_property
    def _fingerprint(self) -> dict[str, int]:
        inputs = {"the version of gcnkit": version("gcnkit"), **self._inputs}
        return {name: compute_checksum(value) for name, value in inputs.items()}


def open_checkpoints(
    directory: str | os.PathLike[str] | None, inputs: Mapping[str, Any], process_group: ProcessGroup
) -> Checkpoints | None:
    """Return the checkpoints in rank 0's ``directory``, or None if that is None."""
    directory = process_group.broadcast_object(directory)
    if directory is None:
        return None
    return Checkpoints(Path(directory).expanduser(), inputs, process_group)


def compute_checksum(value: Any, crc: int = 0) -> int:
    """Return a CRC-32 of graphs, tables, arrays and plain values, without copying any whole."""
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data, crc)
    if isinstance(value, GraphData):
        value = value.list_contents()
    elif sp.issparse(value):
        value = [value.shape, value.indptr, value.indices, value.data]
    elif isinstance(value, pl.DataFrame):
        value = value.get_columns()
    elif isinstance(value, pl.Series):
        # A categorical value hashes as its code, which does not depend on its name.
        is_coded = isinstance(value.dtype, pl.Categorical | pl.Enum)
        value = [value.name, (value.cast(pl.String) if is_coded else value).hash().to_numpy()]
    elif is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value)]
    if not isinstance(value, list | tuple | np.ndarray):
        return zlib.crc32(ascii(value).encode(), crc)
    for element in value:
        crc = compute_checksum(element, crc)
    return crc
