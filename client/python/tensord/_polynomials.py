"""NumPy's polynomials, as vectors of coefficients that start with the highest power."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import linalg
from ._arguments import (
    as_array,
    as_arrays,
    as_inexact,
    cast,
    counting,
    device_of,
    flat,
    joined,
    promoted,
)
from ._array import Array, ArrayLike, apply
from ._creation import eye, ones, zeros, zeros_like
from ._dtypes import finfo
from ._matrices import vander
from ._rearranging import at_least
from ._selection import trim_zeros
from ._sets import sort_complex
from ._signals import convolve

__all__ = [
    "poly", "poly1d", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub",
    "polyval", "roots",
]  # fmt: skip


def _is_object(p: object) -> bool:
    return isinstance(p, poly1d | np.poly1d)


def _coefficients(*given: Any) -> list[Array]:
    vectors = at_least(1, [p.coeffs if _is_object(p) else p for p in given])
    if any(x.ndim > 1 for x in vectors):
        raise ValueError("the coefficients of a polynomial must be a vector")
    return vectors


def _in_the_form_of(result: Array, *given: object) -> Any:
    return poly1d(result) if any(map(_is_object, given)) else result


def _trimmed(c: Array) -> Array:
    rest: Array = trim_zeros(c, "f")
    return rest if rest.size else zeros(1, dtype=c.dtype, device=c.device)


def _padded(c: Array, before: int, after: int = 0) -> Array:
    head, tail = (zeros(n, dtype=c.dtype, device=c.device) for n in (before, after))
    return joined([head, c, tail])


def polyval(p: Any, x: Any) -> Any:
    """The value at each x, by Horner's rule. For a polynomial x, it is their composition."""
    coefficients = p.coeffs if _is_object(p) else p
    at: Any
    value: Any = 0
    if _is_object(x):
        at = poly1d(x)
        coefficients = as_array(coefficients, device=at.coeffs.device)
    else:
        coefficients, at = as_arrays(coefficients, x)
        value = zeros_like(at)
    for each in coefficients:
        value = value * at + each
    return value


def _termwise(combine: Callable[[Array, Array], Array], a1: Any, a2: Any) -> Any:
    x, y = _coefficients(a1, a2)
    count = max(x.size, y.size)
    return _in_the_form_of(combine(_padded(x, count - x.size), _padded(y, count - y.size)), a1, a2)


def polyadd(a1: Any, a2: Any) -> Any:
    """The sum of two polynomials."""
    return _termwise(operator.add, a1, a2)


def polysub(a1: Any, a2: Any) -> Any:
    """The difference of two polynomials."""
    return _termwise(operator.sub, a1, a2)


def polymul(a1: Any, a2: Any) -> Any:
    """The product of two polynomials."""
    x, y = map(_trimmed, _coefficients(a1, a2))
    return _in_the_form_of(convolve(x, y), a1, a2)


def polydiv(u: Any, v: Any) -> tuple[Any, Any]:
    """The quotient and the remainder of two polynomials."""
    dividend, divisor = promoted(*map(as_inexact, _coefficients(u, v)))
    rest, steps = dividend.copy(), dividend.size - divisor.size + 1
    quotient = zeros(max(steps, 1), dtype=rest.dtype, device=rest.device)
    scale = 1 / divisor[0]
    for i in range(steps):
        quotient[i] = factor = scale * rest[i]
        rest[i : i + divisor.size] -= factor * divisor
    # The leading terms that are zero but for rounding go, and the last term stays.
    is_left = ~(abs(rest) <= 1e-8)
    is_left[-1] = True
    rest = rest[int(is_left.argmax()) :]
    return _in_the_form_of(quotient, u, v), _in_the_form_of(rest, u, v)


def _order_of(m: int) -> int:
    if m < 0:
        raise ValueError(f"the order must not be negative, and is {m}")
    return int(m)


def _exponents(c: Array) -> Array:
    return c.size - counting(c.size, c.device)


def polyder(p: Any, m: int = 1) -> Any:
    """The derivative of order m."""
    (c,) = _coefficients(p)
    for _ in range(min(_order_of(m), c.size + 1)):
        c = c[:-1] * _exponents(c[:-1])
    return _in_the_form_of(c, p)


def polyint(p: Any, m: int = 1, k: ArrayLike | None = None) -> Any:
    """The integral of order m, with the constants k, of which the first goes with the first one."""
    c, constants = _coefficients(p, 0.0 if k is None else k)
    if constants.size != 1 and constants.size < m:
        raise ValueError(f"k must be one number or {m} of them, and has {constants.size}")
    for i in range(_order_of(m)):
        c = joined([c / _exponents(c), flat(constants[i % constants.size])])
    return _in_the_form_of(c, p)


def poly(seq_of_zeros: ArrayLike) -> Any:
    """The coefficients for these roots, or those of a square matrix's characteristic polynomial."""
    (z,) = at_least(1, [seq_of_zeros])
    if z.ndim == 2 and z.shape[0] == z.shape[1] > 0:
        z = linalg.eigvals(z)
    elif z.ndim != 1:
        raise ValueError(f"poly takes a vector or a square matrix, and not shape {z.shape}")
    if z.size == 0:
        return 1.0
    z = z if z.dtype in (np.float32, np.complex64, np.complex128) else cast(z, np.float64)
    c = _padded(ones(1, dtype=z.dtype, device=z.device), 0, z.size)
    for root in z:
        c[1:] -= root * c[:-1]
    come_in_pairs = (
        z.dtype.kind == "c" and (sort_complex(z) == sort_complex(apply("conj", z))).all()
    )
    return apply("real", c) if come_in_pairs else c


def roots(p: Any) -> Array:
    """The roots, as the eigenvalues of the companion matrix."""
    leading = trim_zeros(as_inexact(*_coefficients(p)), "f")
    c = trim_zeros(leading, "b")
    found = zeros(0, device=c.device)
    if c.size > 1:
        companion = eye(c.size - 1, k=-1, dtype=c.dtype, device=c.device)
        companion[0] = -c[1:] / c[0]
        found = linalg.eigvals(companion)
        if c.dtype.kind != "c" and not apply("imag", found).any():
            found = apply("real", found)
    return _padded(found, 0, leading.size - c.size)


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The coefficients of the polynomial of a degree that fits the points by least squares."""
    terms, device = _order_of(deg) + 1, device_of(x, y, w)
    at, values = (as_inexact(as_array(each, device=device)) for each in (x, y))
    if at.ndim != 1 or at.size == 0 or values.ndim not in (1, 2) or len(values) != at.size:
        raise TypeError(f"x of shape {at.shape} and y of shape {values.shape} are not points")
    rcond = at.size * float(finfo(at.dtype).eps) if rcond is None else rcond
    design = vander(at, terms)
    if w is not None:
        weights = as_inexact(as_array(w, device=device))
        if weights.shape != at.shape:
            raise TypeError(f"w of shape {weights.shape} does not fit {at.size} points")
        design, values = design * weights[:, None], (values.T * weights).T
    # Columns of one length make the problem better conditioned.
    lengths = apply("vector_norm", design, axis=0)
    design = design / lengths
    scaled, residuals, rank, singular_values = linalg.lstsq(design, values, rcond)
    c = (scaled.T / lengths).T
    if full:
        return c, residuals, rank, singular_values, rcond
    if rank != terms:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return c
    spread = linalg.inv(design.mT @ design) / lengths[:, None] / lengths
    spread = spread if values.ndim == 1 else spread[..., None]
    if cov == "unscaled":
        return c, spread
    if at.size <= terms:
        raise ValueError("a scaled covariance needs more points than coefficients")
    return c, spread * (residuals / (at.size - terms))


def _is_number(x: Any) -> bool:
    return x.ndim == 0 if isinstance(x, Array) else np.isscalar(x)


class poly1d:
    """A polynomial as an object, from its coefficients or with `r` from its roots."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, c_or_r: Any, r: bool = False, variable: str | None = None) -> None:
        self.variable: str = variable or getattr(c_or_r, "variable", "x")
        is_roots = r and not _is_object(c_or_r)
        self.coeffs = _trimmed(*_coefficients(poly(c_or_r) if is_roots else c_or_r))

    @property
    def order(self) -> int:
        return self.coeffs.size - 1

    @property
    def roots(self) -> Array:
        return roots(self)

    c = coef = coefficients = property(operator.attrgetter("coeffs"))
    o, r = property(operator.attrgetter("order")), property(operator.attrgetter("roots"))

    __call__, deriv, integ = polyval, polyder, polyint
    __add__ = __radd__ = polyadd
    __sub__ = polysub

    def __rsub__(self, other: Any) -> Any:
        return polysub(other, self)

    def __mul__(self, other: Any) -> Any:
        return poly1d(self.coeffs * other) if _is_number(other) else polymul(self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        return poly1d(self.coeffs / other) if _is_number(other) else polydiv(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return poly1d(other / self.coeffs) if _is_number(other) else polydiv(other, self)

    def __pow__(self, exponent: int) -> poly1d:
        if exponent < 0 or exponent != int(exponent):
            raise ValueError(f"a polynomial has no power {exponent}")
        one = ones(1, dtype=np.int64, device=self.coeffs.device)
        return poly1d(functools.reduce(convolve, [self.coeffs] * int(exponent), one))

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __pos__(self) -> poly1d:
        return self

    def __eq__(self, other: Any) -> bool:
        if not _is_object(other):
            return NotImplemented
        return self.order == other.order and bool((self.coeffs == other.coeffs).all())

    def __len__(self) -> int:
        return self.order

    def __iter__(self) -> Iterator[Array]:
        return iter(self.coeffs)

    def __getitem__(self, power: int) -> Array:
        return self.coeffs[-1 - power] if 0 <= power <= self.order else zeros_like(self.c[0])[()]

    def __setitem__(self, power: int, value: ArrayLike) -> None:
        if _order_of(power) > self.order:
            self.coeffs = _padded(self.coeffs, power - self.order)
        self.coeffs[-1 - power] = value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.coeffs.__array__(dtype, copy)

    def __repr__(self) -> str:
        return repr(np.poly1d(np.asarray(self)))

    def __str__(self) -> str:
        return str(np.poly1d(np.asarray(self), variable=self.variable))
