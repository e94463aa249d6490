"""Bad input gives status 2 and one line, and a failed command changes no file."""

import contextlib
import errno
import os
import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from ordinal_ext import bag_max_conv
from ordinal_ext.cli import main
from ordinal_ext.training import CNNPOR

GRADES = "--label grade --order low,medium,high --epochs 1"
LENET = "--backbone lenet --image-size 32 --epochs 1"


@pytest.fixture
def here(tmp_path, monkeypatch, grade_table, grade_model, bag_table, bag_model):
    """A working folder whose files must be the same after the test."""
    for path in (grade_table, grade_model, bag_table, bag_model):
        shutil.copy(path, tmp_path)
    (tmp_path / "old").write_text("an earlier result")
    (tmp_path / "link").symlink_to("grades.csv")
    (tmp_path / "twin").hardlink_to(tmp_path / "grades.csv")
    (tmp_path / "cut").write_bytes(grade_model.read_bytes()[:-40])
    save_file({"weight": np.zeros(2)}, tmp_path / "foreign")
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    yield tmp_path
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: COMMAND"),
        ("train cnnpor grades.csv", "required: --out"),
        ("train cnnpor absent.csv --out old", "absent.csv: No such file"),
        ("train cnnpor grades.csv --label grade --out old", "with --order"),
        ("train cnnpor grades.csv --label grade --order low,low --out old", "listed twice"),
        ("train cnnpor grades.csv --label grade --order low,high --out old", "line 3, column 'gr"),
        ("train cnnpor grades.csv --label constant --drop grade --out old", "only one class"),
        (
            "train cnnpor bags.csv --label kind --bag id --out old",
            "the order of the grades 'x', 'y', 'z'",
        ),
        (f"train cnnpor grades.csv {GRADES} --drop c --out old", "no column 'c' for --drop"),
        (f"train cnnpor grades.csv {GRADES} --epochs many --out old", "--epochs: expected a whole"),
        (f"train cnnpor grades.csv {GRADES} --epochs 0 --out old", "epochs must be"),
        (f"train cnnpor grades.csv {GRADES} --device tpu --out old", "'tpu'"),
        (f"train cnnpor grades.csv {GRADES} --encoding x --out old", "'x' is not a text encoding"),
        (f"train cnnpor grades.csv {GRADES} --class-weight top=2 --out old", "unknown label 'top'"),
        (f"train cnnpor grades.csv {GRADES} --patience 2 --out old", "pass --valid"),
        (f"train cnnpor grades.csv {GRADES} --valid bags.csv --out old", "bags.csv: no column 'a'"),
        (f"train cnnpor grades.csv {GRADES} --out ./grades.csv", "is an input"),
        (f"train cnnpor grades.csv {GRADES} --out link", "is an input"),
        (f"train cnnpor grades.csv {GRADES} --out twin", "is an input"),
        (f"train cnnpor grades.csv {GRADES} --out .", "is a folder"),
        (f"train cnnpor grades.csv {GRADES} --out absent/m", "folder does not exist"),
        (f"cv cnnpor grades.csv {GRADES} --predictions grades.csv", "is an input"),
        ("train convmpt bags.csv --label kind --out old", "--bag"),
        ("train convmpt bags.csv --label id --bag kind --out old", "bag 'x' has label 'b57' here"),
        ("train convmpt bags.csv --label id --bag id --out old", "both name column 'id'"),
        ("predict cut grades.csv --out old", "cut"),
        ("predict foreign grades.csv --out old", "foreign"),
        ("predict grades.csv grades.safetensors", "grades.csv"),
        ("predict absent grades.csv", "absent"),
        ("predict grades.safetensors bags.csv --out old", "bags.csv: no column 'a'"),
        ("predict grades.safetensors .", "takes a table"),
        ("predict grades.safetensors grades.csv --witnesses old", "only a convmpt model"),
        ("predict grades.safetensors grades.csv --out grades.safetensors", "is an input"),
        ("predict bags.safetensors bags.csv --out old --witnesses old", "both --out and --wit"),
        ("evaluate grades.safetensors grades.csv --label a", "is a feature of the model"),
        ("evaluate grades.safetensors grades.csv --plot grades.csv", "is an input"),
    ],
)
def test_bad_input(cli, here, command, cause):
    assert cause in cli.refuses(command)


def test_bags_of_one_class_cannot_be_evaluated(cli, bag_model, tmp_path):
    (tmp_path / "t.csv").write_text("id,kind,f,g,h\n1,x,0,0,0\n")
    assert "only one class, 'x'" in cli.refuses("evaluate", bag_model, tmp_path / "t.csv")


def test_a_broken_photo_is_named_and_a_photo_is_an_input(cli, photos, photo_model, tmp_path):
    shutil.copytree(photos, tmp_path / "in")
    (tmp_path / "in" / "notes.txt").write_text("Its warning must not come before the error.")
    photo = tmp_path / "in" / "2_grey" / "4.png"
    assert "is an input" in cli.refuses("predict", photo_model, tmp_path / "in", "--out", photo)
    photo.write_bytes(photo.read_bytes()[:200])
    assert str(photo) in cli.refuses(
        "train cnnpor", tmp_path / "in", LENET, "--out", tmp_path / "m"
    )
    assert str(photo) in cli.refuses("predict", photo_model, tmp_path / "in")
    assert not (tmp_path / "m").exists()


def fail_with(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.mark.parametrize("moment", [(CNNPOR, "fit"), (os, "fsync")], ids=["training", "saving"])
def test_ctrl_c_leaves_the_old_model(cli, here, monkeypatch, moment):
    monkeypatch.setattr(*moment, fail_with(KeyboardInterrupt()))
    result = cli.attempt(f"train cnnpor grades.csv {GRADES} --out grades.safetensors")
    assert result == (130, "", "ordinal-ext: interrupted\n")


def test_running_out_of_memory_is_reported_and_a_bug_is_not_hidden(cli, here, monkeypatch):
    command = f"train cnnpor grades.csv {GRADES} --out old"
    monkeypatch.setattr(CNNPOR, "fit", lambda *_, **__: torch.empty(2**58))
    assert f"out of memory for {2**60} bytes" in cli.refuses(command)
    monkeypatch.setattr(CNNPOR, "fit", lambda *_, **__: np.empty(2**57))
    assert "out of memory for 1.00 EiB" in cli.refuses(command)
    vast = partial(
        bag_max_conv, torch.ones(2, 1), torch.ones(1000, 1), batch=torch.tensor([0, 10**12])
    )
    monkeypatch.setattr(CNNPOR, "fit", lambda *_, **__: vast())
    assert re.search(r"out of memory for [\d.e+]+ (GB|bytes)", cli.refuses(command))
    monkeypatch.setattr(CNNPOR, "fit", fail_with(RuntimeError("a bug")))
    with pytest.raises(RuntimeError, match="a bug"):
        cli(command)


def test_a_full_disk_leaves_the_old_model(cli, here, monkeypatch):
    monkeypatch.setattr(os, "fsync", fail_with(OSError(errno.ENOSPC, "No space left on device")))
    error = cli.refuses(f"train cnnpor grades.csv {GRADES} --out grades.safetensors")
    assert "grades.safetensors: No space left" in error


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_one_output_is_not_replaced_if_the_other_fails(cli, here):
    error = cli.refuses("predict bags.safetensors bags.csv --out old --witnesses /dev/full")
    assert "/dev/full: No space left" in error


@pytest.mark.parametrize("maps", ["maps", "."])
@pytest.mark.parametrize("written", [0, 2, 4])
def test_heat_maps_and_tables_change_together_or_not_at_all(
    cli, here, monkeypatch, tmp_path_factory, maps, written
):
    few = tmp_path_factory.mktemp("few") / "t.csv"
    few.write_text("id,f,g,h\n1,0,0,0\n2,0,3,0\n3,3,0,0\n")
    room = iter(range(written))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    outputs = f"--out old --instances rows.csv --heatmaps {maps}"
    assert "No space left" in cli.refuses("predict bags.safetensors", few, outputs)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_no_file_is_replaced_if_standard_output_fails(here):
    with open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        assert main(["predict", "bags.safetensors", "bags.csv", "--witnesses", "old"]) == 2


def test_a_checkpoint_of_other_settings_is_refused(cli, grade_table, tmp_path):
    files = ("--checkpoint", tmp_path / "c", "--out", tmp_path / "m")
    cli("train cnnpor", grade_table, GRADES, *files)
    model = (tmp_path / "m").read_bytes()
    assert "other settings" in cli.refuses("train cnnpor", grade_table, GRADES, "--C 2", *files)
    cli("train cnnpor", grade_table, GRADES, *files)
    assert (tmp_path / "m").read_bytes() == model
