"""A pytest plugin for the GPU check, whose machine may lack packages and gives no second try."""

import os
from collections.abc import Generator

import pytest
import torch

_OURS = {"ordinal_ext", "python_tests", "benchmarks", "tools", "examples"}


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Skips a file that imports a package that is not installed, and names the package."""
    report = yield
    if report.failed:
        error = report.call.excinfo.value
        error = error.__cause__ or error
        if isinstance(error, ModuleNotFoundError) and error.name.split(".")[0] not in _OURS:
            report.outcome = "skipped"
            report.longrepr = str(collector.path), 0, f"Skipped: {error.name} is not installed"
    return report


@pytest.hookimpl(trylast=True)
def pytest_runtest_logfinish() -> None:
    """After a fault on the GPU every test would fail, so this has xdist replace the worker."""
    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)
