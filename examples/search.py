"""Exact late-interaction search over a memory-mapped store of float16 rows."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ordinal_ext as ox


def write_store(folder: Path, documents: list[Tensor]) -> None:
    """The rows of all documents end to end, and where each document starts."""
    np.save(folder / "rows.npy", torch.cat(documents).half().numpy())
    np.save(folder / "offsets.npy", np.cumsum([0, *map(len, documents)]))


def open_store(folder: Path) -> tuple[Tensor, Tensor]:
    # Copy-on-write, since torch warns of read-only arrays. Nothing writes to it.
    rows = np.load(folder / "rows.npy", mmap_mode="c")
    return torch.from_numpy(rows), torch.from_numpy(np.load(folder / "offsets.npy"))


def search(folder: Path, queries: Tensor, shortlist: Tensor) -> tuple[Tensor, Tensor]:
    """The ids of each query's ten best documents: in the whole store, and on its shortlist."""
    rows, offsets = open_store(folder)
    scores = ox.maxsim(queries, rows, document_offsets=offsets)
    reranked = ox.maxsim(queries, rows, document_offsets=offsets, candidates=shortlist)
    return scores.topk(10).indices, shortlist.gather(1, reranked.topk(10).indices)


def main() -> tuple[Tensor, Tensor, Tensor]:
    torch.manual_seed(0)
    documents = [F.normalize(torch.randn(n, 128)) for n in torch.randint(32, 170, (1000,)).tolist()]
    # Each query is a noisy passage of one document. A first stage, such as BM25, would give the
    # shortlists; -1 pads the shorter ones.
    shortlist = torch.stack([torch.randperm(1000)[:100] for _ in range(4)])
    shortlist[0, 60:] = -1
    sources = shortlist[:, 42]
    queries = torch.stack([documents[source][:32] for source in sources])
    queries = F.normalize(queries + 0.1 * torch.randn_like(queries), dim=2)

    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder), documents)
        found, reranked = search(Path(folder), queries, shortlist)
    for source, best, best_on_list in zip(sources, found, reranked, strict=True):
        print(f"from {source}: search {best.tolist()}, rerank {best_on_list.tolist()}")
    return sources, found, reranked


if __name__ == "__main__":
    main()
