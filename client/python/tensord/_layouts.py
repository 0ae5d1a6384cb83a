"""Where a view's elements lie in its base, which is row-major."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ._values import Value
from ._wire import MAX_RANK, Shape

# Its elements have no bytes, so NumPy can rearrange it with any strides, and touches no memory.
_ORIGIN = np.empty(1, np.dtype([]))
_ADDRESS = _ORIGIN.ctypes.data
# Faster than a named tuple's own constructor.
_new = tuple.__new__

# Takes a shift, an index, and its axis's extent and stride, and gives the next shift.
Move = Callable[[Value | None, Value, int, int], Value]


class Layout(NamedTuple):
    shape: Shape
    # These count elements.
    strides: Shape
    offset: int = 0
    is_writable: bool = True
    # What is added to the offset, where an index was on the server.
    shift: Value | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reversed(self) -> "Layout":
        return _new(Layout, (self[0][::-1], self[1][::-1], *self[2:]))

    def is_row_major(self) -> bool:
        steps = zip(self.shape, self.strides, row_major(self.shape).strides, strict=True)
        return 0 in self.shape or all(n == 1 or have == want for n, have, want in steps)

    def span(self) -> tuple[int, int]:
        """The place of the element that comes first in the base, and the place after the last."""
        reach = [stride * (n - 1) for n, stride in zip(self.shape, self.strides, strict=True)]
        start = self.offset + sum(min(each, 0) for each in reach)
        return start, start + sum(map(abs, reach)) + 1

    def sliced(self, key: Sequence[Any], move: Move | None = None) -> "Layout | None":
        """None unless the key is valid, and has only Python's integers, slices, None and `...`.

        With `move`, it may also have integers that are on the server.
        """
        extents, old_strides, offset, is_writable, shift = self
        shape, strides, axis, rank, has_ellipsis = [], [], 0, len(extents), False
        for each in key:
            kind = type(each)
            if kind is int and axis < rank and -(extent := extents[axis]) <= each < extent:
                offset += old_strides[axis] * (each % extent)
                axis += 1
            elif kind is slice and axis < rank:
                start, stop, step = each.indices(extents[axis])
                is_plain = step == 1 and stop >= start
                shape.append(stop - start if is_plain else len(range(start, stop, step)))
                strides.append(old_strides[axis] * step)
                offset += old_strides[axis] * start
                axis += 1
            elif kind is Value and move and axis < rank:
                shift = move(shift, each, extents[axis], old_strides[axis])
                axis += 1
            elif each is None:
                shape.append(1)
                strides.append(0)
            elif each is ... and not has_ellipsis:
                spare = max(rank - sum(x is not None and x is not ... for x in key), 0)
                shape += extents[axis : axis + spare]
                strides += old_strides[axis : axis + spare]
                axis, has_ellipsis = axis + spare, True
            else:
                return None
        if axis < rank:
            shape += extents[axis:]
            strides += old_strides[axis:]
        if len(shape) > MAX_RANK:
            return None
        return _new(Layout, (tuple(shape), tuple(strides), offset, is_writable, shift))

    def rearranged(self, move: Callable[[NDArray[Any]], NDArray[Any]]) -> "Layout | None":
        """By a function of NumPy's, which so decides what is a view. None if it refuses."""
        shape, strides, offset, is_writable, shift = self
        try:
            moved = move(_stand_in(shape, strides, is_writable))
        except (TypeError, ValueError, IndexError, OverflowError):
            return None
        offset += moved.ctypes.data - _ADDRESS
        layout = _new(Layout, (moved.shape, moved.strides, offset, moved.flags.writeable, shift))
        return layout if moved.ndim <= MAX_RANK else None


@functools.lru_cache(1024)
def _stand_in(shape: Shape, strides: Shape, is_writable: bool) -> NDArray[Any]:
    steps = [stride * (n > 1) for n, stride in zip(shape, strides, strict=True)]
    return as_strided(_ORIGIN, shape, steps, writeable=is_writable)


@functools.lru_cache(1024)
def row_major(shape: Shape) -> Layout:
    return Layout(shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))
