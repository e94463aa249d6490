"""ConvMPT on photos, through a frozen backbone."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

from ordinal_ext.data import memory
from ordinal_ext.training import ConvMPT, load
from python_tests.training.samples import planted_bags, same_weights, spotted_photos

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Cells(nn.Sequential):
    """Counts the photos that any copy of it sees."""

    seen = 0

    def __init__(self, seed=0):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            super().__init__(nn.Conv2d(3, 6, 4, stride=4), nn.BatchNorm2d(6), nn.Dropout(0.5))

    def forward(self, x):
        Cells.seen += int(x.flatten(2).std(2).all(1).sum())
        return super().forward(x)


def quick(**settings):
    defaults = {"backbone": Cells(), "filters": 16, "max_iter": 20, "random_state": 0}
    return ConvMPT(**defaults | settings)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return spotted_photos(tmp_path_factory.mktemp("photos"))[:2]


@pytest.fixture(scope="module")
def new_photos(tmp_path_factory):
    return spotted_photos(tmp_path_factory.mktemp("new_photos"), seed=1)


@pytest.fixture(scope="module")
def model(photos):
    return quick().fit(*photos)


def test_the_map_shows_the_spot(model, new_photos):
    paths, y, spots = new_photos
    assert model.score(paths, y) == 1
    assert model.settings_["image_size"] == [16, 24]
    assert model.settings_["pool_top"] > 1
    for scores, label, spot in zip(model.instance_scores(paths), y, spots, strict=True):
        assert scores.shape == (4, 6)
        assert not label or np.unravel_index(scores.argmax(), scores.shape) == spot
    assert model.witnesses(paths)[0].shape == (24,)


@pytest.mark.parametrize("solver", ["dual", "minibatch"])
def test_the_backbone_sees_each_photo_once_and_learns_nothing(solver, photos, new_photos, device):
    Cells.seen = 0
    model = quick(solver=solver, device=device).fit(*photos, new_photos[:2])
    assert Cells.seen == 80
    torch.testing.assert_close(model.network_.encoder.backbone.state_dict(), Cells().state_dict())


@pytest.mark.parametrize("solver", ["dual", "minibatch"])
def test_features_on_disk_give_the_same_model(solver, photos, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_VALUES", 1000)
    in_memory = quick(solver=solver, batch_size=16).fit(*photos)
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 1000)
    assert same_weights(quick(solver=solver, batch_size=16).fit(*photos), in_memory)


def test_it_is_stored_with_its_backbone(photos, new_photos, tmp_path):
    paths, y, _ = new_photos
    model = quick().fit(*photos).calibrate(paths, y, fpr=0.2)
    model.save(tmp_path / "model")
    for stored in (load(tmp_path / "model", backbone=Cells(1)), pickle.loads(pickle.dumps(model))):
        assert (stored.margins(paths) == model.margins(paths)).all()
        with pytest.raises(ValueError, match="100% of these examples were used in training"):
            stored.calibrate(*photos, fpr=0.2)
    with pytest.raises(ValueError, match="trained on your own module"):
        load(tmp_path / "model")


def test_a_checkpoint_resumes_with_the_same_backbone_only(model, photos, tmp_path):
    for _ in range(2):
        assert same_weights(quick(checkpoint=tmp_path).fit(*photos), model)
    with pytest.raises(ValueError, match="other data"):
        quick(checkpoint=tmp_path, backbone=Cells(1)).fit(*photos)


def test_faults_are_named(model, photos):
    bags, y, _ = planted_bags()
    with pytest.raises(ValueError, match="are rows of features, but the model takes paths of pho"):
        model.predict(bags)
    with pytest.raises(ValueError, match="are paths of photos, but the model takes rows of feat"):
        quick(backbone="auto").fit(bags, y).predict(photos[0])
    with pytest.raises(ValueError, match="backbone, stage and image_size are for photos"):
        quick().fit(bags, y)
    with pytest.raises(ValueError, match=r"absent\.png is not a file"):
        model.predict([photos[0][0], "absent.png"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_default_backbone_is_stored_up_to_its_stage(photos, tmp_path):
    pytest.importorskip("timm")
    model = quick(backbone="auto", pretrained=False, image_size=(32, 64), stage=2).fit(*photos)
    model.save(tmp_path / "model")
    stored = load(tmp_path / "model")
    assert (stored.settings_["backbone"], stored.settings_["stage"]) == ("resnet18.a1_in1k", 2)
    np.testing.assert_equal(stored.instance_scores(photos[0]), model.instance_scores(photos[0]))
    assert stored.instance_scores(photos[0][:1])[0].shape == (4, 8)
