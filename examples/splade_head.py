"""SPLADE's head, tied to the embeddings, as it is usually written and with `BagMaxConv`."""

import torch
from torch import Tensor, nn

import ordinal_ext as ox


def usual(decoder: nn.Linear, hidden: Tensor, mask: Tensor) -> Tensor:
    logits = decoder(hidden)  # one for every token and every word of the vocabulary
    return (logits.relu().log1p() * mask[:, :, None]).max(dim=1).values


def fused(head: ox.nn.BagMaxConv, hidden: Tensor, mask: Tensor) -> Tensor:
    return head(hidden, mask=mask).log1p()  # it rises, so it may follow the max


def main() -> None:
    torch.manual_seed(0)
    embedding, decoder = nn.Embedding(3000, 64), nn.Linear(64, 3000)
    decoder.weight = embedding.weight
    head = ox.nn.BagMaxConv.from_linear(decoder, activation="relu", share=True)
    hidden = torch.randn(8, 40, 64, requires_grad=True)
    mask = (torch.arange(40) < torch.randint(5, 41, (8, 1))).long()  # as a tokenizer gives it

    weights = usual(decoder, hidden, mask), fused(head, hidden, mask)
    torch.testing.assert_close(*weights)
    inputs = hidden, embedding.weight, decoder.bias
    torch.testing.assert_close(*(torch.autograd.grad(each.mean(), inputs) for each in weights))
    print("The words' weights and their gradients agree.")


if __name__ == "__main__":
    main()
