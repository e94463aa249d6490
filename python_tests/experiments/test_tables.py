"""A tiny run of every table, from its command to its Markdown and its plot."""

import pytest
from PIL import Image

from experiments import plots, results, summaries
from experiments.__main__ import TABLES, main

NEEDS = {
    "frozen": ["timm"],
    "knees": ["timm"],
    "grades": ["timm", "coral_pytorch"],
    "photos": ["timm"],
    "step_time": ["timm"],
    "bag_folds": ["timm", "libauc"],
    "photo_settings": ["timm"],
    "detection": ["timm"],
    "top_pooling": ["timm"],
    "bag_splits": ["tokenizers", "libauc"],
}
SHARES = ["accuracy", "pos_at_top", "auc"]


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize(
    "table", [pytest.param(name, marks=[pytest.mark.slow] * (name in NEEDS)) for name in TABLES]
)
def test_a_tiny_run(table, tmp_path):
    for module in NEEDS.get(table, []):
        pytest.importorskip(module)
    main([table, "--tiny", "--out", str(tmp_path)])

    stored = results.Results.read(tmp_path / f"{table}.json")
    frame = stored.frame
    shares = frame.filter(SHARES).to_numpy()
    assert ((shares >= 0) & (shares <= 1)).all()
    text = summaries.markdown(table, stored)
    assert "nan" not in text
    assert f"{table} --tiny" in text
    assert all(method in text for method in frame.get("method", []) if table != "training_size")
    if table == "training_speed":
        assert list(frame["composed_objective"]) == pytest.approx(frame["fused_objective"], 1e-2)
    if table in plots.PLOTS:
        plots.draw(table, frame, tmp_path / "plot.png")
        with Image.open(tmp_path / "plot.png") as picture:
            assert picture.convert("L").getextrema() == (0, 255)


def test_a_tiny_run_cannot_replace_the_published_results(capsys):
    with pytest.raises(SystemExit):
        main(["spambase", "--tiny"])
    assert "--tiny needs --out" in capsys.readouterr().err
