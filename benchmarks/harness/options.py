"""The options that every benchmark takes."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch


def parser(description: str | None, *, any_device: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.set_defaults(device="cpu", dtype="float32", allow_tf32=False)
    add = parser.add_argument
    if any_device:
        add("--device")
        add("--dtype", choices=["float32", "float64", "bfloat16", "float16"])
        add("--allow-tf32", action="store_true", help="on both sides")
    add("--threads", type=int, default=1)
    add("--rounds", type=int, default=9, help="samples of each contender")
    add("--patience", type=float, default=300, help="seconds that one call may take")
    add("--json", type=Path, help="also write the results to this file, as they come")
    return parser


def configure(options: argparse.Namespace) -> tuple[torch.device, torch.dtype]:
    torch.set_num_threads(options.threads)
    _allow_tf32(options.allow_tf32)
    torch.manual_seed(0)
    return torch.device(options.device), getattr(torch, options.dtype)


@contextmanager
def without_tf32() -> Iterator[None]:
    """For the answer that the contenders are checked against."""
    allowed = torch.backends.cuda.matmul.allow_tf32
    _allow_tf32(False)
    yield
    _allow_tf32(allowed)


def _allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed
