"""The commands that make a detector of a model of bags: its alarm, and its evidence."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from ordinal_ext.cli.reports import heatmaps
from ordinal_ext.cli.reports.evidence import heat_map_files
from ordinal_ext.cli.tables.examples import Examples
from ordinal_ext.training import ConvMPT, load
from python_tests.training.samples import planted_bags

TRAIN = "--label kind --bag id --max-iter 15 --filters 16"
NAMES = np.array(["normal", "cancer"])
NEW_BAGS, NEW_Y, PLANTED = planted_bags(130, seed=1)


def table(path, bags, labels):
    rows = pd.DataFrame(np.concatenate(bags), columns=list("abcde"))
    owners = np.arange(len(bags)).repeat([len(bag) for bag in bags])
    rows.assign(id=owners, kind=np.asarray(labels)[owners]).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def training(folder):
    bags, y, _ = planted_bags(130)
    return table(folder / "cancer.csv", bags, NAMES[y])


@pytest.fixture(scope="module")
def new(folder):
    return table(folder / "new.csv", NEW_BAGS, NAMES[NEW_Y])


@pytest.fixture(scope="module")
def model(cli, folder, training):
    result = cli("train convmpt", training, TRAIN, "--pos-label cancer --out", folder / "cancer")
    assert "'cancer' is the positive class." in result.err
    return folder / "cancer"


@pytest.fixture(scope="module")
def alarm(cli, folder, model, new):
    result = cli("calibrate", model, new, "--fpr 0.1 --confidence 0.9 --out", folder / "alarm")
    assert "with confidence 0.9, the false-alarm rate is at most 0.1. Saved" in result.err
    assert "warning" not in result.err
    return folder / "alarm"


def test_scores_and_margins_follow_the_positive_class(cli, model, new):
    assert list(cli("predict", model, new).table()) == ["bag", "prediction", "score"]
    written = cli("predict", model, new, "--margins").table()
    np.testing.assert_allclose(written["score"], -load(model).decision_function(NEW_BAGS))
    assert ((written["margin"] > 0) == (written["prediction"] == "cancer")).all()
    report = cli("evaluate", model, new, "--json").json()
    assert report["per_class"]["cancer"]["auc"] == report["auc"] > 0.95
    assert "tpr" not in cli("evaluate", model, new).out


def test_pos_label_is_read_as_the_labels_are(cli, tmp_path):
    signed = table(tmp_path / "t.csv", NEW_BAGS[:20], 1 - 2 * NEW_Y[:20])
    train = "train convmpt", signed, TRAIN, "--out", tmp_path / "m"
    assert "1 is the positive class (--pos-label chooses" in cli(*train).err.replace("'", "")
    cli(*train, "--pos-label -1.0")
    assert load(tmp_path / "m").positive_classes_.tolist() == [-1]
    assert "--pos-label" in cli.refuses(*train, "--pos-label 2")


@pytest.mark.parametrize(
    ("names", "positive"),
    [
        (["cancer", "normal"], None),
        (["Yes", "no"], "Yes"),
        (["TRUE", "false"], "TRUE"),
        (["positive", "negative"], "positive"),
        (["yes", "maybe"], None),
        (["10.5", "9.5"], "10.5"),
    ],
)
def test_words_must_say_which_class_is_positive(cli, tmp_path, names, positive):
    data = table(tmp_path / "t.csv", NEW_BAGS[:12], np.array(names)[NEW_Y[:12]])
    train = "train convmpt", data, TRAIN, "--out", tmp_path / "m"
    if positive is None:
        assert "--pos-label" in cli.refuses(*train)
        assert "--pos-label" in cli.refuses("cv convmpt", data, TRAIN)
    else:
        assert f"{positive!r} is the positive class" in cli(*train).err


def test_calibrate_asks_a_model_that_was_never_told_its_positive_class(cli, new, tmp_path):
    bags, y, _ = planted_bags(40)
    ConvMPT(max_iter=2, random_state=0).fit(bags, NAMES[y]).save(tmp_path / "m")
    command = (
        "calibrate",
        tmp_path / "m",
        new,
        "--label kind --bag id --fpr 0.1 --out",
        tmp_path / "n",
    )
    assert "--pos-label" in cli.refuses(*command)
    assert "trained to detect 'normal'" in cli.refuses(*command, "--pos-label cancer")
    cli(*command, "--pos-label normal")


def test_a_slide_with_no_tiles_is_named(cli, model, tmp_path):
    np.save(tmp_path / "blank.npy", np.empty((0, 5)))
    assert "blank.npy" in cli.refuses("predict", model, tmp_path / "blank.npy")


def test_with_many_classes_the_highest_margin_is_the_prediction(cli, bag_model, bag_table):
    written = cli("predict", bag_model, bag_table, "--margins").table()
    assert (
        written.filter(like="margin_").idxmax(axis=1) == "margin_" + written["prediction"]
    ).all()


def test_cv_writes_margins_and_counts_the_alarms_of_all_folds(cli, new, tmp_path):
    command = "cv convmpt", new, TRAIN, "--pos-label cancer --folds 3 --json --margins"
    report = cli(*command, "--predictions", tmp_path / "p.csv").json()
    alarms = pd.read_csv(tmp_path / "p.csv").eval("alarm = margin > 0").groupby("label")["alarm"]
    assert [report["tpr"], report["fpr"]] == alarms.mean().tolist()
    assert report["tpr_interval"][0] > report["folds"][0]["tpr_interval"][0]
    assert "pass --predictions" in cli.refuses(*command)


def test_a_calibrated_model_adds_margins_and_probabilities(cli, model, alarm, new):
    written = cli("predict", alarm, new).table()
    assert list(written) == ["bag", "prediction", "score", "margin", "p_cancer", "p_normal"]
    calibrated = load(model).calibrate(NEW_BAGS, NAMES[NEW_Y], fpr=0.1, confidence=0.9)
    np.testing.assert_allclose(written["margin"], calibrated.margins(NEW_BAGS), atol=1e-6)
    np.testing.assert_allclose(written.iloc[:, -2:], calibrated.predict_proba(NEW_BAGS), atol=1e-6)


def test_the_report_gives_the_rates_at_the_cutoff_with_exact_intervals(cli, alarm, new):
    report = cli("evaluate", alarm, new, "--json").json()
    assert report["promise"] == {"fpr": 0.1, "confidence": 0.9}
    assert (report["tpr"], report["fpr"]) == (1, 3 / 65)
    assert report["tpr_interval"] == pytest.approx([0.025 ** (1 / 65), 1])
    assert report["fpr_interval"] == pytest.approx(stats.beta.ppf([0.025, 0.975], [3, 4], [63, 62]))
    last = cli("evaluate", alarm, new).out.splitlines()[-1].split()
    assert last == ["cancer", "1.000", "0.945-1.000", "0.046", "0.010-0.129", "0.1"]


def test_negatives_alone_calibrate_and_check_the_promise(cli, model, tmp_path):
    negatives, out = table(tmp_path / "t.csv", NEW_BAGS[::2], ["normal"] * 65), tmp_path / "m"
    assert "every class" in cli("calibrate", model, negatives, "--fpr 0.05 --out", out).err
    assert list(cli("predict", out, negatives).table()) == ["bag", "prediction", "score", "margin"]
    report = cli("evaluate", out, negatives, "--json --plot", tmp_path / "p.png").json()
    assert (report["tpr"], report["fpr"]) == (None, 0)


def test_calibrate_refuses_training_bags_and_names_its_faults(
    cli, model, training, new, grade_model, grade_table, tmp_path
):
    out = "--out", tmp_path / "m"
    assert "--fpr 0.05" in cli.refuses("calibrate", model, new, *out)
    assert "needs 299 negative" in cli.refuses("calibrate", model, new, "--fpr 0.01", *out)
    assert "is an input" in cli.refuses("calibrate", model, new, "--fpr 0.1 --out", model)
    assert "out --fpr" in cli.refuses("calibrate", grade_model, grade_table, "--fpr 0.1", *out)
    assert "training" in cli.refuses("calibrate", model, training, "--fpr 0.1", *out)
    assert not (tmp_path / "m").exists()


def test_instances_and_heat_maps_of_a_table(cli, bag_model, bag_table, tmp_path):
    rows = pd.read_csv(bag_table).iloc[:13]
    rows.to_csv(tmp_path / "t.csv", index=False)
    outputs = "--instances", tmp_path / "i.csv", "--heatmaps", tmp_path / "maps"
    cli("predict", bag_model, tmp_path / "t.csv", *outputs)
    written = pd.read_csv(tmp_path / "i.csv")
    assert list(written) == ["bag", "row", "class", "score"]
    scores = load(bag_model).instance_scores(
        [bag[list("fgh")] for _, bag in rows.groupby("id", sort=False)]
    )
    np.testing.assert_allclose(written["score"], np.concatenate(scores).ravel())
    assert written.iloc[16, :3].tolist() == ["b59", 1, "y"]
    assert {path.name for path in (tmp_path / "maps").iterdir()} == {
        "b60.png",
        "b59.png",
        "b58.png",
    }


def test_slides_are_drawn_at_their_coordinates(cli, tmp_path, monkeypatch):
    corners = [np.column_stack(divmod(np.arange(len(bag)), 3)) * 256 for bag in NEW_BAGS[:4]]
    spoilt = [*corners[:2], corners[2] * np.nan, corners[3] + np.inf]
    for number, coords in enumerate(spoilt):
        np.savez(tmp_path / f"{number}.npz", features=NEW_BAGS[number], coords=coords)
    (sheet := tmp_path / "slides.csv").write_text("slide,kind\n0,a\n1,b\n2,a\n3,b\n")
    cli(
        "train convmpt",
        sheet,
        "--path slide --label kind --pos-label b --max-iter 5 --out",
        tmp_path / "m",
    )
    drawn, draw = [], heatmaps.draw
    monkeypatch.setattr(heatmaps, "draw", lambda *given: drawn.append(given[0]) or draw(*given))
    outputs = "--instances", tmp_path / "i.csv", "--heatmaps", tmp_path / "maps"
    assert cli("predict", tmp_path / "m", sheet, *outputs).err.count("not all finite") == 2
    np.testing.assert_equal([each.coords for each in drawn], [*corners[:2], None, None])
    places = pd.read_csv(tmp_path / "i.csv")[["x", "y"]].dropna()
    np.testing.assert_equal(places.to_numpy(), np.concatenate(corners[:2]))


def test_heat_maps_replace_nothing_else(cli, model, new, grade_model, grade_table, tmp_path):
    command = "predict", model, new, "--heatmaps"
    assert "also reads or writes" in cli.refuses(*command, tmp_path, "--out", tmp_path / "7.png")
    assert "this is a file" in cli.refuses(*command, grade_table)
    assert "does not exist" in cli.refuses(*command, tmp_path / "a" / "b")
    assert "out --heatmaps" in cli.refuses(
        "predict", grade_model, grade_table, "--heatmaps", tmp_path
    )
    assert not list(tmp_path.iterdir())


def test_every_bag_gets_a_file_of_its_own_within_the_folder(tmp_path):
    def names(inputs, **ids):
        files = heat_map_files(tmp_path, Examples(inputs, np.empty(0), ids))
        assert {file.parent for file in files} == {tmp_path}
        return [file.stem for file in files]

    ids = ["../up", "a/b", "A_b", "TCGA-01.A3", "葉" * 300, "葉" * 301]
    expected = ["_._up", "a_b-2", "A_b", "TCGA-01.A3", "葉" * 66, "葉" * 66 + "-6"]
    assert names([], bag=ids) == expected
    plain = ["p_1", "p_1-1", "हिन्दी", "ผู้ป่วย", "slide 1 (HE)"]
    assert names([], bag=["p/1", *plain]) == ["p_1-1-1", *plain]
    paths = [tmp_path / "sick" / "1.jpg", tmp_path / "well" / "1.jpg", tmp_path / "well" / "2.jpg"]
    assert names(paths, path=paths) == ["sick_1", "well_1", "well_2"]
    assert names(paths[1:], path=paths[1:]) == ["1", "2"]


def brightness(heat_map, scale, *points):
    """The picture's pixels at points of the map's own axes."""
    figure = heatmaps.build_figure(heat_map, scale)
    figure.savefig(picture := io.BytesIO(), format="png")
    image = Image.open(picture).convert("L")
    pixels = figure.axes[-1].transData.transform(points)
    return [image.getpixel((int(x), int(image.height - y))) for x, y in pixels]


def test_a_score_has_one_colour_in_every_bag_and_stands_at_its_place(tmp_path):
    corners = np.array([[1000, 0], [1256, 0], [1000, 256], [5003, 1007]])
    slide = heatmaps.HeatMap("$a$", "", "", np.array([0, 4.0, 0, 2]), corners)
    sequence = heatmaps.HeatMap("b", "", "", np.array([0, 0, 0, 2.0, -1]))
    empty = heatmaps.HeatMap("c", "", "", np.empty(0), corners[:0])
    scale = heatmaps.Scale.of([slide, sequence, empty])
    low, high, _, middle = brightness(slide, scale, *corners + 230)
    assert low < middle < high < 255
    assert brightness(sequence, scale, (2, -0.5), (3, 1)) == [low, middle]
    assert heatmaps.draw(empty, scale).startswith(b"\x89PNG")

    # A square photo lies on the middle two columns of a wide canvas.
    Image.new("RGB", (90, 90), "grey").save(tmp_path / "p.png")
    scores = np.array([[0, 0, 0, 0], [0, 0, 4.0, 0]])
    photo = heatmaps.HeatMap("d", "", "", scores, photo=tmp_path / "p.png", canvas=(32, 64))
    *others, spot = brightness(photo, scale, (-22, -22), (-22, 22), (22, -22), (22, 22))
    assert spot > 1.5 * max(others)


def test_noise_stays_dark_where_no_bag_has_evidence():
    noise = heatmaps.HeatMap("", "", "", np.linspace(0, 0.1, 9))
    assert heatmaps.Scale.of([noise]).colours.norm(0.1) < 0.1
