"""Embeddings as a table, and in word2vec's text format."""

import os

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.storage.files import write_atomic_file


def build_vector_table(
    ids: pl.Series, vectors: np.ndarray, types: pl.Series | None = None
) -> pl.DataFrame:
    """Return the columns ``id, e0, e1, …``, with ``type`` after ``id`` if ``types`` is given."""
    keys = [ids.alias("id")] if types is None else [ids.alias("id"), types.alias("type")]
    names = [f"e{i}" for i in range(vectors.shape[1])]
    return pl.DataFrame([*keys, *pl.from_numpy(vectors, names, orient="row")])


def format_word2vec_ids(ids: pl.Series) -> pl.Series:
    """Return ``ids`` as text, with ``_`` for whitespace. Raises ``InputError`` on a collision."""
    words = ids.cast(pl.String).str.replace_all(r"\s", "_")
    if (is_duplicate := words.is_duplicated()).any():
        word = words.filter(is_duplicate)[0]
        first, second = ids.filter(words == word)[:2]
        raise InputError(
            f"The word2vec format allows no whitespace in ids, so {first!r} and {second!r} would "
            f"both be written {word!r}. Rename one, or leave out `word2vec`."
        )
    return words


def write_word2vec(vectors: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the result of ``transform`` as text that gensim and similar tools read.

    With a ``type`` column, each word is ``type:id``.
    """
    if "type" in vectors.columns:
        vectors = vectors.with_columns(id=pl.concat_str("type", "id", separator=":")).drop("type")
    table = vectors.with_columns(format_word2vec_ids(vectors["id"]))
    with write_atomic_file(path) as temporary, temporary.open("wb") as file:
        file.write(f"{table.height} {table.width - 1}\n".encode())
        file.flush()
        table.write_csv(file, include_header=False, separator=" ", quote_style="never")
