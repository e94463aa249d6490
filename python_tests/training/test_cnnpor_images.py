import sys

import numpy as np
import pytest
import torch
from PIL import Image

from ordinal_ext.data import memory
from ordinal_ext.training import CNNPOR, load
from python_tests.training.samples import graded_images, graded_photos, same_weights


def quick(**settings):
    return CNNPOR(**{"epochs": 1, "random_state": 0, **settings})


@pytest.fixture
def large_photos(tmp_path):
    paths = [tmp_path / f"{shade}.jpg" for shade in range(4)]
    for shade, path in enumerate(paths):
        Image.new("L", (512, 256), 60 * shade).save(path)
    return paths, [0, 0, 1, 1]


@pytest.mark.parametrize("amp", [False, True])
def test_lenet_learns_from_arrays(device, amp):
    model = quick(epochs=12, amp=amp, device=device).fit(*graded_images())
    assert model.settings_["backbone"] == "lenet"
    assert model.score(*graded_images(seed=1)) > 0.9


def test_lenet_learns_from_photos(tmp_path):
    model = quick(epochs=12).fit(*graded_photos(tmp_path))
    assert model.settings_["image_size"] == [12, 16]
    assert model.score(*graded_photos(tmp_path, seed=1)) > 0.9


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 37), (4, 18, 3)])
def test_lenet_takes_any_size(shape):
    images = np.random.default_rng(0).normal(size=(6, *shape))
    assert quick().fit(images, [0, 1] * 3).predict_proba(images).shape == (6, 2)


def test_arrays_of_another_size_need_image_size():
    images, y = graded_images()
    doubled = images.repeat(2, axis=2).repeat(2, axis=3)
    with pytest.raises(ValueError, match=r"\(3, 24, 32\), but the model takes \(3, 12, 16\)"):
        quick().fit(images, y).predict(doubled)
    assert quick(epochs=12, image_size=(6, 8)).fit(images, y).score(doubled, y) > 0.9


@pytest.mark.parametrize("num_workers", [0, 2])
def test_reading_photos_again_each_epoch_gives_the_same_model(tmp_path, monkeypatch, num_workers):
    photos = graded_photos(tmp_path)
    kept = quick(epochs=2).fit(*photos)
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 0)
    assert same_weights(quick(epochs=2, num_workers=num_workers).fit(*photos), kept)
    assert not same_weights(quick(epochs=2, augment=False).fit(*photos), kept)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_broken_photo_is_named_in_one_line(tmp_path, num_workers):
    paths, y = graded_photos(tmp_path)
    model = quick(num_workers=num_workers).fit(paths, y)
    paths[5].write_bytes(b"not a photo")
    for use in (lambda: model.fit(paths, y), lambda: model.predict(paths)):
        with pytest.raises(ValueError, match=r"^\S*0-5\.png is not a readable image; [^\n]*$"):
            use()
    with pytest.raises(ValueError, match="X is a table, but the model takes paths of photos"):
        model.predict(np.ones((2, 2)))


def test_a_frozen_backbone_sees_each_photo_once(tmp_path):
    seen = []
    backbone = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1))
    backbone.register_forward_hook(lambda module, x, output: seen.append(len(output)))
    model = quick(backbone=backbone, freeze_backbone=True, epochs=20).fit(*graded_photos(tmp_path))
    assert seen == [2, 60]
    assert model.score(*graded_photos(tmp_path, seed=1)) > 0.9


def test_without_timm_a_name_fails_and_so_does_auto(large_photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ImportError, match=r"pip install 'ordinal-ext\[vision\]'"):
        quick(backbone="resnet18").fit(*large_photos)
    with pytest.raises(ValueError, match=r'\[vision\].*backbone="lenet"'):
        quick().fit(*large_photos)
    assert quick(backbone="lenet").fit(*large_photos).settings_["image_size"] == [45, 91]


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_a_pretrained_backbone_brings_its_normalisation_and_loads_offline(
    large_photos, tmp_path, monkeypatch, frozen
):
    timm = pytest.importorskip("timm")
    model = quick(freeze_backbone=frozen).fit(*large_photos)
    assert model.settings_["backbone"] == "resnet18.a1_in1k"
    assert model.settings_["image_size"] == [160, 320]
    mean = (model.network_.scale.mean.flatten() / 255).tolist()
    assert mean == pytest.approx(timm.data.IMAGENET_DEFAULT_MEAN)
    model.save(tmp_path / "model")
    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)
    paths = large_photos[0]
    assert (load(tmp_path / "model").predict_proba(paths) == model.predict_proba(paths)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet"])
def test_other_timm_families_take_grey_arrays_of_any_size(tmp_path, name):
    pytest.importorskip("timm")
    images = np.random.default_rng(0).random((6, 1, 32, 64))
    model = quick(backbone=name, pretrained=False).fit(images, [0, 1] * 3)
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model").rank_score(images) == model.rank_score(images)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet19", "resnet18.absent", "hf-hub:timm/resnet18.a1_in1k"])
def test_only_registered_timm_names_are_taken(large_photos, name):
    pytest.importorskip("timm")
    with pytest.raises(ValueError, match=f"backbone '{name}' is not"):
        quick(backbone=name).fit(*large_photos)
