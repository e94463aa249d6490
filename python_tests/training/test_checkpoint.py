import os
import random
import signal
import sys

import numpy as np
import pytest

from ordinal_ext.training import CNNPOR, load
from ordinal_ext.training.engine.checkpoint import Checkpoint
from python_tests.training import samples
from python_tests.training.processes import in_processes
from python_tests.training.samples import JOBS, job, same_weights


def fit(name, **settings):
    model, data = job(name, **settings)
    return model.fit(*data)


def fit_until_killed(name, folder, moment):
    """Die by SIGKILL at that call of a C function within `fit`, or at the end of a write."""
    model, data = job(name, checkpoint=folder)
    calls = saves = 0

    def watch(frame, event, function):
        nonlocal calls, saves
        calls += event == "c_call"
        saves += event == "c_call" and function is os.fsync
        if moment == calls or (moment == "writing" and saves):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    model.fit(*data)
    sys.setprofile(None)
    return model, calls, saves


@pytest.mark.parametrize(
    "size", [1, pytest.param(2, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", JOBS)
def test_a_run_killed_at_random_moments_ends_with_the_same_bits(name, size, tmp_path):
    def start(folder, moment):
        group = tmp_path / f"{folder}-{moment}"
        return in_processes(size, group, fit_until_killed, name, tmp_path / folder, moment)[0]

    whole, calls, epochs = start("whole", None)
    rng = random.Random(f"{name} {size}")
    for share in (rng.uniform(0.4, 0.6), rng.uniform(0.2, 0.3)):
        killed = start("broken", int(share * calls))
        # The first process may lose a peer before its own moment comes.
        assert killed == -signal.SIGKILL or (size > 1 and isinstance(killed, RuntimeError))
    assert start("broken", "writing") == -signal.SIGKILL
    assert len(os.listdir(tmp_path / "broken")) == 2
    resumed, _, remaining_epochs = start("broken", None)
    assert 0 < remaining_epochs < epochs
    assert same_weights(resumed, whole)
    assert resumed.history_ == whole.history_
    assert os.listdir(tmp_path / "broken") == ["checkpoint.safetensors"]


@pytest.mark.parametrize("name", JOBS)
def test_checkpoints_change_nothing_and_a_finished_run_is_not_trained_again(
    name, tmp_path, monkeypatch
):
    plain = fit(name, patience=3)
    assert same_weights(fit(name, patience=3, checkpoint=tmp_path), plain)
    monkeypatch.setattr(Checkpoint, "save", None)
    again = fit(name, patience=3, checkpoint=str(tmp_path), verbose=True)
    assert same_weights(again, plain)
    assert again.history_ == plain.history_


def test_an_unseeded_run_goes_on_with_its_first_seed(tmp_path, monkeypatch):
    save = Checkpoint.save

    def save_then_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    np.random.seed(5)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_then_stop)
        with pytest.raises(KeyboardInterrupt):
            fit("grades", random_state=None, checkpoint=tmp_path)
    resumed = fit("grades", random_state=None, checkpoint=tmp_path)
    assert same_weights(resumed, fit("grades", random_state=5))


@pytest.mark.parametrize("name", ["grades", "dual"])
def test_other_settings_or_data_are_refused_and_the_checkpoint_is_kept(name, tmp_path):
    model, (X, y, held_out) = job(name, checkpoint=tmp_path)
    model.fit(X, y, held_out)
    path = tmp_path / "checkpoint.safetensors"
    content = path.read_bytes()
    with pytest.raises(ValueError, match=r"other settings: lr, random_state\); delete it"):
        fit(name, checkpoint=tmp_path, lr=0.5, random_state=1)
    nudged = [*X[:-1], X[-1] + 1e-6]
    for data in [(nudged, y, held_out), (X, np.roll(y, 1), held_out), (X, y, (X, y)), (X, y)]:
        with pytest.raises(ValueError, match="other data"):
            model.fit(*data)
    assert path.read_bytes() == content
    with pytest.raises(ValueError, match="it holds a checkpoint"):
        load(path)
    path.write_bytes(content[:-9])
    with pytest.raises(ValueError, match=r"checkpoint\.safetensors as a checkpoint .*truncated"):
        model.fit(X, y, held_out)


def test_photos_are_known_by_their_content(tmp_path):
    paths, y = samples.graded_photos(tmp_path, count=6)
    model = CNNPOR(epochs=1, checkpoint=tmp_path / "run").fit(paths, y)
    paths[0] = paths[0].rename(tmp_path / "moved.png")
    model.fit(paths, y)
    paths[0].write_bytes(paths[1].read_bytes())
    with pytest.raises(ValueError, match="other data"):
        model.fit(paths, y)
