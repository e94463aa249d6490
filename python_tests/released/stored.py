"""Where the release's files lie, and how a result is compared with the one that it gave."""

import inspect
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "0.1.0"


def plain(result):
    """As JSON holds it."""
    return json.loads(json.dumps(result, default=lambda array: array.tolist()))


def expected(group):
    return json.loads((FOLDER / group / "expected.json").read_text())


def assert_as_released(result, released, tolerance):
    _compare(plain(result), released, tolerance, "result")


def _compare(found, wanted, tolerance, where):
    if isinstance(wanted, dict):  # It may have gained keys.
        for key in wanted:
            _compare(found[key], wanted[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(wanted, list):
        assert len(found) == len(wanted), where
        for index, pair in enumerate(zip(found, wanted, strict=True)):
            _compare(*pair, tolerance, f"{where}[{index}]")
    elif isinstance(wanted, float):
        assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance), where
    else:
        assert found == wanted, where


def parameters(function):
    """Each parameter's name, kind and default."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]
