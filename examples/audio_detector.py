"""A detector for one class of recordings, from any encoder that gives a vector for each frame.

    pip install transformers
    python examples/audio_detector.py recordings/ cough frames/

`recordings/` has a subfolder of WAV files for each class. A recording's bag is its frames, in
order. Each is saved in `frames/`, from where ConvMPT reads a few at a time.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from sklearn.model_selection import train_test_split

from ordinal_ext.training import ConvMPT

RATE, FRAMES_PER_SECOND = 16_000, 50

# From samples at `RATE` to vectors `[frames, d]`.
Encoder = Callable[[np.ndarray], np.ndarray]


def wav2vec(name: str = "facebook/wav2vec2-base-960h") -> Encoder:
    """Its convolutions alone, whose frames tell of one moment each, and of any kind of sound."""
    from transformers import AutoModel

    network = AutoModel.from_pretrained(name).feature_extractor.requires_grad_(False)
    return lambda samples: network(torch.tensor(samples).float()[None])[0].T.numpy()


def read(path: Path) -> np.ndarray:
    """One channel at `RATE`, standardised."""
    rate, channels = wavfile.read(path)
    mono = channels.reshape(len(channels), -1).mean(1)
    samples = resample_poly(mono - mono.mean(), RATE, rate)
    return samples / (samples.std() or 1)


def main(
    recordings: Path, label: str, frames: Path, encode: Encoder
) -> tuple[float, float, dict[Path, float]]:
    """The true and false alarm rates on test recordings, and the second behind each alarm."""
    paths = np.array(sorted(recordings.glob("*/*.[wW][aA][vV]")))
    wanted = np.array([path.parent.name == label for path in paths])
    bags = np.array([frames / f"{path.parent.name}-{path.name}.npy" for path in paths])
    frames.mkdir(exist_ok=True)
    for path, bag in zip(paths, bags, strict=True):
        np.save(bag, encode(read(path)))
    # Where a speaker or a device has several recordings, split by those: see `GroupShuffleSplit`.
    train, rest = train_test_split(
        np.arange(len(bags)), test_size=0.4, stratify=wanted, random_state=0
    )
    held_out, test = train_test_split(rest, test_size=0.5, stratify=wanted[rest], random_state=0)

    model = ConvMPT(window=3, pool_top=4, random_state=0).fit(bags[train], wanted[train])
    model.calibrate(bags[held_out], wanted[held_out], fpr=0.1)

    alarms = model.predict(bags[test])
    peaks = {paths[each]: model.instance_scores([bags[each]])[0].argmax() for each in test[alarms]}
    seconds = {path: frame / FRAMES_PER_SECOND for path, frame in peaks.items()}
    return alarms[wanted[test]].mean(), alarms[~wanted[test]].mean(), seconds


if __name__ == "__main__":
    tpr, fpr, seconds = main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), wav2vec())
    print(f"Found {tpr:.1%}, with {fpr:.1%} of false alarms.")
    for path, second in seconds.items():
        print(f"{path}: at {second:.2f} s")
