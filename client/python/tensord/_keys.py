"""`x[key]` and `x[key] = values`: through a view where NumPy has one, and otherwise by ops."""

import dis
import operator
import sys
from typing import Any

import numpy as np

from . import _access, _dispatch, _elements, _indexing
from ._dtypes import truncated
from ._holder import Holder, as_numpy, as_operand, holds_arrays, is_integer
from ._indexing import Entry
from ._layouts import Layout
from ._pipeline import saving
from ._values import Value
from ._views import Derived, View

Key = tuple[Any, ...]
_ON_THE_SERVER = Holder, Value


def _keeps_an_axis(entry: object) -> bool:
    return entry is None or entry is ... or type(entry) is slice


def _entries(x: Holder, key: Key) -> list[Entry]:
    """An integer scalar of ours becomes Python's, if that takes no wait."""

    def entry(each: Any) -> Any:
        if not isinstance(each, Holder):
            return each
        value = each._value
        is_known = is_integer(each) and _elements.is_at_hand(value)
        return operator.index(each) if is_known else value  # type: ignore[arg-type]

    return _indexing.entries_of(x._extents, list(map(entry, key)))


def _is_basic(key: Key) -> bool:
    """Whether it has no array, as far as that shows before it is checked."""
    is_array = (isinstance(each, np.ndarray | list) for each in key)
    return all(is_integer(each) for each in key if isinstance(each, Holder)) and not any(is_array)


def _place(x: Holder, key: Key) -> Layout | None:
    """Of a key that has only Python's integers and slices."""
    if key and isinstance(key[0], _ON_THE_SERVER):
        return None  # If it is a mask, the extents need not be known.
    return (x._shared if x._own is None else x._view).full_layout().sliced(key)


def get(x: Holder, key: Key) -> tuple[View | Value, bool]:
    """The selection, and whether it is a single element."""
    place = _place(x, key)
    if place is None:
        entries = _entries(x, key)
        has_axes = any(map(_keeps_an_axis, key))
        if _is_basic(key):
            # An element is a copy, which one op gives wherever it is.
            is_view = has_axes or len(key) < x.ndim
            place = x._view.full_layout().sliced(entries, _access.shifted if is_view else None)
        if place is None:
            value = _indexing.get(x._value, entries)
            return value, not value.shape and not has_axes
    is_element = not place[0] and not any(map(_keeps_an_axis, key))
    if is_element or x._is_scalar:
        if saving.get():
            return _derived(x, key, place).read(), is_element
        return _access.read(x._shared.storage.value, place), is_element
    return _derived(x, key, place) if saving.get() else View(x._shared.storage, place), False


def _derived(x: Holder, key: Key, place: Layout) -> View:
    entries = _entries(x, key)
    return Derived(
        x._shared,
        place,
        lambda whole: _indexing.get(whole, entries),
        lambda whole, values: _indexing.assign(whole, entries, values),
    )


def assign(x: Holder, key: Key, values: Any) -> None:
    if values is None:
        raise TypeError("an array cannot hold None")
    place, view = _place(x, key), x._view
    view.check_writable()
    if place is None:
        entries = _entries(x, key)
        place = _place(x, tuple(entries)) if _is_basic(key) else None
    source = values._shared if isinstance(values, Holder) and values._own is None else None
    if place is not None and source is not None and source.storage is view.storage:
        if source.layout == place:
            return  # `x[key] += y` ends with this, when the view has been updated already.
        _refuse_shuffle(key, place)
    is_list = isinstance(values, (list, tuple)) and not holds_arrays(values)
    operand = as_numpy(values, x.dtype) if is_list else as_operand(truncated(values, x.dtype))
    if place is None or saving.get():
        entries = entries if place is None else _entries(x, key)
        view.update(lambda old: _indexing.assign(old, entries, operand), can_fail=True)
    else:
        view.fill(place, operand)
        del operand  # If it were stored as a view of this array, the update would take a copy.
        _dispatch.finish(view.storage.value)


def _refuse_shuffle(key: Key, place: Layout) -> None:
    """NumPy's shuffles swap rows as if they were copies, and so would lose some.

    They offer no hook, but they are the compiled code that assigns one row of an array to another.
    """
    if len(key) != 1 or type(key[0]) is not int or not place.shape:
        return
    caller = sys._getframe(3)
    is_compiled = dis.opname[caller.f_code.co_code[caller.f_lasti]] != "STORE_SUBSCR"
    if is_compiled and not any("setitem" in name for name in caller.f_code.co_names):
        raise TypeError(
            "NumPy's shuffle would overwrite rows of this array; use tensord.random.shuffle, or "
            "x[rng.permutation(len(x))]"
        )
