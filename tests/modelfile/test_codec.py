from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gcnkit
from gcnkit.modelfile import codec
from gcnkit.modelfile.codec import TAG_KEY, SchemaError, decode_value, encode_value, stored_as
from gcnkit.modelfile.container import read_state, read_versioned_state, write_state
from gcnkit.modelfile.schema import FORMAT_VERSION, RECORD_KEYS

RELEASED_MODELS = sorted((Path(__file__).parents[1] / "stored" / "models").glob("*.safetensors"))


@pytest.fixture
def record_class(monkeypatch):
    monkeypatch.setitem(RECORD_KEYS, "layer", ("weight", "columns", "metadata"))
    monkeypatch.setattr(codec, "_type_by_tag", {})
    monkeypatch.setattr(codec, "_type_by_class", {})

    @stored_as("layer", columns="column_names")
    @dataclass(frozen=True)
    class Layer:
        weight: object
        column_names: tuple
        metadata: dict

    return Layer


def iterate_records(value):
    if isinstance(value, dict) and TAG_KEY in value:
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_records(item)


def test_nested_records_round_trip_through_a_file(record_class, tmp_path):
    inner = record_class(None, (("a", 1),), {TAG_KEY: "layer", "range": [0, 1]})
    write_state(tmp_path / "model", encode_value(record_class((inner,), ("b",), {"x": inner})))
    state = read_state(tmp_path / "model")
    assert state.keys() == {TAG_KEY, "weight", "columns", "metadata"}
    assert decode_value(state) == record_class((inner,), ("b",), {"x": inner})


@pytest.mark.parametrize(
    ("changes", "message"),
    [({TAG_KEY: "os.system"}, "type 'os.system' is unknown"), ({"bias": 0}, "unknown key 'bias'")],
)
def test_decode_rejects_unknown_tag_or_key(record_class, changes, message):
    with pytest.raises(SchemaError, match=message):
        decode_value(encode_value(record_class(np.ones(2), (), {})) | changes)


def test_stored_as_rejects_renamed_attribute(record_class):
    with pytest.raises(TypeError, match="column_names"):
        stored_as("layer")(record_class)


def test_load_rejects_every_missing_key_of_every_record_type(tmp_path):
    path, checked_tags = tmp_path / "model.safetensors", set()
    for released_path in RELEASED_MODELS:
        gcnkit.load(released_path).save(path)
        version, state = read_versioned_state(path)
        assert version == FORMAT_VERSION
        for record in iterate_records(state):
            if record[TAG_KEY] in checked_tags:
                continue
            checked_tags.add(record[TAG_KEY])
            for key in sorted(record.keys() - {TAG_KEY, "estimator"}):
                value = record.pop(key)
                write_state(path, state)
                with pytest.raises(gcnkit.InputError, match=f"lacks the key '{key}'"):
                    gcnkit.load(path)
                record[key] = value
    assert {"saved_estimator", "task_model", "ensemble", "ensemble_member"} < checked_tags
