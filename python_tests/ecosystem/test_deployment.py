"""The recipe in docs/saving.md, as it is printed, for each kind of input."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ordinal_ext.training import CNNPOR
from python_tests.training.samples import graded_images, graded_photos, graded_table, planted_bags

pytest.importorskip("onnxscript")
runtime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

PAGE = (Path(__file__).parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
_, RECIPE, EXAMPLE = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def quick(**settings):
    return CNNPOR(epochs=2, filters=4, random_state=0, **settings)


@pytest.fixture
def serve(tmp_path):
    def export_and_run(model, example, **inputs):
        exec(RECIPE, names := {})
        names["export"](model, tmp_path / "m.onnx", **dict(zip(inputs, example, strict=True)))
        return runtime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0]

    return export_and_run


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(RECIPE + EXAMPLE, names := {})
    assert names["probabilities"].shape == (442, 3)


def test_a_calibrated_frame_with_words_and_gaps(serve):
    X, y = graded_table()
    frame = pd.DataFrame({"word": np.where(X[:, 0] > 0, "up", "down"), "time": 1e10 + X[:, 1]})
    frame.loc[0, "time"] = np.nan
    with pytest.warns(UserWarning, match="word|time"):
        model = quick(recipe="plain").fit(frame[:60], y[:60]).calibrate(frame[60:], y[60:])
    encoding = model.inputs_.encoding
    words = frame[["word"]].to_numpy() == encoding.words[0]
    x = np.column_stack([words, frame["time"].fillna(encoding.fill[2])])
    imputations = np.where([False, False, True], encoding.imputed, x[0])
    found = serve(model, [x[:2]], x=np.vstack([imputations, x[1:]]))
    found = np.vstack([found[: len(imputations)].mean(0), found[len(imputations) :]])
    assert found == pytest.approx(model.predict_proba(frame), abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{}, {"backbone": torch.nn.AvgPool2d(4), "freeze_backbone": True}],
    ids=["lenet", "patches"],
)
def test_photos_from_0_to_255(serve, tmp_path, settings):
    (paths, y), pixels = graded_photos(tmp_path), graded_images()[0]
    model = quick(**settings).fit(paths, y)
    assert serve(model, [pixels[:2]], x=pixels) == pytest.approx(
        model.predict_proba(paths), abs=1e-4
    )


def test_padded_bags_of_other_lengths(serve):
    bags, y, _ = planted_bags(classes=3)
    model, lengths = quick(window=2).fit(bags, y), np.array([len(bag) for bag in bags])
    x = np.stack([np.pad(bag, ((0, 11 - len(bag)), (0, 0)), constant_values=9) for bag in bags])
    found = serve(model, [x[:2, :3].copy(), np.array([3, 2])], x=x, lengths=lengths)
    assert found == pytest.approx(model.predict_proba(bags), abs=1e-4)
