"""A restricted unpickler for numeric arrays and plain containers. It runs no code."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcnkit.errors import InputError


class _StoredCsr:
    """Receives the attributes of a pickled ``csr_matrix``, to be checked before SciPy uses them."""

    def build_matrix(self) -> sp.csr_array:
        stored = vars(self)
        arrays = tuple(stored[name].array for name in ("data", "indices", "indptr"))
        matrix = sp.csr_array(arrays, shape=stored["_shape"])
        matrix.check_format(full_check=True)
        return matrix


class _StoredArray:
    """Receives a pickled ``ndarray``. NumPy itself would accept object arrays."""

    def __init__(self, *_: Any) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        content = data.encode("latin1") if isinstance(data, str) else data
        values = np.frombuffer(content, dtype.dtype)
        self.array = values.reshape(shape, order="F" if fortran else "C").copy()


class _StoredDtype:
    """Receives a pickled ``dtype``, which must be a plain number type."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


_ALLOWED_GLOBALS = {
    ("numpy.core.multiarray", "_reconstruct"): _StoredArray,
    ("numpy._core.multiarray", "_reconstruct"): _StoredArray,
    ("numpy", "ndarray"): _StoredArray,
    ("numpy", "dtype"): _StoredDtype,
    ("scipy.sparse.csr", "csr_matrix"): _StoredCsr,
    ("scipy.sparse._csr", "csr_matrix"): _StoredCsr,
    ("collections", "defaultdict"): defaultdict,
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
    ("_codecs", "encode"): str.encode,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return _ALLOWED_GLOBALS[module, name]


def load_array_pickle(path: Path) -> Any:
    """Return the numeric array, CSR matrix or plain container that is pickled in `path`."""
    try:
        with path.open("rb") as file:
            value = _Unpickler(file, encoding="latin1").load()
        if isinstance(value, _StoredCsr):
            return value.build_matrix()
        return value.array if isinstance(value, _StoredArray) else value
    except Exception as error:  # A damaged pickle can raise any error.
        raise InputError(
            f"{path} is not a Planetoid file ({error}). Delete it and download it again."
        ) from error
