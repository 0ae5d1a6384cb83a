"""The array object, and how an op is applied to arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dispatch, _elements, _keys, _overrides, _wire
from ._dtypes import INEXACT, as_dtype, float64
from ._holder import as_operand, is_integer
from ._layouts import row_major
from ._methods import Methods, namespace
from ._pipeline import saving
from ._values import Device, Value
from ._views import Derived, Part, View
from ._wire import Scalar

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

Axes: TypeAlias = int | Sequence[int]


def _result(value: Value) -> Array:
    """As in NumPy, a result with no axes is a scalar."""
    cell = value.cell
    if cell.device._session.eager:
        _dispatch.finish(value)
    array = _new(Array)
    array._own, array._is_scalar = value, not cell.type[1]
    return array


def apply(op: str, /, *operands: Any, **attributes: object) -> Array:
    return _result(_dispatch.record(op, list(map(as_operand, operands)), attributes)[0])


def apply_unary(op: str, x: Any) -> Array:
    if type(x) is not Array:
        return apply(op, x)
    value = _dispatch.record_usual(op, first := x._own or x._shared.read())
    if not value.cell.type[1]:
        _elements.note_op(value.cell, op, first)
    return _result(value)


def apply_binary(op: str, a: Any, b: Any) -> Array:
    first = (a._own or a._shared.read()) if type(a) is Array else _beside(a, b)
    second = (b._own or b._shared.read()) if type(b) is Array else _beside(b, a)
    value = _dispatch.record_usual(op, first, second)
    if not value.cell.type[1]:
        _elements.note_op(value.cell, op, first, second)
    return _result(value)


def _beside(x: Any, other: Any) -> Any:
    """Beside float64, NumPy's float64 means the same as Python's, which is sent faster."""
    if type(x) is float or (type(x) is np.float64 and getattr(other, "dtype", None) is float64):
        return float(x)
    return as_operand(x)


def apply_many(op: str, results: int, /, *operands: Any, **attributes: object) -> tuple[Array, ...]:
    if results == 0:
        return ()
    return tuple(
        map(_result, _dispatch.record(op, list(map(as_operand, operands)), attributes, results))
    )


def _viewing(view: View) -> Array:
    array = _new(Array)
    array._own, array._shared, array._is_scalar = None, view, False
    return array


def part(name: str, x: Any) -> Array:
    """The "real" or the "imag" part, as a view where NumPy gives one."""
    if not isinstance(x, Array) or x._is_scalar:
        return apply(name, x)
    if x.dtype.kind == "c":
        return _viewing(View(Part(x._view, name)))
    if name == "real":
        return x
    zeros: Array = namespace.broadcast_to(namespace.zeros((), x.dtype, device=x.device), x.shape)
    return zeros


def _moved(move: Callable[[NDArray[Any]], Any], x: Value) -> Value:
    """For a view that no other op gives."""
    layout = row_major(x.shape).rearranged(move)
    assert layout is not None
    shape, strides, offset, *_ = layout
    return _dispatch.run("as_strided", x, shape=shape, strides=strides, offset=offset)


def rearrange(
    op: str, x: Any, move: Callable[[NDArray[Any]], Any], /, **attributes: object
) -> Array:
    """A view if NumPy's function `move` would give one, and otherwise the op's result or error."""
    if isinstance(x, Array) and not x._is_scalar:
        view = x._view
        if (layout := view.full_layout().rearranged(move)) is not None:
            if not saving.get():
                return _viewing(View(view.storage, layout))
            get = partial(_dispatch.run, op, **_wire.plain(attributes))
            return _viewing(
                Derived(view, layout, partial(_moved, move) if op == "identity" else get)
            )
    return Array(_dispatch.run(op, as_operand(x), **attributes))


_new = object.__new__
_Operator: TypeAlias = Callable[["Array", "ArrayLike"], "Array"]


# No number equals None or a string.
_ANSWERS = {"equal": False, "not_equal": True}


def _operator(op: str, *, reflected: bool = False) -> _Operator:
    def method(self: Array, other: ArrayLike, /) -> Array:
        if not isinstance(other, _OPERANDS):
            if op in _ANSWERS and isinstance(other, str | None):
                return apply("full_like", self, fill_value=_ANSWERS[op], dtype=bool)
            return NotImplemented  # type: ignore[no-any-return]
        if op == "multiply" and type(other) in (list, tuple) and is_integer(self):
            return NotImplemented  # type: ignore[no-any-return]  # So Python repeats it.
        return apply_binary(op, other, self) if reflected else apply_binary(op, self, other)

    return method


def _in_place(op: str) -> _Operator:
    def method(self: Array, other: ArrayLike, /) -> Array:
        if not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        if self._is_scalar:
            return apply_binary(op, self, other)
        view = self._view
        view.check_writable()
        view.update(lambda x: _dispatch.in_place(op, x, as_operand(other)), can_fail=op == "pow")
        return self

    return method


def _operators(op: str) -> tuple[_Operator, _Operator, _Operator]:
    return _operator(op), _operator(op, reflected=True), _in_place(op)


class Array(Methods):
    """A tensor on a tensord server. Make one with `asarray`, `zeros` and their kin.

    As in NumPy, it may be a view that shares its elements with others, or it may be a scalar,
    which `+=` rebinds and which can be hashed.
    """

    __slots__ = ()

    def __init__(self, value: Value, *, scalar: bool = False) -> None:
        if not isinstance(value, Value):
            raise TypeError("make an array with td.asarray, and not with td.Array")
        self._own = value
        self._is_scalar = scalar

    @property
    def mT(self) -> Array:
        return rearrange("matrix_transpose", self, np.matrix_transpose)

    @property
    def T(self) -> Array:
        if not self.ndim:
            return self
        if saving.get():
            return rearrange("permute_dims", self, np.transpose, axes=range(self.ndim)[::-1])
        view = self._view
        return _viewing(View(view.storage, view.full_layout().reversed()))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"tensord has the Array API up to 2025.12, and not {api_version!r}")
        return namespace

    def to_device(self, device: Device | str, /, *, stream: int | Any | None = None) -> Array:
        """On another device. To that of another client, it goes through this process."""
        if stream is not None:
            raise ValueError("tensord's devices have no streams")
        target = _dispatch.find_device(device, self.device)
        if target is self.device:
            return self
        if target._session is not self.device._session:
            moved = target._session.upload(np.asarray(self), target)
        else:
            (moved,) = _dispatch.record("to_device", [self._value], device=target)
        return Array(_dispatch.finish(moved), scalar=self._is_scalar)

    # Operators

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    _power, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __hash__ = Methods.__hash__
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")

    def __pow__(self, other: ArrayLike, /) -> Array:
        """As in NumPy, a square is a product."""
        is_square = type(other) in (int, float) and other == 2 and self.dtype in INEXACT
        return apply_unary("square", self) if is_square else self._power(other)

    def __abs__(self, /) -> Array:
        return apply_unary("abs", self)

    def __invert__(self, /) -> Array:
        return apply_unary("bitwise_invert", self)

    def __neg__(self, /) -> Array:
        return apply_unary("negative", self)

    def __pos__(self, /) -> Array:
        return apply_unary("positive", self)

    def __divmod__(self, other: ArrayLike, /) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike, /) -> tuple[Array, Array]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    __array_ufunc__ = _overrides.call_ufunc
    __array_function__ = _overrides.call_function

    # Indexing

    def __getitem__(self, key: Any, /) -> Array:
        selected, is_element = _keys.get(self, key if isinstance(key, tuple) else (key,))
        if isinstance(selected, View):
            return _viewing(selected)
        return _result(selected) if is_element else Array(_dispatch.finish(selected))

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        _keys.assign(self, key if isinstance(key, tuple) else (key,), value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool((self == value).any())

    def item(self, *index: Any) -> Any:
        """An element as a Python number; by default, the only one."""
        key = index[0] if len(index) == 1 else index
        if not index:
            return self._only()
        return (self[key] if isinstance(key, tuple) else self.ravel()[key])._only()

    # Copies

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the elements, and loading it uploads them to the current client."""
        return self.__array_namespace__().asarray, (np.asarray(self),), self._is_scalar or None

    def __setstate__(self, is_scalar: bool) -> None:
        self._is_scalar = is_scalar

    def copy(self, order: str = "C") -> Array:
        """It has memory of its own, so a copy of a slice does not keep the whole alive."""
        if order == "F" and self.ndim > 1:
            return self.T.copy().T
        return Array(_dispatch.run("copy", self._value), scalar=self._is_scalar)

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def astype(
        self,
        dtype: DTypeLike,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        dtype = as_dtype(dtype)
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast {self.dtype} to {dtype} by the rule {casting!r}")
        if dtype != self.dtype:
            return Array(_dispatch.run("cast", self._value, dtype=dtype), scalar=self._is_scalar)
        return self.copy() if copy else self


ArrayLike: TypeAlias = Array | NDArray[Any] | np.generic | Scalar | Sequence[Any]
_OPERANDS = (Array, float, int, complex, np.ndarray, np.generic, list, tuple)
