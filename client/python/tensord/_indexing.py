"""NumPy's `x[key]` and `x[key] = values` as the server's ops."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._dispatch import record
from ._dtypes import bool_
from ._values import UNKNOWN, Operand, Value
from ._wire import INT64_MAX, INT64_MIN, Shape

Index: TypeAlias = int | Value | NDArray[Any]
Entry: TypeAlias = Index | slice | EllipsisType | None


def _op(op: str, /, *operands: Operand, **attributes: object) -> Value:
    return record(op, operands, attributes)[0]


def _entry(x: Any) -> Entry:
    if x is None or x is ... or isinstance(x, slice):
        return x
    if hasattr(x, "__index__") and not isinstance(x, bool | np.bool | np.ndarray):
        index = operator.index(x)
        if not INT64_MIN <= index <= INT64_MAX:
            raise IndexError(f"index {index} is out of range")
        return index
    array = x if isinstance(x, Value | np.ndarray) else np.asarray(x)
    if isinstance(x, list | tuple) and 0 in array.shape:
        array = np.asarray(x, np.int64)  # NumPy would take [] for floats.
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"an index is an integer, a slice, ..., None, or integers or bools; not {array.dtype}"
        )
    return array


def _is_whole(entry: Entry) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _axes_taken(entry: Entry) -> int:
    if isinstance(entry, Value | np.ndarray) and entry.dtype == bool_:
        return len(entry.shape)
    return 0 if entry is None or entry is ... else 1


def _only_mask(entries: Sequence[Entry]) -> Operand:
    """The mask of `x[mask]` or `x[mask, :]`, for which the server has ops. Else None."""
    mask = entries[0] if entries else None
    if not isinstance(mask, Value | np.ndarray) or mask.dtype != bool_ or 0 in mask.shape:
        return None
    whole = all(each is ... or _is_whole(each) for each in entries[1:])
    return mask if whole else None


def entries_of(shape: Shape, key: Sequence[Any]) -> list[Entry]:
    entries = [_entry(each) for each in key]
    if (taken := sum(map(_axes_taken, entries))) > len(shape):
        raise IndexError(f"{taken} indices are too many for shape {shape}")
    if sum(each is ... for each in entries) > 1:
        raise IndexError("an index may have only one ellipsis")
    return entries


def _true_places(mask: Value | NDArray[Any], extents: Shape) -> Sequence[Index]:
    if isinstance(mask, Value):
        mask.session.measure(mask)
    if any(have not in (want, 0) for have, want in zip(mask.shape, extents, strict=True)):
        raise IndexError(f"a mask of shape {mask.shape} does not match axes of shape {extents}")
    if not extents:  # It selects all or none of a new axis.
        return _true_places(
            _op("reshape", mask, shape=[1]) if isinstance(mask, Value) else mask[None], (1,)
        )
    return (
        record("nonzero", [mask], {}, len(extents)) if isinstance(mask, Value) else mask.nonzero()
    )


@dataclass
class _Selection:
    """A key taken apart. Its axes are those of the array with `new_axes` put in."""

    new_axes: list[int]
    slices: dict[int, slice]
    indices: dict[int, Index]
    # The order of axes that has the indexed ones first, if the key has anything between them.
    order: list[int] | None

    @property
    def first_indexed(self) -> int:
        return 0 if self.order else min(self.indices)

    def slice_attributes(self) -> dict[str, list[int]]:
        starts, stops, steps = [], [], []
        for each in self.slices.values():
            steps.append(step := _bound(each.step, 1))
            starts.append(_bound(each.start, 0 if step > 0 else INT64_MAX))
            stops.append(_bound(each.stop, INT64_MAX if step > 0 else INT64_MIN))
        return {"axes": list(self.slices), "starts": starts, "stops": stops, "steps": steps}


def _bound(x: Any, otherwise: int) -> int:
    return otherwise if x is None else min(max(operator.index(x), INT64_MIN), INT64_MAX)


def _check_broadcast(shapes: list[Shape]) -> None:
    """The server would refuse too, but in Python this is an IndexError."""
    try:
        np.broadcast_shapes(*([1 if n == UNKNOWN else n for n in shape] for shape in shapes))
    except ValueError:
        raise IndexError(f"indices of shapes {shapes} do not broadcast together") from None


def _select(shape: Shape, entries: Sequence[Entry]) -> _Selection:
    selection = _Selection([], {}, {}, None)
    spare = len(shape) - sum(map(_axes_taken, entries))
    indexed_entries = []
    true_places: list[Index] = []
    axis = 0
    for place, entry in enumerate(entries):
        if entry is ...:
            axis += spare
            continue
        source = axis - len(selection.new_axes)
        if _axes_taken(entry) == 0:
            selection.new_axes.append(axis)
        if entry is None or isinstance(entry, slice):
            if entry is not None and not _is_whole(entry):
                selection.slices[axis] = entry
            axis += 1
            continue
        indexed_entries.append(place)
        indices: Sequence[Index] = [entry]
        if not isinstance(entry, int) and entry.dtype == bool_:
            indices = _true_places(entry, shape[source : source + len(entry.shape)])
            true_places += indices
        selection.indices.update(enumerate(indices, axis))
        axis += len(indices)
    # So that a count which does not fit the other indices is an error at its line.
    for index in true_places if len(indexed_entries) > 1 else ():
        if isinstance(index, Value):
            index.session.measure(index)
    _check_broadcast([x.shape for x in selection.indices.values() if not isinstance(x, int)])
    if indexed_entries and indexed_entries[-1] - indexed_entries[0] >= len(indexed_entries):
        rank = len(shape) + len(selection.new_axes)
        selection.order = sorted(range(rank), key=lambda each: each not in selection.indices)
    return selection


def get(x: Value, entries: Sequence[Entry]) -> Value:
    """A copy of the selection."""
    if (mask := _only_mask(entries)) is not None:
        return _op("select_mask", x, mask)
    x.session.measure(x)
    selection = _select(x.shape, entries)
    result = x
    if selection.new_axes:
        result = _op("expand_dims", result, axis=selection.new_axes)
    if selection.slices:
        result = _op("slice", result, **selection.slice_attributes())
    if selection.order:
        result = _op("permute_dims", result, axes=selection.order)
    if indices := selection.indices.values():
        result = _op("select_index", result, *indices, axis=selection.first_indexed)
    return _op("identity", x) if result is x else result


def assign(x: Value, entries: Sequence[Entry], values: Operand) -> Value:
    """`x` with the values in place of the selection."""
    if (mask := _only_mask(entries)) is not None:
        return _op("update_mask", x, mask, values)
    x.session.measure(x)
    selection = _select(x.shape, entries)
    if not selection.new_axes:
        return _assign(x, selection, values)
    expanded = _assign(_op("expand_dims", x, axis=selection.new_axes), selection, values)
    return _op("squeeze", expanded, axis=selection.new_axes)


def _assign(x: Value, selection: _Selection, values: Operand) -> Value:
    indices = selection.indices
    if not indices:
        return _op("update_slice", x, values, **selection.slice_attributes())
    if not selection.slices and not selection.order:
        return _op("update_index", x, *indices.values(), values, axis=selection.first_indexed)

    # No one op does both, so a part is cut out, updated and put back. Integers keep it small.
    for axis, index in indices.items():
        if isinstance(index, int):
            if not -x.shape[axis] <= index < x.shape[axis]:
                raise IndexError(f"index {index} is out of range for axis {axis} of {x.shape}")
            selection.slices[axis], indices[axis] = slice(index, index + 1 or None), 0
    bounds = selection.slice_attributes()
    part = _op("slice", x, **bounds)
    if selection.order:
        part = _op("permute_dims", part, axes=selection.order)
    part = _op("update_index", part, *indices.values(), values, axis=selection.first_indexed)
    if selection.order:
        part = _op("permute_dims", part, axes=np.argsort(selection.order))
    return _op("update_slice", x, part, **bounds)
