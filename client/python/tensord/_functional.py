"""NumPy's functions that call a function of the program's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._arguments import as_array, device_of, fetched, joined
from ._array import Array, ArrayLike, Axes, apply
from ._conversion import array
from ._creation import asarray, zeros_like
from ._files import uploaded
from ._manipulation import moveaxis, reshape
from ._overrides import on_host
from ._predicates import ndim

__all__ = ["apply_along_axis", "apply_over_axes", "piecewise", "vectorize"]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """The function's results for each line along an axis, with their axes in that one's place."""
    x = as_array(arr)
    axis = normalize_axis_index(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    if 0 in (outer := lines.shape[:-1]):
        raise ValueError(f"shape {x.shape} has no lines along axis {axis}")
    results: list[Array] = []
    for place in np.ndindex(outer):
        # It is copied, since the function may give the same array each time.
        result = as_array(func1d(lines[place], *args, **kwargs), device=x.device)
        results.append(array(result, results[0].dtype if results else None))
    stacked = reshape(joined(results, op="stack"), outer + results[0].shape)
    inner = list(range(len(outer), stacked.ndim))
    return moveaxis(stacked, inner, list(range(axis, axis + len(inner))))


def apply_over_axes(func: Callable[[Array, int], Any], a: ArrayLike, axes: Axes) -> Array:
    """func(a, axis) for each axis in turn. An axis that it removes is put back with extent 1."""
    x = as_array(a)
    for each in np.atleast_1d(fetched(axes)).tolist():
        axis = normalize_axis_index(each, x.ndim)
        result = as_array(func(x, axis), device=x.device)
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"the function has turned shape {x.shape} into {result.shape}")
        x = result if result.ndim == x.ndim else apply("expand_dims", result, axis=axis)
    return x


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Each function or number where its condition holds. One more is for the rest, or else 0."""
    values = asarray(as_array(x, device=device_of(condlist)))
    rank = ndim(condlist[0]) + 1 if isinstance(condlist, list | tuple) else ndim(condlist)
    is_single = rank <= min(values.ndim, 1)
    conditions = [
        as_array(c, np.bool, values.device) for c in ([condlist] if is_single else condlist)
    ]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~joined(conditions, op="stack").any(axis=0))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(f"{count} conditions need {count} or {count + 1} functions")
    # All are selected before the first is measured, so that one wait serves them.
    pieces = [values[c] if callable(f) else None for c, f in zip(conditions, funclist, strict=True)]
    result = zeros_like(values)
    for condition, function, piece in zip(conditions, funclist, pieces, strict=True):
        if piece is None or piece.size:
            new = function if piece is None else function(piece, *args, **kw)
            result[condition] = as_array(new, result.dtype, result.device)
    return result


class vectorize(np.vectorize):
    """A function of numbers as one of arrays. It runs here, so its arguments are downloaded."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        mapped = {key: x for key, x in given.items() if key not in self.excluded}
        device = device_of(*mapped.values())
        local = on_host("vectorize", lambda *x: x, [*mapped.values()], {}, tells=bool(device))
        given.update(zip(mapped, local, strict=True))
        results = super().__call__(*[given.pop(i) for i in range(len(args))], **given)
        if isinstance(results, tuple):
            return tuple(uploaded(x, device) for x in results)
        return uploaded(results, device)
