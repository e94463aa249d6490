"""A small file that declares a vast table or array is refused before memory is spent on it."""

import re
import resource
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from PIL import Image

from benchmarks.harness import peak_megabytes
from ordinal_ext.data.bags import Bags
from ordinal_ext.data.images import Photos
from python_tests.cli.tables.reading import for_training, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _memory_cap():
    """Half a gigabyte more than the process holds."""
    held = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) << 10
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (held + (1 << 29), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, limits)


def test_the_cap_holds():
    with pytest.raises(MemoryError):
        np.empty(1 << 30, np.uint8)


def workbook(folder, *, declared, more_rows=""):
    book = openpyxl.Workbook()
    for row in [("a", "y"), (1, 0), (2, 1)]:
        book.active.append(row)
    book.save(folder / "plain.xlsx")
    with (
        zipfile.ZipFile(folder / "plain.xlsx") as plain,
        zipfile.ZipFile(folder / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as changed,
    ):
        for name in plain.namelist():
            text = re.sub(
                'dimension ref=".*?"', f'dimension ref="{declared}"', plain.read(name).decode()
            )
            changed.writestr(name, text.replace("</sheetData>", more_rows + "</sheetData>"))
    return folder / "t.xlsx"


def far_cells(rows):
    return "".join(f'<row r="{row}"><c r="XFD{row}"><v>1</v></c></row>' for row in rows)


@pytest.mark.parametrize(
    "form",
    [
        lambda: {"declared": "A1:B3", "more_rows": far_cells([3000])},
        lambda: {"declared": "A1:B3", "more_rows": far_cells([10**9])},
        lambda: {"declared": "A1:B3", "more_rows": far_cells(range(4, 10_000))},
        lambda: {"declared": "A1:B3", "more_rows": " " * 30_000_000},
    ],
    ids=["far corner", "far down", "far right", "packed"],
)
def test_a_vast_workbook(tmp_path, form):
    with pytest.raises(ValueError, match="over the limit"):
        for_training(workbook(tmp_path, **form()), label="y")


@pytest.mark.parametrize(
    "form",
    [
        {"declared": "A1"},
        {"declared": "A1:XFD1048576"},
        {"declared": "A1:Z1048576", "more_rows": '<row r="1048576"><c r="Z1048576" s="0"/></row>'},
    ],
    ids=["too small", "too large", "formatted to the end"],
)
def test_a_workbook_whose_size_is_merely_wrong_is_read(tmp_path, form):
    assert for_training(workbook(tmp_path, **form), label="y").inputs.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "content",
    [
        "1 2000000000:1\n0 1:1\n",
        "1 90000:1\n0 1:1\n" * 1000,
        "@relation t\n"
        + "".join(f"@attribute a{i} real\n" for i in range(5000))
        + "@data\n"
        + "{1 1}\n" * 30_000,
    ],
    ids=["LIBSVM, wide", "LIBSVM, sparse", "ARFF, sparse"],
)
def test_a_vast_sparse_table(tmp_path, content):
    with pytest.raises(ValueError, match="over the limit"):
        for_training(save(tmp_path, content))


def test_a_vast_parquet_table(tmp_path):
    nothing = pd.Categorical.from_codes(np.zeros(1_000_000, np.int8), [0.5])
    pd.DataFrame(dict.fromkeys(map(str, range(30)), nothing)).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="over the limit"):
        for_training(tmp_path / "t.parquet")


def test_a_column_of_very_many_words(tmp_path):
    content = "a,b,y\n" + "".join(f"w{row // 3},1.5,{row % 2}\n" for row in range(60_000))
    with pytest.raises(ValueError, match=r"20,000 different words .*over the limit of 1,000"):
        for_training(save(tmp_path, content), label="y")


@pytest.mark.parametrize("shape", [(10**9, 1024), (200_000, 1024)])
def test_a_vast_array(tmp_path, shape):
    with h5py.File(tmp_path / "bag.h5", "w") as file:
        file.create_dataset("features", shape, "f4", chunks=(1, 1024))
    torch.save(torch.zeros(1).expand(shape), tmp_path / "bag.pt")
    for name in ("bag.h5", "bag.pt"):
        with pytest.raises(ValueError, match="declares an array of shape"):
            Bags([tmp_path / name])


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "I;16"])
def test_a_large_photo_takes_under_ten_bytes_a_pixel(tmp_path, mode):
    Image.new(mode, (4000, 4000)).save(tmp_path / "large.png", compress_level=1)
    photos = Photos([tmp_path / "large.png"], (64, 64), [0.0, 1.0])
    assert peak_megabytes(lambda: photos[0], torch.device("cpu")) < 160
