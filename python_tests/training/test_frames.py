"""Data frames with words and gaps, labels of pandas, and scikit-learn's tools."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ordinal_ext.training import CNNPOR, ConvMPT, load

pytestmark = pytest.mark.filterwarnings("ignore:.*(one-hot|filled in)")

ORDER = ["low", "mid", "high"]
RANKS = np.arange(90) % 3
WORDS = np.array(ORDER)[RANKS]
X = np.random.default_rng(0).normal(size=(90, 3)) * [0.2, 1, 5] + RANKS[:, None] * [1, 0, 0]


def quick(**settings):
    return CNNPOR(**{"recipe": "plain", "epochs": 15, "random_state": 0} | settings)


def mixed():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(a=np.array(["I", "F", "M"])[RANKS])
    frame.loc[3, "a"], frame.loc[4, "b"] = None, np.nan
    return frame


def as_polars(frame):
    cells = frame.astype(object).where(frame.notna(), None)
    return pl.DataFrame(cells.to_dict("list"))


def test_the_encoding_is_announced_and_remembered(tmp_path):
    with pytest.warns(UserWarning, match="^X: ") as caught:
        model = quick().fit(mixed(), RANKS)
    assert [str(warning.message) for warning in caught] == [
        "X: filled in missing cells: 1 in column 'a', 1 in column 'b'",
        "X: one-hot encoded the words of column 'a' (3)",
    ]
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (3, ["a", "b", "c"])
    assert model.score(mixed(), RANKS) > 0.95
    model.save(tmp_path / "m")
    for copy in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        # These rows lack a word, and their own median is another.
        assert (copy.rank_score(mixed()[3:6]) == model.rank_score(mixed())[3:6]).all()


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        lambda frame: as_polars(frame).cast({"a": pl.Categorical}),
        lambda frame: frame.astype({"a": "category"}),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.assign(a=frame["a"].mask(frame.index < 9, frame["a"].str.lower())),
        lambda frame: frame.set_axis([7] * len(frame)),
    ],
)
def test_every_kind_of_frame_gives_the_same_model(convert):
    expected = quick(epochs=2).fit(mixed(), RANKS).rank_score(mixed())
    other = convert(mixed())
    assert (quick(epochs=2).fit(other, RANKS).rank_score(other) == expected).all()


def test_categories_that_are_numbers_stay_numbers_unless_listed():
    frame = pd.DataFrame({"a": pd.Categorical(RANKS * 10), "b": X[:, 1]})
    assert quick(epochs=1).fit(frame, RANKS).inputs_.shape == (2,)
    assert quick(epochs=1, categorical=["a"]).fit(frame, RANKS).inputs_.shape == (4,)


def test_nan_in_a_bare_array_still_raises():
    model = quick(epochs=1).fit(pd.DataFrame(X), RANKS)
    with pytest.raises(ValueError, match=r"NaN or infinity at row 0 .*column 1"):
        model.predict(X * [1, np.nan, 1])


@pytest.mark.filterwarnings("error")
def test_reversed_columns_are_matched_by_name():
    named, numbered = pl.DataFrame(X, schema=["a", "b", "c"]), pd.DataFrame(X)
    for frame, columns in ((named, ["c", "b", "a"]), (numbered, [2, 1, 0])):
        model = quick(epochs=2).fit(frame, RANKS)
        assert (model.rank_score(frame[columns]) == model.rank_score(X)).all()
    with pytest.raises(ValueError, match="lacks the column '0'"):
        model.rank_score(numbered.set_axis([5, 6, 7], axis=1))


@pytest.mark.parametrize("estimator", [ConvMPT(max_iter=20, random_state=0), quick()])
@pytest.mark.parametrize("convert", [pd.DataFrame, as_polars])
def test_bags_of_frames_share_one_encoding(estimator, convert):
    frame, labels = mixed(), np.arange(12) % 3
    bags = [frame[label::3][start : start + 3] for start, label in enumerate(labels)]
    model = estimator.fit([convert(bag) for bag in bags], labels)
    assert (model.predict([convert(bag[["c", "b", "a"]]) for bag in bags]) == labels).all()
    with pytest.raises(ValueError, match=r"bag 1, row 2 .*column 'c': 'x' is not a number"):
        model.predict([bags[0], bags[1].assign(c=[1, 2, "x"])])


@pytest.mark.parametrize(("scale", "shift"), [(1, 100), (30, 0), (0.01, 0), (1, 3), (3, 0)])
def test_validation_rows_that_a_pipeline_did_not_scale_are_refused(scale, shift):
    raw, pipeline = X * scale + shift, make_pipeline(StandardScaler(), quick(epochs=1))
    with pytest.raises(ValueError, match="differs in scale"):
        pipeline.fit(raw[:60], RANKS[:60], cnnpor__validation_data=(raw[60:], RANKS[60:]))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        quick(epochs=1).fit(raw[:60], RANKS[:60], validation_data=(raw[60:], RANKS[60:]))


@pytest.mark.parametrize(
    "probabilities",
    [
        lambda model, y: cross_val_predict(model, X, y, cv=2, method="predict_proba"),
        lambda model, y: VotingClassifier([("a", model)], voting="soft").fit(X, y).predict_proba(X),
        lambda model, y: (
            CalibratedClassifierCV(model, cv=2, ensemble=False).fit(X, y).predict_proba(X)
        ),
    ],
    ids=["cross_val_predict", "VotingClassifier", "CalibratedClassifierCV"],
)
def test_tools_that_recode_labels_are_refused_with_a_way_that_works(probabilities):
    with pytest.raises(ValueError, match=r"y = pandas\.Categorical\(y, order\)\.codes"):
        probabilities(quick(order=ORDER), WORDS)
    found = probabilities(quick(), pd.Categorical(WORDS, ORDER).codes)
    assert (found.argmax(1) == RANKS).mean() > 0.85


@pytest.mark.parametrize("edges", [[0, 30, 60, 99], [-np.inf, 9.5, 100, np.inf]])
def test_intervals_are_grades(tmp_path, edges):
    y = pd.cut(pd.Series(np.array([5, 45, 99 if edges[-1] == 99 else 500])[RANKS]), edges)
    model = quick().fit(X, y)
    model.save(tmp_path / "m")
    for each in (model, load(tmp_path / "m")):
        assert each.order_.tolist() == y.cat.categories.tolist()
        assert each.score(X, y) == (each.predict(X) == y).mean() > 0.9


def test_a_polars_enum_gives_the_order():
    model = quick(epochs=1).fit(X, pl.Series(WORDS, dtype=pl.Enum(ORDER)))
    assert model.order_.tolist() == ORDER
