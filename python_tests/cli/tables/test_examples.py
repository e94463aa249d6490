"""Labels, bags, paths and folders, and finding a model's columns in a new table."""

import pytest

from ordinal_ext.cli.tables.columns import Selection
from ordinal_ext.cli.tables.examples import Trained, read_for_model
from python_tests.cli.tables.reading import (
    as_trained,
    for_training,
    recorded_warnings,
    save,
    source,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def lists(examples):
    return [item.tolist() for item in examples.inputs]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("cells", "labels", "order"),
    [
        ("7 3 5", [7, 3, 5], [3, 5, 7]),
        ("3.0 10 3 3,0", [3, 10, 3, 3], [3, 10]),
        ("+1 -1", [1, -1], [-1, 1]),
        ("10.5 2 2.0 2", ["10.5", "2", "2", "2"], ["2", "10.5"]),
        ("010 002", ["010", "002"], ["002", "010"]),
    ],
)
def test_numeric_grades_keep_their_values(tmp_path, cells, labels, order):
    examples = for_training(
        save(tmp_path, "x;label\n" + "".join(f"1;{c}\n" for c in cells.split()))
    )
    assert (examples.labels.tolist(), examples.classes) == (labels, order)


def test_grades_that_look_missing_or_alike_are_kept_if_listed(tmp_path):
    order = ["None", "NA", "a", "A", "A-", "1.1", "1.10"]
    path = save(tmp_path, "x,label\n" + "".join(f"1,{grade}\n" for grade in order))
    assert for_training(path, order).labels.tolist() == order


def test_a_class_takes_its_commonest_spelling(tmp_path):
    path = save(tmp_path, "id,y,x\n1,CAT,0\n2,cat,0\n3,cat ,0\n4,dog,0\n")
    with pytest.warns(UserWarning, match="line 2, column 'y': read 'CAT' as 'cat'"):
        assert for_training(path, label="y", bag="id").classes == ["cat", "dog"]


def test_the_label_is_never_guessed_where_columns_have_names(tmp_path):
    assert for_training(save(tmp_path, "a,Label,b\n1,0,5\n2,1,6\n")).labels.tolist() == [0, 1]
    with pytest.raises(ValueError, match="name the labels' column with --label"):
        for_training(save(tmp_path, "a,b,c,grade,site\n1,2,3,0,5\n2,3,4,1,6\n"))
    with pytest.warns(UserWarning, match="took column 3 as the label"):
        assert for_training(save(tmp_path, "1,0,5\n2,1,6\n")).labels.tolist() == [5, 6]


@pytest.mark.parametrize("name", ["group", "Fold", "bag", "patient_id", "PATIENTID", "siteId"])
def test_a_column_that_may_have_another_part_must_be_named(tmp_path, name):
    path = save(tmp_path, f"x,{name},label\n5.5,1,0\n6.5,1,1\n7.5,2,1\n")
    with pytest.raises(ValueError, match=f"column '{name}' .*--drop.*--keep"):
        for_training(path)
    assert lists(for_training(path, keep=[name]))[0] == [5.5, 1]
    assert lists(for_training(path, categorical=[name]))[0] == [5.5, 1, 0]
    for option in ({"drop": [name]}, {"group": name}, {"fold": name}, {"id": name}):
        assert lists(for_training(path, **option))[0] == [5.5]


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("n", range(12), True),
        ("n", [5, 3, 0, 1, 2, 4, 11, 9, 10, 8, 7, 6], True),
        ("n", range(900, 0, -75), True),
        ("patient_id", [7, 1000, 3], True),
        ("n", [7, 1000, 3], False),
        ("acid", [7, 1000, 3, 55, 90, 12, 8, 700, 33, 41, 2, 600], False),
        ("n", [row + 0.5 for row in range(12)], False),
    ],
)
def test_an_id_is_no_feature_unless_it_is_kept(tmp_path, name, values, is_id):
    rows = "".join(f"{value},0.5,{row % 2}\n" for row, value in enumerate(values))
    path = save(tmp_path, f"{name},x,label\n{rows}")
    with recorded_warnings() as warned:
        assert for_training(path).selection.feature_names == [name, "x"][is_id:]
    assert [f"left out column '{name}'" in text and "--keep" in text for text in warned] == [
        True
    ] * is_id
    assert for_training(path, keep=[name]).inputs[:, 0].tolist() == list(values)


def test_keep_makes_features_of_an_index_and_of_names(tmp_path):
    path = save(tmp_path, ",name,label\n" + "".join(f"{i},n{i},{i % 2}\n" for i in range(12)))
    assert for_training(path, keep=["1", "name"]).inputs.shape == (12, 13)
    with pytest.raises(ValueError, match="column 'label' is no feature"):
        for_training(path, label="label", keep=["label"])


def test_an_id_that_repeats_is_the_group_unless_another_is_named(tmp_path):
    path = save(tmp_path, "who,site,x,label\nP1,a,1,0\np1,a,2,1\nP2,a,3,1\n")
    examples = for_training(path, id="who", drop=["site"])
    assert (examples.ids["id"], examples.groups) == (["P1", "p1", "P2"], ["P1", "P1", "P2"])
    assert for_training(path, id="who", group="site").groups == ["a"] * 3
    assert for_training(path, id="x", drop=["site"]).groups is None


def test_a_sheet_of_files_must_say_what_its_patients_are(tmp_path):
    touch(tmp_path, "a.h5", "b.h5")
    path = save(tmp_path, "case_id,slide_id,fold,label\nP1,a,1,0\nP1,b,1,1\n")
    with pytest.raises(
        ValueError, match=r"'case_id' is named like an id, but 'P1' repeats.*--group"
    ):
        for_training(path, path="slide_id")
    assert for_training(path, path="slide_id", id="case_id").groups == ["P1", "P1"]


@pytest.mark.parametrize("again", ["a", "a.h5", "./a.h5", "a.svs", "link"])
def test_one_file_on_two_lines_is_refused(tmp_path, again):
    touch(tmp_path, "a.h5", "b.h5")
    (tmp_path / "link.h5").symlink_to("a.h5")
    with pytest.raises(ValueError, match="line 2 and line 4 are the same file"):
        for_training(save(tmp_path, f"slide,label\na,0\nb,1\n{again},0\n"), path="slide")


def test_ids_that_may_be_one_bag_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"line 3.*'P1' and 'p1' may be one bag or two"):
        for_training(save(tmp_path, "id,label,x\np1,0,1\nP1,0,2\nq,1,3\n"), bag="id")


def test_interleaved_bags_keep_their_labels_and_row_order(tmp_path):
    path = save(tmp_path, "id,y,x\n2,1,9\n1,0,4\n2,1,7\n1,0,5\n2,1,8\n")
    examples = for_training(path, label="y", bag="id")
    assert examples.ids["bag"] == ["2", "1"]
    assert examples.labels.tolist() == [1, 0]
    assert lists(examples) == [[[9], [7], [8]], [[4], [5]]]


def test_ids_are_text(tmp_path):
    ids = ["07", "7", "7.0", "NA", "1e3", "a", "A"]
    path = save(tmp_path, "id,y,x\n" + "".join(f"{id},{i % 2},1\n" for i, id in enumerate(ids)))
    with pytest.warns(UserWarning, match="kept 'A' apart from 'a'"):
        assert for_training(path, label="y", bag="id").ids["bag"] == ids


def test_ids_that_look_the_same_are_one_bag(tmp_path):
    path = save(tmp_path, "id,y,x\né 1,0,1\ne\u0301 1,0,2\né\xa01 ,0,3\nb,1,4\n")
    assert lists(for_training(path, label="y", bag="id")) == [[[1], [2], [3]], [[4]]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,1,s,3", "line 4, column 'y': bag 'a' has label '1' here and '0' on line 2"),
        ("a,0,t,3", "line 4, column 'site': bag 'a' has group 't' here and 's' on line 2"),
        (",0,s,3", "line 4, column 'id': the bag is empty"),
    ],
)
def test_a_bag_must_agree_with_itself(tmp_path, row, message):
    path = save(tmp_path, f"id,y,site,x\na,0,s,1\nb,1,t,2\n{row}\n")
    with pytest.raises(ValueError, match=message):
        for_training(path, label="y", bag="id", group="site")


@pytest.mark.parametrize("header", ["file,y,notes\n", ""])
def test_paths_are_relative_to_the_table_and_nothing_else_is_a_feature(tmp_path, header):
    touch(tmp_path, "in/a b.jpg", "in/é.png")
    path = save(tmp_path, header + "in\\a b.jpg,low,wet\nin/e\u0301.png,high,\n")
    examples = for_training(path, ["low", "high"], path="1", label="2")
    assert examples.inputs == [tmp_path / "in/a b.jpg", tmp_path / "in/é.png"]
    assert examples.ids["path"] == ["in\\a b.jpg", "in/e\u0301.png"]


def test_a_missing_photo_is_named_with_its_line(tmp_path):
    touch(tmp_path, "a.jpg")
    with pytest.raises(ValueError, match=r"line 3, column 'file': there is no file 'b\.jpg'"):
        for_training(save(tmp_path, "file,label\na.jpg,0\nb.jpg,1\n"), path="file")


@pytest.mark.parametrize(
    "order", [[1, 2, 10], ["0_healthy", "2 mild", "10-dead"], ["-1 bad", "0.5", "2"], ["01", "02"]]
)
def test_folders_are_ordered_by_their_numbers(tmp_path, order):
    touch(tmp_path, *(f"{grade}/deep/a.JPG" for grade in order))
    examples = for_training(tmp_path)
    assert examples.classes == order
    assert [path.parts[-3] for path in examples.inputs] == list(map(str, examples.labels))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["low/a.jpg", "high/a.jpg"], "with --order"),
        (["1_a/a.jpg", "1_b/a.jpg"], "with --order"),
        (["1/a.jpg", "2/a.jpg", "stray.jpg"], r"stray\.jpg: this file has no label"),
        (["1/a.jpg", "2/a.txt"], "only one class"),
        (["1/a.txt"], "no images in this folder"),
        (["1/a.jpg", "2/a.jpg", "2/b.heic"], "is HEIC"),
        (["1/a.jpg", "1/a.h5", "2/b.jpg", "2/b.h5"], "both images and feature files"),
    ],
)
def test_faulty_folders(tmp_path, names, message):
    touch(tmp_path, *names)
    with pytest.raises(ValueError, match=message):
        for_training(tmp_path)


def test_other_files_are_skipped_and_counted_and_links_cannot_loop(tmp_path):
    touch(tmp_path, "10.png", "2.png", "a/b/c.jpeg")
    touch(tmp_path, "notes.txt", "._2.png", ".ipynb_checkpoints/2.png", "__MACOSX/a/x.png")
    (tmp_path / "a/up").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match="skipped 4 files"):
        examples = read_for_model(source(tmp_path), Trained(), labelled=False)
    assert examples.inputs == [tmp_path / name for name in ("2.png", "10.png", "a/b/c.jpeg")]


@pytest.fixture
def trained(tmp_path):
    path = save(tmp_path, "y,id,t,T,note\n0,a,1,2,x\n1,b,3,4,x\n", "train.csv")
    return for_training(path, label="y", bag="id", drop=["note"])


@pytest.mark.parametrize(
    "content",
    [
        "T,extra,t,ID\n6,,5,c\n",
        "id,t,T,y\nc,5,6,not known yet\n",
        "1,c,5,6,x\n",
        "c,5,6\n",
    ],
)
def test_a_model_finds_its_columns(tmp_path, trained, content):
    examples = as_trained(save(tmp_path, content), trained, labelled=False)
    assert (examples.ids["bag"], lists(examples)) == (["c"], [[[5, 6]]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,T,y\nc,6,0\n", "no column 't' for a feature"),
        ("id,t,T\nc,5,6\n", "no column 'y' for --label"),
        ("id,t,T,y\nc,5,6,2\n", "unknown label '2'"),
        ("1,c,5,6\n", "4 columns cannot be matched by position"),
    ],
)
def test_a_model_misses_its_columns(tmp_path, trained, content, message):
    with pytest.raises(ValueError, match=message):
        as_trained(save(tmp_path, content), trained)


def test_without_a_header_an_empty_column_is_not_an_absent_label(tmp_path):
    training = for_training(save(tmp_path, "0,1,5,6\n1,2,7,8\n"), label="1", bag="2")
    assert lists(as_trained(save(tmp_path, "3,5,6\n"), training, labelled=False)) == [[[5, 6]]]
    with pytest.raises(ValueError, match="cannot be matched by position"):
        as_trained(save(tmp_path, "0,3,5,\n"), training, labelled=False)


@pytest.mark.parametrize(
    "damage", [{"features": [9]}, {"features": ["t"]}, {"roles": {"x": 0}}, {"columns": None}]
)
def test_a_stored_selection_is_checked(trained, damage):
    assert Selection.from_json(trained.selection.to_json()) == trained.selection
    with pytest.raises(ValueError, match="damaged"):
        Selection.from_json(trained.selection.to_json() | damage)


def test_columns_of_digits_stay_as_written(tmp_path):
    path = save(tmp_path, "id,code,label\n007,071,01\n1.50,71,02\n")
    examples = for_training(path, id="id", categorical=["code"])
    assert (examples.ids["id"], examples.classes) == (["007", "1.50"], ["01", "02"])
    assert lists(examples) == [[1, 0], [0, 1]]
