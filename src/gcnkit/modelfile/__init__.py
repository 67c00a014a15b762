"""The model file: container, schema, codec and migrations."""

from gcnkit.modelfile.codec import stored_as

__all__ = ["stored_as"]
