"""The speed figures of the README and the docs are those of the stored results."""

import json
import re

import pytest
from PIL import Image

from benchmarks import markdown, suite
from benchmarks.pages import picture, tables
from benchmarks.pages.__main__ import PAGES, PICTURE, render
from benchmarks.pages.stored import ISAS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_current_and_no_ratio_stands_outside_them(page):
    text = page.read_text(encoding="utf-8")
    assert markdown.fill(text, render) == text, "run: python -m benchmarks.pages"
    assert re.findall(r".*\d×.*", markdown.fill(text, lambda _: "")) == []


def test_every_table_is_on_a_page():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in tables.TABLES if f"<!-- table: {name} -->" not in text] == []


def test_the_picture_is_current():
    with Image.open(PICTURE) as image:
        assert json.loads(image.info["Description"]) == picture.panels()


def test_every_stored_result_is_one_that_the_suite_makes_anew():
    stored = {(path.parent.name, path.stem) for path in suite.RESULTS.glob("avx*/*")}
    widest, *narrower = ISAS
    capped = {
        (isa, name) for isa in narrower for name, run in suite.RUNS.items() if run.also_capped
    }
    assert stored == {(widest, name) for name in suite.RUNS} | capped


def test_a_run_that_fails_leaves_the_stored_results(tmp_path):
    path = tmp_path / "hinge.json"
    path.write_text("{}")
    assert not suite.succeeds(suite.Run("adjacent_rank_hinge --sizes -1"), path, capped=False)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "{}")]
