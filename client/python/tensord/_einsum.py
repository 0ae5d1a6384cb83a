"""`einsum`, in each of the forms that NumPy takes."""

import operator
import string
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ._array import Array, apply, rearrange
from ._dtypes import as_dtype
from ._inspection import result_type
from ._out import written

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]


def _dtype_of(x: Any) -> np.dtype[Any]:
    return x.dtype if isinstance(x, Array) else np.asarray(x).dtype


def _check_cast(source: np.dtype[Any], target: np.dtype[Any], casting: _Casting) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast {source} to {target} under the rule {casting!r}")


def _subscripts(labels: Iterable[Any]) -> str:
    def letter(label: Any) -> str:
        if not 0 <= (index := operator.index(label)) < len(_LETTERS):
            raise ValueError(f"einsum: subscript {index} is not from 0 to {len(_LETTERS) - 1}")
        return _LETTERS[index]

    return "".join("..." if label is ... else letter(label) for label in labels)


def einsum(
    equation: Any,
    /,
    *operands: Any,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    casting: _Casting = "safe",
    order: str = "K",
    optimize: object = False,
) -> Array:
    """Sums of products over the axes that an equation such as "ij,jk->ik" leaves out.

    In place of an equation, each operand may be followed by a list of integer subscripts, and the
    last by the output's. The server chooses the order of the products and the layout, so `optimize`
    and `order` change nothing.
    """
    if not isinstance(equation, str):
        given = (equation, *operands)
        operands = given[:-1:2]
        equation = ",".join(map(_subscripts, given[1::2]))
        if len(given) % 2:
            equation += f"->{_subscripts(given[-1])}"
    if out is None and dtype is None and len(operands) == 1:
        result = rearrange("einsum", operands[0], partial(np.einsum, equation), equation=equation)
        return result if result.ndim else result[()]
    if out is not None and dtype is None:  # As in NumPy, a wide `out` widens the sums.
        dtype = result_type(*map(_dtype_of, operands), out.dtype)
    if dtype is not None:
        for x in operands:
            _check_cast(_dtype_of(x), as_dtype(dtype), casting)
    return written(apply("einsum", *operands, equation=equation, dtype=dtype), out, casting)
