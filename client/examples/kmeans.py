"""k-means in the Array API standard alone, so that one function serves NumPy and tensord."""

import argparse
from typing import Any

import numpy as np

import tensord as td


def step(points: Any, centres: Any) -> tuple[Any, Any]:
    """Gives each point its nearest centre, and moves each centre to the mean of its points."""
    xp = points.__array_namespace__()
    # The squared distance, less the point's own squared length, which is the same for all centres.
    distances = xp.sum(centres * centres, axis=1) - 2 * (points @ centres.mT)
    labels = xp.argmin(distances, axis=1)
    clusters = xp.arange(centres.shape[0], device=points.device)
    members = xp.astype(clusters[:, None] == labels, points.dtype)
    counts = xp.sum(members, axis=1, keepdims=True)
    return xp.where(counts > 0, members @ points / xp.maximum(counts, 1), centres), labels


def kmeans(points: Any, k: int, most_steps: int = 100) -> tuple[Any, Any]:
    """The centres and each point's label, starting from the first k points."""
    xp = points.__array_namespace__()
    centres, labels = step(points, points[:k, :])
    for _ in range(most_steps - 1):
        previous = labels
        centres, labels = step(points, centres)
        if xp.all(labels == previous):
            break
    return centres, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=200_000)
    count = parser.parse_args().points
    random = np.random.default_rng(0)
    points = 3 * random.standard_normal((8, 32))[np.arange(count) % 8]
    points += random.standard_normal(points.shape)

    here, _ = kmeans(points, 8)
    there, _ = kmeans(td.asarray(points), 8)
    print(f"the centres differ from NumPy's by {np.abs(np.asarray(there) - here).max():.1e}")


if __name__ == "__main__":
    main()
