"""Memory follows the size of a chunk, and not that of a batch or of the whole set."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from ordinal_ext.data import memory
from ordinal_ext.training import CNNPOR, ConvMPT
from ordinal_ext.training.convmpt import solvers
from python_tests.training.samples import planted_bags, same_weights

BAGS, Y, _ = planted_bags(40)

_MEASURE = """
import warnings
from pathlib import Path
import numpy as np
from ordinal_ext.training import CNNPOR, ConvMPT

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
{job}
# Unlike `getrusage`'s, this peak does not start from that of the parent process.
print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024)
"""


def peak_megabytes(job):
    if sys.platform != "linux":
        pytest.skip("the peak is read as Linux reports it")
    return int(subprocess.check_output([sys.executable, "-c", _MEASURE.format(job=job)]))


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("settings", [{}, {"window": 2, "pool_top": 3}])
def test_a_batch_in_chunks_trains_the_same_model(amp, settings, monkeypatch):
    model = CNNPOR(epochs=2, filters=8, amp=amp, random_state=0, **settings)
    whole = model.fit(BAGS, Y).predict_proba(BAGS)
    monkeypatch.setattr(memory, "CHUNK_VALUES", 200)
    assert model.fit(BAGS, Y).predict_proba(BAGS) == pytest.approx(whole, abs=0.02 if amp else 1e-4)


def test_winners_that_outgrow_memory_are_found_again_to_the_same_bits(monkeypatch):
    def fit():
        return ConvMPT(filters=16, pool_top=4, max_iter=20, random_state=0).fit(BAGS, Y)

    with_graph = fit()
    monkeypatch.setattr(memory, "RESIDENT_BYTES", 0)
    assert same_weights(fit(), with_graph)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_minibatch_step_sends_only_indices_to_the_host(monkeypatch):
    sent, step, cpu = [], solvers.MinibatchSolver._step, torch.Tensor.cpu

    def watched(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "cpu", lambda x: sent.append(x.dtype) or cpu(x))
            return step(*arguments)

    monkeypatch.setattr(solvers.MinibatchSolver, "_step", watched)
    ConvMPT(solver="minibatch", max_iter=3).fit(BAGS, Y)
    assert sent == [torch.int64] * 3


@pytest.mark.slow
def test_graded_slides_take_little_more_than_the_detector_however_many(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(34):
        np.save(tmp_path / f"{index}.npy", rng.standard_normal((5000, 1024), np.float32))

    def peak(model, count):
        files = f"sorted(Path({str(tmp_path)!r}).iterdir())[:{count}]"
        return peak_megabytes(f"{model}.fit({files}, np.arange({count}) % 2)")

    detector = peak("ConvMPT(max_iter=1)", 34)
    few, many = (peak("CNNPOR(epochs=1)", count) for count in (12, 34))
    print(f"ConvMPT {detector} MB; CNNPOR {few} MB on 12 slides, and {many} MB on 34")
    assert many < min(2 * detector, 1.25 * few)


@pytest.mark.slow
def test_top_pooling_takes_little_more_than_the_max():
    job = "ConvMPT(pool_top={}, max_iter=2).fit(rng.normal(size=(25_000, 20, 8)), [0, 1] * 12_500)"
    by_max, by_top = (peak_megabytes(job.format(top)) for top in (1, 16))
    print(f"pool_top=1 {by_max} MB; pool_top=16 {by_top} MB")
    assert by_top < by_max + 100
