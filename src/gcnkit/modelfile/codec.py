"""Conversion between stored dataclasses and the tree of values that a model file holds.

A record is a dict with its tag under ``$type`` and exactly the keys that the schema lists for
that tag. Only classes registered with `stored_as` are ever instantiated.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from gcnkit.modelfile.schema import RECORD_KEYS

TAG_KEY = "$type"
# Wraps a plain dict that has TAG_KEY among its keys, as one keyed by users' column names may.
_ESCAPED_DICT = "dict"
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


class SchemaError(ValueError):
    """A record has an unknown tag, or keys other than those of the schema."""


class _RecordType(NamedTuple):
    tag: str
    record_class: type
    attribute_by_key: dict[str, str]


_type_by_tag: dict[str, _RecordType] = {}
_type_by_class: dict[type, _RecordType] = {}


def stored_as[Record](tag: str, **attribute_by_key: str) -> Callable[[type[Record]], type[Record]]:
    """Register a dataclass as the record ``tag`` of the schema.

    Args:
        attribute_by_key: The attribute of each stored key whose name differs from it.

    Raises:
        TypeError: The constructor's fields do not correspond to the schema's keys, so that
            renaming an attribute cannot change the file format.
    """

    def register_class(record_class: type[Record]) -> type[Record]:
        attributes = {key: attribute_by_key.get(key, key) for key in RECORD_KEYS[tag]}
        field_names = {field.name for field in fields(record_class) if field.init}  # type: ignore[arg-type]
        if mismatched := field_names ^ set(attributes.values()):
            raise TypeError(
                f"{record_class.__name__} and the schema of {tag!r} differ in {sorted(mismatched)}."
            )
        record_type = _RecordType(tag, record_class, attributes)
        _type_by_tag[tag] = _type_by_class[record_class] = record_type
        return record_class

    return register_class


def build_record(tag: str, /, **values: Any) -> dict[str, Any]:
    """Return the encoded record ``tag`` with ``values``, which are already encoded."""
    return {TAG_KEY: tag, **values}


def encode_value(value: Any) -> Any:
    """Return ``value`` with each registered dataclass replaced by its record."""
    if (record_type := _type_by_class.get(type(value))) is not None:
        attributes = record_type.attribute_by_key.items()
        values = {key: encode_value(getattr(value, attribute)) for key, attribute in attributes}
        return build_record(record_type.tag, **values)
    if isinstance(value, dict):
        items = {key: encode_value(item) for key, item in value.items()}
        return build_record(_ESCAPED_DICT, items=list(items.items())) if TAG_KEY in items else items
    if isinstance(value, list | tuple) and not _SCALAR_TYPES.issuperset(map(type, value)):
        return list(map(encode_value, value))
    if is_dataclass(value):
        raise TypeError(f"{type(value).__name__} is not registered with stored_as.")
    return value


def decode_value(value: Any, sequence_type: type = list) -> Any:
    """Invert `encode_value`.

    A sequence becomes a tuple in a record's field and a list inside a plain dict.

    Raises:
        SchemaError: A record's tag is unknown, or one of its keys is missing or unknown.
    """
    if isinstance(value, list | tuple):
        if _SCALAR_TYPES.issuperset(map(type, value)):
            return sequence_type(value)
        return sequence_type(decode_value(item, sequence_type) for item in value)
    if not isinstance(value, dict):
        return value
    if TAG_KEY not in value:
        return {key: decode_value(item) for key, item in value.items()}
    tag = value[TAG_KEY]
    if tag == _ESCAPED_DICT:
        return {key: decode_value(item) for key, item in value["items"]}
    if (record_type := _type_by_tag.get(tag)) is None:
        raise SchemaError(f"the record type {tag!r} is unknown")
    attributes = record_type.attribute_by_key
    for key in sorted(attributes.keys() ^ (value.keys() - {TAG_KEY})):
        problem = "lacks the key" if key in attributes else "has the unknown key"
        raise SchemaError(f"the record {tag!r} {problem} {key!r}")
    return record_type.record_class(
        **{attribute: decode_value(value[key], tuple) for key, attribute in attributes.items()}
    )
