import errno
import tempfile

import numpy as np
import pytest
import torch
from torch import nn

from ordinal_ext.data import memory
from ordinal_ext.data.photos import PhotoFiles
from ordinal_ext.training.engine.world import World
from ordinal_ext.training.patches import PatchEncoder
from python_tests.training.samples import graded_images, saved_photos

CPU = World(torch.device("cpu"))
IMAGES, SHAPE = graded_images(9)[0], (3, 12, 16)


@pytest.fixture
def photos(tmp_path):
    return PhotoFiles(saved_photos(tmp_path, IMAGES), SHAPE, [])


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 400)


def test_the_places_of_the_map_are_the_rows_line_by_line(photos):
    backbone = nn.Sequential(nn.AvgPool2d(4), nn.Dropout(0.5))
    bags = PatchEncoder(backbone, SHAPE, None, True).train().encode(photos, CPU)
    assert (bags.maps.shape, bags.mapped) == ((9, 3, 4, 3), False)
    np.testing.assert_allclose(bags[5][6], IMAGES[5, :, 4:8, 8:12].mean((1, 2)))


def test_maps_that_outgrow_memory_go_to_a_file(photos, request):
    encoder = PatchEncoder(nn.AvgPool2d(4), SHAPE, None, True)
    small = encoder.encode(photos, CPU)
    request.getfixturevalue("little_memory")
    large = encoder.encode(photos, CPU)
    assert large.mapped
    assert torch.equal(large.maps, small.maps)


@pytest.mark.usefixtures("little_memory")
def test_a_full_disk_is_named(photos, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(ValueError, match=r"No space left.*TMPDIR"):
        PatchEncoder(nn.AvgPool2d(4), SHAPE, None, True).encode(photos, CPU)


@pytest.mark.parametrize(
    ("backbone", "stage", "message"),
    [
        (nn.Flatten(), None, "must return a feature map"),
        (nn.Conv2d(1, 2, 3), None, r"fails on inputs of shape \(3, 12, 16\)"),
        (nn.Identity(), 2, "stage is for timm's"),
        ("lenet", None, "gives no feature map"),
    ],
)
def test_a_backbone_that_gives_no_map_is_refused(photos, backbone, stage, message):
    with pytest.raises(ValueError, match=message):
        PatchEncoder(backbone, SHAPE, stage, True).encode(photos, CPU)


@pytest.mark.parametrize(
    ("name", "stage", "shape"),
    [
        ("resnet18", 3, (4, 6, 256)),
        ("resnet18", 4, (2, 3, 512)),
        ("test_vit", None, (4, 6, 64)),
        ("swin_tiny_patch4_window7_224", 1, (8, 12, 192)),
    ],
)
def test_a_timm_backbone_ends_at_its_stage(name, stage, shape):
    pytest.importorskip("timm")
    encoder = PatchEncoder(name, (3, 64, 96), stage, pretrained=False)
    assert encoder(torch.zeros(2, 3, 64, 96)).shape == (2, *shape)


def test_a_transformers_patches_are_the_tokens_of_forward_features():
    timm = pytest.importorskip("timm")
    encoder = PatchEncoder("test_vit", (3, 64, 96), None, pretrained=False)
    whole = timm.create_model("test_vit", img_size=(64, 96), num_classes=0).eval()
    whole.load_state_dict(encoder.backbone.model.state_dict())
    x = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    tokens = whole.forward_features(x)[:, whole.num_prefix_tokens :]
    torch.testing.assert_close(encoder(x).flatten(1, 2), tokens)
    assert encoder.backbone.pretrained_cfg["mean"] == whole.pretrained_cfg["mean"]
