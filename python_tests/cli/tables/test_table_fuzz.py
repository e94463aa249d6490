"""Any bytes give examples or a one-line ValueError, and any valid table is read exactly."""

import csv
import gzip
import io
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from python_tests.cli.tables.reading import as_trained, for_training, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEEDS = [
    b"id,y,a,b\np,0,1.5,2\np,0,2.5,3\nq,1,-4,1e3\n",
    b'Title\r\n\r\n;id;y;a;b\r\n0;"p";low;1,5;2\r\n1;"q";high;1.000,5;3\r\n',
    b"p\t0\t1\t2\nq\t1\t3\t4\n",
    "id,y,a,b\né,0,1,2\nq,1,3,4\n".encode("utf-16"),
    gzip.compress(b"id,y,a,b\np,0,1,2\nq,1,3,4\n", mtime=0),
]
SPLINTERS = [
    *(bytes([byte]) for byte in b",;\t| \"'\n\r\0\x0b\x1c\x85\xff#.-_e09"),
    *(text.encode() for text in ["\ufeff", "²", "٣", "\u2028", "sep=", "nan", "Total", "True"]),
    b"9" * 5000,
    b"",
]


def mutate(rng):
    content = bytearray(rng.choice(SEEDS))
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(content))
        stop = start + rng.choice([0, 0, 1, 2, 8, 50])
        content[start:stop] = rng.choice([*SPLINTERS, rng.randbytes(2), content[: start // 2]])
    return bytes(content)


@pytest.mark.parametrize("count", [600, pytest.param(6000, marks=pytest.mark.slow)])
def test_mutated_tables_give_examples_or_the_documented_error(tmp_path, count):
    rng = random.Random(count)
    training = for_training(save(tmp_path, SEEDS[0]), label="y", bag="id")
    readers = [
        lambda path: for_training(path, label="y", bag="id"),
        lambda path: for_training(path, label="2", bag="1"),
        lambda path: for_training(path, label="2", drop=["1"]),
        lambda path: as_trained(path, training),
        lambda path: as_trained(path, training, labelled=False),
    ]
    outcomes = set()
    for _ in range(count):
        path = save(tmp_path, content := mutate(rng))
        try:
            examples, message = rng.choice(readers)(path), None
        except ValueError as error:
            message = str(error)
        if message is None:
            assert all(
                item.size and np.inf not in item and -np.inf not in item for item in examples.inputs
            ), content
        else:
            assert message.startswith(f"{path}: "), content
            assert len(message.splitlines()) == 1, content
        outcomes.add(message is None)
    assert outcomes == {True, False}


NUMBERS = st.floats(-1e30, 1e30) | st.integers(-9999, 9999)
NOTES = st.text(" ,;\t\"'\n\rab1.é", max_size=6)


@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    records=st.lists(st.tuples(NUMBERS, NOTES, NUMBERS), min_size=2, max_size=12),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_written_tables_are_read_back_exactly(tmp_path, records, separator, decimal, quoting):
    records = [*records, (0.5, "", 0.5)]  # shows which mark is the decimal one
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["a", "note", "y", "b"])
    for row, (a, note, b) in enumerate(records):
        writer.writerow([repr(a).replace(".", decimal), note, row, repr(b).replace(".", decimal)])
    path = save(tmp_path, text.getvalue())
    examples = for_training(path, label="y", drop=["note"], keep=["a", "b"])
    assert examples.inputs.tolist() == [[a, b] for a, _, b in records]
    assert examples.labels.tolist() == list(range(len(records)))
