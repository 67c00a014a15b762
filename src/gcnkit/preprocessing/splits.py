"""Train, validation and test splits: read from a table, or drawn by a `Splitter`.

A split code is ``TRAIN``, ``VAL``, ``TEST`` or ``NO_SPLIT``, as int8.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.graph import Table
from gcnkit.parsing.cells import MISSING_MARKERS, factorize_text, normalize_spelling
from gcnkit.parsing.names import to_snake_case
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.outliers import find_outliers

SPLIT_NAMES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
NO_SPLIT = -1
SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}

_INVALID = -2
_MIN_HELD_OUT_COUNT = 2
_MAX_UNTRAINED_FRACTION = 0.1
_PREVIEW_ROW_COUNT = 100
_MASK_NAME = re.compile(r"is_([a-z]+)|([a-z]+)_mask")
_MASK_VALUES = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}


class Split(NamedTuple):
    """The sorted rows of the labelled examples in each part."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


class Splitter(Protocol):
    """Divides examples into one split, or into one for each fold."""

    def split_examples(self, examples: Examples, seed: int) -> list[Split]: ...


@dataclass(frozen=True, eq=False)
class StratifiedSplitter(Splitter):
    """A random split, stratified by the label.

    Attributes:
        groups: A number for each row of the table. Rows of one group stay in one part.
    """

    val_size: float
    test_size: float
    groups: np.ndarray | None = None

    def split_examples(self, examples: Examples, seed: int) -> list[Split]:
        sizes = self.val_size, self.test_size
        if self.groups is None:
            return [_build_split(examples, draw_stratified_split(examples.y, *sizes, seed))]
        _, first_indices, groups, counts = np.unique(self.groups[examples.rows], True, True, True)
        # A group that is larger than a whole held-out part trains.
        is_drawn = counts <= max(max(sizes) * len(examples), 1)
        codes = np.full(len(counts), TRAIN, np.int8)
        codes[is_drawn] = draw_stratified_split(examples.y[first_indices[is_drawn]], *sizes, seed)
        return [_build_split(examples, codes[groups])]


@dataclass(frozen=True, eq=False)
class GroupSplitter(Splitter):
    """Trains on the largest groups and holds out the smallest, as a scaffold split does.

    Attributes:
        groups: A number for each row of the table. Rows of one group stay in one part.
    """

    val_size: float
    test_size: float
    groups: np.ndarray

    def split_examples(self, examples: Examples, seed: int) -> list[Split]:
        if len(examples) * max(self.val_size, self.test_size) < _MIN_HELD_OUT_COUNT:
            return [_build_split(examples, np.full(len(examples), TRAIN))]
        _, groups, counts = np.unique(self.groups[examples.rows], False, True, True)
        # The seed orders groups of one size, since the order of the rows may follow the label.
        order = np.lexsort((np.random.default_rng(seed).random(len(counts)), -counts))
        codes = np.full(len(counts), TEST if self.test_size else VAL, np.int8)
        for code, fraction in ((TRAIN, 1 - self.val_size - self.test_size), (VAL, self.val_size)):
            is_taken = _fill_part(counts[order], len(examples) * fraction + 1e-9, code == TRAIN)
            codes[order[is_taken]], order = code, order[~is_taken]
        return [_build_split(examples, codes[groups])]


@dataclass(frozen=True, eq=False)
class ColumnSplitter(Splitter):
    """The user's split.

    Attributes:
        split_codes: The code of each row of the table.
        validation_splitter: Draws validation examples from ``train`` if none is marked ``val``.
    """

    split_codes: np.ndarray
    validation_splitter: Splitter

    def split_examples(self, examples: Examples, seed: int) -> list[Split]:
        codes = self.split_codes[examples.rows]
        split = _build_split(examples, codes)
        if len(split.val):
            return [split]
        (drawn,) = self.validation_splitter.split_examples(examples.select(codes == TRAIN), seed)
        return [drawn._replace(test=split.test)]


@dataclass(frozen=True, eq=False)
class KFoldSplitter(Splitter):
    """Stratified cross-validation, in which each example is tested once.

    Attributes:
        validation_splitter: Draws each fold's validation examples from the other folds.
        groups: A number for each row of the table. Rows of one group stay in one fold.
    """

    fold_count: int
    validation_splitter: Splitter
    groups: np.ndarray | None = None

    def split_examples(self, examples: Examples, seed: int) -> list[Split]:
        keys = examples.rows if self.groups is None else self.groups[examples.rows]
        _, first_indices, groups, counts = np.unique(keys, True, True, True)
        if len(counts) < max(self.fold_count, 3):
            raise InputError(
                f"`folds` is {self.fold_count}, but there are only {len(counts)} distinct labelled "
                "examples. Use fewer folds, or label more examples."
            )
        strata = compute_strata(examples.y[first_indices])
        fold_indices, splits = self._assign_folds(counts, strata, seed)[groups], []
        for index in range(self.fold_count):
            others = examples.select(fold_indices != index)
            (drawn,) = self.validation_splitter.split_examples(others, seed + index + 1)
            splits.append(drawn._replace(test=examples.rows[fold_indices == index]))
            if self.groups is not None and examples.y.ndim == 1 and examples.y.dtype.kind == "i":
                is_untrained = ~np.isin(examples.y, others.y) & (counts[groups] > 1)
                if is_untrained.mean() > _MAX_UNTRAINED_FRACTION:
                    raise InputError(
                        f"With `folds={self.fold_count}`, a fold would test a class that it cannot "
                        "train on, because duplicates and scaffolds stay in one fold. Label more "
                        "distinct examples of each class, or leave `folds` out."
                    )
        return splits

    def _assign_folds(self, counts: np.ndarray, strata: np.ndarray, seed: int) -> np.ndarray:
        """Return the fold of each group, from the groups' sizes and strata.

        Groups of several examples go to the emptiest fold, largest first. Single examples then
        level the folds, each stratum spread evenly over the remaining slots.
        """
        order = np.lexsort((np.random.default_rng(seed).random(len(counts)), strata))
        order = order[np.argsort(-counts[order], kind="stable")]
        folds, fold_sizes = np.empty(len(counts), np.int64), np.zeros(self.fold_count, np.int64)
        multiples, singles = np.split(order, [np.count_nonzero(counts > 1)])
        for group in multiples.tolist():
            folds[group] = emptiest = fold_sizes.argmin()
            fold_sizes[emptiest] += counts[group]
        levels = fold_sizes[:, None] + np.arange(len(singles))
        lowest = np.argsort(levels, axis=None, kind="stable")[: len(singles)]
        slot_counts = np.bincount(lowest // max(len(singles), 1), minlength=self.fold_count)
        positions = np.concatenate([(np.arange(count) + 0.5) / count for count in slot_counts])
        slots = np.repeat(np.arange(self.fold_count), slot_counts)
        folds[singles] = slots[np.argsort(positions, kind="stable")]
        return folds


def _build_split(examples: Examples, codes: np.ndarray) -> Split:
    return Split(*(examples.rows[codes == code] for code in (TRAIN, VAL, TEST)))


def _fill_part(counts: np.ndarray, capacity: float, takes_first: bool) -> np.ndarray:
    """Return a mask of the groups that first-fit packing puts into ``capacity`` examples."""
    is_taken = np.zeros(len(counts), bool)
    is_taken[:1] = takes_first
    while True:
        remaining = capacity - counts[is_taken].sum()
        candidates = np.flatnonzero(~is_taken & (counts <= remaining))
        if not len(candidates):
            return is_taken
        is_taken[candidates[counts[candidates].cumsum() <= remaining]] = True


def validate_split_sizes(val_size: float, test_size: float, things: str = "labels") -> None:
    """Raise ``InputError`` unless the fractions leave some ``things`` to train on."""
    for name, size in (("val_size", val_size), ("test_size", test_size)):
        if not 0 <= size < 1:
            raise InputError(f"`{name}` must be a fraction in [0, 1), such as 0.1, got {size}.")
    if val_size + test_size >= 1:
        raise InputError(
            f"`val_size={val_size}` and `test_size={test_size}` leave no {things} to train on. "
            "Their sum must be below 1."
        )


def draw_stratified_split(
    y: np.ndarray, val_size: float, test_size: float, seed: int
) -> np.ndarray:
    """Return a split code for each label in ``y``.

    Every stratum keeps a training example, and is in every part if it has an example for each.
    If too few labels could be held out for a meaningful score, all train.
    """
    all_train = np.full(len(y), TRAIN, dtype=np.int8)
    if len(y) * max(val_size, test_size) < _MIN_HELD_OUT_COUNT:
        return all_train
    generator, strata = np.random.default_rng(seed), compute_strata(y)
    counts = np.bincount(strata)
    is_large = counts > (val_size > 0) + (test_size > 0)
    limits = np.maximum(counts - 1, 0)
    test_limits = limits - (is_large & (val_size > 0))
    test_quotas = _compute_quotas(counts, test_size, is_large, test_limits, generator)
    val_quotas = _compute_quotas(counts, val_size, is_large, limits - test_quotas, generator)

    shuffled = generator.permutation(len(y))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    ranks = np.empty(len(y), dtype=np.int64)
    ranks[order] = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    codes = all_train.copy()
    codes[ranks < (test_quotas + val_quotas)[strata]] = VAL
    codes[ranks < test_quotas[strata]] = TEST

    if y.ndim == 2:  # A label that is no example's rarest has no stratum of its own.
        is_set = _find_set_labels(y)
        is_untrained = is_set.any(axis=0) & ~is_set[codes == TRAIN].any(axis=0)
        codes[is_set[:, is_untrained].argmax(axis=0)] = TRAIN
    sizes = np.bincount(codes, minlength=3)
    has_empty_part = (val_size > 0 and not sizes[VAL]) or (test_size > 0 and not sizes[TEST])
    return all_train if has_empty_part or sizes[VAL:].max() < _MIN_HELD_OUT_COUNT else codes


def compute_strata(y: np.ndarray) -> np.ndarray:
    """Return each example's stratum: its class, its rarest label, or the decile of its number."""
    if y.ndim == 2:
        rows, labels = np.nonzero(_find_set_labels(y))
        rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
        strata = np.full(len(y), y.shape[1])
        np.minimum.at(strata, rows, rarity[labels])
    elif y.dtype.kind == "f":
        bin_count = int(np.clip(len(y) // 10, 1, 10))
        strata = np.searchsorted(np.quantile(y, np.arange(1, bin_count) / bin_count), y)
        strata[find_outliers(y)] = bin_count  # Validation can then tell whether they are noise.
    else:
        strata = y
    # NumPy sorts 16-bit integers by radix.
    return strata.astype(np.int16) if strata.max() < 2**15 else strata


def _find_set_labels(y: np.ndarray) -> np.ndarray:
    """Return the mask of positives in ``[n, C]`` indicators, or of unmasked cells in numbers."""
    return ~np.isnan(y) if y.dtype.kind == "f" else y == 1


def _compute_quotas(
    counts: np.ndarray,
    fraction: float,
    needs_one: np.ndarray,
    limits: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """Apportion ``fraction`` of each stratum by largest remainder, up to ``limits``."""
    exact = counts * fraction
    quotas = np.minimum(np.maximum(exact.astype(np.int64), needs_one & (fraction > 0)), limits)
    order = np.lexsort((generator.random(len(counts)), quotas - exact))
    shortfall = max(round(exact.sum()) - int(quotas.sum()), 0)
    quotas[order[(quotas < limits)[order]][:shortfall]] += 1
    return quotas


def read_split_codes(table: Table, column: str, *, strict: bool = True) -> np.ndarray:
    """Return each row's split code. A mask column such as ``train_mask`` is read with its peers.

    Args:
        strict: Refuse a value that names no split. Otherwise it gives ``NO_SPLIT``.
    """
    if parse_mask_name(column) is not None and column in (masks := _read_masks(table)):
        return _combine_masks(table, masks)
    codes = _look_up_cells(table.columns[column], SPLIT_ALIASES)
    if strict and (codes == _INVALID).any():
        row = int(np.argmax(codes == _INVALID))
        raise InputError(
            f"{table.locate(row)}: the split column {column!r} holds "
            f"{str(table.columns[column][row]).strip()!r}. Write train, val or test, or leave the "
            'cell empty; `split="random"` draws a split instead.'
        )
    return np.maximum(codes, NO_SPLIT)


def decode_split_codes(codes: np.ndarray) -> pl.Series:
    """Return ``train``, ``val``, ``test`` or null for each split code."""
    return pl.Series("split", [None, *SPLIT_NAMES]).gather(codes.astype(np.int64) + 1)


def _read_masks(table: Table) -> dict[str, np.ndarray]:
    """Return the boolean columns with names such as ``train_mask`` or ``is_test``, by name."""
    names = (name for name in table.columns.columns if parse_mask_name(name) is not None)
    values = {name: _look_up_cells(table.columns[name], _MASK_VALUES) for name in names}
    return {name: each == 1 for name, each in values.items() if not (each == _INVALID).any()}


def detect_split_column(table: Table, label_columns: tuple[str, ...]) -> str | None:
    """Return the column that evidently holds out rows, or one of a set of masks that does.

    Raises:
        InputError: Several columns do, and none is named ``split``.
    """
    candidates = []
    for name, dtype in table.columns.schema.items():
        if name in label_columns or dtype not in (pl.String, pl.Categorical, pl.Enum):
            continue
        column, is_named = table.columns[name], to_snake_case(name) == "split"
        if not is_named and not _may_hold_split_names(column):
            continue
        present = set(np.unique(_look_up_cells(column, SPLIT_ALIASES)).tolist())
        if is_named and (present & {VAL, TEST} or {TRAIN, _INVALID} <= present):
            return name
        if TRAIN in present and present & {VAL, TEST} and _INVALID not in present:
            candidates.append(name)
    if len(candidates) > 1:
        raise InputError(
            f"Several columns hold a split: {format_names(candidates)}. Name one with `split`, or "
            'pass `split="random"` to draw a new one.'
        )
    # Alone, is_valid or is_test may be an ordinary attribute.
    masks = [name for name in _read_masks(table) if name not in label_columns]
    if any(parse_mask_name(name) == TRAIN for name in masks) and len(masks) > 1:
        candidates += masks
    candidates += [name for name in masks if to_snake_case(name) in ("train_mask", "test_mask")]
    return next(iter(candidates), None)


def _may_hold_split_names(column: pl.Series) -> bool:
    """Return False if the first cells rule out a split, which saves a pass over the column."""
    cells = filter(None, column.head(_PREVIEW_ROW_COUNT).to_list())
    words = (cell.strip().lower() for cell in cells)
    return all(not word or word in SPLIT_ALIASES or word in MISSING_MARKERS for word in words)


def parse_mask_name(name: str) -> int | None:
    """Return the split code that a name such as ``train_mask`` or ``is_test`` stands for."""
    match = _MASK_NAME.fullmatch(to_snake_case(name))
    return SPLIT_ALIASES.get(match[1] or match[2]) if match else None


def _combine_masks(table: Table, masks: dict[str, np.ndarray]) -> np.ndarray:
    """Return split codes. Unmarked rows train if no mask says so, and test beside a lone one."""
    code_by_name = {name: parse_mask_name(name) for name in masks}
    marked = set(code_by_name.values())
    default = TRAIN if TRAIN not in marked else TEST if marked == {TRAIN} else NO_SPLIT
    codes = np.full(len(table), default, np.int8)
    for code in (TRAIN, VAL, TEST):  # A row in several masks is held out.
        for name in (name for name in masks if code_by_name[name] == code):
            codes[masks[name]] = code
    return codes


def _look_up_cells(column: pl.Series, meanings: dict[str, int]) -> np.ndarray:
    """Return each cell's meaning as int8: ``NO_SPLIT`` if it is missing, else ``_INVALID``."""
    values, indices = factorize_text(column)
    lookup = dict.fromkeys([None, *MISSING_MARKERS], NO_SPLIT) | meanings
    codes = [lookup.get(key, _INVALID) for key in normalize_spelling(values)]
    return np.array(codes, dtype=np.int8)[indices]
