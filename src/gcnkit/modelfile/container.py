"""The model file: nested JSON values and arrays in one safetensors file.

The arrays are the tensors ``0``, ``1``... The tensor ``index`` is UTF-8 JSON that holds the rest
of the state and the key path of each array in it. A series of texts is one array of UTF-8, with its
texts' lengths in ``0.lengths``, ``1.lengths``... The metadata entry ``gcnkit`` is JSON with the
format version and a SHA-256 of all tensors. Reading never runs code.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors
import safetensors.numpy
from polars.exceptions import PolarsError

from gcnkit.errors import InputError
from gcnkit.modelfile.schema import FORMAT_VERSION
from gcnkit.storage.files import write_atomic_file

_METADATA_KEY = "gcnkit"
_INDEX_TENSOR = "index"
_KeyPath = tuple[str | int, ...]
_Arrays = dict[_KeyPath, np.ndarray | pl.Series]
_SCALAR_TYPES = {str, int, float, bool, type(None)}


def write_state(path: str | os.PathLike[str], state: dict[str, Any]) -> None:
    """Save ``state`` atomically. The same state gives the same bytes. Tuples return as lists."""
    arrays: _Arrays = {}
    index = {"state": _extract_arrays(state, (), arrays), "places": list(arrays)}
    index["format"] = FORMAT_VERSION  # Repeated here, where the checksum covers it.
    tensors = {}
    for number, array in enumerate(arrays.values()):
        if isinstance(array, pl.Series):
            tensors[f"{number}.lengths"] = array.str.len_bytes().to_numpy()
            array = np.frombuffer(array.str.join().cast(pl.Binary).item(), np.uint8)
        tensors[str(number)] = array
    tensors[_INDEX_TENSOR] = np.frombuffer(
        json.dumps(index, separators=(",", ":")).encode(), np.uint8
    )
    # One entry only: safetensors writes several in no fixed order.
    header = json.dumps({"format": FORMAT_VERSION, "sha256": _compute_checksum(tensors)})
    content = safetensors.numpy.save(tensors, metadata={_METADATA_KEY: header})
    with write_atomic_file(path) as temporary:
        temporary.write_bytes(content)


def read_state(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the state that `write_state` saved."""
    return read_versioned_state(path)[1]


def read_versioned_state(path: str | os.PathLike[str]) -> tuple[int, dict[str, Any]]:
    """Return the format version and the state of the file ``path``.

    Raises:
        InputError: The file is missing, damaged, not a gcnkit model or of a newer format.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the model file, such as model.safetensors.")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from error
    try:
        return _read_tensors(path)
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, PolarsError) as error:
        is_truncated = len(start) < 32 and b'{"__metadata__":{"gcnkit'.startswith(start[8:])
        is_model_file = _METADATA_KEY.encode() in start or is_truncated
        raise (
            _build_damaged_error(path) if is_model_file else _build_foreign_error(path)
        ) from error


def _read_tensors(path: Path) -> tuple[int, dict[str, Any]]:
    with safetensors.safe_open(path, framework="numpy") as file:
        metadata = file.metadata() or {}
        if _METADATA_KEY not in metadata:
            raise _build_foreign_error(path)
        header = json.loads(metadata[_METADATA_KEY])
        if header["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} is in model format {header['format']}, which is newer than this gcnkit "
                f"reads (format {FORMAT_VERSION}). Upgrade gcnkit."
            )
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    if header["format"] not in range(1, FORMAT_VERSION + 1) or header[
        "sha256"
    ] != _compute_checksum(tensors):
        raise _build_damaged_error(path)
    index = json.loads(tensors[_INDEX_TENSOR].tobytes())
    if index.get("format", header["format"]) != header["format"]:
        raise _build_damaged_error(path)
    for number, (*parents, last) in enumerate(index["places"]):
        container = index["state"]
        for key in parents:
            container = container[key]
        array, lengths = tensors[str(number)], tensors.get(f"{number}.lengths")
        container[last] = array if lengths is None else _split_strings(array, lengths)
    return header["format"], index["state"]


def _split_strings(joined: np.ndarray, lengths: np.ndarray) -> pl.Series:
    views = pl.Series([joined.tobytes()]).new_from_index(0, len(lengths))
    starts = lengths.cumsum(dtype=np.int64) - lengths
    spans = pl.DataFrame({"all": views, "start": starts, "length": lengths})
    texts = pl.col("all").bin.slice(pl.col("start"), pl.col("length"))
    return spans.select(texts.cast(pl.String).alias("")).to_series()


def _extract_arrays(value: Any, key_path: _KeyPath, arrays: _Arrays) -> Any:
    """``value`` with null in place of each array, which goes to ``arrays``."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[key_path] = np.asarray(value, dtype=value.dtype.newbyteorder("="), order="C")
        return None
    if isinstance(value, pl.Series) and value.dtype == pl.String and not value.has_nulls():
        arrays[key_path] = value
        return None
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _extract_arrays(item, (*key_path, key), arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if _SCALAR_TYPES.issuperset(map(type, value)):
            return value
        return [_extract_arrays(item, (*key_path, i), arrays) for i, item in enumerate(value)]
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"The {type(value).__name__} at {list(key_path)} cannot be saved: a state holds numeric "
        "arrays, series of texts, JSON values, lists and dicts with text keys."
    )


def _compute_checksum(tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.reshape(-1).data)
    return digest.hexdigest()


def _build_damaged_error(path: Path) -> InputError:
    return InputError(
        f"The model file {path} is damaged or incomplete. Copy it again, or fit the model again."
    )


def _build_foreign_error(path: Path) -> InputError:
    return InputError(
        f"{path} is not a gcnkit model file. Give the model.safetensors that a run wrote."
    )
