"""ConvMPT's positive class, margins, cutoff and probabilities."""

import copy
import pickle
from fractions import Fraction
from math import comb

import numpy as np
import pytest
from scipy import special, stats
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, roc_auc_score

from ordinal_ext.training import ConvMPT, load
from ordinal_ext.training.convmpt import calibration
from python_tests.training.samples import planted_bags, same_weights, saved_bags

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BAGS, Y, _ = planted_bags()
NEW_BAGS, NEW_Y, _ = planted_bags(200, seed=1)
NEGATIVES = NEW_BAGS[::2]


def quick(**settings):
    return ConvMPT(**{"filters": 32, "max_iter": 20, "random_state": 0, **settings})


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(BAGS, Y)


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


def cutoffs(negatives, fpr, confidence=0.95):
    """Each column is a calibration set."""
    negatives = np.asarray(negatives, dtype=float).reshape(len(negatives), -1)
    return calibration.find_cutoffs(negatives, np.zeros(negatives.shape, bool), fpr, confidence)


def test_the_cutoff_is_above_the_plain_quantile():
    assert cutoffs(np.random.default_rng(0).permutation(100) + 1, 0.05) == [99]


@pytest.mark.parametrize(
    ("fpr", "confidence"), [("0.05", "0.95"), ("0.5", "0.75"), ("0.9", "0.99"), ("0.3", "0.1")]
)
def test_the_cutoff_and_the_negatives_needed_agree_with_exact_arithmetic(fpr, confidence):
    alpha, risk = Fraction(fpr), 1 - Fraction(confidence)
    for n in range(1, 100):
        terms = [comb(n, j) * (1 - alpha) ** j * alpha ** (n - j) for j in range(n + 1)]
        safe = np.flatnonzero(np.cumsum(terms[::-1])[::-1] <= risk)
        asked = np.zeros((n, 1), bool), ["a"], float(fpr), float(confidence)
        if len(safe):
            calibration.check_promise(*asked)
            assert cutoffs(np.arange(n) + 1, *asked[2:]) == [safe[0]]
        else:
            with pytest.raises(ValueError, match="add negatives"):
                calibration.check_promise(*asked)


@pytest.mark.parametrize(("n", "fpr"), [(59, 0.05), (100, 0.05), (80, 0.1), (500, 0.01)])
def test_the_promise_holds_and_the_next_lower_cutoff_would_break_it(n, fpr):
    sets = np.random.default_rng(0).uniform(size=(n, 2000))
    chosen = cutoffs(sets, fpr)
    lower = np.where(sets < chosen, sets, 0).max(0)
    noise = 2 * (0.05 * 0.95 / 2000) ** 0.5
    assert np.mean(1 - chosen > fpr) < 0.05 + noise < np.mean(1 - lower > fpr)


@pytest.mark.parametrize("mean", [0.1, 2, 30])
def test_the_promise_holds_with_ties(mean):
    chosen = cutoffs(np.random.default_rng(0).poisson(mean, (100, 500)), 0.05)
    assert np.mean(stats.poisson.sf(chosen, mean) > 0.05) <= 0.05


def test_the_promise_holds_for_each_task_of_a_trained_model():
    model = quick().fit(*planted_bags(classes=3)[:2])
    population, y, _ = planted_bags(3000, classes=3, seed=1)
    scores, others = model.decision_function(population), y[:, None] != np.arange(3)
    broken = []
    for drawn in np.random.default_rng(0).integers(0, 3000, (80, 120)):
        model.calibrate([population[i] for i in drawn], y[drawn], fpr=0.1, confidence=0.75)
        broken.append(((scores > model.cutoff_) & others).sum(0) / 2000 > 0.1)
    assert (np.mean(broken, 0) > 0).all()
    assert (np.mean(broken, 0) <= 0.25).all()
    margins = model.margins(population)
    np.testing.assert_allclose(margins, scores - model.cutoff_, atol=1e-11)
    assert (model.predict(population) == margins.argmax(1)).all()
    np.testing.assert_allclose(model.predict_proba(population).sum(1), 1)
    assert (model.predict_proba(population).argmax(1) == y).mean() > 0.95


def test_negatives_alone_move_the_alarm_and_leave_the_network(model, fitted):
    assert model.calibrate(NEGATIVES, [0] * 100, fpr=0.05) is model
    assert model.cutoff_.tolist() == [np.sort(fitted.decision_function(NEGATIVES))[98]]
    assert model.predict(NEGATIVES).sum() == 1
    assert (model.predict(NEW_BAGS) == (model.margins(NEW_BAGS) > 0)).all()
    assert same_weights(model, fitted)
    assert not hasattr(model, "predict_proba")


def test_a_tie_with_the_cutoff_is_no_alarm_wherever_it_stands_in_a_batch(model):
    for bag in NEW_BAGS[:6]:
        model.calibrate([bag] * 63, [0] * 63, fpr=0.05)
        for count in (1, 2, 3, 7, 63):
            assert (model.margins([bag] * count) == 0).all()
            assert not model.predict([bag] * count).any()


@pytest.mark.parametrize("classes", [2, 3])
def test_margins_explain_predict_before_calibration(classes):
    bags, y, _ = planted_bags(classes=classes)
    model = quick().fit(bags, y)
    turn = model.threshold_ + (0.5 if classes == 2 else 0)
    np.testing.assert_allclose(model.margins(bags), model.decision_function(bags) - turn)
    assert not hasattr(model, "cutoff_")
    assert not hasattr(model, "predict_proba")


def test_the_sigmoid_finds_the_true_odds_at_any_scale():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 1))
    truth = special.expit(2 * x - 1)
    positive = rng.uniform(size=x.shape) < truth
    for scores in (x, x * 1e-4 + 50):
        found = calibration.probabilities(scores, calibration.fit_sigmoids(scores, positive))
        np.testing.assert_allclose(found, np.hstack([1 - truth, truth]), atol=0.02)
    sigmoids = calibration.fit_sigmoids(x * 0 + 0.1, positive)
    assert calibration.probabilities(x, sigmoids)[:, 1] == pytest.approx(positive.mean(), abs=1e-3)


@pytest.mark.parametrize("solver", ["dual", "minibatch"])
def test_swapping_the_names_with_pos_label_changes_only_the_sign_for_scorers(solver):
    names = np.array(["normal", "cancer"])
    plain = quick(solver=solver, batch_size=32).fit(BAGS, Y, (BAGS[:30], Y[:30]))
    swapped = quick(solver=solver, batch_size=32, pos_label="cancer")
    swapped.fit(BAGS, names[Y], (BAGS[:30], names[Y[:30]]))
    assert swapped.classes_.tolist() == ["cancer", "normal"]
    assert swapped.positive_classes_.tolist() == ["cancer"]
    assert same_weights(plain, swapped)
    assert (swapped.decision_function(NEW_BAGS) == -plain.decision_function(NEW_BAGS)).all()
    assert swapped.score(NEW_BAGS, names[NEW_Y]) == plain.score(NEW_BAGS, NEW_Y)
    auc = roc_auc_score(NEW_Y, plain.margins(NEW_BAGS))
    assert get_scorer("roc_auc")(swapped, NEW_BAGS, names[NEW_Y]) == pytest.approx(auc)
    assert get_scorer("roc_auc")(plain, NEW_BAGS, NEW_Y) == auc > 0.95
    for _ in ("as trained", "calibrated"):
        assert (swapped.predict(NEW_BAGS) == names[plain.predict(NEW_BAGS)]).all()
        for method in (ConvMPT.margins, ConvMPT.witnesses, ConvMPT.instance_scores):
            np.testing.assert_equal(method(swapped, NEW_BAGS), method(plain, NEW_BAGS))
        plain.calibrate(NEW_BAGS, NEW_Y, fpr=0.1)
        swapped.set_params(pos_label="normal").calibrate(NEW_BAGS, names[NEW_Y], fpr=0.1)
    assert (swapped.predict_proba(BAGS) == plain.predict_proba(BAGS)[:, ::-1]).all()
    assert (swapped.predict_proba(BAGS)[:, 0] > 0.5).tolist() == Y.tolist()


@pytest.mark.parametrize("label", [0, False, np.int64(0), 0.0])
def test_a_calibrated_model_is_stored_whole(label, tmp_path):
    model = quick(pos_label=label, pool_top=2).fit(BAGS, 1 - Y)
    model.calibrate(NEW_BAGS, 1 - NEW_Y, fpr=0.1, confidence=0.9).save(tmp_path / "model")
    for stored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert stored.promise_.tolist() == [0.1, 0.9]
        for method in ("margins", "predict", "predict_proba", "decision_function"):
            assert (getattr(stored, method)(BAGS) == getattr(model, method)(BAGS)).all()
        with pytest.raises(ValueError, match="100% of these examples were used in training"):
            stored.calibrate(BAGS, 1 - Y, fpr=0.1)


def test_a_new_fit_or_calibration_discards_the_last(model):
    model.calibrate(NEW_BAGS, NEW_Y, fpr=0.1).calibrate(NEGATIVES, [0] * 100, fpr=0.1)
    assert not hasattr(model, "predict_proba")
    model.calibrate(NEW_BAGS, NEW_Y, fpr=0.1).fit(BAGS, Y)
    assert not any(hasattr(model, name) for name in ("cutoff_", "promise_", "predict_proba"))


def test_bags_that_training_saw_are_refused_in_any_order_and_form(model, tmp_path):
    files = saved_bags(tmp_path, [bag.astype(np.float32) for bag in BAGS[88::-2]])
    with pytest.raises(ValueError, match=r"about [234]\d% of these examples were used in training"):
        model.calibrate(NEGATIVES + files, [0] * 145, fpr=0.1)
    validated = quick().fit(BAGS, Y, (NEW_BAGS, NEW_Y))
    with pytest.raises(ValueError, match=r"about 100% .* even for validation"):
        validated.calibrate(NEGATIVES, [0] * 100, fpr=0.1)


@pytest.mark.parametrize(
    ("names", "evident"),
    [
        (["cancer", "normal"], False),
        (["Yes", "no"], False),
        (["No", "Yes"], True),
        (["FALSE", "TRUE"], True),
        (["negative", "positive"], True),
    ],
)
def test_a_promise_needs_to_know_which_word_is_positive(names, evident):
    model, truth = quick().fit(BAGS, np.array(names)[Y]), np.array(names)[NEW_Y]
    if not evident:
        with pytest.raises(ValueError, match=f"fit again with pos_label='{names[0]}'"):
            model.calibrate(NEW_BAGS, truth, fpr=0.1)
        model.set_params(pos_label=names[1])
    assert model.calibrate(NEW_BAGS, truth, fpr=0.1).positive_classes_.tolist() == names[1:]
    with pytest.raises(ValueError, match="fit again"):
        model.set_params(pos_label=names[0]).calibrate(NEW_BAGS, truth, fpr=0.1)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0] * 58 + [1] * 42, {"fpr": 0.05}, "needs 59 negative bags, but only 58 are not 1"),
        ([0] * 100, {"fpr": 0.01}, "needs 299 negative bags"),
        ([1] * 100, {"fpr": 0.5}, "needs 5 negative bags, but only 0"),
        ([0] * 100, {"fpr": 5}, "fpr must be a number above 0 and below 1, not 5"),
        ([0] * 100, {"fpr": np.nan}, "fpr must be"),
        ([0] * 100, {"fpr": 0.1, "confidence": 1}, "confidence must be"),
        ([2] * 100, {"fpr": 0.1}, "unknown class 2"),
        ([0] * 99, {"fpr": 0.1}, "100 inputs but 99 labels"),
    ],
)
def test_a_calibration_that_fails_is_named_and_leaves_the_last(model, y, options, message):
    before = model.calibrate(NEW_BAGS, NEW_Y, fpr=0.2).cutoff_
    with pytest.raises(ValueError, match=message):
        model.calibrate(NEGATIVES, y, **options)
    assert model.cutoff_ is before
    assert hasattr(model, "predict_proba")


def test_other_faults_are_named():
    with pytest.raises(NotFittedError):
        quick().calibrate(BAGS, Y, fpr=0.1)
    with pytest.raises(ValueError, match="pos_label must be 0 or 1, not '1'"):
        quick(pos_label="1").fit(BAGS, Y)
    with pytest.raises(ValueError, match="pos_label is for two classes, but there are 3"):
        quick(pos_label=1).fit(*planted_bags(classes=3)[:2])
