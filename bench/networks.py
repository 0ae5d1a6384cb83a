"""Two pretrained models, each written once for any of libraries.py's namespaces.

A model's function takes its weights in the order in which it uses them.
"""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from workloads import Input, Workload

LAYERS, HEADS, WIDTH, VOCABULARY = 6, 12, 384, 30522
# Each block of ResNet-18, with its stride.
BLOCKS = [(f"layer{i}.{j}", 2 if i > 1 and j == 0 else 1) for i in range(1, 5) for j in range(2)]


def download(repository: str) -> Any:
    path = importlib.import_module("huggingface_hub").hf_hub_download(
        repository, "model.safetensors"
    )
    return importlib.import_module("safetensors.numpy").load_file(path)


def minilm_weights() -> list[Any]:
    stored = download("sentence-transformers/all-MiniLM-L6-v2")
    words, places, segments = (
        stored[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    parts = [
        *(f"attention.self.{name}" for name in ("query", "key", "value")),
        *("attention.output.dense", "attention.output.LayerNorm"),
        *("intermediate.dense", "output.dense", "output.LayerNorm"),
    ]
    layers = [f"encoder.layer.{i}.{part}" for i in range(LAYERS) for part in parts]
    names = (
        f"{x}.{kind}" for x in ("embeddings.LayerNorm", *layers) for kind in ("weight", "bias")
    )
    return [words, places + segments[0], *(stored[name] for name in names)]


def minilm(xp: Any, tokens: Any, words: Any, places: Any, *weights: Any) -> Any:
    """The sentences' embeddings. None of them is padded."""
    batch, length = tokens.shape
    pairs = zip(weights[::2], weights[1::2], strict=True)

    def linear(x: Any) -> Any:
        return xp.linear(x, *next(pairs))

    def normalised(x: Any) -> Any:
        return xp.layer_norm(x, *next(pairs), 1e-12)

    x = xp.reshape(xp.take(words, xp.reshape(tokens, (-1,))), (batch, length, WIDTH))
    x = normalised(x + places[:length])
    for _ in range(LAYERS):
        x = normalised(linear(xp.multi_head_attention(linear(x), linear(x), linear(x), HEADS)) + x)
        x = normalised(linear(xp.gelu(linear(x))) + x)
    total = xp.sum(x, 1)
    return total / xp.reshape(xp.norm(total, 1), (batch, 1))


def resnet_weights() -> list[Any]:
    stored = download("timm/resnet18.a1_in1k")

    def folded(conv: str, norm: str) -> Iterator[Any]:
        """The convolution's weight and bias, with the batch norm after it folded in."""
        scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        yield stored[f"{conv}.weight"] * scale[:, None, None, None]
        yield stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale

    weights = [*folded("conv1", "bn1")]
    for block, stride in BLOCKS:
        weights += folded(f"{block}.conv1", f"{block}.bn1")
        weights += folded(f"{block}.conv2", f"{block}.bn2")
        if stride > 1:
            weights += folded(f"{block}.downsample.0", f"{block}.downsample.1")
    return [*weights, stored["fc.weight"], stored["fc.bias"]]


def resnet(xp: Any, images: Any, *weights: Any) -> Any:
    """The logits of images of 224 x 224."""
    pairs = zip(weights[::2], weights[1::2], strict=True)

    def conv(x: Any, stride: int = 1) -> Any:
        return xp.conv(x, *next(pairs), stride)

    x = xp.max_pool(xp.relu(conv(images, 2)), 3, 2)
    for _, stride in BLOCKS:
        x = xp.relu(conv(xp.relu(conv(x, stride))) + (conv(x, stride) if stride > 1 else x))
    return xp.linear(xp.sum(x, (2, 3)) / 49.0, *next(pairs))


def sentences(batch: int, length: int) -> Workload:
    tokens = Input((batch, length), "int64", VOCABULARY)
    title = f"all-MiniLM-L6-v2, {batch} x {length} tokens"
    return Workload(title, lambda _: [tokens], minilm, weights=minilm_weights)


def pictures(batch: int) -> Workload:
    images = Input((batch, 3, 224, 224))
    return Workload(f"ResNet-18, batch {batch}", lambda _: [images], resnet, weights=resnet_weights)


MODELS = [sentences(1, 32), sentences(8, 128), pictures(1), pictures(8)]
