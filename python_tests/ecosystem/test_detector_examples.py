"""The detectors in examples/ find what was planted, with a plain encoder and with their own."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

EXAMPLES = Path(__file__).parents[2] / "examples"
WORDS = ["the", "food", "was", "very", "not", "good", "cold", "today"]

encoders = pytest.mark.parametrize(
    "pretrained", [False, pytest.param(True, marks=pytest.mark.slow)]
)


def one_hot(text):
    return text.split(), np.eye(len(WORDS))[[WORDS.index(word) for word in text.split()]]


def spectra(samples):
    return np.log1p(np.abs(np.fft.rfft(samples.reshape(-1, 320))).reshape(-1, 23, 7).mean(2))


@encoders
def test_the_text_detector_finds_a_phrase(pretrained):
    if pretrained:
        pytest.importorskip("transformers")
    example, rng = runpy.run_path(str(EXAMPLES / "text_detector.py")), np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, 14)) for _ in range(500)]
    wanted = np.array(["not good" in text for text in texts])
    encode = example["transformer"]() if pretrained else one_hot
    tpr, fpr, phrases = example["main"](texts, wanted, encode, window=2)
    assert tpr > 0.9
    assert fpr <= 0.05
    assert phrases.count("not good") > 0.7 * len(phrases)


@encoders
def test_the_audio_detector_finds_a_beep(pretrained, tmp_path):
    if pretrained:
        pytest.importorskip("transformers")
    example, rng = runpy.run_path(str(EXAMPLES / "audio_detector.py")), np.random.default_rng(0)
    starts = {}
    for number in range(200):
        path = tmp_path / ("noise" if number % 4 else "beep") / f"{number}.wav"
        samples, start = rng.normal(0, 1000, (4000, 2)), rng.integers(3200)
        if path.parent.name == "beep":
            samples[start : start + 800] += 2000 * np.sin(np.arange(800))[:, None]
            starts[path] = start / 8000
        path.parent.mkdir(exist_ok=True)
        wavfile.write(path, 8000, samples.astype(np.int16))
    encode = example["wav2vec"]() if pretrained else spectra
    tpr, fpr, seconds = example["main"](tmp_path, "beep", tmp_path / "frames", encode)
    assert tpr == 1
    assert fpr <= 0.1
    assert all(-0.05 < seconds[path] - starts[path] < 0.1 for path in seconds.keys() & starts)
