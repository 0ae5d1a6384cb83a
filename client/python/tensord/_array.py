"""The array object, and how an op is applied to arrays."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _access, _dispatch, _indexing, _repr
from ._dtypes import INEXACT, DType, as_dtype
from ._layouts import Layout
from ._values import UNKNOWN, Device, Operand, Value
from ._views import Storage, View
from ._wire import PYTHON_NUMBERS, Scalar, Shape

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
DLPACK_HOST = (1, 0)

Axes: TypeAlias = int | Sequence[int]


def as_operand(x: Any) -> Operand:
    """A Python number stays weak, and a NumPy one keeps its dtype."""
    if isinstance(x, Array):
        return x._own or x._shared.read()
    if x is None or type(x) in PYTHON_NUMBERS:
        plain: Scalar | None = x
        return plain
    return as_numpy(x)


def as_numpy(x: Any, dtype: DType | None = None) -> NDArray[Any]:
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError("tensord has no masked arrays; pass x.filled(), or x.data and x.mask")
    return np.asarray(x, dtype)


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
    if type(x) is Array:
        return _result(_dispatch.record_usual(op, x._own or x._shared.read()))
    return apply(op, x)


def apply_binary(op: str, a: Any, b: Any) -> Array:
    if type(a) is Array:
        if type(b) is Array:
            return _result(
                _dispatch.record_usual(op, a._own or a._shared.read(), b._own or b._shared.read())
            )
        if type(b) is float:
            return _result(_dispatch.record_usual(op, a._own or a._shared.read(), b))
    return _result(_dispatch.record(op, (as_operand(a), as_operand(b)))[0])


def apply_many(op: str, results: int, /, *operands: Any, **attributes: object) -> tuple[Array, ...]:
    if results == 0:
        return ()
    return tuple(
        map(_result, _dispatch.record(op, list(map(as_operand, operands)), attributes, results))
    )


def _viewing(storage: Storage, layout: Layout) -> Array:
    array = _new(Array)
    array._own, array._shared, array._is_scalar = None, View(storage, layout), False
    return array


def rearrange(
    op: str, x: Any, move: Callable[[NDArray[Any]], Any], /, **attributes: object
) -> Array:
    """A view if NumPy's function `move` would give one, and otherwise the op's result or error."""
    if isinstance(x, Array) and not x._is_scalar:
        view = x._view
        if (layout := view.full_layout().rearranged(move)) is not None:
            return _viewing(view.storage, layout)
    return Array(_dispatch.run(op, as_operand(x), **attributes))


_new = object.__new__
_Operator: TypeAlias = Callable[["Array", "ArrayLike"], "Array"]


_OPERATOR_UFUNCS: dict[np.ufunc, str] = {}


def _operator(op: str, *, reflected: bool = False) -> _Operator:
    _OPERATOR_UFUNCS[getattr(np, op)] = op

    def method(self: Array, other: ArrayLike, /) -> Array:
        if not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        if op == "multiply" and type(other) in (list, tuple) and _is_integer(self):
            return NotImplemented  # type: ignore[no-any-return]  # So Python repeats it.
        return apply_binary(op, other, self) if reflected else apply_binary(op, self, other)

    return method


def _in_place(op: str) -> _Operator:
    def method(self: Array, other: ArrayLike, /) -> Array:
        if not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        if self._is_scalar:
            return apply(op, self, other)
        view = self._view
        view.check_writable()
        view.update(lambda x: _dispatch.in_place(op, x, as_operand(other)), can_fail=op == "pow")
        return self

    return method


def _operators(op: str) -> tuple[_Operator, _Operator, _Operator]:
    return _operator(op), _operator(op, reflected=True), _in_place(op)


class Array:
    """A tensor on a tensord server. Make one with `asarray`, `zeros` and their kin.

    As in NumPy, it may be a view that shares its elements with others, or it may be a scalar,
    which `+=` rebinds and which can be hashed.
    """

    # It has its own value until it needs a view, which most results never do.
    __slots__ = ("__weakref__", "_is_scalar", "_own", "_shared")

    _shared: View

    def __init__(self, value: Value, *, scalar: bool = False) -> None:
        if not isinstance(value, Value):
            raise TypeError("make an array with td.asarray, and not with td.Array")
        self._own: Value | None = value
        self._is_scalar = scalar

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
        return self._base.shape

    @property
    def dtype(self) -> DType:
        return self._base.dtype

    @property
    def shape(self) -> Shape:
        """If it depends on data, this waits for the server."""
        if UNKNOWN in self._extents:
            self._base.session.measure(self._base)
        return self._extents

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
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def mT(self) -> Array:
        return rearrange("matrix_transpose", self, np.matrix_transpose)

    @property
    def T(self) -> Array:
        if self.ndim != 2:
            raise ValueError(f".T is for matrices, not shape {self.shape}; use .mT or permute_dims")
        return self.mT

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"tensord has the Array API up to 2025.12, and not {api_version!r}")
        return importlib.import_module(__package__)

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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        """`ndarray + array` runs on the server. The rest, `ndarray += array` too, is NumPy's."""
        if method == "__call__" and not options and ufunc in _OPERATOR_UFUNCS:
            return apply(_OPERATOR_UFUNCS[ufunc], *inputs)
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(x, Array) for x in written):
            return NotImplemented

        def fetched(x: Any) -> Any:
            return np.asarray(x) if isinstance(x, Array) else x

        return getattr(ufunc, method)(
            *map(fetched, inputs), **{k: fetched(x) for k, x in options.items()}
        )

    # Indexing

    def _place(
        self, key: tuple[Any, ...], *, may_wait: bool = True
    ) -> tuple[Layout | None, Sequence[_indexing.Entry]]:
        """Where the selection lies in the base, unless NumPy would copy it, and the plain key."""
        if len(key) == 1 and type(key[0]) is Array and key[0].dtype == np.bool:
            return None, _entries(self, key, may_wait=False)  # A mask needs none of the extents.
        layout = self._view.full_layout()
        if (place := layout.sliced(key)) is not None:
            return place, key
        entries = _entries(self, key, may_wait=may_wait)
        return layout.sliced(entries), entries

    def __getitem__(self, key: Any, /) -> Array:
        place, entries = self._place(key if isinstance(key, tuple) else (key,))
        if place is not None and place.shape and not self._is_scalar:
            return _viewing(self._shared.storage, place)
        is_element = not any(map(_keeps_an_axis, entries))
        if place is None or self._is_scalar:
            value = _indexing.get(self._value, entries)
        elif is_element:
            value = _access.element(self._shared.storage.value, place.offset)
        else:
            return _viewing(self._shared.storage, place)
        return _result(value) if is_element else Array(_dispatch.finish(value))

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        if value is None:
            raise TypeError("an array cannot hold None")
        view = self._view
        view.check_writable()
        place, entries = self._place(key if isinstance(key, tuple) else (key,), may_wait=False)
        # `x[key] += y` ends with this, when the view has been updated already.
        if place is not None and _is_view(value, view.storage, place):
            return
        is_list = isinstance(value, list | tuple)
        operand = as_numpy(value, self.dtype) if is_list else as_operand(value)
        if place is None:
            view.update(lambda x: _indexing.assign(x, entries, operand), can_fail=True)
        else:
            View(view.storage, place).fill(operand)
            del operand  # If it were stored as a view of this array, the update would take a copy.
            _dispatch.finish(view.storage.value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool((self == value).any())

    # To the host

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the array is on the server, and cannot be read without a copy")
        own = self._own
        fetched = self._shared.fetch() if own is None else own.session.download(own)
        # Unless a copy was asked for, a write would be meant for the server's array.
        fetched.flags.writeable = bool(copy)
        return np.asarray(fetched, dtype)

    def __dlpack__(
        self,
        /,
        *,
        stream: int | Any | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[Any, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("the array is on the server, and cannot be exported without a copy")
        # Only from version 1 on can an export be read-only.
        is_writable = copy or max_version is None or max_version < (1, 0)
        return self.__array__(copy=is_writable or None).__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self, /) -> tuple[int, int]:
        """That of the copy that `__dlpack__` exports."""
        return DLPACK_HOST

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not one number")
        return np.asarray(self).item()

    def _number(self) -> Any:
        if self.shape:
            raise TypeError(f"an array of shape {self.shape} is not a scalar; index or reduce it")
        return self.item()

    def __bool__(self, /) -> bool:
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} has no truth value; use any or all")
        return bool(self.item())

    def __int__(self, /) -> int:
        return int(self._number())

    def __float__(self, /) -> float:
        return float(self._number())

    def __complex__(self, /) -> complex:
        return complex(self._number())

    def __round__(self, digits: int | None = None, /) -> Any:
        return round(self._number(), digits)

    def __trunc__(self, /) -> int:
        return int(self)

    def __index__(self, /) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"an array of {self.dtype} is not an integer")
        return operator.index(self._number())

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("an array is unhashable, unless it is a reduction or a single element")
        return hash(self.item())

    def __repr__(self) -> str:
        return _repr.describe(self)

    def __str__(self) -> str:
        return _repr.elements(self)

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the elements, and loading it uploads them to the current client."""
        return self.__array_namespace__().asarray, (np.asarray(self),), self._is_scalar or None

    def __setstate__(self, is_scalar: bool) -> None:
        self._is_scalar = is_scalar

    # NumPy's most used methods

    def copy(self) -> Array:
        """It has memory of its own, so a copy of a slice does not keep the whole alive."""
        return Array(_dispatch.run("copy", self._value), scalar=self._is_scalar)

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array:
        dtype = as_dtype(dtype)
        if dtype != self.dtype:
            return Array(_dispatch.run("cast", self._value, dtype=dtype), scalar=self._is_scalar)
        return self.copy() if copy else self

    def reshape(self, *shape: int | Sequence[int]) -> Array:
        reshaped: Array = self.__array_namespace__().reshape(
            self, shape[0] if len(shape) == 1 else shape
        )
        return reshaped

    # NumPy's functions of these names call them, with `out=None`.

    def _reduce(self, op: str, out: object, **attributes: object) -> Array:
        if out is not None:
            raise TypeError(f"{op} cannot write to `out`; assign its result")
        return apply(op, self, **attributes)

    def _in(self, dtype: DTypeLike | None) -> Array:
        return self if dtype is None else self.astype(dtype, copy=False)

    def all(self, axis: Axes | None = None, *, keepdims: bool = False, out: None = None) -> Array:
        return self._reduce("all", out, axis=axis, keepdims=keepdims)

    def any(self, axis: Axes | None = None, *, keepdims: bool = False, out: None = None) -> Array:
        return self._reduce("any", out, axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False, out: None = None) -> Array:
        return self._reduce("argmax", out, axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False, out: None = None) -> Array:
        return self._reduce("argmin", out, axis=axis, keepdims=keepdims)

    def max(self, axis: Axes | None = None, *, keepdims: bool = False, out: None = None) -> Array:
        return self._reduce("max", out, axis=axis, keepdims=keepdims)

    def min(self, axis: Axes | None = None, *, keepdims: bool = False, out: None = None) -> Array:
        return self._reduce("min", out, axis=axis, keepdims=keepdims)

    def sum(
        self,
        axis: Axes | None = None,
        *,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        out: None = None,
    ) -> Array:
        return self._reduce("sum", out, axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self,
        axis: Axes | None = None,
        *,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        out: None = None,
    ) -> Array:
        return self._reduce("prod", out, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self,
        axis: Axes | None = None,
        *,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        out: None = None,
    ) -> Array:
        return self._in(dtype)._reduce("mean", out, axis=axis, keepdims=keepdims)

    def std(
        self,
        axis: Axes | None = None,
        *,
        dtype: DTypeLike | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        out: None = None,
    ) -> Array:
        return self._in(dtype)._reduce("std", out, axis=axis, correction=ddof, keepdims=keepdims)

    def var(
        self,
        axis: Axes | None = None,
        *,
        dtype: DTypeLike | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        out: None = None,
    ) -> Array:
        return self._in(dtype)._reduce("var", out, axis=axis, correction=ddof, keepdims=keepdims)


ArrayLike: TypeAlias = Array | NDArray[Any] | np.generic | Scalar | Sequence[Any]
_OPERANDS = (Array, float, int, complex, np.ndarray, np.generic, list, tuple)


def _entries(x: Array, given: tuple[Any, ...], *, may_wait: bool) -> list[_indexing.Entry]:
    if not any(isinstance(each, Array) for each in given):
        return _indexing.entries_of(x._extents, given)
    # An integer scalar selects a view, whose place must be known. But an element is a copy.
    picks_an_element = len(given) == x.ndim and not any(map(_keeps_an_axis, given))
    is_advanced = any(np.ndim(each) > 0 for each in given if isinstance(each, _OPERANDS))

    def entry(each: Any) -> Any:
        if not isinstance(each, Array):
            return each
        is_needed = _is_integer(each) and not (picks_an_element or is_advanced)
        is_needed &= may_wait or each._base.cell.content is not None
        return operator.index(each) if is_needed else each._value

    return _indexing.entries_of(x._extents, [entry(each) for each in given])


def _is_integer(x: Array) -> bool:
    return x._is_scalar and x.dtype.kind in "iu"


def _keeps_an_axis(entry: object) -> bool:
    return entry is None or entry is ... or isinstance(entry, slice)


def _is_view(x: object, storage: Storage, layout: Layout) -> bool:
    if not isinstance(x, Array) or x._own is not None:
        return False
    return x._shared.storage is storage and x._shared.layout == layout
