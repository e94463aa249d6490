"""A faulty or ambiguous table is refused, with the place and the cause."""

import gzip
import os
import re
import tracemalloc

import pandas as pd
import pytest

from ordinal_ext.cli.tables.delimited import Dialect
from ordinal_ext.cli.tables.examples import read_for_training
from ordinal_ext.cli.tables.layout import MAX_COLUMNS
from ordinal_ext.cli.tables.text import MAX_LINE_LENGTH
from python_tests.cli.tables.reading import for_training, save, source

GOOD = "1.5,2,0\n2.5,3,1\n"


def refusal(tmp_path, content, **options):
    path = save(tmp_path, content)
    with pytest.raises(ValueError, match="^" + re.escape(str(path))) as caught:
        for_training(path, **{"label": "y", **options})
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("rows_above", [0, 2, 20_000])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("-inf", "not a finite number"),
        ("#DIV/0!", "not a finite number"),
        ("1e39", "too large"),
        ("about 7", "not a number"),
        ("2021_03", "not a number"),
        ("0x1F", "not a number"),
        ("TRUE", "not a number"),
        ('"1,5"', "decimal mark"),
    ],
)
def test_a_bad_cell_is_named_wherever_it_is(tmp_path, cell, cause, rows_above, header):
    content = "a,b,y\n" * header + GOOD * (rows_above // 2) + f"1.5,{cell},0\n" + GOOD
    message = refusal(tmp_path, content, label="3")
    assert f"line {header + rows_above + 1}, column {repr('b') if header else 2}: " in message
    assert cause in message


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the table is empty"),
        ("a,b,y\n", "no rows of data"),
        ("a,b,z\n" + GOOD, "no column 'y' for --label; the columns are 'a', 'b', 'z'"),
        (GOOD, "columns go by position, 1 to 3"),
        ("y\n0\n1\n", "no column is left to be a feature"),
        ("a,a,y\n" + GOOD, "columns 1 and 2 are both named 'a'"),
        ("a,,y\n" + GOOD, "column 2 has values but no name"),
        ("a,b,y\n" + GOOD + "1,0\n" + GOOD, "line 4 has the wrong number of cells, 2 for 3"),
        ("a,b,y\n" + GOOD + "1,5,2,0\n" + GOOD, "line 4 has the wrong number of cells, 4 for 3"),
        ("a,y\n1,5,0\n2,5,1\n7,25,1\n", "line 2 has the wrong number of cells, 3 for 2"),
        ('a,b,y\n1,2,"0\n' + GOOD, "line 2 cannot be split"),
        ("a,b,y\n" + GOOD + "a,b,y\n" + GOOD, "line 4, column 'a': the header is repeated"),
        ("a,b,y\ncm,kg,\n" + GOOD, "line 2, column 'y': the label is empty"),
        ("a,b,y\ncm,kg,1\n" + GOOD, "line 2, column 'a': 'cm' is not a number"),
        (",a,y\n0,1,0\n1,2,1\nTotal,3,1\n", "line 4 starts with 'Total'"),
        ("a,b,y\n1,2,0\n3,4,\n", "line 3, column 'y': the label is empty"),
        ("a,b,y\n" + GOOD + "3,4,NA\n", "line 4, column 'y': 'NA' is not a label"),
        ("a,y\n1,low\n2,nan\n", "line 3, column 'y': 'nan' is not a label"),
        ("a,y\n1,3\n2,3.0\n", "column 'y': only one class"),
        ("a,y\n1,low\n2,medium\n3,high\n", "list them, lowest first, with --order"),
        ("a,y\n" + "".join(f"1,{i / 7}\n" for i in range(60)), "look like measurements"),
        ('T\n\n"a\n",b,y\n\n"1\n",2,0\n3,x,1\n4,5,1\n', "line 8, column 'b'"),
        ("a,y\n1,0\n2\0,1\n", "line 3 holds a NUL"),
        (b"a\x81,y\n1,0\n2,1\n", "name its encoding with --encoding"),
        ("a,y\n1,normal\n2,tumor\n3,NA\n", "line 4, column 'y': 'NA' is not a label"),
        ("0,1,2,3\n5,6,7,4\n1,0,2,2\n", "pass --header 1 or --header 0"),
        (b"PK\x03\x04\x14", "a workbook"),
        (gzip.compress(b"a,b,y\n" + GOOD.encode() * 99, mtime=0)[:-9], "gzip data is damaged"),
        ("a,y\n1,0".encode("utf-16")[:-1], "not valid utf-16"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_faults(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_an_unknown_grade(tmp_path):
    message = refusal(tmp_path, "a,y\n1,low\n2,hihg\n", order=["low", "high"])
    assert "line 3, column 'y': unknown label 'hihg'; use one of 'low', 'high'" in message


def test_a_missing_file(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: No such file"):
        for_training(tmp_path / "absent.csv")


@pytest.mark.filterwarnings("ignore")
def test_a_comma_that_may_mark_thousands_takes_an_option(tmp_path):
    content = "a\ty\n1,234\t0\n56\t1\n"
    assert "line 2, column 'a': the comma in '1,234' may mark" in refusal(tmp_path, content)
    for mark, value in ((",", 1.234), (".", 1234)):
        examples = for_training(save(tmp_path, content), label="y", dialect=Dialect(decimal=mark))
        assert examples.inputs.tolist() == [[value], [56]]


@pytest.mark.parametrize("separator", [";", "\t", "|"])
@pytest.mark.parametrize("cell", ["2,581", "2.581"])
def test_a_doubtful_mark_asks_for_the_option_whatever_the_separator(tmp_path, cell, separator):
    message = refusal(tmp_path, f"a;y\n987;0\n{cell};1\n".replace(";", separator))
    assert "line 3, column 'a'" in message
    assert "pass --decimal" in message


@pytest.mark.parametrize(
    ("row", "decimal", "weight"),
    [
        ("7;x;0,875", None, 1.125),
        ("0,5;x;2", None, 1.125),
        ("7;0,5;2", None, 1.125),
        ("7;x;2", ",", 1.125),
        ("7;x;2", ".", 1125),
        ("0.5;x;2", None, 1125),
    ],
)
def test_one_mark_holds_for_every_column(tmp_path, row, decimal, weight):
    path = save(tmp_path, f"a;other;w;y\n{row};9\n1,125;;1,125;1,125\n")
    options = {"label": "y", "weight": "w", "drop": ["other"]}
    examples = for_training(path, dialect=Dialect(decimal=decimal), **options)
    assert examples.weights[1] == examples.inputs[1, 0] == float(examples.labels[1]) == weight


@pytest.mark.parametrize("role", ["weight", "fold", "group"])
@pytest.mark.parametrize("cell", ["", "NA", "nan", "?", "#N/A", "NULL"])
def test_one_set_of_spellings_is_missing_in_every_column(tmp_path, role, cell):
    content = f"a,p,y\n1.5,1,0\n2.5,{cell},1\n"
    assert "line 3, column 'p'" in refusal(tmp_path, content, **{role: "p"})


def test_a_doubtful_weight_asks_for_the_option(tmp_path):
    assert "pass --decimal" in refusal(tmp_path, "a;w;y\n1;2;0\n3;1,125;1\n", weight="w")


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        (["мало", "много"], "cp1251"),
        (["да", "нет"], "cp1251"),
        (["ПК-1", "ПК-2"], "cp1251"),
        (["Αθήνα", "Πάτρα"], "cp1253"),
        (["Wrocław", "Kraków"], "cp1250"),
        (["東京", "大阪"], "shift_jis"),
        (["北京", "上海"], "gbk"),
    ],
)
def test_another_code_page_asks_for_the_option(tmp_path, words, encoding):
    content = ("id;a;y\n" + "".join(f"{w};1,5;{y}\n" for y, w in enumerate(words))).encode(encoding)
    assert "--encoding" in refusal(tmp_path, content, id="id")
    dialect = Dialect(encoding=encoding)
    assert (
        for_training(save(tmp_path, content), label="y", id="id", dialect=dialect).ids["id"]
        == words
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("rows", [2, 3000])
@pytest.mark.parametrize(
    "words", ["sí no", "ação São_João", "mäßig größer", "Ærø Þórður", "créée à", "5µm ±2°C_“m³”_€"]
)
def test_western_text_needs_no_option(tmp_path, words, rows, encoding):
    ids = words.split() * (rows // 2)
    content = "id;a;y\r\n" + "".join(f"{w};1,5;{y % 2}\r\n" for y, w in enumerate(ids))
    assert (
        for_training(save(tmp_path, content.encode(encoding)), label="y", id="id").ids["id"] == ids
    )


def test_a_telling_cell_far_down_settles_the_decimal_mark(tmp_path):
    path = save(tmp_path, "a\ty\n" + "1,234\t0\n" * 9000 + "0,5\t1\n")
    assert for_training(path, label="y").inputs[[0, -1], 0].tolist() == [1.234, 0.5]


def test_options_override_every_guess(tmp_path):
    content = "Опыт\n7:8:9\n1:2:мало\n3:4:много\n".encode("cp1251")
    dialect = Dialect(encoding="cp1251", separator=":", header=2)
    examples = for_training(save(tmp_path, content), ["мало", "много"], label="9", dialect=dialect)
    assert examples.inputs.tolist() == [[1, 2], [3, 4]]
    path = save(tmp_path, "0,1,2,3\n5,6,7,4\n")
    assert len(for_training(path, label="4", dialect=Dialect(header=0))) == 2


@pytest.mark.slow
def test_the_column_limit(tmp_path):
    def table(columns):
        return "".join("1," * (columns - 1) + label + "\n" for label in "01")

    assert "over the limit of 100,000" in refusal(tmp_path, table(MAX_COLUMNS + 1))
    widest = for_training(save(tmp_path, table(MAX_COLUMNS)), label=str(MAX_COLUMNS))
    assert widest.inputs.shape == (2, MAX_COLUMNS - 1)


def test_an_endless_line_is_refused_before_it_is_held(tmp_path):
    content = gzip.compress(b"," * MAX_LINE_LENGTH) * 100
    tracemalloc.start()
    message = refusal(tmp_path, content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "line 1 is longer than the limit" in message
    assert peak < 2 * MAX_LINE_LENGTH


def test_memory_is_a_small_multiple_of_the_numbers(tmp_path):
    path = save(tmp_path, ("1.25," * 40 + "0\n" + "2.75," * 40 + "1\n") * 5000)
    tracemalloc.start()
    examples = read_for_training(source(path, label="41"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    copies = 4 if pd.__version__ >= "3" else 8  # Older ones copy on every selection.
    assert peak < copies * examples.inputs.to_numpy().nbytes


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"\x89PNG\r\n", "an image"),
        (b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 9, "is not valid utf-8 text"),
        (b'{"a": 1}\n' * 200_000, "no column 'y'"),
    ],
    ids=["photo", "video", "text"],
)
def test_a_large_file_of_another_kind_is_refused_from_its_start(tmp_path, start, cause):
    path = save(tmp_path, start)
    os.truncate(path, 1 << 32)
    with pytest.raises(ValueError, match=cause):
        for_training(path, label="y")
