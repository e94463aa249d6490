import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from ordinal_ext import metrics
from ordinal_ext.data import memory
from ordinal_ext.training import CNNPOR, load
from python_tests.training.samples import graded_images, same_weights, saved_bags


def quick(**settings):
    return CNNPOR(**{"epochs": 2, "filters": 8, "random_state": 0, **settings})


def graded_bags(rule, count=240, seed=0):
    """Noise, in which the grade is the height of one row's peak, or the share of affected rows."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 4
    bags = [rng.normal(size=(rng.integers(30, 90), 6)) for _ in y]
    for bag, grade in zip(bags, y, strict=True):
        if rule == "peak":
            bag[rng.integers(len(bag)), 0] = 3 + 2 * grade
        else:
            bag[: round(len(bag) * (0.1 + 0.2 * grade)), 0] += 3
    return [rng.permutation(bag) for bag in bags], y


BAGS, Y = graded_bags("peak", count=40)


@pytest.mark.parametrize("rule", ["peak", "share"])
def test_the_defaults_learn_how_bad_and_how_much(rule):
    model = CNNPOR(random_state=0).fit(*graded_bags(rule))
    bags, y = graded_bags(rule, seed=1)
    assert metrics.quadratic_kappa(y, model.predict(bags)) > 0.93


def test_a_window_sees_the_order_of_rows():
    rng, y = np.random.default_rng(0), np.arange(240) % 2
    bags = rng.normal(size=(240, 12, 1)) / 4
    for bag, grade, start in zip(bags, y, rng.integers(1, 10, 240), strict=True):
        bag[start : start + 2, 0] += (2, -2) if grade else (-2, 2)
    wide, narrow = (quick(window=w, epochs=8).fit(bags[:160], y[:160]) for w in (2, 1))
    assert wide.score(bags[160:], y[160:]) > 0.95 > 0.7 > narrow.score(bags[160:], y[160:])


@pytest.mark.parametrize("resident", [0, 1 << 20])
def test_files_and_frames_give_the_model_of_arrays(tmp_path, monkeypatch, resident):
    monkeypatch.setattr(memory, "RESIDENT_BYTES", resident)
    model, paths = quick().fit(BAGS, Y), saved_bags(tmp_path, BAGS)
    assert same_weights(quick().fit(paths, Y), model)
    frames = [pd.DataFrame(bag, columns=list("abcdef")) for bag in BAGS]
    reordered = [frame[list("fedcba")] for frame in frames]
    assert (quick().fit(frames, Y).predict_proba(reordered) == model.predict_proba(paths)).all()


@pytest.mark.parametrize("recipe", ["plain", "calibrated"])
def test_the_network_takes_packed_and_padded_bags_and_is_stored(recipe, tmp_path, device):
    model = quick(recipe=recipe, window=3, pool_top=4, device=device)
    model.fit(BAGS, Y, validation_data=(BAGS, Y)).calibrate(*graded_bags("peak", 40, 1)).save(
        tmp_path / "model"
    )
    bags = [BAGS[0], BAGS[1][:1], BAGS[2][:2], BAGS[3][:5]]
    expected = model.predict_proba(bags)
    for copy in (load(tmp_path / "model", device=device), pickle.loads(pickle.dumps(model))):
        assert (copy.predict_proba(bags) == expected).all()
    rows, lengths = [torch.tensor(bag) for bag in bags], torch.tensor([len(bag) for bag in bags])
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=torch.nan)
    for x in (torch.cat(rows), padded):
        found = model.network_(x, lengths)[0].softmax(1).detach().numpy()
        assert found == pytest.approx(expected, abs=1e-4)


def test_a_bag_of_weight_0_is_left_out():
    weighted = quick().fit(BAGS, Y, sample_weight=np.arange(40) >= 8)
    assert same_weights(weighted, quick().fit(BAGS[8:], Y[8:], sample_weight=np.ones(32)))


def test_bags_are_refused_where_they_do_not_belong():
    with pytest.raises(ValueError, match="bags, which take no backbone"):
        quick(backbone="lenet").fit(BAGS, Y)
    with pytest.raises(ValueError, match="have 5 features, but CNNPOR is expecting 6"):
        quick().fit(BAGS, Y).predict([BAGS[0][:, :5]])
    with pytest.raises(ValueError, match=r"has shape \(60, 12, 16\). Reshape"):
        quick().fit(graded_images()[0][:, 0], graded_images()[1])


def test_a_frozen_feature_map_makes_an_image_the_bag_of_its_patches(tmp_path):
    images, y = graded_images()
    backbone = torch.nn.AvgPool2d(4)
    model = quick(backbone=backbone, freeze_backbone=True, epochs=20).fit(images, y)
    new, truth = graded_images(seed=1)
    assert model.score(new, truth) > 0.9
    expected = model.predict_proba(new)
    assert model.predict_proba(np.roll(new, 4, axis=3)) == pytest.approx(expected, abs=1e-4)
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model", backbone=backbone).predict_proba(new) == expected).all()
