"""A table as people really save it gives what the clean one gives."""

import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest

from python_tests.cli.tables.reading import as_trained, for_training, recorded_warnings, save

HEADER = ["leaf_area", "café", "mass", "grade"]
ROWS = [
    ["1.5", "-2", "1200.25", "very low"],
    ["0.25", "3", "980", "high"],
    ["7", "-0.125", "1500.5", "très bon"],
    ["2.125", "4", "12", "very low"],
]
ORDER = ["very low", "high", "très bon"]
FEATURES = [[float(cell) for cell in row[:3]] for row in ROWS]
LABELS = [row[3] for row in ROWS]


def join(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def edit(rows, change):
    return [[change(cell) for cell in row] for row in rows]


def replace(rows, old, new):
    return edit(rows, lambda cell: cell.replace(old, new))


def decimal_commas(rows):
    return replace(rows, ".", ",")


def quoted(rows):
    return edit(rows, '"{}"'.format)


# Each takes the rows, with or without a header, and must be read without a warning.
HARMLESS = {
    "clean": join,
    "tabs": lambda rows: join(rows, "\t"),
    "semicolons": lambda rows: join(rows, ";"),
    "bars": lambda rows: join(rows, "|"),
    "decimal commas": lambda rows: join(decimal_commas(rows), ";"),
    "decimal commas and tabs": lambda rows: join(decimal_commas(rows), "\t"),
    "decimal commas in quotes": lambda rows: join(quoted(decimal_commas(rows))),
    "all in quotes": lambda rows: join(quoted(rows)),
    "spaces before quotes": lambda rows: join(quoted(rows), ", "),
    "padded cells": lambda rows: join(edit(rows, " {} ".format)),
    "CRLF": lambda rows: join(rows, end="\r\n"),
    "CR": lambda rows: join(rows, end="\r"),
    "CR CR LF": lambda rows: join(rows, end="\r\r\n"),
    "no final line end": lambda rows: join(rows).rstrip(),
    "blank rows": lambda rows: "\n" + join(rows[:2]) + "\n  \n,,,\n" + join(rows[2:]) + ",,,\n\n",
    "sep line": lambda rows: "sep=;\n" + join(rows, ";"),
    "BOM": lambda rows: join(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: join(rows, "\t", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda rows: join(rows).encode("utf-16-be"),
    "UTF-32": lambda rows: join(rows).encode("utf-32"),
    "gzip, whatever its name": lambda rows: gzip.compress(join(rows).encode("utf-16")),
    "exponents": lambda rows: join(replace(rows, "980", "9.8E+02")),
    "typographic minus": lambda rows: join(replace(rows, "-", "\N{MINUS SIGN}")),
    "full-width digits": lambda rows: join(replace(rows, "980", "９８０")),
    "Windows-1252": lambda rows: join(rows).encode("cp1252"),
    "thousands commas": lambda rows: join(replace(rows, "1200.25", '"1,200.25"')),
    "thousands points": lambda rows: join(replace(decimal_commas(rows), "1200", "1.200"), ";"),
    "thousands spaces": lambda rows: join(replace(decimal_commas(rows), "1200", "1\xa0200"), ";"),
}
# Each takes a judgement, which a warning must state.
NOTED = {
    "title": (lambda rows: "Leaves, June\n\n" + join(rows), "above line 3"),
    "padded title": (lambda rows: "Leaves;;;\n;;;\n" + join(rows, ";"), "above line 3"),
    "comments": (lambda rows: "# by: lab\n# on: 1, 2, 3, 4, 5\n" + join(rows), "above line 3"),
    "letter case": (lambda rows: join(edit(rows, str.upper)), "read 'VERY LOW' as 'very low'"),
    "underscores": (lambda rows: join(replace(rows, " ", "_")), "read 'very_low' as"),
    "decomposed accents": (lambda rows: unicodedata.normalize("NFD", join(rows)), "as 'très bon'"),
}


def read_both_ways(tmp_path, content, *, header, label=None):
    """For training, and for a model that was trained on the clean table."""
    label = label or ("grade" if header else "4")
    clean = save(tmp_path, join([HEADER] * header + ROWS), "clean.csv")
    training = for_training(clean, ORDER, label="4")
    path = save(tmp_path, content)
    with recorded_warnings() as warned:
        for examples in (for_training(path, ORDER, label=label), as_trained(path, training)):
            assert examples.inputs.tolist() == FEATURES
            assert examples.labels.tolist() == LABELS
    return " ".join(warned)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("form", HARMLESS)
def test_harmless_forms(tmp_path, form, header):
    assert not read_both_ways(tmp_path, HARMLESS[form]([HEADER] * header + ROWS), header=header)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("form", NOTED)
def test_forms_that_take_a_judgement(tmp_path, form, header):
    write, warning = NOTED[form]
    assert warning in read_both_ways(tmp_path, write([HEADER] * header + ROWS), header=header)


@pytest.mark.parametrize("header", [True, False])
def test_trailing_separators(tmp_path, header):
    warned = read_both_ways(tmp_path, join([HEADER] * header + ROWS, end=",\n"), header=header)
    assert ("empty cells after column 4" in warned) != header


@pytest.mark.parametrize(
    "top",
    [
        "Leaf Area,CAFÉ,Mass , Grade",
        "\ufeff\ufeffleaf_area,café,mass,grade\u200b",
        "leafArea,café,mass,grade",
        "# leaf_area,café,mass,grade",
        '"leaf\narea",café,mass,grade',
        "Sizes,,Weights,\nleaf_area,café,mass,grade",
        "Grade,,,\nleaf_area,café,mass,grade",
        "Exported,2024\nBy,the,third,lab\nleaf_area,café,mass,grade",
        "4,3\nleaf_area,café,mass,grade",
    ],
)
def test_headers(tmp_path, top):
    read_both_ways(tmp_path, top + "\n" + join(ROWS), header=True)


def frame():
    return pd.read_csv(io.StringIO(join([HEADER, *ROWS]))).set_axis([8, 3, 5, 1])


@pytest.mark.parametrize(
    "content",
    [
        frame().to_csv(),
        frame().to_csv(sep=";", decimal=","),
        frame().reset_index().to_csv(index=False),
        pd.read_csv(io.StringIO(frame().to_csv())).to_csv(),
        frame().set_axis(list("abcd")).to_csv(),
        join([HEADER] + [[f'"{i + 1}"', *row] for i, row in enumerate(ROWS)]),
    ],
    ids=["pandas", "semicolons", "reset_index", "saved twice", "names", "R"],
)
def test_a_saved_index_is_no_feature(tmp_path, content):
    assert "saved index" in read_both_ways(tmp_path, content, header=True)


def test_a_measurement_called_index_is_a_feature(tmp_path):
    path = save(tmp_path, "index,y\n1.33,0\n1.5,1\n")
    assert for_training(path, label="y").inputs.tolist() == [[1.33], [1.5]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("label", ["4", "y"])
@pytest.mark.parametrize("header", ["0,1,2,y", "400,410,420.5,y"])
def test_names_that_are_numbers(tmp_path, header, label):
    path = save(tmp_path, header + "\n5,6,7,0\n8,9,4,1\n")
    training = for_training(path, label=label)
    assert training.inputs.tolist() == [[5, 6, 7], [8, 9, 4]]
    unlabelled = save(tmp_path, header.removesuffix(",y") + "\n3,2,1\n")
    assert as_trained(unlabelled, training, labelled=False).inputs.tolist() == [[3, 2, 1]]


def test_numpy_savetxt(tmp_path):
    values = np.c_[np.random.default_rng(0).normal(size=(4, 2)), [3, 5, 3, 7]]
    np.savetxt(tmp_path / "t.txt", values, header="a b y")
    with pytest.warns(UserWarning, match=r"read '3\.0+e\+00' as '3'"):
        examples = for_training(tmp_path / "t.txt", label="y")
    assert examples.inputs.tolist() == values[:, :2].tolist()
    assert examples.labels.tolist() == [3, 5, 3, 7]


def test_true_and_false(tmp_path):
    examples = for_training(save(tmp_path, "a,b,y\nTrue,2,0\nFALSE,3,1\n"), label="y")
    assert examples.inputs.tolist() == [[1, 2], [0, 3]]


def test_separators_inside_a_dropped_column(tmp_path):
    path = save(tmp_path, 'a,notes,y\n1,x;y|z,0\n2,"p;q|r,\ns",1\n3,5" pot;u|v,1\n')
    assert for_training(path, label="y", drop=["notes"]).inputs.tolist() == [[1], [2], [3]]
