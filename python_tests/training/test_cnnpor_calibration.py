"""Simulations with a known truth: probabilities, intervals, kappa's cuts and weights."""

import copy
import pickle
from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import spearmanr

from ordinal_ext import metrics
from ordinal_ext.training import CNNPOR, load
from ordinal_ext.training.cnnpor.decoding import decode, fit_kappa_cuts
from ordinal_ext.training.cnnpor.predictions import Predictions
from python_tests.training.samples import WORDS, graded_table, same_weights

STEPS = np.arange(5)


def noisy_grades(rows, seed, columns=30):
    """Five unbalanced grades, from two of the columns; and each row's true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    below = expit(np.array([0, 1.5, 3, 4.5]) - (1.2 * X[:, :1] + X[:, 1:2]))
    y = (rng.random((rows, 1)) > below).sum(1)
    return X, y, np.diff(below, prepend=0, append=1)


X_TEST, Y_TEST, TRUTH = noisy_grades(6000, seed=1)
HELD_OUT = noisy_grades(1000, seed=2)[:2]


@pytest.fixture(scope="module")
def models():
    X, y, _ = noisy_grades(500, seed=0)
    return {r: CNNPOR(recipe=r, random_state=0).fit(X, y) for r in ("auto", "plain")}


def excess_confidence(model):
    return model.predict_proba(X_TEST).max(1).mean() - model.score(X_TEST, Y_TEST)


def given(probabilities):
    logits = torch.tensor(probabilities).log()
    return Predictions(logits, np.zeros(len(logits)), np.arange(logits.shape[1]), logits.shape[1])


def shortest_runs(probabilities, coverage):
    """For each row, the fewest adjacent grades that hold `coverage`."""
    sums = np.pad(probabilities.cumsum(1), ((0, 0), (1, 0)))
    return 1 + sum((sums[:, n:] - sums[:, :-n]).max(1) < coverage for n in range(1, 5))


def test_the_default_is_calibrated_where_the_plain_recipe_is_too_sure(models):
    assert abs(excess_confidence(models["auto"])) < 0.04
    assert excess_confidence(models["plain"]) > 0.1
    ours, best = (
        metrics.ranked_probability_score(Y_TEST, shares)
        for shares in (models["auto"].predict_proba(X_TEST), TRUTH)
    )
    assert ours < 1.1 * best


def test_a_network_of_ones_own_is_calibrated_too():
    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Linear(30, 128), torch.nn.ReLU())
    model = CNNPOR(backbone=backbone, epochs=15, random_state=0).fit(*HELD_OUT)
    assert abs(excess_confidence(model)) < 0.06


def test_calibrate_mends_the_temperature_alone_and_a_new_fit_discards_it(models):
    model = copy.deepcopy(models["plain"])
    assert model.calibrate(*HELD_OUT) is model
    assert abs(excess_confidence(model)) < 0.04
    assert same_weights(model, models["plain"])
    once = model.predict_proba(X_TEST)
    assert (model.calibrate(*HELD_OUT).predict_proba(X_TEST) == once).all()
    logits = model.network_(torch.from_numpy(X_TEST))[0].detach()
    assert logits.softmax(1).numpy() == pytest.approx(once, abs=1e-5)
    model.set_params(epochs=1).fit(*HELD_OUT)
    assert not {"temperature_", "conformity_", "kappa_cuts_"} & vars(model).keys()


def test_a_calibration_is_stored(models, tmp_path):
    model = copy.deepcopy(models["auto"]).set_params(decode="kappa").calibrate(*HELD_OUT)
    model.save(tmp_path / "model")
    for stored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        for method in ("predict", "predict_proba", "predict_interval"):
            assert np.array_equal(*(getattr(m, method)(X_TEST[:500]) for m in (stored, model)))


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.97])
@pytest.mark.parametrize("recipe", ["auto", "plain"])
def test_calibrated_intervals_cover_and_are_narrow(models, recipe, coverage):
    model, X, truth, runs = copy.deepcopy(models[recipe]), X_TEST[:2000], TRUTH[:2000], []
    for seed in range(10, 30):
        low, high = model.calibrate(*noisy_grades(200, seed)[:2]).predict_interval(X, coverage)
        runs.append((low[:, None] <= STEPS) & (high[:, None] >= STEPS))
    inside = np.mean(runs, 0)
    assert (truth * inside).sum(1).mean() == pytest.approx(coverage, abs=0.02)
    if recipe == "auto":
        assert inside.sum(1).mean() < 1.1 * shortest_runs(truth, coverage).mean()
    for how in ("argmax", "median", "kappa"):
        low, high = model.set_params(decode=how).predict_interval(X, coverage)
        assert ((low <= (predicted := model.predict(X))) & (predicted <= high)).all()


def test_the_promise_is_exact_for_a_bad_model_and_few_rows():
    """Of 20 like rows, each is left out in turn. Exactly 18 must be covered at 0.9, or more."""
    rng = np.random.default_rng(0)
    shares, truth = rng.dirichlet(np.ones(5) / 2, 20), rng.integers(5, size=20)
    covered = 0
    for row in range(20):
        rest = np.arange(20) != row
        fitted = given(shares[rest]).calibration(truth[rest])
        new = Predictions(given(shares[[row]]).logits, np.zeros(1), STEPS, 5, *fitted)
        low, high = new.interval("argmax", 0.9)
        covered += low[0] <= truth[row] <= high[0]
    assert covered == 18


@pytest.mark.parametrize(
    ("shares", "run"),
    [([0.48, 0.04, 0.48], (0, 2)), ([0.03, 0.95, 0.02], (1, 1)), ([0.05, 0.6, 0.35], (1, 2))],
)
def test_an_interval_is_the_run_that_holds_the_coverage(shares, run):
    assert tuple(np.ravel(given([shares]).interval("argmax", 0.9))) == run


def test_too_few_rows_promise_every_grade_even_one_that_training_lacked():
    X, y = graded_table()
    words, order = np.array(WORDS)[y], [*WORDS, "extreme"]
    model = CNNPOR(order=order, epochs=2, random_state=0).fit(X[5:], words[5:])
    model.calibrate(X[:5], words[:5])
    assert [set(end) for end in model.predict_interval(X, 0.9)] == [{"low"}, {"extreme"}]
    with pytest.raises(ValueError, match="coverage must be a number between 0 and 1"):
        model.predict_interval(X, 90)


def test_each_decoding_is_the_best_at_its_own_measure(models):
    model, decodings = copy.copy(models["auto"]), ("argmax", "median", "kappa")
    argmax, median, kappa = (model.set_params(decode=how).predict(X_TEST) for how in decodings)
    others = [metrics.quadratic_kappa(Y_TEST, predicted) for predicted in (argmax, median)]
    assert metrics.quadratic_kappa(Y_TEST, kappa) > max(others) + 0.02
    assert metrics.mae(Y_TEST, median) < min(metrics.mae(Y_TEST, p) for p in (argmax, kappa))
    with pytest.raises(ValueError, match="call calibrate"):
        copy.copy(models["plain"]).set_params(decode="kappa").predict(X_TEST)


@pytest.mark.parametrize("seed", range(5))
def test_kappas_cuts_are_the_best_of_all(seed):
    rng, steps = np.random.default_rng(seed), np.array([0, 1, 3])
    shares = rng.dirichlet(np.ones(3), 25)
    truth, expected = steps[(rng.random((25, 1)) > shares.cumsum(1)).sum(1)], shares @ steps

    def kappa(cuts):
        return metrics.quadratic_kappa(truth, steps[decode(shares, "kappa", steps, cuts)])

    best = max(map(kappa, combinations_with_replacement([-1, *sorted(expected)], 2)))
    assert kappa(fit_kappa_cuts(shares, truth, steps)) == pytest.approx(best)


@pytest.mark.parametrize("recipe", ["auto", "plain"])
def test_weights_set_the_odds_and_0_leaves_a_row_out(recipe):
    y, model = np.arange(200) % 2, CNNPOR(recipe=recipe, epochs=15, random_state=0)
    model.fit(np.ones((200, 1)), y, sample_weight=1e30 * (1 + 3 * y))
    assert model.predict_proba([[1]])[0] == pytest.approx([0.2, 0.8], abs=0.03)
    X, y = graded_table()
    weighted = copy.copy(model.set_params(epochs=1)).fit(X, y, sample_weight=np.arange(120) >= 20)
    assert same_weights(weighted, model.fit(X[20:], y[20:], sample_weight=np.ones(100)))


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1] * 7 + [-1] * 113, "-1.0 at row 7"), ([np.nan] * 120, "nan at row 0"), ([1], "shape")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        CNNPOR().fit(*graded_table(), sample_weight=weights)


@pytest.mark.parametrize(
    ("settings", "recipe"), [({}, "calibrated"), ({"C": 0}, "plain"), ({"paired": True}, "plain")]
)
def test_the_rank_score_is_trained_whatever_the_recipe(settings, recipe):
    X, y = graded_table()
    model = CNNPOR(epochs=6, random_state=0, **settings).fit(X, y)
    assert model.settings_["recipe"] == recipe
    assert spearmanr(model.rank_score(X), X[:, :2].sum(1)).statistic > 0.9


def test_a_small_batch_of_many_grades_has_pairs_or_a_warning(recwarn):
    y = np.arange(303) % 101
    model = CNNPOR(batch_size=16, epochs=1, random_state=0).fit(y[:, None], y)
    assert model.settings_["per_rank"] == 1
    assert not recwarn
    with pytest.warns(UserWarning, match="101 grades, batch_size=16 .* the hinge has few pairs"):
        model.set_params(per_rank=0).fit(y[:, None], y)
