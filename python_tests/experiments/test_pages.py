"""The documentation's tables are those of the stored results."""

from functools import partial

import pytest

from benchmarks import markdown
from experiments import report, results
from experiments.__main__ import TABLES


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_pages_show_the_stored_results(page):
    text = page.read_text(encoding="utf-8")
    assert markdown.fill(text, partial(report.render, results.FOLDER)) == text


def test_every_table_is_on_a_page():
    text = "".join(page.read_text(encoding="utf-8") for page in report.PAGES)
    assert [name for name in TABLES if f"<!-- table: {name} -->" not in text] == []
