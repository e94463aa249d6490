"""Features from pretrained models, computed once and kept on disk."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ordinal_ext.data.schema import ReadOptions, Schema
from ordinal_ext.training import backbones
from ordinal_ext.training.engine.world import World
from ordinal_ext.training.patches import PatchEncoder

RESNET = "resnet18.a1_in1k"
WORD_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CACHE = Path(__file__).parent / ".cache"

_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def cached(name: str, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    """The `[rows, d]` arrays that `compute` returns, read from the cache after the first call."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        arrays = compute()
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, rows=np.concatenate(arrays), lengths=[len(a) for a in arrays])
        partial.replace(path)
    with np.load(path) as stored:
        return np.split(stored["rows"], np.cumsum(stored["lengths"])[:-1])


def normalise(pixels: torch.Tensor) -> torch.Tensor:
    """8-bit RGB `[..., 3, H, W]` in the scale that the ResNet was trained on."""
    return (pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_STD


def _read_photo(path: Path, size: tuple[int, int] | int) -> torch.Tensor:
    """A photo as `[3, H, W]` in ImageNet's scale. An integer `size` sets the longer side."""
    with Image.open(path) as photo:
        if isinstance(size, int):
            zoom = size / max(photo.size)
            size = (round(photo.height * zoom), round(photo.width * zoom))
        pixels = np.array(photo.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR))
    return normalise(torch.from_numpy(pixels).permute(2, 0, 1))


def resnet(**options: object) -> torch.nn.Module:
    import timm

    network = timm.create_model(RESNET, pretrained=True, **options)
    return network.to(memory_format=torch.channels_last)


@torch.inference_mode()
def resnet_patches(
    paths: Sequence[Path], size: tuple[int, int] | int, stage: int = 4
) -> list[np.ndarray]:
    """For each photo, one row per cell of the feature map after ResNet-18's `stage`."""
    network = resnet(features_only=True, out_indices=[stage]).eval()
    maps = (network(_read_photo(path, size)[None])[0][0] for path in paths)
    return [cells.flatten(1).T.contiguous().numpy() for cells in maps]


def default_patches(paths: Sequence[Path], stage: int) -> list[np.ndarray]:
    """The bags that the estimators make of photos, with their default backbone and size."""
    schema, photos = Schema.learn(paths, ReadOptions())
    schema.resize(backbones.choose_photo_size(RESNET, schema.shape[1:]), photos)
    encoder = PatchEncoder(RESNET, schema.shape, stage, True)
    encoder.scale.set(*backbones.pixel_scale(encoder.backbone, photos, pretrained=True))
    return list(encoder.encode(photos, World(torch.device("cpu"))))


def word_vectors(sentences: Sequence[str], width: int = 100) -> list[np.ndarray]:
    """For each sentence, one row per word; the tags around the nominals count as words.

    A word is the mean of its pieces in MiniLM's input embeddings, projected on the vocabulary's
    leading principal components. No sentence takes part in that fit, and no context is used.
    """
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from sklearn.decomposition import PCA
    from tokenizers import Tokenizer

    weights = load_file(hf_hub_download(WORD_MODEL, "model.safetensors"))
    table = weights["embeddings.word_embeddings.weight"]
    table = PCA(width, svd_solver="covariance_eigh").fit_transform(table)
    tokenizer = Tokenizer.from_file(hf_hub_download(WORD_MODEL, "tokenizer.json"))
    tokenizer.no_padding()

    tags = ["<e1>", "</e1>", "<e2>", "</e2>"]
    draws = np.random.default_rng(0).normal(0, table.std(), (len(tags), width))
    vectors = dict(zip(tags, draws, strict=True))
    words = [re.findall(r"</?e[12]>|\w+|[^\w\s]", sentence.lower()) for sentence in sentences]
    for word in set().union(*words) - set(tags):
        vectors[word] = table[tokenizer.encode(word, add_special_tokens=False).ids].mean(0)
    return [np.array([vectors[word] for word in row], dtype=np.float32) for row in words]
