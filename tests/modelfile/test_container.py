import pickle

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from gcnkit.errors import InputError
from gcnkit.modelfile import container

STATE = {"name": "café 猫", "layers": [{"weight": np.arange(6, dtype=np.float32).reshape(2, 3)}]}

arrays = npst.arrays(
    st.sampled_from(["f2", "f4", "f8", "i4", "i8", "u1", "?"]),
    npst.array_shapes(min_dims=0, min_side=0, max_side=3),
)
texts = st.lists(st.text()).map(lambda words: pl.Series(words, dtype=pl.String))
leaves = texts | st.none() | st.booleans() | st.integers() | st.floats() | st.text() | arrays
values = st.recursive(leaves, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=8)


def make_comparable(value):
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, pl.Series):
        return str(value.dtype), value.to_list()
    if isinstance(value, dict):
        return [(key, make_comparable(item)) for key, item in value.items()]
    return tuple(map(make_comparable, value)) if isinstance(value, list) else repr(value)


@pytest.fixture
def path(tmp_path):
    container.write_state(tmp_path / "model.safetensors", STATE)
    return tmp_path / "model.safetensors"


@given(state=st.dictionaries(st.text(), values, max_size=4))
def test_state_round_trips(tmp_path_factory, state):
    path = tmp_path_factory.getbasetemp() / "any.safetensors"
    container.write_state(path, state)
    assert make_comparable(container.read_state(path)) == make_comparable(state)


def test_views_scalars_and_tuples_round_trip(path):
    grid = np.arange(12.0).reshape(3, 4)
    views = [grid.T, grid[::2, ::-1], grid.astype(">f8")]
    container.write_state(path, {"views": views, "rest": (np.float32(0.5), np.int64(3), np.True_)})
    state = container.read_state(path)
    for restored, view in zip(state["views"], views, strict=True):
        np.testing.assert_array_equal(restored, view)
        assert restored.flags.writeable
    assert state["rest"] == [0.5, 3, True]


def test_write_is_deterministic(path):
    first = path.read_bytes()
    for _ in range(5):
        container.write_state(path, container.read_state(path))
        assert path.read_bytes() == first


def test_header_size_is_independent_of_vocabulary(path):
    words = [f"word{i}" for i in range(100_000)]
    container.write_state(path, {"words": words, "idf": np.ones(3)})
    assert int.from_bytes(path.read_bytes()[:8], "little") < 1000
    assert safetensors.numpy.load_file(path)["0"].tolist() == [1, 1, 1]
    assert container.read_state(path)["words"] == words


@pytest.mark.parametrize(
    "value", [{1: "a"}, np.array(["a"]), np.array([None]), {"a"}, pl.Series(["a", None])]
)
def test_write_rejects_unsupported_value_and_keeps_file(path, value):
    with pytest.raises(TypeError, match=r"at \['bad'\]"):
        container.write_state(path, {"bad": value})
    assert make_comparable(container.read_state(path)) == make_comparable(STATE)


@pytest.mark.parametrize("bit", [0x01, 0x10, 0x80])
def test_read_detects_flipped_bit(path, bit):
    content = path.read_bytes()
    for i, byte in enumerate(content):
        path.write_bytes(content[:i] + bytes([byte ^ bit]) + content[i + 1 :])
        with pytest.raises(InputError, match=r"damaged|not a gcnkit model|is newer"):
            container.read_state(path)


def test_read_detects_truncation(path):
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="incomplete"):
            container.read_state(path)


@pytest.mark.parametrize(
    "content",
    [b"source,target\n1,2\n", pickle.dumps(STATE), safetensors.numpy.save({"w": np.ones(2)})],
    ids=["csv", "pickle", "safetensors"],
)
def test_read_rejects_foreign_file(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a gcnkit model"):
        container.read_state(path)


def test_read_rejects_newer_format(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", 30)
        container.write_state(path, STATE)
    with pytest.raises(InputError, match=r"format 30.*Upgrade"):
        container.read_state(path)


def test_read_rejects_missing_file_and_directory(tmp_path):
    with pytest.raises(InputError, match=r"absent\.safetensors: No such file"):
        container.read_state(tmp_path / "absent.safetensors")
    with pytest.raises(InputError, match="is a directory"):
        container.read_state(tmp_path)
