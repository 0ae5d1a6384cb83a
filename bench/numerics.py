"""Linear algebra, Fourier transforms, convolution and attention, beside NumPy and PyTorch."""

import importlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from harness import Harness, median_seconds, short, table_head, table_row

import tensord as td

Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class Case:
    title: str
    shapes: Shapes
    # Takes NumPy or tensord, and the operands. Of several results, it gives one that is unique.
    run: Callable[..., Any]
    dtype: str = "float64"
    # If PyTorch is the peer: the same, given torch.nn.functional.
    in_torch: Callable[..., Any] | None = None
    # The operands of a larger job, and how many times the work that is.
    larger: tuple[Shapes, float] | None = None
    is_positive_definite: bool = False

    def inputs(self, shapes: Shapes) -> list[Any]:
        rng = np.random.default_rng(0)
        arrays = [rng.standard_normal(shape) for shape in shapes]
        if self.dtype.startswith("complex"):
            arrays = [x + 1j * rng.standard_normal(x.shape) for x in arrays]
        if self.is_positive_definite:
            n = shapes[0][-1]
            arrays[0] = arrays[0] + arrays[0].mT + 4 * math.sqrt(n) * np.eye(n)
        return [x.astype(self.dtype) for x in arrays]


def square(name: str, n: int, run: Callable[..., Any], *, grows: bool = False) -> Case:
    side = round(n * math.sqrt(10))
    larger = ([(side, side)], (side / n) ** 3) if grows else None
    return Case(f"{name}, {n}²", [(n, n)], run, larger=larger, is_positive_definite=True)


def fourier(title: str, shape: tuple[int, ...], name: str, longer: int | None = None) -> Case:
    def work(n: int) -> float:
        return n * math.log(n)

    return Case(
        title,
        [shape],
        lambda xp, x: getattr(xp.fft, name)(x),
        "float64" if name.startswith("r") else "complex128",
        larger=([(longer,)], work(longer) / work(shape[0])) if longer else None,
    )


def convolution(
    batch: int, side: int, channels: int, filters: int, window: int, stride: int = 1
) -> Case:
    weights = filters, channels, window, window
    return Case(
        f"conv {window}x{window}/{stride}, {batch} x {channels} x {side}² to {filters}",
        [(batch, channels, side, side), weights],
        lambda xp, x, w: xp.conv(x, w, None, stride, window // 2),
        "float32",
        lambda functional, x, w: functional.conv2d(x, w, None, stride, window // 2),
        ([(10 * batch, channels, side, side), weights], 10) if side == 28 else None,
    )


def attention(batch: int, heads: int, length: int, *, causal: bool) -> Case:
    return Case(
        f"attention, {batch} x {heads} x {length} x 64{', causal' * causal}",
        [(batch, heads, length, 64)] * 3,
        lambda xp, *qkv: xp.attention(*qkv, causal=causal),
        "float32",
        lambda functional, *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=causal),
        ([(batch, heads, 10 * length, 64)] * 3, 100) if causal else None,
    )


def _svd(xp: Any, a: Any) -> Any:
    return xp.linalg.svd(a, full_matrices=False)


def _solve(xp: Any, a: Any) -> Any:
    return xp.linalg.solve(a, a[..., :4] * 2 + 1)


CASES = [
    square("svd", 300, _svd, grows=True),
    square("svd", 1000, _svd),
    Case("svd, 20000 x 100", [(20000, 100)], _svd),
    square("eigh", 400, lambda xp, a: xp.linalg.eigh(a), grows=True),
    square("eigh", 1200, lambda xp, a: xp.linalg.eigh(a)),
    square("solve", 1000, _solve, grows=True),
    square("solve", 2500, _solve),
    Case("solve, 20000 of 8²", [(20000, 8, 8)], _solve, is_positive_definite=True),
    square("cholesky", 1000, lambda xp, a: xp.linalg.cholesky(a), grows=True),
    square("cholesky", 2500, lambda xp, a: xp.linalg.cholesky(a)),
    fourier("fft, 2^20", (2**20,), "fft", 10 * 2**20),
    fourier("fft, the prime 200,003", (200_003,), "fft", 2_000_003),
    fourier("rfft, 2^22", (2**22,), "rfft"),
    fourier("fft, 8192 rows of 512", (8192, 512), "fft"),
    fourier("fft2, 1000²", (1000, 1000), "fft2"),
    convolution(8, 224, 3, 64, 7, 2),
    convolution(8, 56, 64, 64, 3),
    convolution(8, 28, 128, 128, 3),
    convolution(8, 14, 256, 256, 3),
    convolution(8, 7, 512, 512, 3),
    convolution(16, 56, 256, 64, 1),
    attention(8, 12, 512, causal=False),
    attention(1, 4, 2048, causal=True),
]


def _ours(case: Case, inputs: Sequence[Any]) -> Callable[[], Any]:
    arrays = list(map(td.asarray, inputs))

    def work() -> Any:
        result = case.run(td, *arrays)
        td.synchronize()
        return result

    td.synchronize()
    return work


def _peer(harness: Harness, case: Case, inputs: Sequence[Any]) -> Callable[[], Any]:
    if case.in_torch is None:
        return partial(case.run, np, *inputs)
    torch = importlib.import_module("torch")
    torch.set_num_threads(harness.threads)
    return partial(case.in_torch, torch.nn.functional, *map(torch.from_numpy, inputs))


def _comparable(result: Any) -> Any:
    """Singular values and eigenvalues are unique, and their vectors are not."""
    values = getattr(result, "S", getattr(result, "eigenvalues", result))
    return np.asarray(values)


def _speed_row(harness: Harness, case: Case) -> str:
    inputs = case.inputs(case.shapes)
    with ExitStack() as stack:
        stack.enter_context(td.connect(harness.tensord(stack, {}).address, device="cpu"))
        works = {"peer": _peer(harness, case, inputs), "ours": _ours(case, inputs)}
        expected, found = (_comparable(work()) for work in works.values())
        error = np.abs(found - expected).max() / np.abs(expected).max()
        assert error < 1000 * np.finfo(case.dtype).eps, f"{case.title} is wrong by {error}"
        peer, ours = median_seconds(harness, works).values()
    name = "PyTorch" if case.in_torch else "NumPy"
    return table_row(case.title, name, short(peer * 1e3), short(ours * 1e3), f"{peer / ours:.2f}")


def _cost(harness: Harness, case: Case, shapes: Shapes) -> tuple[float, float]:
    """The best seconds of a new server, and the most memory that it adds, over the operands'."""
    inputs = case.inputs(shapes)
    with ExitStack() as stack:
        server = harness.tensord(stack, {})
        stack.enter_context(td.connect(server.address, device="cpu"))
        _ours(case, case.inputs([tuple(min(n, 3) for n in shape) for shape in shapes]))()
        idle, work, times = server.resident_bytes(), _ours(case, inputs), []
        for _ in range(3):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
            td.asarray(0).item()  # With the next request, the result is released.
        return min(times), (server.resident_bytes("VmHWM") - idle) / sum(x.nbytes for x in inputs)


def report(harness: Harness, only: Sequence[str]) -> Iterator[str]:
    cases = [case for case in CASES if any(text in case.title for text in only)]
    yield from table_head("Job", "Peer", "Peer, ms", "tensord, ms", "Speed-up")
    yield from (_speed_row(harness, case) for case in cases)
    yield ""
    yield from table_head(
        "With ten times the elements", "Work grows", "Time grows", "Memory over operands, before",
        "After",
    )  # fmt: skip
    for case in cases:
        if case.larger is not None:
            shapes, work = case.larger
            before, after = _cost(harness, case, case.shapes), _cost(harness, case, shapes)
            figures = work, after[0] / before[0], before[1], after[1]
            yield table_row(case.title, *(f"{each:.1f}" for each in figures))
