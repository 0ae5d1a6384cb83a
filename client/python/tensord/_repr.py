"""An array as text. Of a large one, only the elements that are shown are fetched."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import bfloat16
from ._holder import Holder
from ._pipeline import derive
from ._types import signature_of
from ._values import Value


def _edges(x: Value, count: int) -> NDArray[Any]:
    """Both ends of each long axis, and between them one element for NumPy to leave out."""
    ends = np.r_[: count + 1, -count:0]
    places = np.ix_(*(ends if n > 2 * count else np.arange(n) for n in x.shape))
    shape = tuple(each.size for each in places)
    return x.session.download(derive(signature_of("select_index", {}), shape, x, *places))


def elements(x: Holder, separator: str = " ", prefix: str = "") -> str:
    """Follows NumPy's print options."""
    options = np.get_printoptions()
    is_summary = x.size > options["threshold"] and x.shape != ()
    shown = _edges(x._value, options["edgeitems"]) if is_summary else np.asarray(x)
    shown = shown.astype(np.float32) if x.dtype == bfloat16 else shown
    if not x.shape and not prefix:
        return str(shown)
    return np.array2string(
        shown, threshold=0 if is_summary else None, separator=separator, prefix=prefix
    )


def describe(x: Holder) -> str:
    try:
        if x._is_scalar:
            return f"td.{x.dtype}({elements(x).strip('()')})"
        text = f"{elements(x, separator=', ', prefix='Array(')}, shape={x.shape}"
    except Exception as error:  # A debugger or a traceback must be able to show any array.
        text = f"<{type(error).__name__}: {error}>"
    return f"Array({text}, dtype={x.dtype}, device='{x.device}')"
