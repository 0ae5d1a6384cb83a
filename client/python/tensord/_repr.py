"""An array as text. Of a large one, only the elements that are shown are fetched."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import bfloat16
from ._values import Deferred, Symbol, Value


def _is_traced(x: object) -> bool:
    return any(map(_is_traced, x.operands)) if isinstance(x, Deferred) else isinstance(x, Symbol)


def _edges(x: Value, count: int) -> NDArray[Any]:
    """Both ends of each long axis, and between them one element for NumPy to leave out."""
    ends = np.r_[: count + 1, -count:0]
    places = np.ix_(*(ends if n > 2 * count else np.arange(n) for n in x.shape))
    (edges,) = x.session.execute("select_index", [x, *places], {}, 1, x.device)
    return x.session.download(edges)


def elements(x: Value, separator: str = " ", prefix: str = "") -> str:
    """Follows NumPy's print options."""
    if _is_traced(x):
        return "<traced>"
    options = np.get_printoptions()
    is_summary = math.prod(x.shape) > options["threshold"] and x.shape != ()
    try:
        shown = _edges(x, options["edgeitems"]) if is_summary else x.session.download(x)
    except (OSError, MemoryError, RuntimeError, ValueError) as error:
        return f"<{error}>"  # A debugger or a traceback must be able to show any array.
    shown = shown.astype(np.float32) if x.dtype == bfloat16 else shown
    if not x.shape and not prefix:
        return str(shown)
    return np.array2string(
        shown, threshold=0 if is_summary else None, separator=separator, prefix=prefix
    )


def describe(x: Value) -> str:
    text = elements(x, separator=", ", prefix="Array(")
    return f"Array({text}, shape={x.shape}, dtype={x.dtype}, device='{x.device}')"
