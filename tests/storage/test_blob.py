import datetime as dt
import gc
import weakref
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from gcnkit import InputError
from gcnkit.storage import blob, spool

TIMESTAMP = dt.datetime(2024, 3, 31, 12)
EVERY_TYPE = pl.DataFrame(
    [
        *(pl.Series(str(t), [1, None, 3], t) for t in (pl.Int8, pl.UInt64, pl.Int128, pl.Float32)),
        pl.Series("full", [0.5, np.nan, np.inf]),
        pl.Series("text", ["", None, "more than twelve bytes é"]),
        pl.Series("truth", [True, None, False]),
        pl.Series("day", [TIMESTAMP.date(), None, dt.date(1900, 1, 1)]),
        pl.Series("moment", [TIMESTAMP, None, TIMESTAMP]).dt.replace_time_zone("Europe/Oslo"),
        pl.Series("clock", [TIMESTAMP.time(), None, None]),
        pl.Series("span", [dt.timedelta(1), None, dt.timedelta(seconds=-1)]),
        pl.Series("price", [Decimal("1.50"), None, Decimal("2.25")]),
        pl.Series("kind", ["b", None, "a"], pl.Categorical),
        pl.Series("level", ["b", None, "a"], pl.Enum(["b", "a"])),
        pl.Series("vectors", [[1.0, 2.0]] * 3),
        pl.Series("arrays", np.arange(6, dtype=np.float32).reshape(3, 2)),
        pl.Series("null items", [[1.0, None], [1.0, 2.0], [3.0, 4.0]]),
        pl.Series("ragged", [[1], None, [1, 2]]),
        pl.Series("tags", [["a"], [], ["b", "c"]]),
        pl.Series("record", [{"a": 1}, None, {"a": 2}]),
        pl.Series("nothing", [None] * 3),
    ]
)


def write_and_map(frame, directory):
    with (directory / "blob").open("w+b") as file:
        writer = blob.BlobWriter(file)
        layout = writer.write_frame(frame)
        return writer.map_file().get_frame(layout, validate=True)


@pytest.mark.parametrize("rows", [slice(None), slice(1, 3), slice(0)])
def test_every_dtype_round_trips(tmp_path, rows):
    assert_frame_equal(
        write_and_map(EVERY_TYPE[rows], tmp_path), EVERY_TYPE[rows], check_exact=True
    )


@given(st.lists(st.none() | st.text(max_size=9) | st.text("ab", min_size=11, max_size=30)))
def test_text_round_trips_across_chunks_and_buffers(tmp_path_factory, cells):
    frame = pl.DataFrame({"text": cells}, {"text": pl.String})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blob, "_CHUNK_ROWS", 3)
        patch.setattr(blob, "_BUFFER_STRIDE", 40)
        actual = write_and_map(frame, tmp_path_factory.mktemp("text"))
    assert actual["text"].to_list() == cells
    assert actual["text"].eq_missing(frame["text"]).all()


def test_wrapped_buffers_are_shared_and_released():
    values = np.arange(4.0)
    series = blob.wrap_buffers(pl.Float64(), 4, [np.array([0b1101], np.uint8), values])[1:]
    values[3] = 7
    reference = weakref.ref(values)
    del values
    gc.collect()
    assert reference() is not None
    assert series.to_list() == [None, 2, 7]
    del series
    pl.Series([1]).sum()  # Polars releases Python's objects at its next call.
    gc.collect()
    assert reference() is None


def test_object_column_is_rejected(tmp_path):
    with pytest.raises(InputError, match="'thing' holds Python objects"):
        write_and_map(pl.DataFrame(pl.Series("thing", [object()], pl.Object)), tmp_path)


def test_spilled_arrays_are_read_only_and_leave_no_files(tmp_path):
    chunks = [np.arange(6).reshape(3, 2), np.empty((0, 2), int), np.ones((1, 2), int)]
    with spool.spill_to_disk(tmp_path):
        mapped = spool.concatenate_arrays(chunks)
    assert not mapped.flags.writeable
    assert not list(tmp_path.iterdir())
    assert (
        mapped.tolist()
        == spool.concatenate_arrays(chunks).tolist()
        == np.concatenate(chunks).tolist()
    )
