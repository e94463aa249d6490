"""Patients with several examples each: splits, promises, and what training saw."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from ordinal_ext import metrics
from ordinal_ext.training import CNNPOR, ConvMPT, load
from ordinal_ext.training.cnnpor.held_out import leave_out
from ordinal_ext.training.cnnpor.intervals import one_for_each_group
from python_tests.training.samples import planted_bags, same_weights, saved_bags


def patients(count, rows, seed):
    """Noisy grades. A patient's rows are near copies. Gives the patients' ids too."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 10))
    y = (rng.random((count, 1)) > expit(np.array([-1, 1]) - X[:, :1] - X[:, 1:2])).sum(1)
    X = X.repeat(rows, 0) + rng.normal(size=(count * rows, 10)) * 0.05
    return X, y.repeat(rows), np.repeat([f"{seed}-{i}" for i in range(count)], rows)


def slides(count, each, seed, positives=True):
    bags, y, _ = planted_bags(2 * count, seed=seed)
    chosen, rng = range(count) if positives else range(0, 2 * count, 2), np.random.default_rng(seed)
    copies = [bags[i] + rng.normal(size=bags[i].shape) * 0.05 for i in chosen for _ in range(each)]
    return copies, y[chosen].repeat(each), np.repeat([f"{seed}-{i}" for i in chosen], each)


X, Y, IDS = patients(200, 5, seed=0)
X_NEW, Y_NEW, _ = patients(4000, 1, seed=1)
BAGS, BAG_Y, BAG_IDS = slides(140, 2, seed=0)


@pytest.fixture(scope="module")
def fitted_grader():
    return CNNPOR(random_state=0).fit(X, Y, groups=IDS)


@pytest.fixture(scope="module")
def fitted_detector():
    return ConvMPT(filters=16, max_iter=20, random_state=0).fit(BAGS, BAG_Y, groups=BAG_IDS)


@pytest.fixture
def grader(fitted_grader):
    return copy.deepcopy(fitted_grader)


@pytest.fixture
def detector(fitted_detector):
    return copy.deepcopy(fitted_detector)


def test_five_rows_a_patient_are_calibrated_as_well_as_one(grader):
    single = CNNPOR(random_state=0).fit(X[::5], Y[::5])
    errors = [metrics.calibration_error(Y_NEW, m.predict_proba(X_NEW)) for m in (grader, single)]
    assert errors[0] < errors[1] + 0.05
    low, high = grader.predict_interval(X_NEW, 0.9)
    assert ((low <= Y_NEW) & (high >= Y_NEW)).mean() > 0.88


@pytest.mark.parametrize("members", [1, 5])
@pytest.mark.parametrize(("num_groups", "rows"), [(1, 30), (3, 30), (12, 50_000), (300, 1000)])
def test_no_group_is_split_and_every_member_sees_every_grade(members, num_groups, rows):
    generator = torch.Generator().manual_seed(0)
    groups = torch.randint(num_groups, (rows,), generator=generator).unique(return_inverse=True)[1]
    ranks = torch.randint(3, (rows,), generator=generator)
    ranks[(groups == 0).nonzero()[:2]] = 3
    turns = leave_out(ranks, groups, members, seed=0)
    assert len(torch.stack([groups, turns]).unique(dim=1).T) == len(groups.unique())
    for member in range(members):
        assert ranks[turns != member].unique().tolist() == [0, 1, 2, 3]
    assert num_groups < 12 or set(turns.tolist()) > {0}


def test_groups_of_one_row_change_nothing_and_one_group_still_trains():
    X, y, ids = patients(60, 1, seed=0)
    models = [CNNPOR(epochs=2, random_state=0).fit(X, y, groups=each) for each in (None, ids)]
    assert same_weights(*models)
    assert [model.n_groups_ for model in models] == [None, 60]
    assert np.isfinite(CNNPOR(epochs=2).fit(X, y, groups=[7] * 60).predict_proba(X)).all()


def test_a_group_weighs_as_one_row_whatever_its_size():
    conformity, weights = np.array([0.9, 0.1, 0.5, 0.5, 0.5, 0.3]), 1 / np.array([2, 2, 3, 3, 3, 1])
    assert one_for_each_group(conformity, weights).tolist() == [0.1, 0.3, 0.5]


def test_slides_are_not_counted_as_patients(detector):
    bags, y, ids = slides(12, 5, seed=1, positives=False)
    with pytest.raises(ValueError, match="needs 59 groups with a negative bag, but only 12"):
        detector.calibrate(bags, y, fpr=0.05, groups=ids)


def test_a_model_that_was_fitted_with_groups_needs_them_also_once_stored(
    grader, detector, tmp_path
):
    for model, (inputs, y, ids), promise in [
        (grader, patients(60, 2, seed=2), {}),
        (detector, slides(60, 2, seed=2), {"fpr": 0.2}),
    ]:
        model.save(tmp_path / "model")
        for stored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            with pytest.raises(ValueError, match="fitted with groups"):
                stored.calibrate(inputs, y, **promise)
            stored.calibrate(inputs, y, groups=ids, **promise)


@pytest.mark.slow
@pytest.mark.parametrize("each", [1, 2, 5])
def test_the_false_alarm_rate_is_kept_for_new_patients(detector, each):
    population = detector.decision_function(slides(10_000, 1, seed=1, positives=False)[0])
    broken = 0
    for seed in range(2, 302):
        bags, y, ids = slides(60, each, seed, positives=False)
        detector.calibrate(bags, y, fpr=0.05, confidence=0.95, groups=ids)
        broken += (population > detector.cutoff_).mean() > 0.05
    print(f"{each} slides a patient: the promise failed in {broken} of 300 draws")
    assert broken <= 0.08 * 300


@pytest.mark.slow
@pytest.mark.parametrize("each", [1, 2, 5])
def test_intervals_cover_the_rows_of_new_patients(grader, each):
    covered = []
    for seed in range(1000, 1300):
        (X, y, ids), (new, truth, _) = patients(40, each, seed), patients(50, each, seed + 300)
        low, high = grader.calibrate(X, y, groups=ids).predict_interval(new, 0.9)
        covered.append(((low <= truth) & (truth <= high)).mean())
    print(f"{each} rows a patient: the intervals covered {np.mean(covered):.3f}")
    assert 0.88 <= np.mean(covered) < 0.95


def test_calibration_on_the_training_examples_is_refused(grader, detector):
    with pytest.raises(ValueError, match="about 100% of these examples were used in training"):
        grader.calibrate(pd.DataFrame(X[:250].astype(np.float32)), Y[:250], groups=range(250))
    with pytest.raises(ValueError, match="about 100% of these examples were used in training"):
        detector.calibrate(BAGS, BAG_Y, fpr=0.05, groups=BAG_IDS)
    assert not hasattr(grader, "conformity_")
    assert not hasattr(detector, "cutoff_")


def test_calibration_on_other_examples_of_the_training_patients_is_refused(grader, detector):
    with pytest.raises(ValueError, match="100% of these examples are of groups that were used"):
        grader.calibrate(X + 0.01, Y, groups=IDS)
    with pytest.raises(ValueError, match="100% of these examples are of groups that were used"):
        detector.calibrate([bag + 0.01 for bag in BAGS], BAG_Y, fpr=0.05, groups=BAG_IDS)


@pytest.mark.parametrize("spell", [float, str, " {} ".format, np.int16])
def test_an_id_is_known_again_in_another_type(spell):
    X, y, _ = patients(60, 1, seed=0)
    model = CNNPOR(epochs=1).fit(X, y, groups=np.arange(60))
    assert model.seen_in_training(X + 1, [spell(i) for i in range(60)]) == 1


@pytest.mark.parametrize("levels", [2, 4, 8, 20])
def test_chance_repeats_are_no_overlap(levels):
    rows = np.random.default_rng(0).integers(levels, size=(5250, 3))
    y = rows.sum(1) % 3
    model = CNNPOR(epochs=1, random_state=0).fit(rows[:250], y[:250])
    assert model.calibrate(rows[250:], y[250:]).seen_in_training(rows[250:]) == 0


def test_the_share_that_training_saw_is_estimated(detector):
    bags, _, ids = slides(140, 2, seed=1)
    assert detector.seen_in_training(bags, ids) == 0
    assert detector.seen_in_training(bags + BAGS) == pytest.approx(0.5, abs=0.06)
    assert detector.seen_in_training(bags, [*ids[:140], *BAG_IDS[:140]]) == pytest.approx(
        0.5, abs=0.1
    )


def test_the_file_confirms_no_one_name_or_row(grader, tmp_path):
    grader.save(tmp_path / "model")
    assert not any(f'"{name}\\"'.encode() in (tmp_path / "model").read_bytes() for name in IDS)
    seen = load(tmp_path / "model").seen_
    # A stranger matches if it falls on a bit that is set.
    for packed in (seen.example_bits, seen.group_bits):
        assert 0.08 < np.unpackbits(np.frombuffer(packed, np.uint8)).mean() < 0.12
    assert grader.seen_in_training(X[:1], IDS[:1]) == 0


def test_one_file_on_two_rows_is_refused(detector, tmp_path):
    bags, y, ids = slides(40, 1, seed=3)
    paths = saved_bags(tmp_path, bags)
    paths[9] = tmp_path / ".." / tmp_path.name / paths[2].name
    with pytest.raises(ValueError, match=r"2\.npy is given twice, at rows 2 and 9"):
        detector.calibrate(paths, y, fpr=0.3, groups=ids)
    with pytest.raises(ValueError, match="given twice"):
        CNNPOR().fit(paths, y)


def test_a_checkpoint_knows_its_groups(tmp_path):
    model = CNNPOR(epochs=1, checkpoint=tmp_path).fit(X[:50], Y[:50], groups=IDS[:50])
    model.fit(X[:50], Y[:50], groups=np.arange(50) // 5)
    with pytest.raises(ValueError, match="a run with other groups"):
        model.fit(X[:50], Y[:50])


@pytest.mark.parametrize(
    ("groups", "message"),
    [(IDS[:-1], "one id for each of 1000"), ([None, *IDS[1:]], "empty or NaN at row 0")],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        CNNPOR().fit(X, Y, groups=groups)
