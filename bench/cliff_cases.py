"""What the sweep for cliffs runs: the ops that NumPy has too, each on inputs that might slow it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cliff_inputs import LAYOUTS, square

FLOATS = ["float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
INTEGERS = ["int8", "int32", "int64", "uint64"]
REAL = FLOATS + INTEGERS
NUMBERS = REAL + COMPLEX
SAMPLE = ["int8", "int64", "float32", "complex128"]
EXTREMES = ["any bits", "huge", "subnormal", "not finite"]


@dataclass(frozen=True)
class Case:
    job: str
    dtype: str
    # The kind of values in each operand, which is a vector of a power of 4 elements.
    values: Sequence[str]
    # Takes NumPy or tensord, and the operands.
    run: Callable[..., Any]

    @property
    def title(self) -> str:
        return f"{self.job}, {self.dtype}, {' and '.join(dict.fromkeys(self.values))}"


def _call(name: str, xp: Any, *operands: Any) -> Any:
    return getattr(xp, name)(*operands)


def _with_number(name: str, number: float, xp: Any, x: Any) -> Any:
    return getattr(xp, name)(x, number)


def _along(name: str, layout: str, xp: Any, x: Any) -> Any:
    view, axis = LAYOUTS[layout]
    return getattr(xp, name)(view(x), axis=axis)


def _kinds(dtype: str) -> list[str]:
    return ["ordinary", *(["any bits"] if "int" in dtype else EXTREMES)]


UNARY = {
    "abs conj isfinite isinf isnan logical_not negative round sign square": NUMBERS,
    "acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 reciprocal sin sinh "
    "sqrt tan tanh": FLOATS[1:] + COMPLEX,
    "cbrt ceil exp2 floor frexp signbit trunc": FLOATS,
    "bitwise_invert": INTEGERS,
}
BINARY = {
    "add divide equal logical_and logical_or logical_xor multiply not_equal subtract": NUMBERS,
    "floor_divide fmod greater less_equal maximum minimum remainder": REAL,
    "atan2 copysign hypot logaddexp nextafter": FLOATS,
    "pow": FLOATS + COMPLEX,
    "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor": INTEGERS,
}
ALONG = {
    "all any count_nonzero cumulative_prod cumulative_sum diff mean prod sum var": [
        "bool",
        *SAMPLE,
    ],
    "argmax max argsort sort median": ["bool", "int8", "int64", "float32", "float64"],
    "nanargmin nanmax nanmean nanprod nanstd nansum": ["float32"],
}
ORDERING = "argsort median sort unique_all unique_counts unique_inverse unique_values"
SEARCHING = "all any argmax argmin max nonzero prod sum var"


def _elementwise() -> Iterator[Case]:
    for table, count in (UNARY, 1), (BINARY, 2):
        for names, dtypes in table.items():
            for name in names.split():
                for dtype in dtypes:
                    for kind in _kinds(dtype):
                        yield Case(name, dtype, [kind] * count, partial(_call, name))
    for name in "divide", "floor_divide", "fmod", "remainder":
        for dtype in REAL:
            pair = ["any bits", "ordinary"] if "int" in dtype else ["huge", "tiny"]
            yield Case(name, dtype, pair, partial(_call, name))
            yield Case(f"{name} by 7", dtype, ["ordinary"], partial(_with_number, name, 7))
    for dtype in NUMBERS:
        for power in [2, 3] if "int" in dtype else [2, 0.5, -1]:
            yield Case(f"pow {power}", dtype, ["ordinary"], partial(_with_number, "pow", power))
    for dtype in ["bool", *REAL]:
        for to in ["bool", *NUMBERS]:
            yield Case(f"astype {to}", dtype, ["ordinary"], lambda _, x, to=to: x.astype(to))


def _along_axes() -> Iterator[Case]:
    for names, dtypes in ALONG.items():
        for name in names.split():
            for dtype in dtypes:
                for layout in LAYOUTS:
                    run = partial(_along, name, layout)
                    yield Case(f"{name} of {layout}", dtype, ["ordinary"], run)
    for name in f"{ORDERING} {SEARCHING}".split():
        for dtype in "int8", "int64", "float32", "float64":
            for kind in [*_kinds(dtype), "sorted", "equal", "zeros"]:
                yield Case(name, dtype, [kind], partial(_call, name))


def _assigned(x: Any, key: Any, values: Any) -> Any:
    y = x.copy()
    y[key] = values
    return y


def _added_at(xp: Any, x: Any, indices: Any) -> Any:
    y = xp.zeros_like(x)
    xp.add.at(y, indices, x)
    return y


def _matrices(x: Any, side: int) -> Any:
    return x.reshape(-1, side, side)


def _product(side: int, _: Any, x: Any, y: Any) -> Any:
    return _matrices(x, side) @ _matrices(y, side)


def _decomposed(name: str, side: int, xp: Any, x: Any) -> Any:
    return getattr(xp.linalg, name)(_matrices(x, side) + 8 * side * xp.eye(side, dtype=x.dtype))


def _transformed(name: str, layout: str, xp: Any, x: Any) -> Any:
    view, axis = LAYOUTS[layout]
    return getattr(xp.fft, name)(view(x), axis=axis)


MOVES: dict[str, Callable[..., Any]] = {
    "clip": lambda xp, x: xp.clip(x.real, 1, 5),
    "concat of 2": lambda xp, x: xp.concat([x, x]),
    "concat of 64": lambda xp, x: xp.concat([x[: x.size // 64]] * 64),
    "concat of 2 columns": lambda xp, x: xp.concat([x.reshape(-1, 2)] * 2, axis=1),
    "copy of every other": lambda _, x: x[::2].copy(),
    "copy of 3 of 4 columns": lambda _, x: x.reshape(-1, 4)[:, :3].copy(),
    "cross": lambda xp, x: xp.cross(x.reshape(-1, 4)[:, :3], x.reshape(-1, 4)[:, 1:]),
    "einsum of rows": lambda xp, x: xp.einsum("ij,ij->i", square(x), square(x)),
    "flip": lambda xp, x: xp.flip(x).copy(),
    "full_like": lambda xp, x: xp.full_like(x, 3),
    "matrix times vector": lambda _, x: square(x) @ square(x)[0],
    "vector times matrix": lambda _, x: square(x)[0] @ square(x),
    "meshgrid": lambda xp, x: [y.copy() for y in xp.meshgrid(square(x)[0], square(x)[1])],
    "outer": lambda xp, x: xp.outer(square(x)[0], square(x)[1]),
    "pad": lambda xp, x: xp.pad(square(x), 3),
    "pad by reflection": lambda xp, x: xp.pad(square(x), 3, mode="reflect"),
    "repeat": lambda xp, x: xp.repeat(x, 2),
    "repeat of rows": lambda xp, x: xp.repeat(square(x), 2, axis=0),
    "roll": lambda xp, x: xp.roll(square(x), 3, axis=1),
    "select_mask": lambda _, x: x[x.real > 1],
    "select_mask of all": lambda _, x: x[x == x],  # noqa: PLR0124
    "select_mask of none": lambda _, x: x[x != x],  # noqa: PLR0124
    "stack as columns": lambda xp, x: xp.stack([x, x, x], axis=1),
    "tile": lambda xp, x: xp.tile(x, 2),
    "tile of 4 columns": lambda xp, x: xp.tile(x.reshape(-1, 4), (1, 2)),
    "transpose": lambda _, x: square(x).T.copy(),
    "transpose of 4 columns": lambda _, x: x.reshape(-1, 4).T.copy(),
    "tril": lambda xp, x: xp.tril(square(x)),
    "update_mask": lambda _, x: _assigned(x, x.real > 1, 0),
    "update_slice of every other": lambda _, x: _assigned(x, slice(None, None, 2), 0),
    "vecdot": lambda xp, x: xp.vecdot(x, x),
    "vector_norm": lambda xp, x: xp.linalg.vector_norm(x),
    "where": lambda xp, x: xp.where(x.real > 1, x, 0),
}
# These take integers below the size as their last operand.
INDEXING: dict[str, Callable[..., Any]] = {
    "add.at": lambda xp, i: _added_at(xp, i * 0.5, i),
    "bincount": lambda xp, i: xp.bincount(i),
    "bincount with weights": lambda xp, i: xp.bincount(i, i * 0.5),
    "isin": lambda xp, i: xp.isin(i, i[::-1] * 2),
    "isin of 10": lambda xp, i: xp.isin(i, i[:10]),
    "isin of 1000": lambda xp, i: xp.isin(i, i[:1000]),
    "isin of far values": lambda xp, i: xp.isin(i * 2**30, i[::-1] * 2**31),
    "repeat by counts": lambda xp, i: xp.repeat(i, i % 3),
    "searchsorted": lambda xp, i: xp.searchsorted(xp.arange(i.size), i),
    "searchsorted in 16": lambda xp, i: xp.searchsorted(xp.arange(16), i),
    "select_index": lambda _, i: square(i)[i % 64, i % 32],
    "take": lambda xp, i: xp.take(i, i),
    "take of 4 columns": lambda xp, i: xp.take(i.reshape(-1, 4), i[: i.size // 4] // 4, axis=0),
    "take_along_axis": lambda xp, i: xp.take_along_axis(square(i), square(i) % 64, axis=1),
    "update_index": lambda _, i: _assigned(i, i, i),
}
STATISTICS: dict[str, Callable[..., Any]] = {
    "arange": lambda xp, x: xp.arange(x.size, dtype=x.dtype),
    "histogram": lambda xp, x: xp.histogram(x, 100),
    "histogram by edges": lambda xp, x: xp.histogram(x, xp.linspace(-3, 3, 1000)),
    "interp": lambda xp, x: xp.interp(x, xp.linspace(-3, 3, 1000), x[:1000]),
    "linspace": lambda xp, x: xp.linspace(0, 1, x.size, dtype=x.dtype),
    "nanmedian": lambda xp, x: xp.nanmedian(x),
    "quantile": lambda xp, x: xp.quantile(x, [0.1, 0.9]),
    "random integers": lambda xp, x: xp.random.default_rng(0).integers(0, 100, x.size),
    "random normal": lambda xp, x: xp.random.default_rng(0).standard_normal(x.size, x.dtype),
    "random permutation": lambda xp, x: xp.random.default_rng(0).permutation(x.size),
    "random uniform": lambda xp, x: xp.random.default_rng(0).random(x.size, x.dtype),
}
DECOMPOSITIONS = "cholesky det eigh eigvals inv matrix_rank pinv qr slogdet svd"


def _others() -> Iterator[Case]:
    for job, run in MOVES.items():
        yield from (Case(job, dtype, ["ordinary"], run) for dtype in SAMPLE)
    for job, run in INDEXING.items():
        yield from (Case(job, "int64", [kind], run) for kind in ["distinct", "ordinary", "sorted"])
    for job, run in STATISTICS.items():
        for dtype in FLOATS[1:]:
            yield from (Case(job, dtype, [kind], run) for kind in ["ordinary", "sorted"])
    for side in 2, 4, 16, 128:
        for dtype in ["bool", *NUMBERS]:
            yield Case(f"matmul of {side}²", dtype, ["ordinary"] * 2, partial(_product, side))
        for name in DECOMPOSITIONS.split():
            run = partial(_decomposed, name, side)
            yield Case(f"{name} of {side}²", "float64", ["ordinary"], run)
    for name in "fft", "rfft", "irfft":
        for layout in LAYOUTS:
            run = partial(_transformed, name, layout)
            yield Case(f"{name} of {layout}", "float32", ["ordinary"], run)


CASES = [*_elementwise(), *_along_axes(), *_others()]
