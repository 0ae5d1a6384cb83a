"""Arrays that share their elements.

A read through a view is an op on its base, and a write through it gives the base its next value.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _dispatch, _indexing, _layouts
from ._layouts import Layout
from ._values import UNKNOWN, Operand, Value
from ._wire import MAX_RANK, Shape

_UNTRACKED = (
    "inside td.compile, neither an array nor a view of it can be updated if the view's place or "
    "shape depends on data; update a .copy()"
)


class Storage:
    """What an array and its views have in common. No two have the same handle."""

    __slots__ = ("has_untracked_view", "updating", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        # An update may take several calls, and must leave the right bytes cached.
        self.updating = threading.Lock()
        self.has_untracked_view = False


class View:
    """Some elements of a storage, or with no layout all of them in order."""

    __slots__ = ("layout", "storage")

    def __init__(self, storage: Storage, layout: Layout | None = None) -> None:
        self.storage = storage
        self.layout = layout

    @property
    def shape(self) -> Shape:
        return self.storage.value.shape if self.layout is None else self.layout.shape

    def read(self) -> Value:
        """For use at once, since it may refer to a tensor that is later updated."""
        base = self.storage.value
        return base if self.layout is None else _layouts.read(base, self.layout)

    def rearranged(self, rearrange: Callable[[Layout], Layout]) -> View | None:
        """None if NumPy refuses, so that the server's op can give the error or the copy."""
        if UNKNOWN in self.shape:
            return None
        try:
            layout = rearrange(self._layout())
        except (TypeError, ValueError, IndexError, OverflowError):
            return None
        return View(self.storage, layout) if layout.ndim <= MAX_RANK else None

    def untracked(self, value: Value) -> View:
        """What NumPy would make a view, but no layout can describe while tracing."""
        view = View(Storage(value))
        self.storage.has_untracked_view = view.storage.has_untracked_view = True
        return view

    def sliced(self, entries: Sequence[_indexing.Entry]) -> View | None:
        """None unless the key has only integers, slices, None and the ellipsis."""
        if any(isinstance(each, Value | np.ndarray) for each in entries):
            return None
        # With an ellipsis, even one element is a view.
        key: Any = tuple(entries) if any(each is ... for each in entries) else (*entries, ...)
        return self.rearranged(lambda layout: layout[key])

    def is_same(self, other: View) -> bool:
        if other.storage is not self.storage or UNKNOWN in self.shape:
            return False
        return _layouts.are_same(self._layout(), other._layout())

    def check_writable(self) -> None:
        if self.storage.has_untracked_view:
            raise TypeError(_UNTRACKED)
        if self.layout is not None and not self.layout.flags.writeable:
            raise ValueError("a broadcast is read-only; update a .copy() of it")

    def fill(self, values: Operand) -> None:
        with self.storage.updating:
            self._replace_base(_layouts.written(self.storage.value, self._layout(), values))

    def update(self, compute: Callable[[Value], Value]) -> None:
        """`compute` gives the next value from the present one, in the same dtype and shape."""
        with self.storage.updating:
            result = compute(self.read())
            if self.layout is not None:
                result = _layouts.written(self.storage.value, self.layout, result)
            self._replace_base(result)

    def _replace_base(self, value: Value) -> None:
        self.storage.value = _dispatch.replace(self.storage.value, value)

    def _layout(self) -> Layout:
        return _layouts.row_major(self.shape) if self.layout is None else self.layout
