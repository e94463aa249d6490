import errno
import os
import stat
from pathlib import Path

import pytest

from ordinal_ext.data.atomic import atomic_write, atomic_writes


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    return path


def test_replaces_the_file_only_at_the_end_and_keeps_its_permissions(old):
    old.chmod(0o640)
    with atomic_write(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o640
    assert list(old.parent.iterdir()) == [old]


def test_an_interrupt_leaves_the_old_file_and_no_draft(old):
    def write():
        with atomic_write(old) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_full_disk_names_the_file_and_leaves_it_whole(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model"), atomic_write(old) as file:
        file.write(b"new")
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_missing_folder_is_reported_under_the_files_own_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/model"):
        atomic_write(tmp_path / "absent" / "model").__enter__()


def test_writes_through_a_link(old):
    link = old.with_name("latest")
    link.symlink_to(old)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert old.read_bytes() == b"new"


def test_a_pipe_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(pipe) as file:
        file.write(b"new")
    assert os.read(reader, 10) == b"new"
    os.close(reader)
    assert pipe.is_fifo()


def test_a_redirected_output_is_appended_to(old):
    with open(old, "ab") as log, atomic_write(f"/dev/fd/{log.fileno()}") as file:
        file.write(b" and new")
    assert old.read_bytes() == b"old and new"


def test_standard_output_is_written_where_it_stands(capfd):
    os.write(1, b"first, ")
    with atomic_write("/dev/stdout") as file:
        file.write(b"second")
    assert capfd.readouterr().out == "first, second"


def test_a_read_only_file_is_kept(old):
    old.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*model"):
        atomic_write(old).__enter__()
    assert old.read_bytes() == b"old"


def test_the_next_writer_removes_a_killed_ones_draft_and_not_a_live_ones(old):
    with atomic_write(old) as live:
        live.write(b"last")
        live.flush()
        (draft,) = old.parent.glob(".*")
        draft.with_name(draft.name.replace(".tmp", "0.tmp")).write_bytes(b"of a killed writer")
        with atomic_write(old) as file:
            file.write(b"new")
    assert list(old.parent.iterdir()) == [old]
    assert old.read_bytes() == b"last"


def test_many_files_are_replaced_together_and_their_folder_is_listed_once(old, monkeypatch):
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda *given: listed.append(given) or glob(*given))
    killed = old.with_name(".ordinal-ext-files0.tmp")
    killed.mkdir()
    (killed / "draft").touch()
    paths = [old, *(old.with_name(str(number)) for number in range(20))]
    with atomic_writes((path, b"new") for path in paths):
        assert old.read_bytes() == b"old"
    assert {path: path.read_bytes() for path in old.parent.iterdir()} == dict.fromkeys(
        paths, b"new"
    )
    assert len(listed) == 1


def test_one_failure_among_many_files_changes_none(old):
    with pytest.raises(FileNotFoundError, match="absent"):
        atomic_writes([(old, b"new"), (old.parent / "absent" / "file", b"")]).__enter__()
    assert list(old.parent.iterdir()) == [old]
    assert old.read_bytes() == b"old"
