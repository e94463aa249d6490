"""Help, settings, the core install and the demo."""

import re
import shlex
import subprocess
import sys

import pytest

from ordinal_ext.cli import main
from ordinal_ext.cli.arguments import parse_arguments
from ordinal_ext.cli.settings import SETTINGS
from ordinal_ext.training import CNNPOR, ConvMPT, load

COMMANDS = ["", "train", "cv", "predict", "evaluate", "demo", "doctor"]
COMMANDS += [f"{command} {kind}" for command in ("train", "cv") for kind in SETTINGS]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    examples = re.findall(r"  ordinal-ext (.*)", capsys.readouterr().out.split("example:")[1])
    assert examples
    for example in examples:
        assert example.startswith(command)
        assert parse_arguments(shlex.split(example)).command == example.split()[0]


@pytest.mark.parametrize(("kind", "estimator"), [("cnnpor", CNNPOR), ("convmpt", ConvMPT)])
def test_every_setting_is_an_option(kind, estimator, capsys):
    with pytest.raises(SystemExit):
        main(["train", kind, "--help"])
    flags = re.findall(r"--[\w-]+", capsys.readouterr().out)
    options = {flag[2:].replace("-", "_") for flag in flags if not flag.startswith("--no-")}
    options &= SETTINGS[kind].keys() - {"order"}
    assert options == estimator().get_params().keys() - {"order"}


def test_settings_reach_the_model(cli, grade_table, bag_table, tmp_path):
    options = "--epochs 1 --per_rank 3 --C .5 --no-augment --class-weight High=2 --seed 7 --out"
    cli("train cnnpor", grade_table, "--label 2 --order low,medium,high", options, tmp_path / "m")
    expected = {"per_rank": 3, "C": 0.5, "augment": False, "class_weight": {"high": 2}}
    assert load(tmp_path / "m").get_params().items() >= (expected | {"random_state": 7}).items()

    options = "--max-iter 1 --window 2 --activation none --C1 auto --solver minibatch --out"
    cli("train convmpt", bag_table, "--label kind --bag id", options, tmp_path / "m")
    expected = {"window": 2, "activation": None, "C1": "auto", "solver": "minibatch"}
    assert load(tmp_path / "m").get_params().items() >= expected.items()


def test_lists_may_hold_quoted_commas_and_start_with_a_minus():
    argv = ["cv", "cnnpor", "t", "--order", '-,"a, b",+', "--drop", "x, y", "--drop", "z"]
    arguments = parse_arguments(argv)
    assert (arguments.order, arguments.drop) == (["-", "a, b", "+"], ["x", "y", "z"])


CORE_INSTALL = """
import sys

class CoreOnly:
    def find_spec(self, name, path=None, target=None):
        if name in ("sklearn", "pandas", "PIL", "safetensors", "matplotlib", "scipy"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, CoreOnly())
from ordinal_ext.cli import main

print("statuses", main(["doctor"]), main(["demo"]), main(["predict", "model", "data"]))
main(["train", "cnnpor", "--help"])
"""


def test_a_core_install_has_help_and_doctor_and_names_the_extra(request):
    command = [sys.executable, "-c", CORE_INSTALL]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "statuses 0 2 2" in result.stdout
    assert "--backbone" in result.stdout
    assert result.stderr.count("pip install 'ordinal-ext[train]'") == 2


def test_both_models_beat_their_baselines_and_keep_their_promises_in_the_demo(cli):
    figures = [*map(float, re.findall(r"^    (\d\.\d+)  ", cli("demo").out, re.MULTILINE))]
    error, baseline_error, coverage, width = figures[:4]
    assert error < baseline_error
    assert coverage > 0.72
    assert width < 4
    on_top, baseline_on_top, fpr, tpr, located = figures[4:]
    assert on_top > baseline_on_top
    assert fpr <= 0.05
    assert min(tpr, located) > 0.7
