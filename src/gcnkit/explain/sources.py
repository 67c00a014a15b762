"""The user's columns, words and structure from which each input column was computed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gcnkit.preprocessing.columns.base import ColumnEncoder
from gcnkit.preprocessing.columns.categorical import CategoricalEncoder, TfidfEncoder
from gcnkit.preprocessing.columns.encoder import FeatureEncoder
from gcnkit.preprocessing.columns.matrix import MatrixEncoder
from gcnkit.preprocessing.columns.numeric import DateEncoder, NumericEncoder
from gcnkit.transforms.inputs import DEGREE_ORIGIN, IDENTITY_ORIGIN, SPECTRAL_ORIGIN

_STRUCTURE_NAMES = {
    DEGREE_ORIGIN: "degrees",
    SPECTRAL_ORIGIN: "positions",
    IDENTITY_ORIGIN: "identities",
}


class Source(NamedTuple):
    """One possible cause.

    Attributes:
        kind: ``column``, ``word`` or ``structure``.
        column: The name of its table column or the index of its feature matrix column, if any.
    """

    kind: str
    name: str
    column: str | int | None


class SourceIndex:
    """Numbers the sources of a model's inputs.

    Attributes:
        kinds: The kind of each source.
        by_origin: The source of each result of ``GraphInputs.get_column_origins``. The negative
            origins of structural inputs index it from its end.
    """

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._names: list[str] = []
        self._columns: list[str | int | None] = []
        kinds, indices = [], []
        for column_encoder in encoder.encoders:
            names, columns, local_indices = _list_sources(column_encoder)
            indices.append(len(self._names) + local_indices)
            kind = "word" if isinstance(column_encoder, TfidfEncoder) else "column"
            kinds.append(np.full(len(names), kind))
            self._names += names
            self._columns += [*columns, *[None] * (len(names) - len(columns))]
        structure_indices = np.zeros(len(_STRUCTURE_NAMES), np.int64)
        for origin, name in _STRUCTURE_NAMES.items():
            structure_indices[origin] = len(self._names)
            self._names.append(name)
            self._columns.append(None)
        self.by_origin = np.concatenate([*indices, structure_indices])
        self.kinds = np.concatenate([*kinds, np.full(len(_STRUCTURE_NAMES), "structure")])

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Source:
        return Source(str(self.kinds[index]), self._names[index], self._columns[index])


def _list_sources(encoder: ColumnEncoder) -> tuple[Sequence[str], Sequence[str | int], np.ndarray]:
    """Return the sources' names, the first sources' columns, and each feature's source."""
    indices = np.arange(encoder.width)
    if isinstance(encoder, TfidfEncoder):
        return list(encoder.terms), [encoder.column] * encoder.width, indices
    if isinstance(encoder, CategoricalEncoder | DateEncoder):
        return [encoder.column], [encoder.column], 0 * indices
    names = encoder.get_feature_names()
    if not isinstance(encoder, NumericEncoder | MatrixEncoder):
        return names, (), indices
    # A missing-value flag belongs to its column. One that columns share is a source of its own.
    count = len(encoder.missing_flags.flag_indices)
    flags, first_columns, counts = np.unique(encoder.missing_flags.flag_indices, True, False, True)
    is_exclusive = (flags >= 0) & (counts == 1)
    indices[count + flags[is_exclusive]] = first_columns[is_exclusive]
    return names, names[:count] if isinstance(encoder, NumericEncoder) else range(count), indices
