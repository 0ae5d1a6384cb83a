"""Prepares a batch of images for a model: uint8 to normalised float16, channels first.

The ops are one graph, which the server runs as a single pass over the pixels.
"""

import argparse

import numpy as np

import tensord as td

# Of red, green and blue in ImageNet, as most image models expect.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


@td.compile
def preprocess(images: td.Array) -> td.Array:
    """From (batch, height, width, 3) to (batch, 3, height, width)."""
    pixels = td.permute_dims(images, (0, 3, 1, 2)).astype(td.float32) / 255
    return ((pixels - MEAN[:, None, None]) / STD[:, None, None]).astype(td.float16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64)
    shape = parser.parse_args().batch, 224, 224, 3
    images = td.asarray(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    print(preprocess.explain(images))
    batch = np.asarray(preprocess(images))
    print(f"{batch.dtype}{list(batch.shape)}, from {batch.min():.2f} to {batch.max():.2f}")


if __name__ == "__main__":
    main()
