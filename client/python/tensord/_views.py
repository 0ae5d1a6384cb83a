"""Arrays that share their elements.

A read through a view is an op on its base, and a write through it gives the base its next value.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from . import _access, _dispatch
from ._layouts import Layout, row_major
from ._pipeline import mode, saving
from ._values import Operand, Value


class Storage:
    """What an array and its views have in common."""

    __slots__ = ("layout", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        # That of all its elements, once a view has needed it.
        self.layout: Layout | None = None


class View:
    """Some elements of a storage, or with no layout all of them in order."""

    __slots__ = ("layout", "storage")

    def __init__(self, storage: Storage, layout: Layout | None = None) -> None:
        self.storage = storage
        self.layout = layout

    def read(self) -> Value:
        base = self.storage.value
        return base if self.layout is None else _access.read(base, self.layout)

    def fetch(self) -> NDArray[Any]:
        base = self.storage.value
        return (
            base.session.download(base) if self.layout is None else _access.fetch(base, self.layout)
        )

    def full_layout(self) -> Layout:
        if self.layout is not None:
            return self.layout
        storage = self.storage
        if storage.layout is None:
            storage.value.session.measure(storage.value)
            storage.layout = row_major(storage.value.shape)
        return storage.layout

    def check_writable(self) -> None:
        if self.layout is not None and not self.layout.is_writable:
            raise ValueError(
                "the array is read-only, as a broadcast is, or a NumPy array that is passed to a "
                "compiled function; update a .copy() of it"
            )
        if mode.get() == "explaining" and self.storage.value.cell.source is None:
            refusal = "cannot save" if saving.get() else "explain has no effects, so it cannot show"
            raise TypeError(
                f"{refusal} a function that updates its arguments, or arrays from outside it, in "
                "place"
            )

    def fill(self, place: Layout, values: Operand) -> None:
        storage = self.storage
        with storage.value.cell.device._session.updating:
            storage.value = _access.written(storage.value, place, values)

    def update(self, compute: Callable[[Value], Value], *, can_fail: bool) -> None:
        """`compute` gives the next value from the present one, in the same dtype and shape."""
        with self.storage.value.cell.device._session.updating:
            result = compute(self.read())
            if self.layout is not None:
                result = _access.written(self.storage.value, self.layout, result)
            # An eager client keeps the old value until it knows, although that costs a copy.
            self.storage.value = _dispatch.finish(result) if can_fail else result
        _dispatch.finish(result)


class Derived(View):
    """A view in a function that is being saved, which is read by ops on the view that it came from.

    Strides hold for one size only, and the server checks and clamps these ops at any size.
    """

    __slots__ = ("_get", "_parent", "_put")

    def __init__(
        self,
        parent: View,
        layout: Layout,
        get: Callable[[Value], Value],
        put: Callable[[Value, Value], Value] | None = None,
    ) -> None:
        """`put` gives the parent with new elements in the places that `get` reads."""
        super().__init__(parent.storage, layout)
        self._parent, self._get, self._put = parent, get, put

    def read(self) -> Value:
        return self._get(self._parent.read())

    def update(self, compute: Callable[[Value], Value], *, can_fail: bool) -> None:
        put = self._put or self._scatter
        self._parent.update(lambda old: put(old, compute(self._get(old))), can_fail=can_fail)

    def _scatter(self, old: Value, values: Value) -> Value:
        run = _dispatch.run
        places = run("reshape", run("arange", stop=math.prod(old.shape)), shape=old.shape)
        new = run("update_index", run("reshape", old, shape=-1), self._get(places), values)
        return run("reshape", new, shape=old.shape)


class Part(Storage):
    """The real or the imaginary parts of a view's complex elements."""

    __slots__ = ("_name", "_parts", "_source", "_whole")

    def __init__(self, whole: View, name: str) -> None:
        self.layout, self._whole, self._name = None, whole, name
        # The parts are read again whenever the storage of the whole has a new value.
        self._source: Callable[[], Value | None] = lambda: None

    @property
    def value(self) -> Value:
        if self._source() is not (source := self._whole.storage.value):
            self._parts = _dispatch.run(self._name, self._whole.read())
            self._source = weakref.ref(source)
        return self._parts

    @value.setter
    def value(self, parts: Value) -> None:
        def joined(old: Value) -> Value:
            both = (parts if x == self._name else _dispatch.run(x, old) for x in ("real", "imag"))
            return _dispatch.run("make_complex", *both)

        self._whole.check_writable()
        self._whole.update(joined, can_fail=False)
