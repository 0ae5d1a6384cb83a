"""Functions of one element at a time, with the arguments and methods of NumPy's ufuncs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from . import _dispatch, _reductions
from ._array import Array, ArrayLike, Axes, apply, apply_binary, apply_unary
from ._creation import arange, asarray, full
from ._dtypes import NotForTheServer
from ._holder import as_operand
from ._manipulation import broadcast_to, concat, expand_dims, moveaxis, stack
from ._methods import namespace
from ._out import deliver
from ._overrides import in_numpy, is_foreign

_PLAIN = frozenset((Array, float, int))
# For each op that has them: its reduction, its running total, and how accumulate_index names it.
_OPS_ALONG: dict[str, tuple[str | None, str | None, str | None]] = {
    "add": ("sum", "cumulative_sum", "add"),
    "multiply": ("prod", "cumulative_prod", "multiply"),
    "maximum": ("max", "cumulative_max", "max"),
    "minimum": ("min", "cumulative_min", "min"),
    "logical_and": ("all", None, None),
    "logical_or": ("any", None, None),
}


def _in(x: Any, dtype: DTypeLike | None) -> Any:
    return x if dtype is None else asarray(x).astype(dtype, copy=False)


class ufunc:
    """A function of elements, such as `add` or `sin`."""

    nin: int
    nout = 1
    _compute: Callable[..., Array]

    def __init__(self, name: str, doc: str | None = None) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__ = doc or f"The op {name} on each element; `tensorctl ops {name}` describes it."

    def _call(self, operands: Any, out: Any, where: Any, dtype: Any, casting: str) -> Array:
        is_numpys = hasattr(np, self.__name__)
        if not (is_numpys and any(map(is_foreign, map(type, operands)))):
            # A comparison's dtype is that of its result alone.
            common = None if np.dtype(dtype) == np.bool else dtype
            try:
                result = self._compute(*(_in(x, common) for x in operands))
                return deliver(result, out, where, casting)
            except NotForTheServer:
                if not is_numpys:
                    raise
        options = {"out": out, "dtype": dtype, "where": None if where is True else where}
        given = {name: x for name, x in options.items() if x is not None}
        theirs: Array = in_numpy(
            self.__name__, operands, given | {"casting": casting} if given else {}
        )
        return theirs

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.__name__,)


def _named(name: str) -> ufunc:
    found: ufunc = getattr(namespace, name)
    return found


class Unary(ufunc):
    nin = 1

    def __init__(self, name: str, formula: Callable[[Any], Array] | None = None) -> None:
        """Without a formula, it is the server's op of that name."""
        super().__init__(name, formula and formula.__doc__)
        self._compute = formula or functools.partial(apply_unary, name)

    def __call__(
        self,
        x: ArrayLike,
        /,
        out: Any = None,
        *,
        where: ArrayLike = True,
        dtype: DTypeLike | None = None,
        casting: str = "same_kind",
        order: str = "K",
    ) -> Array:
        if out is None and where is True and dtype is None and type(x) is Array:
            return self._compute(x)
        return self._call((x,), out, where, dtype, casting)


class Binary(ufunc):
    nin = 2

    def __init__(
        self,
        name: str,
        formula: Callable[[Any, Any], Array] | None = None,
        *,
        identity: Any = None,
        is_associative: bool = False,
    ) -> None:
        super().__init__(name, formula and formula.__doc__)
        self.identity = identity
        self._compute = formula or functools.partial(apply_binary, name)
        self._is_associative = is_associative or identity is not None
        self._reduction, self._running, self._combine = _OPS_ALONG.get(name, (None, None, None))

    def __call__(
        self,
        x1: ArrayLike,
        x2: ArrayLike,
        /,
        out: Any = None,
        *,
        where: ArrayLike = True,
        dtype: DTypeLike | None = None,
        casting: str = "same_kind",
        order: str = "K",
    ) -> Array:
        is_plain = type(x1) in _PLAIN and type(x2) in _PLAIN
        if out is None and where is True and dtype is None and is_plain:
            return self._compute(x1, x2)
        return self._call((x1, x2), out, where, dtype, casting)

    def outer(self, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Array:
        """Of each element of `a` with each of `b`."""
        first, second = asarray(a), asarray(b)
        return self(first[(..., *[None] * second.ndim)], second, **options)

    def reduce(
        self,
        array: ArrayLike,
        axis: Axes | None = 0,
        dtype: DTypeLike | None = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: ArrayLike = True,
    ) -> Array:
        """Combines the elements along axes."""
        x = asarray(array)
        axes = normalize_axis_tuple(range(x.ndim) if axis is None or not x.ndim else axis, x.ndim)
        if self._reduction is not None:
            return _reductions.reduce(
                self._reduction, x, axes, dtype, out, keepdims, initial, where
            )
        if not self._is_associative and len(axes) > 1:
            raise ValueError(
                f"{self.__name__} depends on the order, so it reduces one axis at most"
            )
        x = _in(x, dtype)
        if where is not True:
            if self.identity is None:
                raise ValueError(f"{self.__name__} has no identity to put where `where` is false")
            x = apply("where", where, x, full((), self.identity).astype(x.dtype))
        x = moveaxis(x, axes, range(len(axes)))
        rest = x.shape[len(axes) :]
        x = x.reshape(int(np.prod(x.shape[: len(axes)])), *rest)
        first = self.identity if initial is None and not len(x) else initial
        if first is not None:
            x = concat(
                [broadcast_to(asarray(first, device=x.device).astype(x.dtype), (1, *rest)), x]
            )
        if not len(x):
            raise ValueError(f"{self.__name__} has no identity, so it cannot reduce no elements")
        while self._is_associative and len(x) > 1:
            even = len(x) // 2 * 2
            x = concat([self(x[0:even:2], x[1:even:2]), x[even:]])
        result = functools.reduce(self, x) if len(x) > 1 else self._as_result(x[0])
        return deliver(expand_dims(result, axes) if keepdims else result, out, casting="unsafe")

    def _as_result(self, x: Array) -> Array:
        return x.astype(self(x, x).dtype)

    def accumulate(
        self, array: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: Any = None
    ) -> Array:
        """The running results along an axis."""
        x = asarray(array)
        axis = normalize_axis_index(axis, x.ndim)
        if self._running is not None:
            result = _in(apply(self._running, _in(x, dtype), axis=axis), dtype)
            return deliver(result, out, casting="unsafe")
        x = moveaxis(self._as_result(_in(x, dtype)), axis, 0)
        if self._is_associative:
            for distance in (1 << n for n in range(max(len(x) - 1, 0).bit_length())):
                x = concat([x[:distance], self(x[:-distance], x[distance:])])
        else:
            for i in range(1, len(x)):
                x[i] = self(x[i - 1], x[i])
        return deliver(moveaxis(x, 0, axis), out, casting="unsafe")

    def reduceat(
        self,
        array: ArrayLike,
        indices: ArrayLike,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: Any = None,
    ) -> Array:
        """Reduces from each index up to the next, or gives one element if there is none between."""
        x, starts = moveaxis(asarray(array), axis, 0), np.asarray(indices).tolist()
        if not all(0 <= start < len(x) for start in starts):
            raise IndexError(f"an index is out of range for an axis of {len(x)} elements")
        bounds = zip(starts, [*starts[1:], len(x)], strict=False)
        parts = [self.reduce(x[start : max(stop, start + 1)], 0, dtype) for start, stop in bounds]
        return deliver(moveaxis(stack(parts) if parts else x[:0], 0, axis), out, casting="unsafe")

    def at(self, a: Any, indices: Any, b: ArrayLike, /) -> None:
        """`a[indices] = f(a[indices], b)` in place. An index that repeats counts each time."""
        if not isinstance(a, Array):
            getattr(np, self.__name__).at(a, indices, b)
            return
        combine = "add" if self.__name__ == "subtract" else self._combine
        if combine is None:
            raise TypeError("only add, subtract, multiply, maximum and minimum have `at`")
        if self.__name__ == "subtract":
            b = -asarray(b, device=a.device).astype(a.dtype)
        key = indices if isinstance(indices, tuple) else (indices,)
        operands = [None if isinstance(x, slice) or x is ... else as_operand(x) for x in key]
        is_plain = all(np.dtype(getattr(x, "dtype", type(x))).kind in "iu" for x in operands)
        if not is_plain:
            operands = [arange(a.size, device=a.device).reshape(a.shape)[key]._value]
        values = as_operand(b)

        def accumulated(old: Any) -> Any:
            given = old if is_plain else _dispatch.run("reshape", old, shape=-1)
            new = _dispatch.run("accumulate_index", given, *operands, values, combine=combine)
            return new if is_plain else _dispatch.run("reshape", new, shape=a.shape)

        a._view.check_writable()
        a._view.update(accumulated, can_fail=True)
