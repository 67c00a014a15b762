"""The output directory: locked before the work starts, and updated atomically."""

import json
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, get_args

import gcnkit
from gcnkit.cli.inputs import WORD2VEC_FILE
from gcnkit.cli.options import OutputOptions, RunOptions, TableFormat
from gcnkit.cli.process import InterruptedRunError
from gcnkit.cli.terminal import print_lines
from gcnkit.errors import GcnkitError, InputError
from gcnkit.storage.files import (
    create_staging_directory,
    lock_directory,
    recover_file_set,
    replace_file_set,
)
lazy from gcnkit.cli.tables import write_table

# It exists from the start of a training run until its end, so it also marks an unfinished run.
CHECKPOINT_DIRECTORY = "gcnkit-checkpoints"
_DEFAULT_PREFIX = "gcnkit-run-"


@dataclass(frozen=True)
class OutputDirectory:
    """A locked output directory.

    Attributes:
        files: Every file that the command may write, replace or delete.
        modes: The permissions of replaced files, by name. Their replacements inherit them.
    """

    path: Path
    options: OutputOptions
    files: tuple[Path, ...]
    modes: dict[str, int] = field(default_factory=dict)

    def write_results(self, contents: Mapping[str, Any]) -> None:
        """Replace all ``files`` by ``contents``, and list them.

        Args:
            contents: By file name: a table if the name has no suffix, a dict for JSON, or an
                object with a ``save`` method.
        """
        names, escaped_count = self._replace_files(contents)
        print_lines("", "Wrote:", *(f"  {self.path / name}" for name in names))
        if escaped_count:
            print_lines(
                f"Cells that a spreadsheet would run as a formula ({escaped_count:,}) start with "
                "an added apostrophe, so that they stay text. --format parquet keeps them exactly."
            )

    def add_file(self, name: str, content: Any) -> Path:
        """Write one of the ``files``, and leave the others unchanged."""
        replace(self, files=(self.path / name,))._replace_files({name: content})
        return self.path / name

    def list_existing_files(self) -> list[Path]:
        """Return the ``files`` that exist. Raises ``InputError`` if they cannot be replaced."""
        existing = [path for path in self.files if os.path.lexists(path)]
        for path in existing:
            if path.is_dir():
                raise InputError(f"{path} is a directory, not a result. Choose another --out.")
        if existing and not self.options.overwrite:
            raise InputError(
                f"{self.path} already holds {', '.join(path.name for path in existing)}. "
                "Choose another --out, or replace them with --overwrite."
            )
        return existing

    def _replace_files(self, contents: Mapping[str, Any]) -> tuple[list[str], int]:
        """Return the names of the written files, and the number of escaped cells."""
        escaped_count, staged, outcome = 0, [], "The directory is unchanged."
        try:
            with create_staging_directory(self.path) as staging:
                for name, content in contents.items():
                    staged.append(
                        staging / (name if "." in name else f"{name}.{self.options.format}")
                    )
                    escaped_count += _write_content(content, staged[-1])
                existing = self.list_existing_files()
                self.modes.update({p.name: p.stat().st_mode for p in existing if p.exists()})
                for path in staged:
                    if path.name in self.modes:
                        path.chmod(stat.S_IMODE(self.modes[path.name]))
                outcome = "The directory holds either all earlier results or all new ones."
                replace_file_set(self.path, staged, existing)
        except Exception as error:
            if (reason := _describe_write_error(error)) is None:
                raise
            raise GcnkitError(
                f"Cannot write the results to {self.path}: {reason}. {outcome}"
            ) from error
        return [path.name for path in staged], escaped_count


@contextmanager
def claim_output_directory(
    options: OutputOptions, names: Iterable[str], inputs: Sequence[Path]
) -> Iterator[OutputDirectory]:
    """Lock a directory that can take the results. If it is new and stays empty, it is removed.

    Args:
        names: The files to be written. A name without a suffix is a table, in any format.
        inputs: The files that the command reads, which no result may replace.
    """
    with ExitStack() as stack:
        try:
            path = _lock_output_path(options.out, stack)
            tempfile.TemporaryFile(dir=path).close()
            recover_file_set(path)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(
                f"Cannot write results to {options.out or 'the current directory'}: {reason}. "
                "Name a writable directory with --out."
            ) from error
        suffixes = [f".{suffix}" for suffix in get_args(TableFormat)]
        files = tuple(path / f"{n}{s}" for n in names for s in ([""] if "." in n else suffixes))
        for source in inputs:
            if any(_is_same_file(source, file) for file in files):
                raise InputError(
                    f"The results would replace the input {source}. Choose another --out."
                )
        directory = OutputDirectory(path, options, files)
        directory.list_existing_files()
        yield directory


@contextmanager
def claim_run_directory(
    options: RunOptions, names: Iterable[str], inputs: Sequence[Path]
) -> Iterator[OutputDirectory]:
    """Like ``claim_output_directory``, with checkpoints that are deleted when the run completes."""
    checkpoints = options.out and options.out.expanduser() / CHECKPOINT_DIRECTORY
    if options.resume:
        if checkpoints is None:
            raise InputError("--resume needs --out, the directory of the unfinished run.")
        if checkpoints.is_dir():
            options = replace(options, overwrite=True)
    elif checkpoints and _list_checkpoints(checkpoints) and not options.overwrite:
        raise InputError(
            f"{options.out} holds the checkpoints of an unfinished run. Continue it with --resume, "
            "restart it with --overwrite, or choose another --out."
        )
    with claim_output_directory(options, names, inputs) as directory:
        checkpoints = directory.path / CHECKPOINT_DIRECTORY
        existed = checkpoints.is_dir()
        if not options.resume:
            _delete_checkpoints(checkpoints)
        elif _list_checkpoints(checkpoints):
            print_lines("Resuming from the last checkpoint.")
        else:
            print_lines("There is no checkpoint yet, so training starts from the beginning.")
        checkpoints.mkdir(exist_ok=True)
        try:
            yield directory
        except BaseException as error:
            if not (existed or isinstance(error, InterruptedRunError)):
                with suppress(OSError):
                    checkpoints.rmdir()
            raise
        _delete_checkpoints(checkpoints)


def _write_content(content: Any, path: Path) -> int:
    """Write and flush one file, and return the number of escaped cells."""
    escaped_count = 0
    if path.suffix[1:] in get_args(TableFormat):
        escaped_count = write_table(content, path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    elif path.name == WORD2VEC_FILE:
        gcnkit.write_word2vec(content, path)
    else:
        content.save(path)
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    return escaped_count


def _describe_write_error(error: Exception) -> str | None:
    """Return the reason for a failed write, or None if ``error`` is of another kind."""
    cause = error.__cause__ or error
    # Polars and safetensors wrap Rust's I/O errors in their own exception types.
    if match := re.search(r"\(os error (\d+)\)", str(cause)):
        return os.strerror(int(match[1]))
    if isinstance(error, OSError | InputError):
        return str(getattr(cause, "strerror", None) or cause).rstrip(".")
    return None


def _is_same_file(source: Path, file: Path) -> bool:
    with suppress(OSError):
        return file.samefile(source.expanduser())
    return False


def _lock_output_path(out: Path | None, stack: ExitStack) -> Path:
    """Lock ``out``, or else a new ``gcnkit-run-N``, until ``stack`` closes."""
    if out is not None:
        stack.enter_context(lock_directory(out.expanduser()))
        return out.expanduser()
    matches = (re.fullmatch(rf"{_DEFAULT_PREFIX}(\d+)", path.name) for path in Path().iterdir())
    numbers = count(max((int(match[1]) for match in matches if match), default=0) + 1)
    while True:
        path = Path(f"{_DEFAULT_PREFIX}{next(numbers)}")
        with suppress(FileExistsError):
            stack.enter_context(lock_directory(path, exist_ok=False))
            return path


def _list_checkpoints(directory: Path) -> list[Path]:
    return list(directory.glob("*.safetensors"))


def _delete_checkpoints(directory: Path) -> None:
    for file in _list_checkpoints(directory):
        file.unlink()
    with suppress(OSError):
        directory.rmdir()
