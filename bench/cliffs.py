"""Sweeps the ops for inputs on which one is far slower than NumPy's."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from cliff_cases import CASES, Case
from cliff_inputs import make
from harness import Harness, short, table_head, table_row

import tensord as td

# An input is large once NumPy takes this long, so that the cost of a call does not count.
LARGE_SECONDS = 0.003
SIZES = [4**power for power in range(8, 13)]
CLIFF = 3
# In less time than this NumPy cannot have read the largest input, as when `any` stops at once.
READING_SECONDS = 0.0003


@dataclass
class Timing:
    case: Case
    size: int
    numpy: float
    ours: float

    @property
    def ratio(self) -> float:
        return self.ours / self.numpy


_on_host = lru_cache(maxsize=16)(make)


@lru_cache(maxsize=16)
def _on_server(values: str, dtype: str, size: int, seed: int) -> Any:
    return td.asarray(_on_host(values, dtype, size, seed))


def _seconds(case: Case, xp: Any, source: Callable[..., Any], size: int, repeat: int) -> float:
    operands = [source(values, case.dtype, size, seed) for seed, values in enumerate(case.values)]
    finish = getattr(xp, "synchronize", lambda: None)
    finish()
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        result = case.run(xp, *operands)
        finish()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def _measure(case: Case, rounds: int) -> Timing:
    for size in SIZES:
        numpy = _seconds(case, np, _on_host, size, 2)
        if numpy >= LARGE_SECONDS:
            break
    timing = Timing(case, size, numpy, _seconds(case, td, _on_server, size, 2))
    if timing.ratio > CLIFF / 2:  # It may be noise.
        timing.numpy = _seconds(case, np, _on_host, size, 1 + rounds)
        timing.ours = _seconds(case, td, _on_server, size, 1 + rounds)
    return timing


def measure(cases: Sequence[Case], rounds: int) -> Iterator[Timing]:
    """Cases with the same inputs follow each other, so that those are made once."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for case in sorted(cases, key=lambda case: (case.dtype, case.values[0])):
            yield _measure(case, rounds)
    _on_server.cache_clear()


def report(harness: Harness, only: Sequence[str]) -> Iterator[str]:
    cases = [case for case in CASES if any(text in case.title for text in only)]
    with ExitStack() as stack:
        stack.enter_context(td.connect(harness.tensord(stack, {}).address, device="cpu"))
        timings = sorted(measure(cases, harness.rounds), key=lambda timing: -timing.ratio)
    stop_early = [timing for timing in timings if timing.numpy < READING_SECONDS]
    timings = [timing for timing in timings if timing.numpy >= READING_SECONDS]
    ratios = [timing.ratio for timing in timings]
    faster, cliffs = sum(ratio < 1 for ratio in ratios), sum(ratio > CLIFF for ratio in ratios)
    yield f"Of {len(ratios):,} cases, {faster:,} are faster than NumPy."
    yield f"{cliffs} take over {CLIFF} times as long."
    yield f"The geometric mean of the speed-ups is {1 / statistics.geometric_mean(ratios):.1f}."
    if stop_early:
        jobs = ", ".join(sorted({f"`{timing.case.job.split()[0]}`" for timing in stop_early}))
        longest = short(max(timing.ours for timing in stop_early) * 1e3)
        yield f"In {len(stop_early)} more, of {jobs}, NumPy stops at an early element."
        yield f"tensord reads them all, which takes up to {longest} ms."
    yield ""
    yield from table_head("The slowest cases", "Elements", "NumPy, ms", "tensord, ms", "Ratio")
    for timing in timings[: max(cliffs, 10)]:
        times = short(timing.numpy * 1e3), short(timing.ours * 1e3)
        size = f"2^{timing.size.bit_length() - 1}"
        yield table_row(timing.case.title, size, *times, f"{timing.ratio:.1f}")
