"""Embeds tokenised sentences with MiniLM, and finds the ten nearest documents for each.

Standard input has the token ids of one sentence on each line. The server has the model "minilm",
and the documents' embeddings as the preloaded tensor "shared/documents". docs/search.md says how.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensord as td


def padded(sentences: Sequence[Sequence[int]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The ids, and a mask that has 1 for a token and 0 for padding."""
    ids, mask = np.zeros((2, len(sentences), max(map(len, sentences))), np.int64)
    for row, tokens in enumerate(sentences):
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
    return ids, mask


@td.compile
def embed(minilm: td.Model, ids: Any, mask: Any) -> td.Array:
    """The mean of each sentence's tokens at unit length, for which their sum serves as well."""
    tokens = minilm(input_ids=ids, attention_mask=mask, token_type_ids=td.zeros_like(ids))
    pooled = td.sum(tokens * td.astype(mask, td.float32)[..., None], axis=1)
    return pooled / td.vector_norm(pooled, axis=1, keepdims=True)


@td.compile
def search(minilm: td.Model, documents: td.Array, ids: Any, mask: Any) -> tuple[td.Array, td.Array]:
    """All of it is one graph, and only the best ten scores and their rows come back."""
    return td.top_k(embed(minilm, ids, mask) @ documents.mT, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--save", metavar="FILE", help="write the embeddings to an .npy file instead"
    )
    file = parser.parse_args().save
    sentences = [list(map(int, line.split())) for line in sys.stdin if line.strip()]
    if not sentences:
        parser.error("standard input has no sentence")
    with td.connect() as client:
        minilm = client.model("minilm")
        if file:
            batches = (padded(sentences[i : i + 64]) for i in range(0, len(sentences), 64))
            np.save(file, np.asarray(td.concat([embed(minilm, *batch) for batch in batches])))
            return
        scores, rows = search(minilm, client.load("shared/documents"), *padded(sentences))
        for found, similarities in zip(np.asarray(rows), np.asarray(scores), strict=True):
            print(*(f"{row}:{x:.4f}" for row, x in zip(found, similarities, strict=True)))


if __name__ == "__main__":
    main()
