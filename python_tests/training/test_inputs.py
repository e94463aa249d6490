"""Inputs that could be misread: categories, missing values, names, and other scales."""

import datetime

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.preprocessing import StandardScaler

from ordinal_ext.data.ranges import check_validation_scale
from ordinal_ext.training import CNNPOR, ConvMPT, load
from python_tests.training.samples import (
    graded_images,
    graded_photos,
    graded_table,
    planted_bags,
    saved_bags,
)

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore::ordinal_ext.data.messages.FrameWarning"),
]

X, Y = graded_table()


def quick(**settings):
    return CNNPOR(**{"recipe": "plain", "epochs": 1, "random_state": 0} | settings)


def with_column(cells, dtype=object):
    return pd.DataFrame({"a": X[:, 0], "c": pd.Series(np.resize(cells, len(X))).astype(dtype)})


def decided_by(kind, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "noise"])
    y = np.digitize(frame["a"], [-0.43, 0.43])
    if kind == "category":
        frame["a"] = np.array(["x", "y", "z"])[y]
    if kind == "twins":
        frame = frame.assign(**{f"a{i}": frame["a"] + rng.normal(size=600) / 9 for i in range(8)})
    return frame, y


@pytest.mark.parametrize("recipe", ["calibrated", "plain"])
@pytest.mark.parametrize("kind", ["number", "category", "twins"])
def test_a_missing_value_does_not_make_the_model_sure(kind, recipe, tmp_path):
    quick(recipe=recipe, epochs=8).fit(*decided_by(kind, 0)).save(tmp_path / "model")
    model, (complete, y) = load(tmp_path / "model"), decided_by(kind, 1)
    frame = complete.copy()
    frame.loc[100:, frame.columns.str.startswith("a")] = np.nan
    for _ in ("as trained", "calibrated"):
        shares = model.predict_proba(frame)
        assert (shares[:100] == model.predict_proba(complete)[:100]).all()
        assert shares[:100].max(1).mean() > 0.85
        accuracy = (shares.argmax(1) == y)[100:].mean()
        assert shares[100:].max(1).mean() == pytest.approx(accuracy, abs=0.15)
        assert (model.predict_proba(frame[200:201]) == shares[200]).all()
        model.calibrate(*decided_by(kind, 2))


def test_a_bag_that_lacks_a_whole_column_is_refused():
    arrays, y, _ = planted_bags(20)
    bags = [pd.DataFrame(bag, columns=list("abcde")) for bag in arrays]
    model = quick(filters=4).fit(bags, y)
    assert len(model.predict([bags[1].assign(b=bags[1]["b"].shift())])) == 1
    with pytest.raises(ValueError, match=r"bag 1, row 0 .*column 'b': this bag has no value"):
        model.predict([bags[0], bags[1].assign(b=np.nan)])


@pytest.mark.parametrize("estimator", [quick(filters=4), ConvMPT(filters=16, max_iter=20)])
def test_a_file_with_no_rows_is_named(estimator, tmp_path):
    bags, y, _ = planted_bags(40)
    paths = saved_bags(tmp_path, [bags[0], bags[1][:0]])
    with pytest.raises(ValueError, match=r"1\.npy has no rows"):
        estimator.fit(bags, y).predict(paths)


@pytest.mark.parametrize(
    ("cells", "dtype", "listed", "categories"),
    [
        (["071", "0071", "71"], object, ["c"], ["0071", "071", "71"]),
        (["071", "0071", "71"], "category", None, ["0071", "071", "71"]),
        ([-0.0, 1.0, 0.0], float, ["c"], ["0", "1"]),
        (["1", "2"], "category", None, None),
        (["NA", "EU", ""], "category", None, ["EU", "NA"]),
        (["NA", "EU", "AS"], object, None, ["AS", "EU"]),
        (["AA"] * 30 + ["Aa"] * 9 + ["aa"], object, None, ["AA", "Aa", "aa"]),
        (["north"] * 30 + ["South"] * 9 + ["North "], object, None, ["north", "South"]),
    ],
)
def test_spellings_are_joined_only_where_they_are_slips(cells, dtype, listed, categories):
    model = quick(categorical=listed).fit(with_column(cells, dtype), Y)
    assert model.inputs_.categories == [None, categories]


def test_a_new_spelling_takes_the_one_category_that_it_matches():
    model = quick().fit(with_column(["AA", "Aa", "Very Low"]), Y)

    def score(cell):
        return model.rank_score(pd.DataFrame({"a": [0], "c": [cell]})).item()

    assert score("very_low") == score("Very Low") != score("AA") != score("Aa")
    with pytest.warns(UserWarning, match="took 'aa' as missing"):
        assert score("aa") == score(None)


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["2021-03-01", "2021-03-02"], object),
        (["2021-03-01 10:30:00", "2021-03-02T11:00"], "category"),
        (["1/3/2021", "31.03.2021", "2 Mar 2021"], object),
        (["2021-03-01"], "datetime64[ns]"),
        ([datetime.date(2021, 3, 1)], object),
    ],
)
def test_dates_are_refused(cells, dtype):
    with pytest.raises(ValueError, match=r"column 'c' holds dates.*drop"):
        quick().fit(with_column(cells, dtype), Y)


def test_a_comma_that_could_be_either_mark_is_refused():
    with pytest.raises(ValueError, match=r"row 1 .*'1,125' does not use"):
        quick().fit(with_column(["987", "1,125"]), Y)


def test_integer_names_are_matched_with_their_text():
    frame = pd.DataFrame(X[:, :3], columns=[450, 550, 1050])
    model = quick().fit(frame, Y)
    reordered = frame[[1050, 450, 550]].rename(columns=str)
    assert (model.rank_score(reordered) == model.rank_score(frame)).all()
    with pytest.raises(ValueError, match="lacks the column '450'"):
        quick().fit(frame.rename(columns=str), Y).predict(pd.DataFrame(X[:, :3]))


def test_a_column_in_other_units_is_refused_and_one_odd_row_is_pointed_out():
    model = quick().fit(X, Y)
    with pytest.raises(ValueError, match=r"column 2 .* is far outside the training range"):
        model.predict(X * [1, 1, 1000, 1])
    with pytest.warns(UserWarning, match="column 0 .* has 99"):
        model.predict(np.vstack([X, [99, 0, 0, 0]]))


@pytest.mark.parametrize("estimator", [quick(filters=4), ConvMPT(max_iter=1)])
def test_validation_bags_on_another_scale_are_refused(estimator):
    bags, y, _ = planted_bags(60)
    with pytest.raises(ValueError, match="differs in scale"):
        estimator.fit(bags[:40], y[:40], ([bag * 10 for bag in bags[40:]], y[40:]))


@pytest.mark.parametrize("rows", [1, 3, 10, 50])
@pytest.mark.parametrize("columns", [1, 6])
def test_validation_rows_of_the_same_population_pass(rows, columns):
    rng, size = np.random.default_rng(0), (200 + rows, columns)
    for _ in range(8):
        tails, sparse = (
            rng.lognormal(0, 2, size),
            rng.exponential(size=size) * (rng.random(size) < 0.1),
        )
        for table in (rng.normal(size=size), tails, sparse, rng.integers(2, size=size)):
            for values in (table, StandardScaler().fit(table[:200]).transform(table)):
                check_validation_scale(values[:200, None], values[200:, None])


def test_image_arrays_on_another_scale_are_refused_with_both_ranges():
    images, y = graded_images()
    model = quick().fit(images, y)
    with pytest.raises(ValueError, match=r"from 0 to 0\.86\d+, but training's ran from 0 to 220"):
        model.predict(images / 255)
    with pytest.raises(ValueError, match="from 0 to 3520, but"):
        model.predict(images[:1] * 16.0)
    with pytest.raises(ValueError, match="pixels of the validation X run from 0 to 220"):
        quick().fit(images / 255, y, (images, y))
    assert len(model.predict(np.concatenate([images[:3] // 50, images[:1], images[:1] * 0]))) == 5
    assert len(model.predict(images[:1] * 0)) == 1


def test_photos_on_another_scale_are_refused_with_both_ranges(tmp_path):
    def grey(factor):
        paths = [tmp_path / f"{factor}-{index}.png" for index in range(len(y))]
        for image, path in zip(graded_images()[0][:, 0], paths, strict=True):
            Image.fromarray(image.astype(np.uint16) * factor if factor > 1 else image).save(path)
        return paths

    y = graded_photos(tmp_path)[1]
    eight, twelve, sixteen = grey(1), grey(16), grey(257)
    model = quick().fit(eight, y)
    with pytest.raises(ValueError, match=r"from 0 to \d{4}, but training's ran from 0 to 255"):
        model.predict(twelve)
    assert (model.rank_score(sixteen) == model.rank_score(eight)).all()
    model = quick().fit(twelve, y)
    assert len(model.predict(twelve[:1])) == 1
    for others in (eight, sixteen):
        with pytest.raises(ValueError, match=r"but training's ran from 0 to \d{4};"):
            model.predict(others)


def test_the_plain_recipe_gives_intervals_only_once_calibrated():
    model = quick().fit(X, Y)
    with pytest.raises(ValueError, match="call calibrate"):
        model.predict_interval(X)
    low, high = model.calibrate(*graded_table(seed=1)).predict_interval(X)
    assert (low <= high).all()
