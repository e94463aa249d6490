"""The detection table measures what users get, against a baseline that works."""

import numpy as np
import pytest

from experiments import datasets, detection
from experiments.tables.detection import FULL
from ordinal_ext.training import ConvMPT


@pytest.mark.slow
@pytest.mark.usefixtures("data_dir")
def test_the_defaults_find_diseased_leaves_in_photos_as_the_tables_first_row_does():
    pytest.importorskip("timm")
    train, test = datasets.coffee_photos(400).shipped_split(4)
    margins = ConvMPT(random_state=0, device="cpu").fit(train.x, train.y > 0).margins(test.x)
    assert detection.figures(test.y > 0, margins)["tpr_at_1"] >= 0.55

    method, stage, settings, _ = FULL["runs"][0]
    patches = datasets.coffee_patches(400, stage).shipped_split(4)
    tabled = detection.METHODS[method](*patches, 0, **settings)
    np.testing.assert_allclose(tabled, margins, atol=0.01)


def test_attention_finds_one_row_that_the_mean_hides():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 10, 4)).astype(np.float32), np.arange(400) % 2
    x[y == 1, 0, 0] = rng.choice([-6, 6], 200)
    split = datasets.Examples(x, y, np.arange(400), np.arange(400) // 200).shipped_split()
    # From about half of its starts, attention settles on one of the two signs.
    starts = [detection.METHODS["ABMIL"](*split, seed, epochs=10, lr=0.01) for seed in range(4)]
    mean = detection.METHODS["logistic regression"](*split, 0, C=1)
    assert max(detection.figures(split[1].y, each)["auc"] for each in starts) > 0.95
    assert detection.figures(split[1].y, mean)["auc"] < 0.6
