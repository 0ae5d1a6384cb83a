"""What an array holds: a value of its own, or a view of a storage that it shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dispatch
from ._dtypes import DType
from ._layouts import Layout, row_major
from ._values import UNKNOWN, Device, Operand, Value
from ._views import Storage, View
from ._wire import PYTHON_NUMBERS, Scalar, Shape


class Holder:
    # It has its own value until it needs a view, which most results never do.
    __slots__ = ("__weakref__", "_is_scalar", "_own", "_shared")

    _own: Value | None
    _shared: View
    _is_scalar: bool

    @property
    def _view(self) -> View:
        if (own := self._own) is not None:
            with own.session.updating:
                if self._own is not None:
                    self._shared, self._own = View(Storage(own)), None
        return self._shared

    @property
    def _value(self) -> Value:
        return self._own or self._shared.read()

    @property
    def _base(self) -> Value:
        return self._own or self._shared.storage.value

    @property
    def _extents(self) -> Shape:
        """Some may be unknown."""
        if self._own is None and self._shared.layout is not None:
            return self._shared.layout.shape
        return self._base.cell.type[1]

    @property
    def _layout(self) -> Layout:
        return row_major(self.shape) if self._own is not None else self._shared.full_layout()

    @property
    def dtype(self) -> DType:
        return self._base.cell.type[0]

    @property
    def shape(self) -> Shape:
        """If it depends on data, this waits for the server."""
        if UNKNOWN in self._extents:
            self._base.session.measure(self._base)
        return self._extents

    @shape.setter
    def shape(self, shape: int | Sequence[int]) -> None:
        view = self._view
        layout = view.full_layout().rearranged(lambda a: np.reshape(a, shape, copy=False))
        if layout is None or self._is_scalar:
            raise ValueError(f"shape {self.shape} cannot become {shape} in place; use reshape")
        self._shared = View(view.storage, layout)

    @property
    def device(self) -> Device:
        return self._base.device

    @property
    def ndim(self) -> int:
        return len(self._extents)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        """In bytes, as if the base were row-major on the host."""
        return tuple(stride * self.itemsize for stride in self._layout.strides)


def is_integer(x: Holder) -> bool:
    return x._is_scalar and x.dtype.kind in "iu"


def holds_arrays(x: object) -> bool:
    """Whether it is a list or a tuple with one of our arrays in it, at any depth."""
    if not isinstance(x, list | tuple) or PYTHON_NUMBERS.issuperset(map(type, x)):
        return False
    return any(isinstance(each, Holder) or holds_arrays(each) for each in x)


def as_operand(x: Any) -> Operand:
    """A Python number stays weak, and a NumPy one keeps its dtype."""
    if isinstance(x, Holder):
        return x._own or x._shared.read()
    if x is None or type(x) in PYTHON_NUMBERS:
        plain: Scalar | None = x
        return plain
    if holds_arrays(x):
        parts = [as_operand(np.asarray(y) if type(y) in PYTHON_NUMBERS else y) for y in x]
        return _dispatch.record("stack", parts)[0]
    return as_numpy(x)


def as_numpy(x: Any, dtype: DType | None = None) -> NDArray[Any]:
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError("tensord has no masked arrays; pass x.filled(), or x.data and x.mask")
    return np.asarray(x, dtype)
