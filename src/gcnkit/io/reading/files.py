"""Local files, plain, compressed or in a zip archive, as bytes and as text."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_names, format_size
from gcnkit.storage import limits, spool
from gcnkit.storage.fork_safety import check_fork_safety

# A compressed file may expand to this many times its size, or to the minimum if that is larger.
MAX_COMPRESSION_RATIO = 300
_MIN_EXPANDED_SIZE_LIMIT = 100_000_000

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_NON_DATA_MEMBER = re.compile(r"(^|/)(\.|__MACOSX|readme|licen[cs]e|citation)|/$", re.IGNORECASE)
_ROLE_PATTERNS = {
    "features": r"feat|\.np[yz]$",
    "edges": r"edge|link|cites|relation",
    "nodes": r"node|vertex|vertices|content|label|target",
}
_MEMORY_PER_BYTE = 5
_READ_SIZE = 16 * 2**20
_CHARACTERS_PER_ITEM = 4


@dataclass(frozen=True)
class InputFile:
    """A file, or one member of a zip archive. It is opened only by the read methods."""

    path: Path
    member: str | None = None

    @property
    def name(self) -> str:
        return f"{self.path.name}/{self.member}" if self.member else self.path.name

    @property
    def suffix(self) -> str:
        """The extension of the format: ``.csv`` for ``EDGES.CSV.gz``."""
        name = PurePath(self.name.lower())
        return PurePath(name.stem).suffix if name.suffix in _DECOMPRESSORS else name.suffix

    @property
    def is_plain(self) -> bool:
        """Whether this is a readable, uncompressed file that a library can open by its path."""
        return not self._is_compressed and os.access(self.path, os.R_OK) and self.path.is_file()

    @property
    def _is_compressed(self) -> bool:
        return bool(self.member) or self.path.suffix.lower() in _DECOMPRESSORS

    def read_prefix(self, size: int) -> bytes:
        """Return the first ``size`` decompressed bytes; none for a pipe, which can be read once."""
        if not os.path.isfile(self.path):  # noqa: PTH113 (Path.is_file can raise before 3.14.)
            return b""
        with self._open_stream() as stream:
            return stream.read(size)

    def read_bytes(self) -> bytes:
        with self._open_stream() as stream:
            stored_size = self.path.stat().st_size
            if not self._is_compressed:
                check_input_size(stored_size, self.name)
                return stream.read()
            content = io.BytesIO()
            while content.write(stream.read(_READ_SIZE)):
                _check_expansion(stored_size, content.tell(), self.name)
                check_input_size(content.tell(), self.name)
            return content.getvalue()

    def read_utf8(self, encoding: str) -> bytes:
        """Return the text as UTF-8, without a byte-order mark and with ``\\n`` line ends."""
        data = self.read_bytes()
        with self._translate_decode_errors(encoding, lambda e: data.count(b"\n", 0, e.start)):
            if not (codecs.lookup(encoding).name == "utf-8" and data.isascii()):
                data = data.decode(encoding).removeprefix("\ufeff").encode()
        self._check_text_start(data, encoding)
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data

    def iterate_text_chunks(self, encoding: str) -> Iterator[bytes]:
        """Yield the result of `read_utf8`, in chunks of whole lines while spilling to disk."""
        if not spool.is_spilling():
            yield self.read_utf8(encoding)
            return

        def count_preceding_lines(error: UnicodeDecodeError) -> int:
            remaining, line_count = stream.tell() - len(error.object) + error.start, 0
            stream.seek(0)
            while remaining > 0 and (data := stream.read(min(remaining, _READ_SIZE))):
                remaining, line_count = remaining - len(data), line_count + data.count(b"\n")
            return line_count

        with (
            self._open_stream() as stream,
            self._translate_decode_errors(encoding, count_preceding_lines),
        ):
            text, is_first = io.TextIOWrapper(stream, encoding), True
            while chunk := text.read(_CHARACTERS_PER_ITEM * spool.get_chunk_size()):
                rest = text.readline(limits.MAX_LINE_BYTES + 1)
                limits.check_count(len(rest), limits.MAX_LINE_BYTES, "bytes in one line", self.name)
                data = (chunk + rest).encode()
                if is_first:
                    data, is_first = data.removeprefix(codecs.BOM_UTF8), False
                    self._check_text_start(data, encoding)
                yield data

    @contextmanager
    def _open_stream(self) -> Iterator[IO[bytes]]:
        with _translate_os_errors(self.path), ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self.member))
            if decompress := _DECOMPRESSORS.get(PurePath(self.name).suffix.lower()):
                stream = stack.enter_context(decompress(stream))
            yield stream

    @contextmanager
    def _translate_decode_errors(
        self, encoding: str, count_preceding_lines: Callable[[UnicodeDecodeError], int]
    ) -> Iterator[None]:
        try:
            yield
        except LookupError:
            raise InputError(
                f"`encoding={encoding!r}` is unknown. Common ones are utf-8, cp1252 and utf-16."
            ) from None
        except UnicodeError as error:
            line = 1 + (count_preceding_lines(error) if type(error) is UnicodeDecodeError else 0)
            raise InputError(
                f"{self.name}, line {line}: this is not {encoding} text. Name its encoding with "
                "`encoding`, such as cp1252, utf-16 or, for one table, edges:cp1252; or save it "
                "as UTF-8."
            ) from None

    def _check_text_start(self, data: bytes, encoding: str) -> None:
        if b"\0" in data[:2]:
            raise InputError(f"{self.name} is not {encoding} text. Name its own with `encoding`.")


def check_input_size(size: int, name: str) -> None:
    """Raise `InputError` if ``size`` bytes of input will not fit in memory once parsed."""
    remedy = "gcnkit prepare reads larger CSV, Parquet and .npy files in chunks."
    limits.check_memory(size * _MEMORY_PER_BYTE, f"Reading {name}", remedy)


def check_container_size(data: bytes, name: str) -> None:
    """`check_input_size` for the formats that are zip archives: ``.npz`` and workbooks."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_input_size(size // 2, name)


def locate_file(source: Any, role: str) -> Any:
    """Return the file of a path, or its archive member for ``role``. Other objects pass through."""
    check_fork_safety()
    if not isinstance(source, str | os.PathLike):
        return source
    path = Path(source).expanduser()
    if path.suffix.lower() != ".zip":
        return InputFile(path)
    members = list_members(path)
    member = members[0] if len(members) == 1 else select_by_role(members, role)
    if member is None:
        raise InputError(
            f"{path.name} holds {format_names(members) or 'no files'}, and the names do not show "
            f"which has the {role}. Extract the archive and pass the files themselves."
        )
    return InputFile(path, member)


def find_sibling_member(file: Any, role: str) -> InputFile | None:
    """Return the other member of the archive of ``file`` that has ``role``, if there is one."""
    if not isinstance(file, InputFile) or file.member is None:
        return None
    member = select_by_role([name for name in list_members(file.path) if name != file.member], role)
    return None if member is None else InputFile(file.path, member)


def select_by_role(names: Sequence[str], role: str) -> str | None:
    """Return the one member or sheet whose name suggests ``role``: edges, nodes or features.

    Among several, the one wins that has nothing else in its name: Vertices over Group Vertices.
    """
    base_names = {name: name.rsplit("/", 1)[-1].lower() for name in names}
    matches = [
        name
        for name, base_name in base_names.items()
        if next((r for r, p in _ROLE_PATTERNS.items() if re.search(p, base_name)), None) == role
    ]
    if len(matches) > 1:
        exact = re.compile(r"(edge|link|node|vertex|vertice|feature)s?(\..*)?")
        matches = [name for name in matches if exact.fullmatch(base_names[name])]
    return matches[0] if len(matches) == 1 else None


def list_members(path: Path) -> list[str]:
    """Return the names of the data files in a zip archive."""
    with _translate_os_errors(path), zipfile.ZipFile(path) as archive:
        return [name for name in archive.namelist() if not _NON_DATA_MEMBER.search(name)]


@contextmanager
def translate_parser_errors(name: str, format_name: str) -> Iterator[None]:
    """Convert a parser's exception to `InputError`. Parsers raise exceptions of every class."""
    try:
        yield
    except InputError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        if isinstance(error, KeyError):
            reason = f"{reason} is missing"
        raise InputError(f"{name} cannot be read as {format_name}: {reason}.") from error


def _check_expansion(stored_size: int, expanded_size: int, name: str) -> None:
    limit = max(stored_size * MAX_COMPRESSION_RATIO, _MIN_EXPANDED_SIZE_LIMIT)
    if stored_size and expanded_size > limit:
        raise InputError(
            f"{name} expands to over {format_size(limit)}; the limit is {MAX_COMPRESSION_RATIO} "
            "times its compressed size. If that is expected, decompress it first."
        )


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a directory. Pass a file in it.") from None
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}.") from error
