"""Scalars that the host can work out, so that `if x[i] > 0` in a loop needs no call each time.

The server computes them too, for the ops that use them. So these are only the ops whose results
have the same bits in NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _wire
from ._dtypes import INTEGERS, bool_, float32, float64
from ._session import BLOCK_BYTES
from ._values import Cell, Operand, Value, size_of

_DTYPES = frozenset((bool_, *INTEGERS, float32, float64))
_OPS = """
abs add bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
divide equal greater greater_equal isfinite isinf isnan less less_equal logical_and logical_not
logical_or multiply negative not_equal square subtract
"""
_UFUNCS: dict[str, np.ufunc] = {op: getattr(np, op) for op in _OPS.split()}
# An origin keeps those of its operands, so that of a running total must not grow without end.
_DEEPEST = 8


class Origin:
    """A function and its operands, which may be origins too. It holds no tensor."""

    __slots__ = ("_function", "_operands", "_value", "depth")

    def __init__(self, function: Callable[..., Any], operands: tuple[Any, ...], depth: int) -> None:
        self._function, self._operands, self._value, self.depth = function, operands, None, depth

    def value(self) -> Any:
        """None if only the server can give it."""
        operands = self._operands
        if self._value is None:
            known = []
            for x in operands:
                known.append(x := x.value() if type(x) is Origin else x)
                if x is None:
                    return None
            with np.errstate(all="ignore"):
                found = self._function(*known)
            if found is not None and found == found:  # A NaN's bits may differ.
                self._value, self._operands, self.depth = found, (), 0
        return self._value

    def is_at_hand(self) -> bool:
        """Whether it is known, or is an element of a small tensor that has been computed."""
        operands = self._operands
        if self._value is not None:
            return True
        base = operands[0]() if self._function is element else None
        return base is not None and base.cell.is_ready and size_of(base.cell) <= 8 * BLOCK_BYTES


def element(tensor: Callable[[], Value | None], place: int) -> Any:
    base = tensor()
    found = None if base is None else base.session.stretch(base, place, place + 1)
    return None if found is None else found[0]


def note_op(result: Cell, op: str, *operands: Operand) -> None:
    """Gives a result with no axes an origin, if the host may come to know all its operands."""
    if op not in _UFUNCS:
        return
    depth = 0
    kept: list[Any] = []
    for x in operands:
        if type(x) is Value:
            cell = x.cell
            if cell.origin is None and cell.content is not None:
                cell.origin = Origin(_wire.array, (*cell.type, cell.content), 0)
            if cell.origin is None or cell.type[0] not in _DTYPES:
                return
            kept.append(cell.origin)
            depth = max(depth, cell.origin.depth)
        elif type(x) is float or (type(x) is int and x in _wire.INTEGER_SCALARS):
            kept.append(x)
        else:
            return
    if depth < _DEEPEST:
        result.origin = Origin(_UFUNCS[op], tuple(kept), depth + 1)


def is_at_hand(x: Value) -> bool:
    """Whether reading a scalar is likely to need no call of its own."""
    cell = x.cell
    return cell.content is not None or (cell.origin is not None and cell.origin.is_at_hand())
