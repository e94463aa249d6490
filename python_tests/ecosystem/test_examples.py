"""The programs in examples/ do what they claim. In the grading tasks, guessing has an MAE of 1."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]()


def test_the_plain_loop():
    assert run("plain_loop.py") < 0.25


def test_the_lightning_module():
    pytest.importorskip("lightning")
    trainer, error = run("lightning_module.py")
    assert error < 0.25
    assert trainer.train_dataloader.batch_sampler.epoch == trainer.max_epochs - 1


def test_the_text_cnn():
    accuracy, difference = run("text_cnn.py")
    assert accuracy > 0.97
    assert difference < 1e-4


@pytest.mark.parametrize("name", ["colbert_loss.py", "splade_head.py", "pointnet_layer.py"])
def test_the_fused_code_agrees_with_the_usual(name, capsys):
    run(name)  # which asserts it
    assert "agree" in capsys.readouterr().out


def test_the_search_finds_the_document_that_each_query_came_from():
    sources, found, reranked = run("search.py")
    assert found[:, 0].tolist() == reranked[:, 0].tolist() == sources.tolist()
    assert reranked.min() >= 0
