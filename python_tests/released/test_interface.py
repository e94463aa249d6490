"""A program written for the release finds every name, argument, flag and op that it used."""

import pickle
import pkgutil

import pytest
import torch

from python_tests.released import commands
from python_tests.released.stored import FOLDER, expected, parameters

SIGNATURES = expected("interface")
SCHEMAS, FLAGS = SIGNATURES.pop("schemas"), SIGNATURES.pop("flags")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_has_gained_only_optional_parameters(name):
    now = parameters(pkgutil.resolve_name(name))
    released = SIGNATURES[name]
    positional = [parameter for parameter in released if parameter[1].startswith("POSITIONAL")]
    assert now[: len(positional)] == positional
    assert [parameter for parameter in released if parameter not in now] == []
    for _, kind, default in (parameter for parameter in now if parameter not in released):
        assert default is not None or kind.startswith("VAR_")


def test_pickled_functions_and_classes_are_found():
    for name, found in pickle.loads((FOLDER / "modules" / "names.pickle").read_bytes()).items():
        assert found is pkgutil.resolve_name(name) or issubclass(found, pkgutil.resolve_name(name))


@pytest.mark.parametrize("op", SCHEMAS)
def test_an_op_keeps_its_schema(op):
    assert str(getattr(torch.ops.ordinal_ext, op).default._schema) == SCHEMAS[op]


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    assert set(FLAGS[command]) <= set(commands.flags(command))
