"""Where the releases' files lie, and how a result is compared with the one that it gave."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent


def plain(result):
    """As JSON holds it."""
    return json.loads(json.dumps(result, default=lambda array: array.tolist()))


def expected(release, group):
    return json.loads((FOLDER / release / group / "expected.json").read_text())


def each_of(catalogue):
    """Runs a test on every name of every release."""
    cases = [(release, name) for release, names in catalogue.items() for name in names]
    return pytest.mark.parametrize(("release", "name"), cases)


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
