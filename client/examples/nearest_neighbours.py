"""Nearest-neighbour search over an embedding matrix that stays on the server.

The matrix is uploaded once. After that a search sends only its queries, and gets back only the
best k of each.
"""

import argparse
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensord as td


def unit_rows(x: td.Array) -> td.Array:
    length = td.vector_norm(x, axis=1, keepdims=True)
    return x / td.where(length == 0, 1, length)


@td.compile
def best_matches(rows: td.Array, queries: td.Array, k: int) -> tuple[td.Array, td.Array]:
    return td.top_k(unit_rows(queries) @ rows.mT, k)


class Index:
    def __init__(self, embeddings: NDArray[Any]) -> None:
        self.rows = td.compile(unit_rows)(td.asarray(embeddings))

    def search(self, queries: NDArray[Any], k: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each query, the k highest cosine similarities and their rows, best first."""
        scores, rows = best_matches(self.rows, td.asarray(queries, dtype=self.rows.dtype), k)
        return np.asarray(scores), np.asarray(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    rows = parser.parse_args().rows
    random = np.random.default_rng(0)
    embeddings = random.standard_normal((rows, 384), dtype=np.float32)
    index = Index(embeddings)

    # Blurred copies of the first rows, which the search should find again.
    queries = embeddings[:4] + random.standard_normal((4, 384), dtype=np.float32)
    start = time.perf_counter()
    scores, found = index.search(queries, k=10)
    print(f"searched {rows} rows in {1e3 * (time.perf_counter() - start):.1f} ms")
    for query in range(len(queries)):
        print(f"query {query}: row {found[query, 0]}, similarity {scores[query, 0]:.2f}")


if __name__ == "__main__":
    main()
