"""Validation that resembles prediction, where the nodes to predict are far from all labels.

A random validation node has labelled neighbors. It rewards reading their labels, and memorizing
its community, neither of which helps in another period or component.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gcnkit.preprocessing.labels import LabelSet
from gcnkit.preprocessing.splits import TEST, TRAIN, VAL, Split
from gcnkit.transforms.node_matching import expand_mask

# The targets are remote if this fraction of them has no training label within so many hops, and
# the validation nodes have under half that fraction.
_MIN_REMOTE_FRACTION, _REMOTE_HOPS = 0.5, 2
# Fewer targets with edges do not change how the model is fitted. Fallbacks serve them.
_MIN_TARGET_COUNT, _MIN_TARGET_FRACTION = 20, 0.01
_SMOOTHING_STEPS, _FIELD_COUNT = 30, 4


class NodeSplit(NamedTuple):
    """The labels that are scored, and the rows that train and that select.

    Attributes:
        validation_rows: ``label_set.val``, unless the user's ``val`` rows are unlike the targets.
    """

    label_set: LabelSet
    train_rows: np.ndarray
    validation_rows: np.ndarray
    has_remote_targets: bool = False
    notes: tuple[str, ...] = ()


def split_like_targets(
    adjacency: sp.csr_array, label_set: LabelSet, val_size: float, seed: int
) -> NodeSplit:
    """Return the split of ``label_set``, or if the targets are remote, one by graph region.

    The parts that a column fixes are scored as given.
    """
    train, val, test = label_set.train, label_set.val, label_set.test
    if not _has_remote_targets(adjacency, label_set):
        return NodeSplit(label_set, train, val)
    codes = np.full(len(label_set.y), -1, np.int8)
    codes[train] = TRAIN
    if "test" in label_set.drawn_parts:
        codes[test] = TEST
    if "val" in label_set.drawn_parts:
        codes[val] = VAL
    else:
        codes[np.random.default_rng(seed).choice(train, int(val_size * len(train)), False)] = VAL
    _group_codes_by_region(codes, adjacency, label_set, seed)
    train, validation, drawn_test = (np.flatnonzero(codes == code) for code in (TRAIN, VAL, TEST))
    note = (
        "Most nodes to predict have no labelled node within two hops, so networks read no labels "
        f"and are selected on {len(validation):,} labelled nodes from whole regions of the graph."
    )
    if "val" in label_set.drawn_parts:
        test = drawn_test if "test" in label_set.drawn_parts else test
        label_set = label_set.with_split(Split(train, validation, test))
    elif len(validation) < 2:
        return NodeSplit(label_set, label_set.train, val, True)
    return NodeSplit(label_set, train, validation, True, (note,))


def _has_remote_targets(adjacency: sp.csr_array, label_set: LabelSet) -> bool:
    """The targets are the rows that a split column marks ``test``, or else the unlabelled ones."""
    is_target = label_set.split_names.eq_missing("test").to_numpy()
    if label_set.split_column is None or not is_target.any():
        is_target = np.ones(len(label_set.y), bool)
        is_target[np.concatenate([label_set.train, label_set.val, label_set.test])] = False
    is_target = is_target & (np.diff(adjacency.indptr) > 0)
    min_count = max(_MIN_TARGET_COUNT, _MIN_TARGET_FRACTION * len(is_target))
    if not len(label_set.val) or is_target.sum() < min_count:
        return False
    is_near = np.zeros(len(is_target), bool)
    is_near[label_set.train] = True
    for _ in range(_REMOTE_HOPS):
        is_near = expand_mask(adjacency, is_near, 1)
        if (fraction := np.mean(~is_near[is_target])) < _MIN_REMOTE_FRACTION:
            return False
    return bool(np.mean(~is_near[label_set.val]) < fraction / 2)


def _group_codes_by_region(
    codes: np.ndarray, adjacency: sp.csr_array, label_set: LabelSet, seed: int
) -> None:
    """Permute the non-negative split ``codes`` in place, so that neighbors share a part.

    The nodes are ordered by a random field that is smooth on the graph. Validation takes one end
    of the order and the test the other, within each class.
    """
    fields = np.random.default_rng(seed).standard_normal((len(codes), _FIELD_COUNT), np.float32)
    divisors = (adjacency @ np.ones(len(codes), np.float32))[:, None]
    for _ in range(_SMOOTHING_STEPS):
        fields += 3 * (adjacency @ fields) / np.where(divisors > 0, divisors, 1)
        # Unit rows keep small components, whose fields decay least, from filling both ends.
        fields /= np.linalg.norm(fields, axis=1, keepdims=True)
    rows = np.flatnonzero(codes >= 0)
    strata = label_set.y[rows] if label_set.codec.kind == "classes" else np.zeros(len(rows))
    ranks = np.select([codes[rows] == VAL, codes[rows] == TEST], [-1, 1])
    codes[rows[np.lexsort((fields[rows, 0], strata))]] = codes[rows[np.lexsort((ranks, strata))]]
