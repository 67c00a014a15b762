"""NumPy, MATLAB and Matrix Market files. Pickled objects are never loaded, so no code runs."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
lazy from scipy.io import loadmat, mminfo, mmread

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.io.reading.files import InputFile, check_container_size
from gcnkit.io.reading.matrices import convert_to_adjacency
from gcnkit.options.reading import ReadOptions
from gcnkit.storage import spool

type Arrays = Mapping[str, Any]

# The names under which benchmark files store each part of a graph, in lower case.
_ARRAY_NAMES = {
    "adjacency": r"adj(acency)?(_matrix)?|a|w|network|net|graph|homo",
    "edge_index": r"edge_?index|edges|edge_?list",
    "source": r"src|sources?|row",
    "target": r"dst|targets|col",
    "edge_weight": r"(edge_)?weights?",
    "x": r"x|(node_)?feat(ure)?s?|attr(_matrix|ibutes)?|node_attr|local_info",
    "y": r"y|(node_)?labels?|group|gnd|target",
    "classes": r"class_names",
    "ids": r"(node_)?(ids|names)",
    "num_nodes": r"num_nodes",
    "train_mask": r"train_masks?",
    "val_mask": r"val(id)?_masks?",
    "test_mask": r"test_masks?",
}
_CSR_PARTS = ("data", "indices", "indptr", "shape")
_CSR_SUFFIX = re.compile(f"[._]({'|'.join(_CSR_PARTS)})$")
_CSR_INDPTR = re.compile(r"(.+)([._])indptr")


def read_numpy(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> Any:
    """Return the array or sparse matrix of a file, or a dict of them by name."""
    if spool.is_spilling() and file.suffix == ".npy" and file.is_plain:
        with suppress(ValueError):  # Loading it below then gives the reason.
            return np.lib.format.open_memmap(file.path, "r")
    data = file.read_bytes()
    if not data.startswith((b"PK", b"\x93NUMPY")):
        raise InputError(f"{file.name} is not a NumPy file. Write it with numpy.save.")
    check_container_size(data, file.name)
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if "format" in loaded.files:
                return sp.load_npz(io.BytesIO(data))
            # Only arrays with a known role are loaded: the others may be pickled metadata.
            names = [name for name in loaded.files if _get_role(_CSR_SUFFIX.sub("", name))]
            arrays = {name: loaded[name] for name in names or loaded.files}
            if skipped := [name for name in loaded.files if name not in arrays]:
                notes.append(f"Did not use {format_names(skipped)} of {file.name}.")
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(
            f"{file.name} holds pickled Python objects, which could run code and are never "
            "loaded. Save an array of numbers, or use scipy.sparse.save_npz."
        ) from None
    for prefix, mark in [match.groups() for match in map(_CSR_INDPTR.fullmatch, arrays) if match]:
        *parts, shape = (arrays.pop(prefix + mark + part) for part in _CSR_PARTS)
        arrays[prefix] = sp.csr_array(tuple(parts), shape=tuple(shape))
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def read_matlab(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> Any:
    """Return the one matrix of a file, or a dict of its variables and struct fields by name."""
    data = file.read_bytes()
    if data.startswith(b"MATLAB 7.3"):
        raise InputError(f"{file.name} is a MATLAB 7.3 file. Save it again with save -v7.")
    arrays: dict[str, Any] = {}
    for name, value in loadmat(io.BytesIO(data), simplify_cells=True, spmatrix=False).items():
        arrays |= value if isinstance(value, dict) else {name: value}
    arrays = {
        name: value
        for name, value in arrays.items()
        if (sp.issparse(value) or isinstance(value, np.ndarray)) and value.dtype.kind in "biuf"
    }
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def read_matrix_market(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> Any:
    """Return the matrix of a file. SciPy would silently truncate ``1.5D+02`` and ``0,5``."""
    data = file.read_utf8(options.get_encoding(role)).strip() + b"\n"
    start = re.match(rb"(?:%.*\n|\s*\n)*+", data).end()  # type: ignore[union-attr]
    preamble, body = re.sub(rb"^%+", b"%%", data[:start]), data[start:]
    banner = preamble.partition(b"\n")[0].lower()
    if b"matrixmarket" in banner and body.translate(None, b"0123456789eE+-. \t\n"):
        body = re.sub(rb"(?<=[0-9.])[dD](?=[-+0-9])", b"e", body)
        if match := re.search(rb"[^\s]*[^0-9eE+\-.\s][^\s]*", body):
            line = 1 + preamble.count(b"\n") + body.count(b"\n", 0, match.start())
            if match[0].lower() != b"nan":
                raise InputError(
                    f"{file.name}, line {line}: {match[0][:40].decode(errors='replace')!r} is not "
                    "a finite number with a decimal point, as Matrix Market requires."
                )
    if b"integer" in banner and b"." in body:
        preamble = re.sub(rb"(?i)integer", b"real", preamble, count=1)
    data = preamble + body
    if (entry_count := mminfo(io.BytesIO(data))[2]) > len(data):
        raise InputError(f"{file.name} declares {entry_count:,} entries, but is truncated.")
    matrix = mmread(io.BytesIO(data), spmatrix=False)
    if b"pattern" in banner:  # There are no weights, so duplicates count once.
        matrix = matrix.astype(bool)
        matrix.sum_duplicates()
    return matrix


def select_feature_array(arrays: Arrays, source: str) -> Any:
    """Return the feature matrix among the named arrays of a file."""
    names = [name for name in arrays if _get_role(name) == "x"]
    if len(names) != 1:
        raise InputError(
            f"{source} holds the arrays {list(arrays)}. Save the one matrix by itself."
        )
    return arrays[names[0]]


def collect_graph_arrays(arrays: Arrays, source: str, notes: list[str]) -> SimpleNamespace:
    """Return the named arrays of a whole graph under the attribute names of PyG's ``Data``."""
    names = {role: name for name in reversed(list(arrays)) if (role := _get_role(name))}
    if "source" in names and "target" not in names and names.get("y", "").lower() == "target":
        names["target"] = names.pop("y")
    parts = {role: arrays[name] for role, name in names.items()}
    if "edge_index" in parts or ("source" in parts and "target" in parts):
        edges = parts.get("edge_index")
        edges = np.stack([parts["source"], parts["target"]]) if edges is None else edges
        edges = edges.T if edges.shape[1:] == (2,) and len(edges) != 2 else edges
        if edges.dtype.kind == "f" and (edges == edges.round()).all():
            edges = edges.astype(np.int64)
        counts = [parts[role].shape[0] for role in ("x", "y") if role in parts]
        is_one_based = edges.size and edges.min() >= 1 and edges.max() in counts
        parts["edge_index"] = edges - 1 if is_one_based else edges
    elif "adjacency" in parts:
        entries = convert_to_adjacency(parts["adjacency"], source).tocoo()
        parts |= {"edge_index": np.stack(entries.coords), "num_nodes": entries.shape[0]}
        parts["edge_weight"] = entries.data
    else:
        raise InputError(
            f"{source} holds the arrays {format_names(list(arrays)) or 'none'}, and none is named "
            "as edges. Name it adjacency or edge_index, or save the one matrix by itself."
        )
    if unused := [name for name in arrays if name not in names.values()]:
        notes.append(f"Did not use {format_names(unused)} of {source}.")
    if sp.issparse(parts.get("y")):
        parts["y"] = parts["y"].toarray()
    for role in ("train_mask", "val_mask", "test_mask"):
        if role in parts and parts[role].ndim == 2 and len(parts[role]) < parts[role].shape[1]:
            parts[role] = parts[role].T  # One row per split.
    if "classes" in parts:
        parts["classes"] = parts["classes"].astype(str).tolist()
    return SimpleNamespace(**parts)


def _get_role(name: str) -> str | None:
    matches = (role for role, names in _ARRAY_NAMES.items() if re.fullmatch(names, name.lower()))
    return next(matches, None)
