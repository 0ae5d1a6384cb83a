"""Arrays that share their elements.

A read through a view is an op on its base, and a write through it gives the base its next value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dispatch, _indexing, _layouts
from ._layouts import Layout
from ._session import mode
from ._values import Operand, Value
from ._wire import MAX_RANK


class Storage:
    """What an array and its views have in common."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value


class View:
    """Some elements of a storage, or with no layout all of them in order."""

    __slots__ = ("layout", "storage")

    def __init__(self, storage: Storage, layout: Layout | None = None) -> None:
        self.storage = storage
        self.layout = layout

    def read(self) -> Value:
        base = self.storage.value
        return base if self.layout is None else _layouts.read(base, self.layout)

    def fetch(self) -> NDArray[Any]:
        base = self.storage.value
        return (
            base.session.download(base)
            if self.layout is None
            else _layouts.fetch(base, self.layout)
        )

    def rearranged(self, rearrange: Callable[[Layout], Layout]) -> View | None:
        """None if NumPy refuses, so that the server's op can give the error or the copy."""
        layout = self._layout()
        try:
            layout = rearrange(layout)
        except (TypeError, ValueError, IndexError, OverflowError):
            return None
        return View(self.storage, layout) if layout.ndim <= MAX_RANK else None

    def sliced(self, entries: Sequence[_indexing.Entry]) -> View | None:
        """None unless the key has only integers, slices, None and the ellipsis."""
        key: list[Any] = [*entries, ...]  # With an ellipsis, even one element is a view.
        for each in entries:
            if isinstance(each, Value | np.ndarray):
                return None
            if each is ...:
                key.pop()
        return self.rearranged(lambda layout: layout[tuple(key)])

    def is_same(self, other: View) -> bool:
        return other.storage is self.storage and _layouts.are_same(self._layout(), other._layout())

    def check_writable(self) -> None:
        if self.layout is not None and not self.layout.flags.writeable:
            raise ValueError(
                "a broadcast is read-only, and so is a NumPy array that is passed to a compiled "
                "function; update a .copy() of it"
            )
        if mode.get() == "explaining" and self.storage.value.cell.source is None:
            raise TypeError(
                "explain has no effects, so it cannot show a function that updates its arguments, "
                "or arrays from outside it, in place"
            )

    def fill(self, values: Operand) -> None:
        with self.storage.value.session.updating:
            self.storage.value = _layouts.written(self.storage.value, self._layout(), values)
        _dispatch.finish(self.storage.value)

    def update(self, compute: Callable[[Value], Value], *, can_fail: bool) -> None:
        """`compute` gives the next value from the present one, in the same dtype and shape."""
        with self.storage.value.session.updating:
            result = compute(self.read())
            if self.layout is not None:
                result = _layouts.written(self.storage.value, self.layout, result)
            # An eager client keeps the old value until it knows, although that costs a copy.
            self.storage.value = _dispatch.finish(result) if can_fail else result
        _dispatch.finish(result)

    def _layout(self) -> Layout:
        if self.layout is not None:
            return self.layout
        base = self.storage.value
        base.session.measure(base)
        return _layouts.row_major(base.shape)
