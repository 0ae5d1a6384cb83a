"""Discrete Fourier transforms: the Array API's `fft` extension, with NumPy's calling habits."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from ._array import Array, ArrayLike, Axes, apply
from ._axes import not_none
from ._creation import _make
from ._out import written
from ._values import Device

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Norm = Literal["backward", "ortho", "forward"] | None
_Ints = Sequence[int] | None


def _along(
    op: str, x: ArrayLike, n: int | None, axis: int, norm: _Norm, out: Array | None
) -> Array:
    return written(apply(op, x, n=n, axis=not_none(op, axis), norm=norm), out)


def fft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The discrete Fourier transform along an axis, which is first cut or padded to n."""
    return _along("fft", x, n, axis, norm, out)


def ifft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The inverse of `fft`."""
    return _along("ifft", x, n, axis, norm, out)


def rfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The first n // 2 + 1 terms of the `fft` of real numbers."""
    return _along("rfft", x, n, axis, norm, out)


def irfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The inverse of `rfft`. Its result has n real numbers, by default 2 * (terms - 1)."""
    return _along("irfft", x, n, axis, norm, out)


def hfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The real `fft` of a signal with Hermitian symmetry, of which x is the first half."""
    return _along("hfft", x, n, axis, norm, out)


def ihfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The inverse of `hfft`."""
    return _along("ihfft", x, n, axis, norm, out)


def fftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """`fft` along several axes: by default the last len(s), or all."""
    return written(apply("fftn", x, s=s, axes=axes, norm=norm), out)


def ifftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The inverse of `fftn`."""
    return written(apply("ifftn", x, s=s, axes=axes, norm=norm), out)


def rfftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """`rfft` along the last of several axes, and then `fft` along the others."""
    return written(apply("rfftn", x, s=s, axes=axes, norm=norm), out)


def irfftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """The inverse of `rfftn`."""
    return written(apply("irfftn", x, s=s, axes=axes, norm=norm), out)


def fft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """`fftn`, by default along the last two axes."""
    return fftn(x, s, axes, norm, out)


def ifft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """`ifftn`, by default along the last two axes."""
    return ifftn(x, s, axes, norm, out)


def rfft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """`rfftn`, by default along the last two axes."""
    return rfftn(x, s, axes, norm, out)


def irfft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: _Norm = "backward",
    out: Array | None = None,
) -> Array:
    """`irfftn`, by default along the last two axes."""
    return irfftn(x, s, axes, norm, out)


def fftfreq(
    n: int, /, d: float = 1.0, device: Device | str | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """The frequency of each term of the `fft` of n samples that are d apart."""
    return _make("fftfreq", device, n=n, d=float(d), dtype=dtype)


def rfftfreq(
    n: int, /, d: float = 1.0, device: Device | str | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """The frequency of each term of the `rfft` of n samples that are d apart."""
    return _make("rfftfreq", device, n=n, d=float(d), dtype=dtype)


def fftshift(x: ArrayLike, /, axes: Axes | None = None) -> Array:
    """x rolled so that the term of frequency 0 is in the middle of each axis."""
    return apply("fftshift", x, axes=axes)


def ifftshift(x: ArrayLike, /, axes: Axes | None = None) -> Array:
    """The inverse of `fftshift`."""
    return apply("ifftshift", x, axes=axes)
