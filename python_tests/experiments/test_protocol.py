"""What makes the comparisons fair, and the runs resumable."""

import numpy as np
import pytest
import torch

import ordinal_ext as ox
from experiments import datasets, grading, results
from experiments.baselines import linear
from experiments.baselines.ordinal import CrossEntropy, Niu, RedSVM
from experiments.results import Cell
from experiments.selection import choose


def graded_rows(count, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 4
    x = (y[:, None] + rng.normal(0, 0.2, (count, 3))).astype(np.float32)
    return datasets.Examples(x, y, np.arange(count), np.zeros(count))


def test_a_stopped_run_goes_on_from_its_last_cell(tmp_path):
    path, computed = tmp_path / "table.json", []

    def cells(stop_at=None):
        def compute(fold):
            if fold == stop_at:
                raise KeyboardInterrupt
            computed.append(fold)
            return {"mae": fold / 2}

        return [Cell({"fold": fold}, lambda fold=fold: compute(fold)) for fold in range(3)]

    with pytest.raises(KeyboardInterrupt):
        results.fill(path, "command", {"size": (1, 2)}, cells(stop_at=2))
    results.fill(path, "command", {"size": (1, 2)}, cells())
    assert computed == [0, 1, 2]
    assert list(results.Results.read(path).frame["mae"]) == [0, 0.5, 1]
    with pytest.raises(ValueError, match="another protocol"):
        results.fill(path, "command", {"size": (1, 3)}, cells())


@pytest.mark.usefixtures("data_dir")
def test_copies_of_a_wine_stay_on_one_side_of_every_split():
    train, test = datasets.wine("red").split(5)
    assert len(np.unique(test.x, axis=0)) < len(test)
    for one, other in [(train, test), train.split(5)]:
        assert not set(map(bytes, one.x)) & set(map(bytes, other.x))


@pytest.mark.usefixtures("data_dir")
def test_the_digits_have_66_training_and_22_other_test_speakers():
    train, test = datasets.digits().shipped_split()
    assert (set(train.group), set(test.group)) == (set(range(66)), set(range(66, 88)))


def test_settings_are_judged_on_rows_that_they_were_not_fitted_on():
    def merit(model, rows):
        seen, width = model
        assert not seen & set(rows.group)
        return -abs(width - 2)

    candidates = [{"width": width} for width in (1, 2, 3)]
    choice = choose(
        lambda rows, width: (set(rows.group), width), candidates, merit, graded_rows(40, 0)
    )
    assert choice == ({"width": 2}, [-1, 0, -1])


def test_the_baselines_for_grades_learn_and_share_no_weights_with_cnnpor():
    train, test = graded_rows(120, 0), graded_rows(40, 1)
    model = grading.fit_plain(train, epochs=15, random_state=0)
    twin = grading.untrained_twin(model, Niu)
    for fresh, fitted in zip(
        twin.backbone.parameters(), model.network_.backbone.parameters(), strict=True
    ):
        assert torch.cosine_similarity(fresh.flatten(), fitted.flatten(), dim=0) < 0.99
    baselines = [grading.fit_twin(train, model, head) for head in (CrossEntropy, Niu)]
    for baseline in [*baselines, RedSVM(train.x, train.y, C=1)]:
        assert np.mean(baseline.predict(test.x) == test.y) > 0.9


def test_infinite_push_by_its_own_definition_reaches_the_optimum_of_top_push():
    torch.manual_seed(0)
    targets = (torch.arange(80) < 20).long()[:, None]
    x = torch.randn(80, 4, dtype=torch.float64) + 2 * targets

    def objective(weights):
        scores = (x @ weights)[:, 0]
        by_negative = (1 + scores[20:, None] - scores[:20]).relu().mean(1)
        assert by_negative.max() == pytest.approx(ox.pos_at_top_loss(scores, targets[:, 0]))
        return float(weights.square().sum() / 2 + 10 * by_negative.max())

    optimum = objective(linear.top_push(x, targets, C=10))
    assert objective(linear.infinite_push(x, targets, C=10)) == pytest.approx(optimum, rel=0.01)
