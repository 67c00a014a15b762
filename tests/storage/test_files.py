import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from gcnkit.errors import InputError
from gcnkit.storage.files import (
    create_staging_directory,
    recover_file_set,
    replace_file_set,
    write_atomic_file,
)


def test_atomic_write_keeps_old_content_until_commit(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with write_atomic_file(path) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
        assert temporary.suffix == ".csv"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_interrupted_write_leaves_only_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def interrupt_write():
        with write_atomic_file(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt_write()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_write_keeps_permissions(tmp_path):
    path, plain = tmp_path / "out", tmp_path / "plain"
    plain.write_text("")
    with write_atomic_file(path) as temporary:
        temporary.write_text("a")
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    with write_atomic_file(path) as temporary:
        temporary.write_text("b")
    assert path.stat().st_mode & 0o777 == 0o600


def test_atomic_write_follows_symlink(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to(real)
    with write_atomic_file(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert real.read_text() == "new"


@pytest.mark.parametrize(("name", "cause"), [("absent/out", "No such file"), ("", "not a regular")])
def test_unwritable_path_is_rejected_before_block(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause), write_atomic_file(tmp_path / name):
        pytest.fail("the block ran")


OLD_FILES = {"model": "old", "metrics": "old", "report": "old", "notes": "user"}
NEW_FILES = {"model": "new", "metrics": "new", "links": "new", "notes": "user"}


def read_visible_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


def write_old_files(directory):
    directory.mkdir()
    for name, text in OLD_FILES.items():
        (directory / name).write_text(text)
    return directory


def replace_old_files(directory):
    with create_staging_directory(directory) as staging:
        staged = [staging / name for name in NEW_FILES if name != "notes"]
        for path in staged:
            path.write_text("new")
        replace_file_set(directory, staged, [directory / n for n in OLD_FILES if n != "notes"])


def assert_complete_set(directory, *file_sets):
    assert read_visible_files(directory) in file_sets
    assert all(path.is_file() and not path.is_symlink() for path in directory.iterdir())


@pytest.fixture(params=[True, False], ids=["links", "no links"])
def has_links(request, monkeypatch):
    def raise_unsupported(*args, **keywords):
        raise PermissionError

    if not request.param:
        monkeypatch.setattr(os, "link", raise_unsupported)
    return request.param


def test_file_set_is_complete_after_kill_at_any_rename(tmp_path, monkeypatch, has_links):
    directory, rename, snapshots = write_old_files(tmp_path / "out"), Path.replace, []

    def rename_after_snapshot(source, target):
        snapshot = tmp_path / str(len(snapshots))
        snapshots.append(shutil.copytree(directory, snapshot, symlinks=True))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_after_snapshot)
        replace_old_files(directory)
    assert_complete_set(directory, NEW_FILES)
    for snapshot in snapshots:
        assert not has_links or read_visible_files(snapshot) in (OLD_FILES, NEW_FILES)
        recover_file_set(snapshot)
        assert_complete_set(snapshot, OLD_FILES, NEW_FILES)


def test_file_set_is_complete_after_error_at_any_rename(tmp_path, monkeypatch, has_links):
    rename = Path.replace
    for failing_call in range(9):
        directory, calls = write_old_files(tmp_path / str(failing_call)), count()

        def rename_or_fail(source, target, calls=calls, failing_call=failing_call):
            if next(calls) == failing_call:
                raise KeyboardInterrupt
            return rename(source, target)

        monkeypatch.setattr(Path, "replace", rename_or_fail)
        with pytest.raises(KeyboardInterrupt):
            replace_old_files(directory)
        assert_complete_set(directory, OLD_FILES, NEW_FILES)
