"""Finds the formula by which a number follows from the extents of arrays, given many samples."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

from ._dtypes import DType

_MOST_TERMS = 500
_MOST_PAIRED_TERMS = 30


@dataclass(frozen=True)
class Extent:
    """Of the input or the result with that number."""

    value: int
    axis: int


# A tuple is one of the ops below with its operands.
Formula: TypeAlias = int | float | Extent | tuple[Any, ...]
Column: TypeAlias = Sequence[Any]
_OPS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": min,
    "maximum": max,
    "divide": operator.truediv,
    "sqrt": math.sqrt,
    "log": math.log,
    "pow": math.pow,
}


def evaluate(formula: Formula, extent: Callable[[Extent], int]) -> Any:
    """NaN, which equals nothing, where it is not defined."""
    if not isinstance(formula, tuple):
        return extent(formula) if isinstance(formula, Extent) else formula
    try:
        return _OPS[formula[0]](*(evaluate(each, extent) for each in formula[1:]))
    except (ArithmeticError, ValueError):
        return math.nan


def turning_points(formula: Formula) -> Iterator[int]:
    """The sizes around which a formula is most likely to be wrong."""
    if isinstance(formula, int):
        yield from (abs(formula) + step for step in (-1, 0, 1))
    if isinstance(formula, tuple):
        op, *operands = formula
        for each in operands:
            yield from turning_points(each)
        # int(0.7 * n) is 7 * n // 10, except at a few multiples of 10.
        if op == "floor_divide" and isinstance(operands[1], int) and operands[1].bit_count() > 1:
            yield from range(0, 65 * operands[1], operands[1])


def _scaled(x: Formula, factor: float) -> Formula:
    return x if factor == 1 else ("multiply", x, factor)


def _shifted(x: Formula, shift: int) -> Formula:
    return ("add", x, shift) if shift else x


def _lines(term: Formula, xs: Column, ys: Column, *, strict: bool) -> Iterator[Formula]:
    """(a * term + b) // d. If `strict`, only where the samples leave no choice of b."""
    (x0, y0), (x1, y1) = (pick(zip(xs, ys, strict=True)) for pick in (min, max))
    if x0 == x1 or y0 == y1:
        return
    slope = Fraction(y1 - y0, x1 - x0)
    for guess in dict.fromkeys(slope.limit_denominator(2**bits) for bits in range(17)):
        a, d = guess.as_integer_ratio()
        if not a or abs(d * (y1 - y0) - a * (x1 - x0)) >= d:
            continue
        rests = [d * y - a * x for x, y in zip(xs, ys, strict=True)]
        spread = max(rests) - min(rests)
        if spread in (0, d - 1) or (spread < d and not strict):
            line = _shifted(_scaled(term, a), max(rests))
            yield line if d == 1 else ("floor_divide", line, d)


def _planes(terms: Mapping[Formula, Column], ys: Column) -> Iterator[Formula]:
    """a * p + b * q + c for two terms, by Cramer's rule."""
    for (p, ps), (q, qs) in itertools.combinations(terms.items(), 2):
        moves = [(u - ps[0], v - qs[0], y - ys[0]) for u, v, y in zip(ps, qs, ys, strict=True)]
        u1, v1, y1 = next((each for each in moves if each[0]), moves[0])
        for u2, v2, y2 in moves:
            if determinant := u1 * v2 - u2 * v1:
                a, b = (y1 * v2 - y2 * v1) // determinant, (u1 * y2 - u2 * y1) // determinant
                yield _shifted(("add", _scaled(p, a), _scaled(q, b)), ys[0] - a * ps[0] - b * qs[0])
                break


def _integers(terms: Mapping[Formula, Column], ys: Column, *, strict: bool) -> Iterator[Formula]:
    yield from terms
    for term, xs in terms.items():
        yield from _lines(term, xs, ys, strict=strict)
    simplest = dict(itertools.islice(terms.items(), _MOST_PAIRED_TERMS))
    yield from _planes(simplest, ys)
    for op in "minimum", "maximum", "floor_divide":
        yield from ((op, p, q) for p, q in itertools.permutations(simplest, 2))
    for term, xs in simplest.items():
        for op, bound in ("minimum", max(ys)), ("maximum", min(ys)):
            inner = zip(*((x, y) for x, y in zip(xs, ys, strict=True) if y != bound), strict=True)
            yield from ((op, line, bound) for line in _lines(term, *inner, strict=strict))
            yield op, term, bound
        for sign in (1, -1) if min(ys) == 0 else ():
            period = max(ys) + 1
            shift = (ys[0] - sign * xs[0]) % period
            yield "remainder", _shifted(_scaled(term, sign), shift), period


def _floats(
    terms: Mapping[Formula, Column], first: float, value: Callable[[Formula], Any]
) -> Iterator[Formula]:
    """A constant with a power or a logarithm, in each order that rounds differently."""

    def near(c: float) -> Iterable[float]:
        plain = [float(f"{c:.{digits}g}") for digits in (3, 6, 14)]
        close = [c, math.nextafter(c, math.inf), math.nextafter(c, -math.inf)]
        return dict.fromkeys(plain + close) if math.isfinite(c) else ()

    simplest = list(itertools.islice(terms, _MOST_PAIRED_TERMS))
    yield from (("divide", p, q) for p, q in itertools.permutations(simplest, 2))
    for shift, term in itertools.product((0, -1, 1), simplest):
        x = _shifted(term, shift)
        for f in x, ("sqrt", x), ("pow", x, 0.5), ("pow", x, -0.5), ("log", x):
            if first and (y := value(f)):
                yield from (("multiply", f, c) for c in near(first / y))
                yield from (("divide", c, f) for c in near(first * y))
                yield from (("divide", f, c) for c in near(y / first))
        yield from (("sqrt", ("divide", c, x)) for c in near(first * first * value(x)))


def fit(
    extents: Mapping[Extent, Column], numbers: Column, dtype: DType, *, strict: bool
) -> Formula | None:
    """The simplest that gives exactly these numbers, which differ, once it is cast to `dtype`.

    Each column has an entry for each sample.
    """

    def value(formula: Formula, sample: int = 0) -> Any:
        return evaluate(formula, lambda extent: extents[extent][sample])

    def agrees(formula: Formula) -> bool:
        rounded = dtype.type if dtype.kind not in "iu" else lambda x: x
        return all(rounded(value(formula, i)) == y for i, y in enumerate(numbers))

    if dtype.kind in "bc" or not all(map(math.isfinite, numbers)):
        return None
    products = itertools.chain.from_iterable(
        itertools.combinations_with_replacement(extents, degree) for degree in (1, 2, 3, 4)
    )
    terms: dict[Formula, Column] = {}
    for factors in itertools.islice(products, _MOST_TERMS):
        term: Formula = functools.reduce(_scaled, factors)  # type: ignore[arg-type]
        terms[term] = list(map(math.prod, zip(*map(extents.__getitem__, factors), strict=True)))
    found: Iterable[Formula] = ()
    if all(y % 1 == 0 for y in numbers):
        found = _integers(terms, list(map(int, numbers)), strict=strict)
    if dtype.kind not in "iu":
        # The largest is the least likely to be 0, as log(1) is.
        best = max(range(len(numbers)), key=lambda i: abs(numbers[i]))
        floats = _floats(terms, numbers[best], lambda formula: value(formula, best))
        found = itertools.chain(found, floats)
    return next(filter(agrees, found), None)
