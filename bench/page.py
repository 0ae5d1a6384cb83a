"""Puts a run's tables into the docs."""

import textwrap
from collections.abc import Sequence
from importlib.metadata import version

from harness import HERE, Harness

PAGE = HERE.parent / "docs/benchmarks.md"
CHART = PAGE.with_suffix(".svg")
PACKAGES = {
    "kernels": ["numpy", "torch", "onnxruntime", "jax", "mindspore"],
    "programs": ["numpy", "numba"],
    "numerics": ["numpy", "torch"],
    "products": ["numpy", "torch", "onnxruntime", "jax"],
    "models": ["numpy", "torch", "onnxruntime"],
    "inference": ["onnxruntime", "tritonclient", "torch", "transformers"],
    "cliffs": ["numpy"],
    "calls": ["numpy", "grpcio"],
    "storage": ["numpy"],
    "servers": ["numpy", "dask"],
}


def publish(harness: Harness, part: str, lines: Sequence[str]) -> None:
    """Replaces what stands between the part's two marks, and says what it was measured with."""
    processor = harness.devices()[0].partition(": ")[2]
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES[part])
    setting = f"Processor: {processor}. Rounds: {harness.rounds}. Packages: {packages}."
    start, end = f"<!-- {part}: written by ./dev bench --publish -->", f"<!-- end of {part} -->"
    page = PAGE.with_name("dask.md") if part == "servers" else PAGE
    before, rest = page.read_text().split(start)
    _, after = rest.split(end)
    blocks = before + start, textwrap.fill(setting, 110), "\n".join(lines).strip(), end + after
    page.write_text("\n\n".join(blocks))
