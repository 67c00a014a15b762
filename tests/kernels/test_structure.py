import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from gcnkit.kernels import structure

PAIRS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=30)
ORDERS = {"given": lambda pair: 0, "rows": lambda pair: pair, "columns": lambda pair: pair[::-1]}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("loop_mode", range(3))
@given(pairs=PAIRS)
def test_build_csr_matches_sorted_set(order, loop_mode, pairs):
    pairs = sorted(pairs, key=ORDERS[order])
    rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
    indptr, indices, pair_entries, loop_entries = structure.build_csr(
        rows, columns, (7, 7), loop_mode
    )
    entries = list(
        zip(structure.expand_row_indices(indptr).tolist(), indices.tolist(), strict=True)
    )
    added = {
        structure.NO_LOOPS: [],
        structure.MISSING_LOOPS: [(i, i) for i in range(7) if (i, i) not in pairs],
        structure.ALL_LOOPS: [(i, i) for i in range(7)],
    }[loop_mode]
    assert entries == sorted({*pairs, *added})
    assert [entries[index] for index in pair_entries] == pairs
    assert [entries[index] for index in loop_entries] == added


@given(st.lists(st.integers(0, 6)))
def test_sort_by_key_is_stable(keys):
    keys = np.array(keys, np.int32)
    items = np.arange(len(keys), dtype=np.int32) * 3
    starts, out, order = structure.sort_by_key(keys, items, 7)
    assert order.tolist() == np.argsort(keys, kind="stable").tolist()
    assert out.tolist() == items[order].tolist()
    assert starts.tolist() == np.searchsorted(np.sort(keys), range(8)).tolist()


def test_is_symmetric_matches_dense_comparison():
    cells = np.nonzero(1 - np.eye(3))
    for values in np.ndindex(*[3] * 6):
        dense = np.diag(np.float32([1, 0, 2]))
        dense[cells] = values
        matrix = sp.csr_array(dense)
        actual = structure.is_symmetric(matrix.indptr, matrix.indices, matrix.data)
        assert actual == np.array_equal(dense, dense.T), dense
