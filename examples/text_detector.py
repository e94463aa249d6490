"""A detector for one class of texts, from any encoder that gives a vector for each token.

    pip install transformers
    python examples/text_detector.py reviews.csv complaint

The table has the columns `text` and `label`. A text's bag is its tokens' vectors, in order.
"""

import sys
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split

from ordinal_ext.training import ConvMPT

# From a text to its tokens, and their vectors `[tokens, d]`.
Encoder = Callable[[str], tuple[list[str], np.ndarray]]


def transformer(name: str = "sentence-transformers/all-MiniLM-L6-v2") -> Encoder:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, network = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

    @torch.no_grad()
    def encode(text: str) -> tuple[list[str], np.ndarray]:
        inputs = tokenizer(text, truncation=True, return_tensors="pt")
        # The first and last tokens are markers, which point at no word.
        return inputs.tokens()[1:-1], network(**inputs).last_hidden_state[0, 1:-1].numpy()

    return encode


def main(
    texts: Sequence[str], wanted: np.ndarray, encode: Encoder, window: int = 3
) -> tuple[float, float, list[str]]:
    """The true and false alarm rates on test texts, and the words behind each alarm."""
    tokens, vectors = zip(*map(encode, texts), strict=True)
    bags = np.fromiter(vectors, dtype=object)
    train, rest = train_test_split(
        np.arange(len(bags)), test_size=0.4, stratify=wanted, random_state=0
    )
    held_out, test = train_test_split(rest, test_size=0.5, stratify=wanted[rest], random_state=0)

    model = ConvMPT(window=window, random_state=0).fit(bags[train], wanted[train])
    model.calibrate(bags[held_out], wanted[held_out], fpr=0.05)

    alarms, phrases = model.predict(bags[test]), []
    for text in test[alarms]:
        start = model.instance_scores([bags[text]])[0].argmax()
        phrases.append(" ".join(tokens[text][start : start + window]))
    return alarms[wanted[test]].mean(), alarms[~wanted[test]].mean(), phrases


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
    tpr, fpr, phrases = main(
        table["text"], (table["label"] == sys.argv[2]).to_numpy(), transformer()
    )
    print(f"Found {tpr:.1%}, with {fpr:.1%} of false alarms. The first alarms rest on:")
    print(*phrases[:10], sep="\n")
