"""Questions about dtypes, shapes and devices. The rules are the server's, so it is asked."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _dispatch
from ._array import Array
from ._dtypes import KIND_RANK, DType, as_dtype, bfloat16, bool_, dtype_of, float16, int64, isdtype
from ._values import Device
from ._wire import MAX_RANK, PYTHON_NUMBERS, Scalar, Shape


def result_type(*arrays_and_dtypes: Array | Scalar | DTypeLike) -> DType:
    """The dtype to which these promote."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array, dtype or number")
    devices = [x.device for x in arrays_and_dtypes if isinstance(x, Array)]
    types = (devices[0] if devices else _dispatch.find_device(None))._session.types
    numbers: list[Any] = [x for x in arrays_and_dtypes if type(x) in PYTHON_NUMBERS]
    typed = [dtype_of(x) for x in arrays_and_dtypes if type(x) not in PYTHON_NUMBERS]
    if not numbers and len(set(typed)) == 1:
        return typed[0]

    # Dtypes promote all at once, and then each number follows them, whatever its value.
    ((dtype, _),) = types.explain("stack", [(dtype, ()) for dtype in typed or [bool_]], {})
    for number in numbers:
        ((dtype, _),) = types.explain("where", [True, (dtype, ()), type(number)()], {})
    return dtype


def can_cast(from_: Array | DTypeLike, to: DTypeLike, casting: Any = "safe") -> bool:
    """Whether promotion leads from the one dtype to the other, or another of NumPy's rules does."""
    if casting != "safe":
        return np.can_cast(dtype_of(from_), to, casting)
    return result_type(from_, to) == as_dtype(to)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape to which these broadcast."""
    return np.broadcast_shapes(*shapes)


class Info:
    """What `__array_namespace_info__` returns. Every device has every dtype."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> Device:
        return _dispatch.find_device(None)

    def devices(self) -> tuple[Device, ...]:
        return tuple(self.default_device()._session.devices.values())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        return {
            "real floating": result_type(0.0),
            "complex floating": result_type(0j),
            "integral": result_type(0),
            "indexing": int64,
        }

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's, so without float16 and bfloat16."""
        standard = (x for x in KIND_RANK if x not in (float16, bfloat16))
        return {x.name: x for x in standard if kind is None or isdtype(x, kind)}


def __array_namespace_info__() -> Info:
    """The standard's way to ask about capabilities, devices and dtypes."""
    return Info()
