"""What the benchmark computes. Each row is written once, for any of libraries.py's namespaces."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

SIZES = {"2^24": 2**24, "2^20": 2**20}
GRAPH_NODES = 1000
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@dataclass(frozen=True)
class Input:
    """Standard normal numbers, or integers from 0 up to `below`."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    below: int = 0

    def make(self, seed: int) -> Any:
        random = np.random.default_rng(seed)
        if self.below:
            return random.integers(0, self.below, self.shape).astype(self.dtype)
        parts = 2 if "complex" in self.dtype else 1
        x = random.standard_normal((*self.shape, parts), np.float32)
        return (x.view(np.complex64) if parts == 2 else x)[..., 0].astype(self.dtype)


@dataclass(frozen=True)
class Workload:
    title: str
    # From a size of SIZES.
    inputs: Callable[[int], Sequence[Input]]
    function: Callable[..., Any]
    # Relative to the largest result.
    tolerance: float = 1e-4
    # Whether it is a chain of elementwise ops, whose memory is measured too.
    is_chain: bool = False
    # The one op that tensord runs in place of a graph, as a caller with one op would.
    eager_op: str = ""
    # Operands after the inputs, which a library may take to be constants.
    weights: Callable[[], Sequence[Any]] = list
    # A peer that needs more seconds than this for a call is left out. With 0, none is.
    patience: float = 0

    def make_inputs(self, size: int) -> list[Any]:
        return [*(each.make(seed) for seed, each in enumerate(self.inputs(size))), *self.weights()]

    def check(self, got: Any, expected: Any) -> None:
        assert got.shape == expected.shape, f"{self.title} has the shape {got.shape}"
        expected = expected.astype(np.promote_types(expected.dtype, np.float32), copy=False)
        error = np.abs(got - expected).max() / np.abs(expected).max()
        assert error <= self.tolerance, f"{self.title} is wrong by {error}"


def flat(count: int = 1, dtype: str = "float32") -> Callable[[int], list[Input]]:
    return lambda n: [Input((n,), dtype)] * count


def square(n: int) -> list[Input]:
    return [Input((math.isqrt(n),) * 2)]


def square_and_rows(count: int) -> Callable[[int], list[Input]]:
    return lambda n: square(n) + [Input((math.isqrt(n),))] * count


def pairs(count: int = 1) -> Callable[[int], list[Input]]:
    return lambda n: [Input((n // 2, 2))] * count


def rank_8(n: int) -> list[Input]:
    """The extents are powers of two, as nearly equal as they can be."""
    return [Input(tuple(2 ** ((n.bit_length() - 1 + axis) // 8) for axis in range(8)))]


def product(title: str, a: Input, b: Input, *, is_weight: bool = False) -> Workload:
    return Workload(
        f"{title}, {a.dtype}",
        lambda _: [a] if is_weight else [a, b],
        lambda xp, a, b: xp.product(a, b),
        PRODUCT_TOLERANCES[a.dtype],
        weights=(lambda: [b.make(1)]) if is_weight else list,
        patience=2,
    )


def products(dtype: str) -> list[Workload]:
    def of(*shape: int) -> Input:
        return Input(shape, dtype, below=256 if dtype == "int8" else 0)

    return [
        product("square, 2048³", of(2048, 2048), of(2048, 2048), is_weight=True),
        product("few rows, 32 x 384 x 1536", of(32, 384), of(384, 1536), is_weight=True),
        product("matrix by vector, 4096²", of(4096, 4096), of(4096)),
        product("vector by matrix, 4096²", of(4096), of(4096, 4096)),
        product("heads, 96 of 128 x 32 x 128", of(96, 128, 32), of(96, 32, 128)),
        product("tiny, 200,000 of 4³", of(200_000, 4, 4), of(200_000, 4, 4)),
    ]


def cosine_top_10(xp: Any, rows: Any, query: Any) -> Any:
    return xp.top_k(rows @ query / (xp.norm(rows, 1) * xp.norm(query, 0)), 10)


def preprocess(xp: Any, images: Any, mean: Any, scale: Any) -> Any:
    pixels = xp.cast(xp.permute(images, (0, 3, 1, 2)), "float32") / 255.0
    return xp.row_major(xp.cast((pixels - mean) * scale, "float16"))


def kmeans_step(xp: Any, points: Any, centres: Any) -> Any:
    distances = xp.sum(centres * centres, 1) - points @ xp.permute(centres, (1, 0)) * 2.0
    members = xp.one_hot(xp.argmin(distances, 1), centres.shape[0])
    return xp.permute(points, (1, 0)) @ members / (xp.sum(members, 0) + 1e-9)


def elementwise_chain(xp: Any, x: Any, scale: Any) -> Any:
    for _ in range(GRAPH_NODES // 4):
        x = x + xp.sin(x * scale) * 0.01
    return x


def mixed_ops(xp: Any, x: Any, weights: Any, indices: Any) -> Any:
    for _ in range(GRAPH_NODES // 10):
        rows = xp.take(x @ weights, indices)
        rows = rows - xp.broadcast_to(xp.sum(rows, 0), rows.shape)
        x = x + xp.concat([rows[:, 8:], rows[:, :8]], 1) * 0.002
    return x


# The headline figure is a mean over these rows. They stay the same, so that it compares over time.
HEADLINE = [
    Workload("sin", flat(), lambda xp, a: xp.sin(a)),
    Workload("exp", flat(), lambda xp, a: xp.exp(a)),
    Workload("tanh", flat(), lambda xp, a: xp.tanh(a)),
    Workload("cast to float16", flat(), lambda xp, a: xp.cast(a, "float16"), 1e-3),
    Workload(
        "tile", lambda n: [Input((1, 448, 448))], lambda xp, a: xp.tile(a, (xp.size >> 20, 2, 2))
    ),
    Workload("(a*b+c)*a+b", flat(3), lambda xp, a, b, c: (a * b + c) * a + b, is_chain=True),
    Workload(
        "tanh(sin(a)*b+c)*a",
        flat(3),
        lambda xp, a, b, c: xp.tanh(xp.sin(a) * b + c) * a,
        is_chain=True,
    ),
    Workload("sum of rows", square, lambda xp, a: xp.sum(a, 1)),
    Workload("transpose", square, lambda xp, a: xp.row_major(xp.permute(a, (1, 0)))),
    Workload("softmax of rows", square, lambda xp, a: xp.softmax(a)),
    Workload("matmul", lambda n: square(n // 16) * 2, lambda xp, a, b: a @ b),
    Workload("sin, float16", flat(1, "float16"), lambda xp, a: xp.sin(a), 2e-3),
    Workload("sin, float64", flat(1, "float64"), lambda xp, a: xp.sin(a)),
    Workload("sin, complex64", flat(1, "complex64"), lambda xp, a: xp.sin(a)),
    Workload("add a row to each", square_and_rows(1), lambda xp, a, row: a + row),
    Workload("sum along axis 0", square, lambda xp, a: xp.sum(a, 0)),
    Workload("sum of all", flat(), lambda xp, a: xp.sum(a, 0), 1e-3),
    Workload("argmax", flat(), lambda xp, a: xp.argmax(a, 0), 0),
    Workload("layer_norm of rows", square_and_rows(2), lambda xp, a, w, b: xp.layer_norm(a, w, b)),
    Workload("gelu", flat(), lambda xp, a: xp.gelu(a)),
    Workload("sort", flat(), lambda xp, a: xp.sort(a), 0),
    Workload(
        "take of rows",
        lambda n: [Input((n // 256, 256)), Input((n // 256,), "int64", n // 256)],
        lambda xp, a, indices: xp.take(a, indices),
        0,
    ),
    Workload("top 10", flat(), lambda xp, a: xp.top_k(a, 10), 0),
    Workload(
        "job: cosine top 10",
        lambda n: [Input((200_000 * n // 2**24, 384)), Input((384,))],
        cosine_top_10,
    ),
    Workload(
        "job: image batch",
        lambda n: [Input((7 * (n >> 20), 224, 224, 3), "uint8", 256), *[Input((3, 1, 1))] * 2],
        preprocess,
        2e-3,
    ),
    Workload(
        "job: k-means step", lambda n: [Input((n // 64, 64)), Input((32, 64))], kmeans_step, 1e-2
    ),
]
WORKLOADS = [
    *HEADLINE,
    Workload("atan", flat(), lambda xp, a: xp.atan(a)),
    Workload("a < b", flat(2), lambda xp, a, b: a < b, 0),
    Workload("sum along axis 0, 2 columns", pairs(), lambda xp, a: xp.sum(a, 0), 1e-3),
    Workload("sum of rows, 2 columns", pairs(), lambda xp, a: xp.sum(a, 1)),
    Workload("softmax of rows, 2 columns", pairs(), lambda xp, a: xp.softmax(a)),
    Workload("concat of rows, 2 columns", pairs(2), lambda xp, a, b: xp.concat([a, b], 1), 0),
    Workload("sum along 4 of 8 axes", rank_8, lambda xp, a: xp.sum(a, (1, 3, 5, 7))),
    Workload("var of rows", square, lambda xp, a: xp.var(a)),
    Workload("cumulative_sum", flat(), lambda xp, a: xp.cumulative_sum(a), 1e-3),
    Workload(
        "a[mask]",
        lambda n: [Input((n,)), Input((n,), "bool", 2)],
        lambda xp, a, mask: xp.select_mask(a, mask),
        0,
        eager_op="select_mask",
    ),
]

PRODUCT_TOLERANCES = dict(float32=1e-5, float64=1e-13, float16=2e-3, bfloat16=1e-2, int8=0)
PRODUCTS = {dtype: products(dtype) for dtype in PRODUCT_TOLERANCES}

# Their tensors are small at any size, so they show what each node of a cached plan costs.
SMALL_GRAPHS = [
    Workload(
        f"graph of {GRAPH_NODES:,} elementwise ops, per node",
        lambda _: [Input((16, 16))] * 2,
        elementwise_chain,
        1e-3,
    ),
    Workload(
        f"graph of {GRAPH_NODES:,} mixed ops, per node",
        lambda _: [Input((16, 16)), Input((16, 16)), Input((16,), "int64", 16)],
        mixed_ops,
    ),
]
