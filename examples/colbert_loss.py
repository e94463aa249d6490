"""ColBERT's loss with in-batch negatives, as it is usually written and with `maxsim`."""

import torch
import torch.nn.functional as F
from torch import Tensor

import ordinal_ext as ox


def usual(queries: Tensor, documents: Tensor, query_mask: Tensor, document_mask: Tensor) -> Tensor:
    products = torch.einsum("qsh,dth->qdst", queries, documents)  # all of them are stored
    products = products.masked_fill(~document_mask[:, None], -torch.inf)
    scores = (products.max(dim=3).values * query_mask[:, None]).sum(dim=2)
    return F.cross_entropy(scores, torch.arange(len(scores)))


def fused(queries: Tensor, documents: Tensor, query_mask: Tensor, document_mask: Tensor) -> Tensor:
    scores = ox.maxsim(queries, documents, query_mask=query_mask, document_mask=document_mask)
    return F.cross_entropy(scores, torch.arange(len(scores)))


def main() -> None:
    torch.manual_seed(0)
    rows = [F.normalize(torch.randn(16, n, 128), dim=2).requires_grad_() for n in (32, 180)]
    # The queries are padded on the left, and the documents' punctuation leaves holes.
    masks = torch.arange(32) >= torch.randint(24, (16, 1)), torch.rand(16, 180) > 0.1

    losses = usual(*rows, *masks), fused(*rows, *masks)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, rows) for loss in losses))
    print("The losses and their gradients agree.")


if __name__ == "__main__":
    main()
