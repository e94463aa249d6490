import numpy as np
import pandas as pd
import pytest
import torch

from ordinal_ext.data.bags import Bags
from ordinal_ext.data.schema import ReadOptions, Schema

ROWS = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    "stored",
    [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f4"), ROWS.astype("f2"), ROWS.astype("u1")],
)
def test_a_file_gives_its_rows_whatever_their_layout(tmp_path, stored):
    np.save(tmp_path / "bag.npy", stored)
    assert (Bags([tmp_path / "bag.npy"])[0] == ROWS).all()


def test_arrays_lists_frames_tensors_and_files_mix(tmp_path):
    np.save(tmp_path / "bag.npy", ROWS)
    tensor = torch.tensor(ROWS, dtype=torch.bfloat16, requires_grad=True)
    bags = Bags([ROWS, ROWS.tolist(), pd.DataFrame(ROWS), tensor, str(tmp_path / "bag.npy")])
    assert bags.lengths.tolist() == [3, 3, 3, 3, 3]
    assert (np.concatenate(list(bags)) == np.tile(ROWS, (5, 1))).all()


@pytest.mark.parametrize(
    ("bags", "message"),
    [
        ([], "no bags"),
        ("folder", "sequence of"),
        (ROWS, r"bag 0 has shape \(2,\)"),
        ([ROWS, ROWS.T], "bag 1 has 3 features, but bag 0 has 2"),
        ([ROWS, [["a", "b"]]], "bag 1 holds <U1"),
        ([ROWS, [[1], [2, 3]]], "bag 1 is not a table of numbers"),
        ([ROWS, [[0, 1], [2, np.inf]]], "bag 1 has NaN or infinity at row 1, column 1"),
        ([ROWS, ROWS[:0]], "bag 1 has no rows"),
        ([pd.DataFrame(ROWS), pd.DataFrame(ROWS[:0])], "bag 1 has no rows"),
        ([ROWS, []], "bag 1 has no rows"),
        (["absent.npy"], "absent.npy does not exist"),
    ],
)
def test_a_bad_bag_is_named(bags, message):
    with pytest.raises(ValueError, match=message):
        list(Schema.learn(bags, ReadOptions(bags_only=True))[1].examples())


def test_damaged_and_pickled_files_are_refused(tmp_path):
    path = tmp_path / "bag.npy"
    np.save(path, ROWS.astype(object))
    pickled = path.read_bytes()
    np.save(path, ROWS)
    whole = path.read_bytes()
    overstated = whole.replace(b"(3, 2), }" + b" " * 12, b"(3000000000000, 2), }")
    for content in (pickled, overstated, whole[:-1], whole[:20], b"", b"1,2\n3,4\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"^\S*bag\.npy is not a whole \.npy file.*save$"):
            Bags([path])


def test_a_file_is_read_when_needed_and_must_not_change(tmp_path):
    path = tmp_path / "bag.npy"
    np.save(path, ROWS)
    bags = Bags([path])
    assert (bags[0] == ROWS).all()
    np.save(path, ROWS[:2])
    with pytest.raises(ValueError, match="changed while it was in use"):
        bags[0]
