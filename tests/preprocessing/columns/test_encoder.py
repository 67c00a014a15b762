import subprocess
import sys
import zipfile
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from gcnkit import InputError, read_graph
from gcnkit.modelfile.codec import decode_value, encode_value
from gcnkit.modelfile.container import read_state, write_state
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.preprocessing.labels import read_label_set

COLUMNS = {
    "age": [20 + i % 17 if i % 7 else None for i in range(40)],
    "member": [i % 3 == 0 for i in range(40)],
    "^city.*$": ["Oslo", "Lima", "Pune", None] * 10,
    "*": [date(2020, 1, 1) + timedelta(days=11 * i) for i in range(40)],
    "bio": [f"likes topic{i % 5} and item{i}" for i in range(40)],
}
MATRIX = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def test_saved_encoder_gives_same_features(make_table, tmp_path):
    table = make_table(MATRIX, **COLUMNS)
    encoder = FeatureEncoder.fit(table)
    assert list(encoder.describe_columns().values()) == [
        "number",
        "boolean",
        "category",
        "date",
        "text",
    ]
    write_state(tmp_path / "encoder", encode_value(encoder))
    loaded = decode_value(read_state(tmp_path / "encoder"))
    assert (loaded.feature_names, loaded.notes) == (encoder.feature_names, encoder.notes)
    assert loaded.describe_columns() == encoder.describe_columns()
    np.testing.assert_array_equal(loaded.transform(table), encoder.transform(table))


def test_text_and_typed_tables_agree(make_table):
    text = {name: pl.Series(cells).cast(pl.String) for name, cells in COLUMNS.items()}
    tables = make_table(**COLUMNS), make_table(**text)
    results = [FeatureEncoder.fit(one).transform(other) for one in tables for other in tables]
    assert all(np.array_equal(result, results[0]) for result in results)


def test_row_encoding_is_independent_of_other_rows(make_table):
    encoder = FeatureEncoder.fit(make_table(MATRIX, **COLUMNS))
    expected = encoder.transform(make_table(MATRIX, **COLUMNS))
    for row in (0, 3, 8):
        single_row = {name.upper(): [cells[row]] for name, cells in reversed(COLUMNS.items())}
        features = encoder.transform(make_table(MATRIX[[row]], extra=["x"], **single_row))
        np.testing.assert_array_equal(features[0], expected[row])


def test_missing_column_is_rejected(make_table):
    with pytest.raises(InputError, match="lacks: 'b'"):
        FeatureEncoder.fit(make_table(a=[1, 2], b=[3, 4])).transform(make_table(a=[1]))


def test_reserved_columns_are_excluded(make_table):
    table = make_table(y=["a", "b"], part=["train", "train"], x=[1, 2], fold=["test", "train"])
    supervision = read_label_set(table, "y", "part")
    encoder = FeatureEncoder.fit(table, supervision=supervision, exclude=["X"])
    assert (encoder.width, encoder.transform(table)) == (0, None)
    assert encoder.describe_columns()["y"] == "left out: the label"
    with pytest.raises(InputError, match="`keep` cannot use the column 'y'"):
        FeatureEncoder.fit(table, supervision=supervision, keep=["y"])
    with pytest.raises(InputError, match=r"`ignore`.*no column 'z'"):
        FeatureEncoder.fit(table, exclude=["z"])


def test_keep_includes_identifier(make_table):
    table = make_table(rank=list(range(30)))
    assert FeatureEncoder.fit(table, keep=["rank"]).describe_columns() == {"rank": "number"}


def test_vectors_and_durations_are_numbers(make_table):
    table = make_table(v=[[1.0, 6.0], [3.0, 2.0]], t=[timedelta(1), timedelta(2)])
    encoder = FeatureEncoder.fit(table)
    assert encoder.feature_names == ("t", "v[0]", "v[1]")
    assert encoder.transform(table).tolist() == [[-1, -1, 1], [1, 1, -1]]


def test_wide_binary_table_is_sparse(make_table):
    values = np.random.default_rng(0).random((100, 300)) < 0.1
    table = make_table(
        **{f"w{i}": column.astype(int).astype(str) for i, column in enumerate(values.T)}
    )
    encoder = FeatureEncoder.fit(table)
    features = encoder.transform(table)
    assert isinstance(features, sp.csr_array)
    assert (features.dtype, features.indices.dtype, features.indptr.dtype) == ("f4", "i4", "i4")
    np.testing.assert_array_equal(features.toarray(), values)
    assert encoder.notes == ("Read as booleans: 300 columns ('w0', 'w1', 'w2', ..., 'w299').",)


def test_encoder_imports_no_heavy_library():
    script = (
        "import sys, numpy, gcnkit\n"
        "from gcnkit.preprocessing.columns import FeatureEncoder\n"
        "table = gcnkit.Graph.from_scipy(numpy.eye(2), nodes={'x': ['a b', 'b c']}).node_table\n"
        "print(FeatureEncoder.fit(table).transform(table).shape)\n"
        "print(sorted({'sklearn', 'torch', 'pandas', 'scipy.stats'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["(2, 1)", "[]"], result.stderr


def test_air_routes_column_types(real_data):
    directory = real_data / "formats"
    table = read_graph(
        directory / "air-routes-latest-edges.csv", nodes=directory / "air-routes-latest-nodes.csv"
    ).node_table
    encoder = FeatureEncoder.fit(table, supervision=read_label_set(table, "~label"))
    column_types = {
        name.split(":")[0]: verdict for name, verdict in encoder.describe_columns().items()
    }
    assert column_types["type"] == "left out: restates the label"
    assert column_types["icao"] == "left out: an identifier"
    column_types = FeatureEncoder.fit(table).describe_columns()
    assert [column_types[name] for name in ("elev:int", "country:string", "desc:string")] == [
        "number",
        "category",
        "text",
    ]
    assert np.isfinite(FeatureEncoder.fit(table).transform(table).data).all()


def test_cora_content_columns_are_unchanged(real_data, make_table):
    with zipfile.ZipFile(real_data / "formats" / "cora.zip") as archive:
        content = archive.read(next(n for n in archive.namelist() if n.endswith("cora.content")))
    frame = pl.read_csv(content, separator="\t", has_header=False, infer_schema=False)[:, 1:]
    table = make_table(**frame.to_dict())
    encoder = FeatureEncoder.fit(table, supervision=read_label_set(table, frame.columns[-1]))
    words = frame[:, :-1].cast(pl.Int8).to_numpy()
    np.testing.assert_array_equal(encoder.transform(table).toarray(), words[:, words.any(axis=0)])


@pytest.mark.parametrize(
    "template",
    ["{}, {}, {}", "[{}, {}, {}]", "[ {}  {}\n {}]", "({},{},{})", "{};{};{}", "{}|{}|{}"],
)
def test_text_vectors_match_typed_vectors(encode_column, template):
    vectors = [[0.5, -1.25, 3.0], [1e-07, 2.5, 1.0], None, [4.0, 0.125, 2.0]]
    cells = [vector and template.format(*vector) for vector in vectors]
    expected = encode_column(vectors)[1]
    for arguments in ([cells], [cells, vectors], [vectors, cells]):
        np.testing.assert_array_equal(encode_column(*arguments)[1], expected)


@pytest.mark.parametrize(
    ("cells", "name", "column_type"),
    [
        (["[0, 1, 0]", "[1, 0, 0]"], "x[0]", "boolean"),
        ([[0, 1, 0], [1, 0, 0]], "x[0]", "boolean"),
        (["48.85,2.35", "51.5,-0.12"], "x[1]", "number"),
        (["1,234.5", "2,000.25"], "x", "number"),
        (["1|2|3", "2|3|5"], "x", "text"),
        (["1. 2. 2024", "3. 4. 2023"], "x", "date"),
    ],
)
def test_vector_detection(make_table, cells, name, column_type):
    assert FeatureEncoder.fit(make_table(x=cells * 3)).column_types[name] == column_type


@pytest.mark.parametrize(
    ("cell", "message"), [("0.5, high", "not a list of numbers"), ("[0.5]", r"lacks: 'x\[1\]'")]
)
def test_invalid_vector_is_rejected_at_transform(encode_column, cell, message):
    with pytest.raises(InputError, match=message):
        encode_column(["0.5, 1.5", "2.5, 0.5"], [cell])


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.5", "3.5", "4.5", "#REF!"],
        ["1,5", "2,5"],
        ["25/01/2020", "03/02/2021"],
        ["0.5, 1.5", "2.5, 0.5"],
        [[0.5, 1.5], [2.5, 0.5]],
        ["Co", "CO", "Co"],
    ],
)
def test_column_name_is_not_read_as_regex(make_table, encode_column, cells):
    table = make_table(**{"^x.*$": cells})
    features = FeatureEncoder.fit(table).transform(table, slice(None))
    np.testing.assert_array_equal(features, encode_column(cells)[1])
