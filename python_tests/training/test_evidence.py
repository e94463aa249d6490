"""ConvMPT's top pooling, and what it says of each row."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from ordinal_ext.data import memory
from ordinal_ext.training import ConvMPT
from python_tests.training.samples import planted_bags


def quick(**settings):
    return ConvMPT(**{"filters": 16, "max_iter": 20, "random_state": 0, **settings})


def faint_bags(count, seed):
    """In a positive bag, a third of the rows are a little high in one column."""
    y = np.arange(count) % 2
    bags = np.random.default_rng(seed).normal(size=(count, 60, 4))
    bags[y == 1, :20, 0] += 1.2
    return bags, y


def test_a_short_bag_is_not_averaged_with_its_filling():
    bags = [np.array([[2.0], [6.0]]), np.array([[-1.0]])]
    model = quick(filters=1, pool_top=4, activation=None).fit(bags, [1, 0])
    with torch.no_grad():
        model.network_.scale.set(torch.zeros(1), torch.ones(1))
        model.network_.filters.fill_(1)
        model.network_.coef.fill_(3)
    assert model.transform(bags).tolist() == [[4], [-1]]
    assert [each.tolist() for each in model.witnesses(bags)] == [[3, 9], [-3]]
    assert [each.tolist() for each in model.instance_scores(bags)] == [[6, 18], [-3]]


@pytest.mark.parametrize("solver", ["dual", "minibatch"])
@pytest.mark.parametrize("classes", [2, 3])
def test_features_and_witnesses_are_those_of_the_plain_definition(solver, classes, device):
    bags, y, _ = planted_bags(classes=classes)
    model = quick(solver=solver, pool_top=3, window=2, activation="tanh", device=device)
    model.fit(bags, y)
    assert model.settings_["pool_top"] == 3
    answers = model.transform(bags), model.witnesses(bags), model.decision_function(bags)
    for bag, features, shares, score in zip(bags, *answers, strict=True):
        rows = model.network_.scale(torch.tensor(bag)).T
        responses = torch.conv1d(rows, torch.tensor(model.filters_)).double()
        top, winners = responses.topk(min(3, len(bag) - 1))
        np.testing.assert_allclose(features, top.tanh().mean(1), atol=1e-5)
        parts = responses.new_zeros(16, len(bag)).scatter(1, winners, top.tanh() / top.shape[1])
        np.testing.assert_allclose(shares, (model.coef_ @ parts.numpy()).T.squeeze(), atol=1e-5)
        np.testing.assert_allclose(shares.sum(0), score, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["dual", "minibatch"])
def test_pool_top_beats_the_max_on_many_faint_rows(solver):
    bags, y = faint_bags(600, seed=1)
    models = [quick(solver=solver, max_iter=40, pool_top=top) for top in ("auto", 16)]
    by_max, by_top = (roc_auc_score(y, m.fit(*faint_bags(200, 0)).margins(bags)) for m in models)
    assert 1 - by_top < (1 - by_max) / 2


@pytest.mark.parametrize("pool_top", [1, 4])
@pytest.mark.parametrize("classes", [2, 3])
def test_one_strong_row_has_the_highest_instance_score(pool_top, classes):
    model = quick(pool_top=pool_top, filters=32).fit(*planted_bags(classes=classes)[:2])
    bags, y, planted = planted_bags(classes=classes, seed=1)
    found = [
        (scores if classes == 2 else scores[:, label]).argmax() == row
        for scores, label, row in zip(model.instance_scores(bags), y, planted, strict=True)
        if label
    ]
    assert np.mean(found) >= 0.9


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("window", [1, 4])
def test_an_instance_score_is_that_of_its_window_as_a_bag(classes, window, device, monkeypatch):
    bags, y, _ = planted_bags(30, classes)
    bags[0], bags[3] = bags[0][:1], bags[3][:2]
    model = quick(window=window, pool_top=2, device=device).fit(bags, y)
    monkeypatch.setattr(memory, "CHUNK_VALUES", 150)
    found = model.instance_scores(bags)
    assert found[0].shape == ((1,) if classes == 2 else (1, 3))
    assert model.instance_scores(bags[:1])[0].shape == found[0].shape
    for bag, scores in zip(bags[1:], found[1:], strict=True):
        starts = np.arange(len(bag)).clip(max=max(0, len(bag) - window))
        alone = model.decision_function([bag[start : start + window] for start in starts])
        np.testing.assert_allclose(scores, alone, atol=1e-6)


def test_faults_are_named():
    bags, y, _ = planted_bags(20)
    with pytest.raises(ValueError, match="pool_top must be 'auto' or an integer from 1 to 64"):
        quick(pool_top=65).fit(bags, y)
    for method in (ConvMPT.witnesses, ConvMPT.instance_scores):
        with pytest.raises(ValueError, match="overflow on bag 1"):
            method(quick().fit(bags, y), [bags[0], bags[1] * 1e300])
