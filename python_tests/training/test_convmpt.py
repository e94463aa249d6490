import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from ordinal_ext import pos_at_top_loss, solve_top_push
from ordinal_ext.data import memory
from ordinal_ext.training import ConvMPT
from ordinal_ext.training.convmpt import pooling, solvers
from python_tests.training.samples import planted_bags, same_weights, saved_bags

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

BAGS, Y, _ = planted_bags()
NEW_BAGS, NEW_Y, PLANTED = planted_bags(seed=1)


def quick(**settings):
    return ConvMPT(**{"filters": 32, "max_iter": 30, "random_state": 0, **settings})


@pytest.fixture(params=["dual", "minibatch"])
def solver(request):
    return request.param


@pytest.fixture(scope="module")
def model():
    return ConvMPT(random_state=0).fit(BAGS, Y)


@pytest.mark.parametrize("classes", [2, 3])
def test_learns_and_finds_the_planted_rows(solver, classes, device):
    model = quick(solver=solver, device=device).fit(*planted_bags(classes=classes)[:2])
    bags, y, planted = planted_bags(classes=classes, seed=1)
    assert model.score(bags, y) > 0.95
    assert (model.predict(bags) == y).mean() > 0.95
    assert model.history_[-1]["objective"] < model.history_[0]["objective"]
    for share, label, row in zip(model.witnesses(bags), y, planted, strict=True):
        if label:
            assert (share if classes == 2 else share[:, label]).argmax() == row


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("activation", ["relu", "sigmoid", None])
def test_scores_features_thresholds_and_witnesses_agree(solver, classes, activation):
    bags, y, _ = planted_bags(classes=classes)
    bags[0], bags[3] = bags[0][:1], bags[3][:2]
    model = quick(solver=solver, window=3, activation=activation).fit(bags, y)
    scores, tasks = model.decision_function(bags), [1] if classes == 2 else range(3)
    assert scores.shape == ((90,) if classes == 2 else (90, 3))
    columns = scores.reshape(90, -1)
    np.testing.assert_allclose(columns, model.transform(bags) @ model.coef_.T, atol=1e-12)
    tops = [columns[y != label, task].max() for task, label in enumerate(tasks)]
    assert model.threshold_.tolist() == tops
    shares = model.witnesses(bags)
    assert [len(share) for share in shares] == [len(bag) for bag in bags]
    np.testing.assert_allclose([share.sum(0) for share in shares], scores, atol=1e-12)


@pytest.mark.parametrize("validated", [False, True])
def test_the_dual_solution_solves_the_qp_for_the_filters_that_are_kept(validated):
    noise = (NEW_BAGS, np.random.default_rng(0).permutation(NEW_Y)) if validated else None
    model = quick().fit(BAGS, Y, validation_data=noise)
    features, delta, C1 = model.transform(BAGS).astype(float), model.dual_coef_[0], model.C1_[0]
    assert pytest.approx(10 / 45) == C1
    assert delta.min() >= 0
    assert delta[Y == 1].max() <= C1
    assert delta[Y == 1].sum() == pytest.approx(delta[Y == 0].sum())
    np.testing.assert_allclose(model.coef_[0], (delta * (2 * Y - 1)) @ features, atol=1e-9)

    def objective(u):
        scores = torch.tensor(features @ u)
        return u @ u / 2 + C1 * pos_at_top_loss(scores, torch.tensor(Y), reduction="sum").item()

    best = solve_top_push(torch.tensor(features), torch.tensor(Y), C1=C1, tol=1e-8)[1]
    assert objective(model.coef_[0]) == pytest.approx(objective(np.asarray(best)), rel=2e-3)
    kept = model.history_[(model.best_epoch_ or 30) - 1]
    whole = objective(model.coef_[0]) + 0.5 * (model.filters_**2).sum()
    assert kept["objective"] == pytest.approx(whole, rel=1e-5)


def test_one_task_predicts_the_second_class_above_half_the_margin():
    model = quick().fit(BAGS, np.array(["absent", "present"])[Y])
    fading = [BAGS[1] * scale for scale in np.linspace(0, 1, 50)]
    above = model.decision_function(fading) > model.threshold_ + 0.5
    assert 0 < above.sum() < 50
    assert (model.predict(fading) == np.where(above, "present", "absent")).all()


def test_works_in_searches_and_pickles(model):
    search = GridSearchCV(quick(), {"window": [1, 2]}, cv=2).fit(BAGS, Y)
    assert search.best_score_ > 0.9
    assert cross_val_score(quick(), BAGS, Y, cv=2, scoring="roc_auc").min() > 0.95
    assert same_weights(pickle.loads(pickle.dumps(model)), model)
    with pytest.raises(NotFittedError):
        clone(model).predict(BAGS)


def test_files_read_again_each_round_give_the_same_model(solver, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_VALUES", 500)
    settings = {"solver": solver, "max_iter": 8, "batch_size": 32}
    in_memory = quick(**settings).fit(BAGS, Y)
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 0)
    assert same_weights(quick(**settings).fit(saved_bags(tmp_path, BAGS), Y), in_memory)
    assert not same_weights(quick(**settings, random_state=1).fit(BAGS, Y), in_memory)


def test_files_are_read_a_chunk_at_a_time(solver, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_VALUES", 10_000)
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 0)
    paths = saved_bags(tmp_path, [np.tile(bag, (400, 1)) for bag in BAGS])
    quick(solver=solver).fit(BAGS, Y)  # So that first-use imports are not counted.
    tracemalloc.start()
    quick(solver=solver, max_iter=5).fit(paths, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(path.stat().st_size for path in paths) / 5


def test_units_offsets_and_constant_columns_do_not_matter():
    def awkward(bags):
        return [np.column_stack([b * [1e6, 1, 1, 1, 1e-6] + 1e8, [0.1] * len(b)]) for b in bags]

    assert quick().fit(awkward(BAGS), Y).score(awkward(NEW_BAGS), NEW_Y) > 0.95


def test_frames_are_matched_by_name():
    frames = [pd.DataFrame(bag, columns=list("abcde")) for bag in BAGS]
    model = quick().fit(pd.Series(frames), Y)
    assert (model.transform([f[list("edcba")] for f in frames]) == model.transform(BAGS)).all()


def test_every_minibatch_has_a_lone_positive_and_the_last_top_negatives(monkeypatch):
    y = (np.arange(90) == 1).astype(int)
    steps, pool = [], pooling.ChunkedPooling.pool_with_graph

    def watched(self, which):
        pooled = pool(self, which)
        scores = pooled.features.double() @ self.network.coef.detach()[0]
        steps.append(dict(zip(which.tolist(), scores.tolist(), strict=True)))
        return pooled

    monkeypatch.setattr(pooling.ChunkedPooling, "pool_with_graph", watched)
    quick(solver="minibatch", batch_size=8, top_k=2, max_iter=3).fit(BAGS, y)
    batches = [step for step in steps if len(step) < 90]
    assert len(batches) == 36
    for last, batch in itertools.pairwise(batches[1:]):
        negatives = sorted(last.keys() - {1}, key=last.get)
        assert {1, *negatives[-2:]} <= batch.keys()


def test_top_k_withstands_wrong_labels():
    bags, y, _ = planted_bags(count=200)
    y[[1, 3, 5]] = 0
    model = quick(solver="minibatch", top_k=15, max_iter=80).fit(bags, y)
    assert model.score(NEW_BAGS, NEW_Y) > 0.95
    top = np.sort(model.decision_function(bags)[y == 0])[-15:]
    assert model.threshold_[0] == pytest.approx(top.mean())


def test_recovers_from_a_start_inside_the_negatives_hull(solver, monkeypatch):
    """One row of a positive bag is a little high in two columns, and no first filter knows it."""
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    bags = rng.normal(size=(600, 12, 6))
    bags[y == 1, 0, :2] = 2.1
    model = quick(solver=solver, filters=8, max_iter=40, batch_size=200)
    assert model.fit(bags, y).score(bags, y) > 0.7
    monkeypatch.setattr(solvers, "_RESCUE_LEAD", -np.inf)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        model.fit(bags, y)


@pytest.mark.parametrize("bags", [BAGS[:45] * 2, [np.ones((2, 3))] * 90])
def test_a_collapse_that_cannot_be_escaped_is_named(solver, bags):
    with pytest.warns(ConvergenceWarning, match="class 'b' collapsed.*inside the negatives' hull"):
        model = quick(solver=solver).fit(bags, ["a"] * 45 + ["b"] * 45)
    assert np.isfinite(model.decision_function(bags)).all()


def test_validation_keeps_the_best_round_and_patience_stops(solver):
    noise = np.random.default_rng(0).permutation(NEW_Y)
    model = quick(solver=solver, max_iter=200, patience=4)
    model.fit(BAGS, Y, validation_data=(NEW_BAGS, noise))
    assert model.n_iter_ == model.best_epoch_ + 4 < 200
    assert model.score(NEW_BAGS, noise) == max(r["val_pos_at_top"] for r in model.history_)


@pytest.mark.parametrize(
    ("settings", "bags", "y", "message"),
    [
        ({"top_k": 3}, BAGS, Y, "top_k=3 needs solver='minibatch'"),
        ({"solver": "sgd"}, BAGS, Y, "solver must be 'dual' or 'minibatch', not 'sgd'"),
        ({"C1": 0}, BAGS, Y, "C1 must be 'auto' or a number above 0, not 0"),
        ({}, BAGS, Y * 0, "only one class"),
        ({}, BAGS, Y / 3, "looks continuous"),
        ({}, BAGS, Y[1:], "90 inputs but 89 labels"),
        ({}, [BAGS[0], BAGS[1] * np.nan], [0, 1], "bag 1 has NaN or infinity at row 0"),
        ({}, [BAGS[0][:0]] * 2, [0, 1], "bag 0 has no rows"),
    ],
)
def test_faults_in_fit_are_named(settings, bags, y, message):
    with pytest.raises(ValueError, match=message):
        quick(**settings).fit(bags, y)


def test_faults_in_use_are_named(model):
    with pytest.raises(ValueError, match="have 4 features, but ConvMPT is expecting 5"):
        model.predict([BAGS[0][:, :4]])
    with pytest.raises(ValueError, match="overflow on bag 1"):
        model.predict([BAGS[0], BAGS[1] * 1e300])
    with pytest.raises(ValueError, match="unknown class 2 at row 1"):
        model.score(BAGS, Y * 2)
    with pytest.raises(ValueError, match="one class"):
        model.score(BAGS, Y * 0)


def test_the_rescue_of_many_filters_solves_a_system_between_the_bags(monkeypatch):
    features = torch.randn(30, 1100, dtype=torch.float64, generator=torch.manual_seed(0))
    positive = torch.arange(30)[:, None] % 3 == torch.arange(3)
    sizes, solve = [], torch.linalg.solve
    monkeypatch.setattr(torch.linalg, "solve", lambda a, b: sizes.append(len(a)) or solve(a, b))
    between_bags = solvers._discriminants(features, positive)
    monkeypatch.setattr(solvers, "_FEW_FILTERS", 2000)
    torch.testing.assert_close(between_bags, solvers._discriminants(features, positive))
    assert sizes == [30, 1100]
