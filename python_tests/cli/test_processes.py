"""Commands in processes of their own: under torchrun, and on the public data sets."""

import io
import json
import os
import socket
import subprocess
import sys

import pandas as pd
import pytest

from ordinal_ext.training import load

GRADES = "--label grade --order low,medium,high --epochs 30"


@pytest.fixture
def spawn(request, tmp_path):
    """Runs `python ARGUMENTS` in tmp_path."""
    paths = [str(request.config.rootpath), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)}

    environment.pop("PYTHONUNBUFFERED", None)

    def run(arguments, *, check=True, stdout=subprocess.PIPE):
        command = [sys.executable, *arguments.split()]
        options = {"cwd": tmp_path, "env": environment, "text": True, "timeout": 1200}
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture
def torchrun(tmp_path, grade_table, bag_table):
    for table in (grade_table, bag_table):
        (tmp_path / table.name).symlink_to(table)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--master-addr 127.0.0.1 --master-port {free.getsockname()[1]}"
    return f"-m torch.distributed.run --nproc-per-node 2 {address} -m ordinal_ext"


@pytest.mark.parametrize(
    ("kind", "table", "options"),
    [
        ("cnnpor", "grades.csv", GRADES),
        pytest.param("convmpt", "bags.csv", "--label kind --bag id", marks=pytest.mark.slow),
    ],
)
def test_two_processes_train_and_one_writes(cli, spawn, torchrun, tmp_path, kind, table, options):
    result = spawn(f"{torchrun} train {kind} {table} {options} --device cpu --out m")
    assert result.stderr.count("Saved m") == 1
    assert cli("evaluate", tmp_path / "m", tmp_path / table, "--json").json()["accuracy"] > 0.9


@pytest.mark.slow
def test_two_processes_cross_validate_and_one_prints(spawn, torchrun):
    result = spawn(f"{torchrun} cv cnnpor grades.csv {GRADES} --device cpu --folds 2 --json")
    assert json.loads(result.stdout)["accuracy"] > 0.8


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_is_one_line(spawn, grade_model, grade_table):
    with open("/dev/full", "w") as full:
        arguments = f"-m ordinal_ext evaluate {grade_model} {grade_table}"
        result = spawn(arguments, check=False, stdout=full)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


@pytest.mark.slow
def test_a_failing_process_ends_the_job_with_its_error(spawn, torchrun):
    # Only the first process checks the output, while the second is already waiting for it.
    result = spawn(f"{torchrun} train cnnpor grades.csv {GRADES} --out absent/m", check=False)
    assert result.returncode != 0
    assert "ordinal-ext: error: absent/m: its folder does not exist" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "train", "test", "options", "measure", "floor", "count"),
    [
        ("cnnpor", "wine_quality/red.csv", None, "--label quality", "accuracy", 0.6, 1599),
        (
            "cnnpor",
            "coffee_leaf/labels.csv",
            None,
            "--path path --label severity --order healthy,very_low,low,high,very_high "
            "--backbone lenet --image-size 32x64 --epochs 4",
            "qwk",
            0.2,
            1747,
        ),
        (
            "convmpt",
            "spoken_arabic_digits/train.csv.gz",
            "spoken_arabic_digits/test.csv.gz",
            "--label digit --bag bag --window 5 --max-iter 15",
            "pos_at_top",
            0.7,
            2200,
        ),
        ("convmpt", "musk/musk1.csv", None, "--label 1 --bag 2", "pos_at_top", 0.9, 92),
    ],
    ids=["wine", "coffee", "digits", "musk"],
)
def test_public_sets(spawn, data_dir, tmp_path, kind, train, test, options, measure, floor, count):
    """Small budgets, and mostly the training rows: this checks the commands, not the models."""
    (tmp_path / "data").symlink_to(data_dir.resolve())
    spawn(f"-m ordinal_ext train {kind} data/{train} {options} --out m")
    report = json.loads(spawn(f"-m ordinal_ext evaluate m data/{test or train} --json").stdout)
    assert report["n"] == count
    assert report[measure] > floor
    printed = pd.read_csv(
        io.StringIO(spawn(f"-m ordinal_ext predict m data/{test or train}").stdout)
    )
    assert len(printed) == count
    assert set(printed["prediction"]) <= set(load(tmp_path / "m").classes_.tolist())


@pytest.mark.parametrize("start", ["-m ordinal_ext", "ordinal-ext"])
def test_ctrl_c_during_start_up_is_one_line(spawn, tmp_path, start):
    (tmp_path / "ordinal-ext").write_text("from ordinal_ext.cli import main")
    (tmp_path / "torch.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    result = spawn(f"{start} doctor", check=False)
    assert (result.returncode, result.stderr) == (130, "ordinal-ext: interrupted\n")
