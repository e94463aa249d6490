"""The Python side of other systems, as far as Linux can stand in for them."""

import ast
import importlib.util
import os
import sys
import time
from pathlib import Path

import pytest

from ordinal_ext import _platform
from ordinal_ext.data import atomic

POSIX_ONLY = {"fcntl", "resource", "pwd", "grp", "termios", "fork", "killpg", "getuid", "sysconf"}
POSIX_ONLY |= {"SIGPIPE", "SIGKILL", "SIGALRM", "SIGHUP", "sched_getaffinity", "O_DIRECTORY"}


def test_one_module_holds_what_windows_lacks():
    def names(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute | ast.alias):
                yield node.attr if isinstance(node, ast.Attribute) else node.name

    files = Path(_platform.__file__).parent.rglob("*.py")
    assert [path.name for path in files if POSIX_ONLY & set(names(path))] == ["_platform.py"]


@pytest.fixture
def _as_on_windows(monkeypatch):
    spec = importlib.util.find_spec(_platform.__name__)
    windows = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as loading:
        loading.setattr(sys, "platform", "win32")
        loading.setitem(sys.modules, "fcntl", None)
        spec.loader.exec_module(windows)
    for name in ("in_use", "unused", "sync_folder"):
        monkeypatch.setattr(atomic, name, getattr(windows, name))


@pytest.mark.usefixtures("_as_on_windows")
def test_on_windows_a_draft_is_closed_before_it_is_renamed(tmp_path, monkeypatch):
    replace, closed = os.replace, []
    monkeypatch.setattr(os, "replace", lambda *paths: closed.append(file.closed) or replace(*paths))
    with atomic.atomic_write(tmp_path / "model") as file:
        file.write(b"new")
    assert closed == [True]
    assert (tmp_path / "model").read_bytes() == b"new"


@pytest.mark.usefixtures("_as_on_windows")
def test_on_windows_only_old_drafts_are_removed(tmp_path):
    old, last_week = tmp_path / ".ordinal-ext-old.tmp", time.time() - 7 * 24 * 3600
    old.touch()
    os.utime(old, (last_week, last_week))
    with atomic.atomic_writes([(tmp_path / "map", b"new")]):
        atomic.remove_drafts(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["map"]
