"""Split columns and splitters."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcnkit import InputError
from gcnkit.graph import Table
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.splits import (
    TEST,
    TRAIN,
    VAL,
    GroupSplitter,
    KFoldSplitter,
    StratifiedSplitter,
    decode_split_codes,
    draw_stratified_split,
    read_split_codes,
    validate_split_sizes,
)

FRACTIONS = st.sampled_from([0, 0.05, 0.1, 0.3, 0.45])


def read_split_names(**columns):
    frame = pl.DataFrame(columns)
    table = Table(pl.Series("id", range(len(frame))).cast(pl.String), frame)
    return decode_split_codes(read_split_codes(table, frame.columns[0])).to_list()


def count_codes(codes):
    return np.bincount(codes, minlength=3).tolist()


def build_examples(count):
    return Examples(np.arange(count), np.arange(count) % 2)


def test_split_names_ignore_case():
    names = read_split_names(part=["Train", " VALID ", "validation", "val", "TEST", "", None, "NA"])
    assert names == ["train", "val", "val", "val", "test", None, None, None]


def test_unknown_split_name_is_refused_with_its_row():
    with pytest.raises(InputError, match=r"node '1'.*'part' holds 'trian'"):
        read_split_names(part=["train", "trian"])


def test_single_mask_implies_the_other_part():
    assert read_split_names(test_mask=[0, 1]) == ["train", "test"]
    assert read_split_names(train_mask=[1, 0]) == ["train", "test"]
    assert read_split_names(train_mask=[1, 1, 0], test_mask=[0, 1, 0]) == ["train", "test", None]


@pytest.mark.parametrize(("val", "test"), [(-0.1, 0.1), (0.1, 20), (0.5, 0.5), (np.nan, 0.1)])
def test_invalid_sizes_are_refused(val, test):
    with pytest.raises(InputError, match="_size"):
        validate_split_sizes(val, test)


def test_split_is_stratified_by_class():
    y = np.repeat([0, 1, 2], [700, 200, 100])
    codes = draw_stratified_split(y, 0.1, 0.2, seed=0)
    assert np.bincount(y[codes == VAL]).tolist() == [70, 20, 10]
    assert np.bincount(y[codes == TEST]).tolist() == [140, 40, 20]


def test_seed_determines_split():
    first, same, other = (draw_stratified_split(np.arange(100) % 3, 0.1, 0.1, s) for s in (4, 4, 5))
    assert (first == same).all()
    assert (first != other).any()


def test_rare_class_is_in_every_part_and_singleton_trains():
    y = np.repeat([0, 1, 2], [996, 3, 1])
    codes = draw_stratified_split(y, 0.1, 0.1, seed=0)
    assert count_codes(codes[y == 1]) == [1, 1, 1]
    assert count_codes(codes[y == 2]) == [1, 0, 0]
    assert count_codes(codes) == [800, 100, 100]


@pytest.mark.parametrize("y", [np.arange(50), np.arange(12) % 2, np.linspace(0, 1, 8)])
def test_too_few_labels_all_train(y):
    assert count_codes(draw_stratified_split(y, 0.1, 0.1, seed=0)) == [len(y), 0, 0]


def test_numbers_are_stratified_by_decile():
    y = np.random.default_rng(0).lognormal(0, 1, 200)
    deciles = y.argsort().argsort() // 20
    codes = draw_stratified_split(y, 0.1, 0.1, seed=0)
    assert np.bincount(deciles[codes == TEST]).tolist() == [2] * 10


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=12), FRACTIONS, FRACTIONS, st.integers(0, 99)
)
def test_every_class_keeps_a_training_example(class_sizes, val_size, test_size, seed):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    codes = draw_stratified_split(y, val_size, test_size, seed)
    assert set(y[codes == TRAIN]) == set(y)
    if (codes != TRAIN).any():
        for code, size in ((VAL, val_size), (TEST, test_size)):
            assert (codes == code).any() == (size > 0)
            assert abs((codes == code).sum() - size * len(y)) <= len(class_sizes)


def test_label_without_own_stratum_keeps_a_training_example():
    y = np.zeros((24, 10), dtype=np.int8)
    y[:, 0] = 1
    y[np.arange(24), 1 + np.arange(24) // 3] = 1
    y[[0, 3, 6, 9], 9] = 1
    for seed in range(40):
        codes = draw_stratified_split(y, 0.3, 0.3, seed)
        assert y[codes == TRAIN].any(axis=0).all()
        assert (codes == TEST).any()


def test_oversized_duplicate_group_trains():
    splitter = StratifiedSplitter(0.1, 0.1, groups=np.minimum(np.arange(100), 40))
    for seed in range(20):
        (split,) = splitter.split_examples(build_examples(100), seed)
        assert set(range(40, 100)) <= set(split.train)


def test_group_splitter_holds_out_the_smallest_groups():
    groups = np.repeat(np.arange(22), [50, 30, *[1] * 20])
    (split,) = GroupSplitter(0.1, 0.1, groups).split_examples(build_examples(100), 0)
    assert split.train.tolist() == list(range(80))
    assert len(split.val) == len(split.test) == 10


def test_k_fold_tests_each_example_once():
    splits = KFoldSplitter(4, StratifiedSplitter(0.1, 0)).split_examples(build_examples(80), 0)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(80))
    for split in splits:
        assert sorted(np.concatenate(split)) == list(range(80))
        assert np.bincount(split.test % 2).tolist() == [10, 10]
