"""The directory of a prepared graph: a blob, and the manifest that names and describes it.

The manifest is written last and replaced atomically. So whenever a process ends, the directory
holds the complete new graph, the complete earlier one, or none.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.storage.blob import Blob, BlobWriter
from gcnkit.storage.files import lock_directory, write_atomic_file

type Manifest = dict[str, Any]

FORMAT, VERSION = "gcnkit prepared graph", 2
MANIFEST = "gcnkit-graph.json"

_KEYS_ADDED_IN_VERSION_2: Manifest = {
    **dict.fromkeys(["separator", "id_spaces", "id_dtype"]),
    "unused_time_columns": [],
}
_BLOB_NAME = re.compile(r"gcnkit-graph-([0-9]+)\.bin")
_TEMPORARY_MANIFEST_NAME = re.compile(r"\.gcnkit-[0-9a-f]{32}\.json")
_REMEDY = "gcnkit prepare again, with `overwrite=True`."


def find_prepared_directory(source: Any) -> Path | None:
    """Return `source` as a path if it is the directory of a prepared graph, complete or not."""
    if isinstance(source, str | os.PathLike):
        directory = Path(source).expanduser()
        with suppress(OSError, ValueError):
            if (directory / MANIFEST).exists() or any(map(_is_own_file, directory.iterdir())):
                return directory
    return None


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest, with the keys of the current version."""
    with translate_read_errors(directory):
        if not (directory / MANIFEST).exists():
            raise InputError(f"The prepared graph {directory} is not finished. Run {_REMEDY}")
        manifest = json.loads((directory / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT or manifest["version"] < 1:
            raise ValueError(f"{MANIFEST} is of another format")
        if manifest["version"] > VERSION:
            raise InputError(
                f"The prepared graph {directory} has format version {manifest['version']}, and "
                f"this gcnkit reads up to {VERSION}. Upgrade gcnkit, or prepare the graph again."
            )
        return _KEYS_ADDED_IN_VERSION_2 | manifest if manifest["version"] == 1 else manifest


def map_blob(directory: Path, manifest: Manifest) -> Blob:
    name, expected_size = manifest["file"], manifest["bytes"]
    if not _BLOB_NAME.fullmatch(name) or not (directory / name).is_file():
        raise ValueError(f"{name} is missing")
    with (directory / name).open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) != expected_size:
            raise ValueError(f"{name} has {size:,} bytes instead of {expected_size:,}")
        return Blob(file)


@contextmanager
def translate_read_errors(directory: Path) -> Iterator[None]:
    """Raise any error in reading `directory` as `InputError`: a system error, or else damage."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{directory} cannot be read: {error.strerror}.") from error
        reason = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else str(error)
        reason = reason.partition("\n")[0].rstrip(".")
        raise InputError(
            f"The prepared graph {directory} is damaged: {reason}. Copy it anew, or run {_REMEDY}"
        ) from error


@contextmanager
def lock_for_writing(directory: Path, overwrite: bool) -> Iterator[None]:
    """Lock `directory` for `write_directory`. Afterwards, delete the blobs that are not in use."""
    try:
        with lock_directory(directory):
            if not (directory / MANIFEST).exists():
                if others := sorted(p.name for p in directory.iterdir() if not _is_own_file(p)):
                    raise InputError(
                        f"{directory} is no prepared graph, and holds {format_names(others)}. "
                        "Name a new or empty directory with `out`."
                    )
                _delete_stale_files(directory)
            elif not overwrite:
                raise InputError(
                    f"{directory} already holds a prepared graph. Choose another `out`, or "
                    "replace it with `overwrite=True`."
                )
            try:
                yield
            finally:
                _delete_stale_files(directory)
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror or error
        raise InputError(
            f"Cannot write to {directory}: {reason}. Give `out` a writable directory that has "
            "free space."
        ) from error


def write_directory(directory: Path, write_contents: Callable[[BlobWriter], Manifest]) -> None:
    """Write a new blob with `write_contents`, and then the manifest that commits it."""
    matches = (_BLOB_NAME.fullmatch(path.name) for path in directory.iterdir())
    name = f"gcnkit-graph-{max((int(match[1]) for match in matches if match), default=0) + 1}.bin"
    with (directory / name).open("xb") as file:
        writer = BlobWriter(file)
        contents = write_contents(writer)
        manifest = {"format": FORMAT, "version": VERSION, "file": name, "bytes": writer.size}
        file.flush()
        os.fsync(file.fileno())
    with write_atomic_file(directory / MANIFEST) as path:
        path.write_text(json.dumps(manifest | contents) + "\n", encoding="utf-8")


def _is_own_file(path: Path) -> bool:
    return bool(_BLOB_NAME.fullmatch(path.name) or _TEMPORARY_MANIFEST_NAME.fullmatch(path.name))


def _delete_stale_files(directory: Path) -> None:
    """Delete replaced and incomplete files, unless the manifest exists and cannot be read."""
    with suppress(OSError, InputError, KeyError):
        current = read_manifest(directory)["file"] if (directory / MANIFEST).exists() else None
        for path in list(filter(_is_own_file, directory.iterdir())):
            if path.name != current:
                path.unlink()
