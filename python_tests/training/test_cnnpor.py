import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from ordinal_ext import RankSampler
from ordinal_ext.training import CNNPOR
from python_tests.training.samples import WORDS, graded_table, normalised_backbone, same_weights

X, Y = graded_table()
X_NEW, Y_NEW = graded_table(seed=1)


def quick(**settings):
    return CNNPOR(**{"epochs": 8, "random_state": 0, **settings})


@pytest.fixture(scope="module")
def model():
    return CNNPOR(random_state=0).fit(X, Y)


EXCEPTIONS = {
    "check_classifiers_classes": "its labels are words without an order, which must be refused",
    "check_sample_weight_equivalence_on_dense_data": "repeated rows make other batches and folds",
    # scikit-learn 1.6.0 runs this one even where the tags rule out sparse input.
    "check_sample_weight_equivalence_on_sparse_data": "sparse input is refused",
}


@parametrize_with_checks([CNNPOR(epochs=4)], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_defaults_learn_the_grades_and_a_score_that_orders_them(model):
    assert model.score(X_NEW, Y_NEW) > 0.85
    assert np.corrcoef(model.rank_score(X_NEW), X_NEW[:, :2].sum(1))[0, 1] > 0.9
    assert [record["epoch"] for record in model.history_[:2]] == [1, 2]
    assert model.history_[-1]["loss"] < model.history_[0]["loss"] / 2


def test_trains_and_predicts_on_each_device(device):
    assert quick(device=device).fit(X, Y).score(X_NEW, Y_NEW) > 0.8


def test_works_in_searches_and_pickles(model):
    search = GridSearchCV(quick(), {"lr": [1e-7, 1e-2]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"lr": 1e-2}
    words = np.array(WORDS)[Y]
    assert cross_val_score(quick(order=WORDS), X, words, cv=2, scoring="roc_auc_ovr").min() > 0.9
    assert (pickle.loads(pickle.dumps(model)).predict_proba(X) == model.predict_proba(X)).all()


def test_the_seed_alone_decides_the_model_and_the_callers_state_is_kept():
    first = quick().fit(X, Y)
    state = torch.manual_seed(123).get_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        second = clone(first).fit(X, Y)
        assert (second.predict_proba(X) == first.predict_proba(X)).all()
    assert torch.equal(torch.get_rng_state(), state)
    assert same_weights(first, second)
    assert not same_weights(first, quick(random_state=1).fit(X, Y))


def test_the_papers_objective_is_algorithm_1():
    settings = {"pairs": "aligned", "reduction": "sum", "paired": True, "C": 0.7}
    model = quick(backbone=torch.nn.Identity(), epochs=1, lr=1e-30, batch_size=120, per_rank=40)
    balanced = np.arange(120) % 3
    model.set_params(margin=50.0, **settings).fit(X, balanced)
    # One batch holds every row in each part, and so wide a margin makes every pair active.
    logs, scores = np.log(model.predict_proba(X)), model.rank_score(X)
    hinge = 80 * 50.0 + scores[balanced == 0].sum() - scores[balanced == 2].sum()
    expected = -logs[range(120), balanced].sum() + 0.7 * hinge
    assert model.history_[0]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("grades", [[3, 5, 7], [-1.0, 0.0, 10.0], ["1", "2", "10"]])
def test_labels_come_back_as_given_and_numbers_need_no_order(grades):
    model = quick().fit(X, np.array(grades)[Y])
    assert model.order_.tolist() == grades
    assert model.predict([[-2, -2, 0, 0], [0, 0, 0, 0], [2, 2, 0, 0]]).tolist() == grades


@pytest.mark.parametrize("ordered_by", ["order", "categorical"])
def test_words_follow_their_order_while_classes_stay_sorted(ordered_by):
    words = np.array(WORDS)[Y]
    if ordered_by == "order":
        model = quick(order=WORDS).fit(X, words)
    else:
        model = quick().fit(X, pd.Series(pd.Categorical(words, WORDS, ordered=True)))
    assert model.order_.tolist() == WORDS
    assert model.classes_.tolist() == ["high", "low", "medium"]
    assert (model.predict_proba(X) == quick().fit(X, Y).predict_proba(X)[:, [2, 0, 1]]).all()
    assert (model.classes_[model.predict_proba(X).argmax(1)] == model.predict(X)).all()


def test_an_absent_grade_is_never_predicted_but_counts_as_a_step():
    y, y_new = np.array([0, 1, 3])[Y], np.array([0, 2, 3])[Y_NEW]
    model = quick(order=[0, 1, 2, 3]).fit(X, y, validation_data=(X_NEW, y_new))
    assert model.classes_.tolist() == [0, 1, 3]
    best = model.history_[model.best_epoch_ - 1]
    assert best["val_mae"] == np.abs(model.predict(X_NEW) - y_new).mean()


def test_the_median_minimises_the_expected_distance():
    y = np.random.default_rng(0).choice(5, len(X), p=[0.4, 0.05, 0.1, 0.05, 0.4])
    model = quick(decode="median", epochs=2).fit(X, y)
    distances = model.predict_proba(X) @ np.abs(np.arange(5) - np.arange(5)[:, None])
    assert (model.predict(X) == distances.argmin(1)).all()
    assert (model.predict(X) != model.predict_proba(X).argmax(1)).any()


@pytest.mark.parametrize(
    ("class_weight", "odds"),
    [(None, [0.8, 0.15, 0.05]), ("balanced", [1 / 3] * 3), ({2: 21}, [0.4, 0.075, 0.525])],
)
def test_class_weights_set_the_odds_and_the_extra_rows_do_not(class_weight, odds):
    y = np.repeat([0, 1, 2], [160, 30, 10])
    model = quick(class_weight=class_weight, per_rank=8, epochs=20).fit(np.ones((200, 1)), y)
    assert model.predict_proba([[1]])[0] == pytest.approx(odds, abs=0.04)


def test_a_grade_with_one_row_is_in_every_batch(monkeypatch):
    y, seen, iterate = np.repeat([0, 1, 2], [100, 3, 1]), [], RankSampler.__iter__
    monkeypatch.setattr(
        RankSampler, "__iter__", lambda s: (seen.append(b) or b for b in iterate(s))
    )
    quick(epochs=1).fit(X[:104], y)
    assert [set(y[batch]) for batch in seen] == [{0, 1, 2}] * 4


def test_units_offsets_and_constant_columns_do_not_matter():
    def awkward(table, constant):
        return np.column_stack([table * [1e-9, 1, 1e9, 1] + [0, 1e10, 0, 0], [constant] * 120])

    model = quick().fit(awkward(X, 0.1), Y)
    assert model.score(awkward(X_NEW, 0.1), Y_NEW) > 0.8
    assert (model.rank_score(awkward(X, 1e6)) == model.rank_score(awkward(X, 0.1))).all()


def test_weight_decay_follows_the_noise_in_the_grades():
    clean, noisy = (
        quick(epochs=1).fit(X[:, :2], y).settings_["weight_decay"] for y in (Y, Y[::-1])
    )
    assert clean < 0.5 < 3 < noisy


def test_validation_keeps_the_best_epoch_and_patience_stops():
    noise = np.random.default_rng(0).permutation(Y_NEW)
    model = quick(epochs=50, patience=3).fit(X, Y, validation_data=(X_NEW, noise))
    errors = [record["val_mae"] for record in model.history_]
    assert len(errors) == model.best_epoch_ + 3 < 50
    assert np.abs(model.predict(X_NEW) - noise).mean() == min(errors) < errors[-1]


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(d=Y > 0).astype({"c": "Float64"})
    model = quick().fit(frame, Y)
    shuffled = frame[list("dcba")].assign(note="text")
    assert (model.rank_score(shuffled) == model.rank_score(frame.to_numpy(float))).all()
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.predict(frame.drop(columns="b"))
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("frozen", [False, True])
def test_a_users_module_is_copied_and_a_frozen_one_stays_as_it_is(frozen):
    module, original = normalised_backbone(), normalised_backbone().state_dict()
    model = quick(backbone=module, freeze_backbone=frozen, lr=0.02).fit(X, Y)
    assert model.score(X_NEW, Y_NEW) > 0.75
    for network, unchanged in ((module, True), (model.network_.backbone, frozen)):
        state = network.state_dict()
        assert [torch.equal(state[name], original[name]) for name in state] == [unchanged] * 7


def with_cell(value):
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"c": object})
    frame.loc[7, "c"] = value
    return frame


@pytest.mark.parametrize(
    ("settings", "table", "y", "message"),
    [
        ({}, with_cell("1.2.3"), Y, "row 7 .*column 'c': '1.2.3' is not a number"),
        ({}, with_cell(np.inf), Y, "row 7 .*column 'c': 'inf' is not a finite number"),
        ({}, with_cell(np.inf).to_numpy(float), Y, "infinity at row 7 .*column 2"),
        ({}, with_cell("n/a").to_numpy(), Y, "holds text.*n/a"),
        ({}, X[:, 0], Y, "Reshape your data"),
        ({}, np.zeros((2, 1_000_001), bool), [0, 1], "limit is 1,000,000"),
        ({}, np.zeros((2, 8, 8, 3)), [0, 1], "colours last"),
        ({}, np.zeros((2, 1, 0, 3)), [0, 1], r"has shape \(2, 1, 0, 3\)"),
        ({}, np.ma.masked_equal(X, X[7, 2]), Y, "empty cell.* at row 7"),
        ({}, pd.DataFrame(X, columns=list("abca")), Y, "both named 'a'"),
        (
            {},
            X,
            np.array(WORDS, dtype="T" if np.__version__ >= "2" else "O")[Y],
            "order is unknown",
        ),
        ({}, X, Y[:-1], "120 inputs but 119 labels"),
        ({}, X, Y * 0, "only one class"),
        ({}, X, Y / 2, "looks continuous"),
        ({}, X, np.array(WORDS)[Y], "order is unknown; pass order="),
        ({}, X, pd.Categorical(np.array(WORDS)[Y]), "order is unknown"),
        ({}, X, ["low", np.nan] * 60, "empty or NaN at row 1"),
        ({}, X, ["low", 2] * 60, "all numbers or all words"),
        ({"order": [0, 1]}, X, Y, "unknown grade 2 at row"),
        ({"order": [0, 1, 1, 2]}, X, Y, "repeats a grade"),
        ({"order": "0,1,2"}, X, Y, "order must be"),
        ({"class_weight": {"typo": 2}}, X, Y, "class_weight names 'typo'"),
        ({"epochs": 0}, X, Y, "epochs must be 'auto' or an integer from 1 .*not 0"),
        ({"decode": "mean"}, X, Y, "decode must be 'argmax' or 'median' or 'kappa', not 'mean'"),
        ({"patience": 2}, X, Y, "patience needs validation data"),
        ({"paired": True, "per_rank": 0}, X, Y, "needs a per_rank"),
        ({"device": "gpu"}, X, Y, "device must be"),
        ({"device": "cuda:99"}, X, Y, "GPU"),
        ({"backbone": "lenet"}, X, Y, "is for images"),
        ({"backbone": torch.nn.Linear(9, 2)}, X, Y, r"backbone fails on inputs of shape \(4,\)"),
        ({"lr": 1e20}, X, Y, "diverged"),
    ],
)
def test_a_fault_is_one_line_and_leaves_the_last_model(model, settings, table, y, message):
    refitted = pickle.loads(pickle.dumps(model)).set_params(**settings)
    with pytest.raises(ValueError, match=message) as fault:
        refitted.fit(table, y)
    assert "\n" not in str(fault.value)
    assert same_weights(refitted, model)
    assert refitted.classes_.tolist() == [0, 1, 2]


def test_an_unknown_grade_is_refused_in_validation_and_scoring():
    words, typos = np.array(WORDS)[Y], np.array(["low", "medium", "hihg"])[Y]
    with pytest.raises(ValueError, match="validation y has the unknown grade 'hihg'"):
        quick(order=WORDS).fit(X, words, validation_data=(X, typos))
    with pytest.raises(ValueError, match="unknown grade 'hihg'"):
        quick(order=WORDS).fit(X, words).score(X, typos)


def test_progress_shows_only_on_a_terminal(capsys, monkeypatch):
    quick(verbose=True, epochs=1).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    quick(verbose=True, epochs=1).fit(X, Y)
    output = capsys.readouterr()
    assert output.out == ""
    assert "4/4" in output.err


def test_a_core_install_names_the_extra():
    script = "import sys; sys.modules['sklearn'] = None; import ordinal_ext.training"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'ordinal-ext[train]'" in result.stderr.splitlines()[-1]
