"""Atomic writes of files and of sets of files, and an exclusive lock on a directory."""

import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
lazy import fcntl

from gcnkit.errors import InputError

_STAGING_PREFIX = ".gcnkit-staging-"
# Entries of a staging directory: both sets, the link to the visible one, and a commit marker
# that lists the obsolete names.
_OLD, _NEW, _CURRENT, _COMMITTED = ".old", ".new", ".current", ".committed"


@contextmanager
def write_atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds.

    The result keeps the permissions of the file that it replaces. A symbolic link is followed.

    Raises:
        InputError: The file cannot be written.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    temporary = target.parent / f".gcnkit-{uuid.uuid4().hex}{target.suffix}"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a directory that exists, is writable and has free space."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden subdirectory for the files to pass to `replace_file_set`, and remove it."""
    staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=directory))
    try:
        yield staging
    finally:
        _finish_replacement(directory, staging)


def replace_file_set(directory: Path, staged: Sequence[Path], obsolete: Sequence[Path]) -> None:
    """Move the `staged` files into `directory` and delete `obsolete`, as one atomic change.

    Each name first becomes a symbolic link that resolves to its old file through one shared link.
    One rename switches the shared link to the new files, which then replace the links. If the
    process is killed, the names resolve to one complete set, and `recover_file_set` makes them
    regular files again. On a file system without links the files are renamed one by one, and
    `recover_file_set` completes the new set.

    Args:
        staged: At least one file, directly inside a directory from `create_staging_directory`.
        obsolete: Files of `directory` to delete, unless a staged file replaces them.
    """
    staging = staged[0].parent
    names = dict.fromkeys(path.name for path in (*staged, *obsolete))
    if len(names) == 1:
        staged[0].replace(directory / staged[0].name)
        return
    existing = [name for name in names if os.path.lexists(directory / name)]
    (staging / _OLD).mkdir()
    (staging / _NEW).mkdir()
    for path in staged:
        path.replace(staging / _NEW / path.name)
    try:
        (staging / _CURRENT).symlink_to(_OLD, target_is_directory=True)
        for name in existing:
            os.link(directory / name, staging / _OLD / name, follow_symlinks=False)
    except OSError, NotImplementedError:
        _replace_by_renaming(directory, staging, existing)
        return
    for name in names:
        _replace_with_link(directory / name, Path(staging.name, _CURRENT, name), staging)
    _replace_with_link(staging / _CURRENT, Path(_NEW), staging)
    _finish_replacement(directory, staging)


def recover_file_set(directory: Path) -> None:
    """Complete what a killed `replace_file_set` left in `directory`. The caller holds its lock."""
    for staging in list(directory.glob(f"{_STAGING_PREFIX}*")):
        if staging.is_dir() and not staging.is_symlink():
            _finish_replacement(directory, staging)


def _replace_with_link(path: Path, target: Path, staging: Path) -> None:
    link = staging / ".link"
    link.symlink_to(target)
    link.replace(path)


def _replace_by_renaming(directory: Path, staging: Path, existing: list[str]) -> None:
    shutil.rmtree(staging / _OLD)
    (staging / _OLD).mkdir()
    obsolete = [name for name in existing if not (staging / _NEW / name).exists()]
    moves = [(directory / name, staging / _OLD / name) for name in existing]
    moves += [(path, directory / path.name) for path in (staging / _NEW).iterdir()]
    (staging / _COMMITTED).write_text(json.dumps(obsolete), encoding="utf-8")
    with ExitStack() as rollback:
        rollback.callback((staging / _COMMITTED).unlink)
        for source, target in moves:
            rollback.callback(_undo_rename, source, target)
            source.replace(target)
        rollback.pop_all()


def _undo_rename(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.replace(source)


def _finish_replacement(directory: Path, staging: Path) -> None:
    """Replace the links into `staging` by the files that they resolve to, then delete `staging`."""
    if (staging / _COMMITTED).exists():
        with suppress(ValueError):  # The marker is incomplete only if nothing has moved yet.
            for name in json.loads((staging / _COMMITTED).read_bytes()):
                (directory / Path(name).name).unlink(missing_ok=True)
            for path in list((staging / _NEW).glob("*")):
                path.replace(directory / path.name)
    elif (staging / _CURRENT).is_symlink():
        for path in list(directory.iterdir()):
            if path.is_symlink() and path.readlink() == Path(staging.name, _CURRENT, path.name):
                if os.path.lexists(source := staging / _CURRENT / path.name):
                    source.replace(path)
                else:
                    path.unlink()
    shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def lock_directory(directory: Path, exist_ok: bool = True) -> Iterator[None]:
    """Create `directory` and hold an exclusive lock on it, where the system supports locks.

    Directories that were created here are removed afterwards if they are empty.

    Raises:
        InputError: Another process holds the lock.
        OSError: `directory` cannot be created.
    """
    created = [path for path in (directory, *directory.parents) if not os.path.lexists(path)]
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=exist_ok)
        except FileExistsError:
            raise
        except OSError:
            _remove_empty_directories(created)
            raise
        _acquire_lock(directory, stack)  # On failure the directory belongs to the lock's holder.
        stack.callback(_remove_empty_directories, created)
        yield


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()


def _acquire_lock(directory: Path, stack: ExitStack) -> None:
    if sys.platform == "win32":
        return
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"Another run is writing to {directory}. Choose another `out`.") from None
    except OSError:  # Some network file systems have no locks.
        pass
