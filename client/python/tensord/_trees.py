"""The arrays within a function's arguments and results: tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import _dispatch
from ._array import Array
from ._values import Device


def _is_named_tuple(x: object) -> bool:
    return isinstance(x, tuple) and hasattr(x, "_make")


def _items(tree: Any) -> dict[Any, Any] | None:
    """None for a leaf."""
    if type(tree) is dict:
        return tree
    if _is_named_tuple(tree):
        return dict(zip(tree._fields, tree, strict=True))
    if type(tree) in (list, tuple):
        return dict(enumerate(tree))
    if not dataclasses.is_dataclass(tree) or isinstance(tree, type):
        return None
    return {each.name: getattr(tree, each.name) for each in dataclasses.fields(tree)}


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Copies only what changes."""
    if (items := _items(tree)) is None:
        return function(tree)
    mapped = {key: map_leaves(function, each) for key, each in items.items()}
    if all(map(operator.is_, mapped.values(), items.values())):
        return tree
    if type(tree) is dict:
        return mapped
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))(mapped.values())
    changed = copy.copy(tree)
    for name, each in mapped.items():
        object.__setattr__(changed, name, each)
    return changed


def leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each with the keys that lead to it, in the order of `map_leaves`."""
    if (items := _items(tree)) is None:
        yield path, tree
    for key, each in (items or {}).items():
        yield from leaves(each, (*path, key))


def arrays_in(tree: Any) -> list[Array]:
    return [x for _, x in leaves(tree) if isinstance(x, Array)]


def device_of(tree: Any) -> Device:
    arrays = arrays_in(tree)
    return arrays[0].device if arrays else _dispatch.find_device(None)


def on_server(tree: Any, device: Device, make: Callable[[Any, Device], Array]) -> Any:
    """With our arrays in the places of NumPy's."""

    def converted(x: object) -> object:
        if not isinstance(x, np.ndarray | np.generic):
            return x
        array = make(x, device)
        return Array(array._value, scalar=True) if isinstance(x, np.generic) else array

    return map_leaves(converted, tree)
