"""The methods of NumPy's ndarray, in terms of the package's functions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._dtypes import as_dtype
from ._export import Exporter
from ._holder import Holder

if TYPE_CHECKING:
    from ._array import Array, ArrayLike

# Its functions are built on arrays, so a method looks one up only when it is called.
namespace = sys.modules[__package__]
_functions: dict[str, Callable[..., Array]] = vars(namespace)


def _method(name: str) -> Callable[..., Array]:
    def method(self: Holder, /, *arguments: Any, **keywords: Any) -> Array:
        return _functions[name](self, *arguments, **keywords)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"The same as tensord.{name} of this array."
    return method


def _in_place(name: str) -> Callable[..., None]:
    def method(self: Any, /, *arguments: Any, **keywords: Any) -> None:
        self[...] = _functions[name](self, *arguments, **keywords)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"The same as tensord.{name}, in place."
    return method


def _one_or_many(given: Sequence[Any]) -> Any:
    return given[0] if len(given) == 1 else given


def _part(name: str) -> property:
    def set(self: Any, values: ArrayLike) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        _functions[name](self)[...] = values

    return property(_method(name), set)


class Flat:
    """An array's elements in row-major order, as `x.flat` gives them."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Array]:
        yield from self.base.ravel()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.base.ravel(), dtype, copy=copy)

    def __getitem__(self, key: Any) -> Array:
        selected: Array = self.base.ravel()[key]
        return selected if selected._own is not None else selected.copy()

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        flat = self.base.ravel()
        flat[key] = values
        if not self.base.flags.c_contiguous:
            self.base[...] = flat.reshape(self.base.shape)


class Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return bool(vars(self)[short.get(name, name.lower())])

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("an array's flags cannot be changed")


class Methods(Exporter):
    __slots__ = ()

    all, any, max, min = map(_method, ("all", "any", "max", "min"))
    argmax, argmin = map(_method, ("argmax", "argmin"))
    sum, prod, cumsum, cumprod = map(_method, ("sum", "prod", "cumsum", "cumprod"))
    mean, std, var = map(_method, ("mean", "std", "var"))
    clip, round = map(_method, ("clip", "round"))
    dot, trace, diagonal = map(_method, ("dot", "trace", "diagonal"))
    ravel, squeeze, swapaxes, repeat = map(_method, ("ravel", "squeeze", "swapaxes", "repeat"))
    take, put, choose = map(_method, ("take", "put", "choose"))
    argsort, argpartition, searchsorted = map(_method, ("argsort", "argpartition", "searchsorted"))
    sort, partition = map(_in_place, ("sort", "partition"))

    real, imag = map(_part, ("real", "imag"))

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, values: ArrayLike) -> None:
        Flat(self)[:] = _functions["resize"](values, self.size)

    @property
    def flags(self) -> Flags:
        layout = self._layout
        return Flags(
            c_contiguous=layout.is_row_major(),
            f_contiguous=layout.reversed().is_row_major(),
            writeable=layout.is_writable,
            owndata=self._own is not None or self._shared.layout is None,
        )

    def conj(self: Any) -> Array:
        conjugate: Array = _functions["conj"](self) if self.dtype.kind == "c" else self
        return conjugate

    conjugate = conj

    def is_integer(self) -> bool:
        return float(self._number()).is_integer()

    def nonzero(self) -> tuple[Array, ...]:
        return tuple(_functions["nonzero"](self))

    def compress(self, condition: ArrayLike, axis: int | None = None, out: Any = None) -> Array:
        return _functions["compress"](condition, self, axis, out)

    def reshape(self, *shape: int | Sequence[int], **options: Any) -> Array:
        return _functions["reshape"](self, _one_or_many(shape), **options)

    def transpose(self, *axes: int | Sequence[int] | None) -> Array:
        return _functions["transpose"](self, _one_or_many(axes) if axes else None)

    def flatten(self, order: str = "C") -> Array:
        return self.ravel(order).copy()

    def fill(self: Any, value: ArrayLike) -> None:
        self[...] = value

    def view(self: Any, dtype: DTypeLike | None = None) -> Array:
        """In another dtype it is a read-only copy, made on the host."""
        if dtype is None or as_dtype(dtype) == self.dtype:
            same: Array = self[...]
            return same
        bits = np.array(self).view(as_dtype(dtype))
        return _functions["broadcast_to"](
            _functions["asarray"](bits, device=self.device), bits.shape
        )
