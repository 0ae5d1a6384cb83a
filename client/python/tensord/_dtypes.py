"""The dtypes, which are NumPy's own, and the facts about each alone. The server promotes them."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

# An in-place operator may cast its result within a kind, or to a later one.
KINDS = {
    "bool": (bool_,),
    "unsigned integer": (uint8, uint16, uint32, uint64),
    "signed integer": (int8, int16, int32, int64),
    "real floating": (float16, bfloat16, float32, float64),
    "complex floating": (complex64, complex128),
}
KIND_RANK = {dtype: rank for rank, kind in enumerate(KINDS.values()) for dtype in kind}
INTEGERS = KINDS["unsigned integer"] + KINDS["signed integer"]
INEXACT = KINDS["real floating"] + KINDS["complex floating"]
_GROUPS = {**KINDS, "integral": INTEGERS, "numeric": INTEGERS + INEXACT}
_SUPPORTED = {dtype: dtype for dtype in KIND_RANK}


class NotForTheServer(TypeError):
    """NumPy may take the dtype or the option, but the server has no such thing."""


def as_dtype(like: DTypeLike) -> DType:
    """Ours for anything that NumPy takes as a dtype, in either byte order."""
    dtype = np.dtype(like)
    found = _SUPPORTED.get(dtype if dtype.isnative else dtype.newbyteorder())
    if found is None:
        names = ", ".join(map(str, _SUPPORTED))
        raise NotForTheServer(f"tensord has no dtype {dtype}; it has {names}")
    return found


def truncated(x: Any, dtype: DTypeLike | None) -> Any:
    """As in NumPy, a float that is put in an array of integers loses its fraction."""
    is_cut = type(x) is float and dtype is not None and np.dtype(dtype).kind in "iu"
    return math.modf(x)[1] + 0.0 if is_cut else x


def dtype_of(x: Any) -> DType:
    """That of an array, or the one named."""
    return as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))


def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether a dtype is of a kind, such as "real floating", or of any in a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _GROUPS:
        raise ValueError(f"{kind!r} is no kind of dtype; those are {', '.join(map(repr, _GROUPS))}")
    return as_dtype(dtype) in _GROUPS[kind]


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    def __getattr__(self, name: str) -> Any:
        """NumPy's other fields, such as `tiny` and `resolution`."""
        if name.startswith("_") or name == "dtype":
            raise AttributeError(name)
        return getattr(ml_dtypes.finfo(self.dtype), name)  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype or array; for a complex one, those of its parts."""
    info = ml_dtypes.finfo(dtype_of(type))  # type: ignore[no-untyped-call]
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    eps, largest, least, smallest_normal = limits
    return FloatInfo(info.bits, eps, largest, least, smallest_normal, as_dtype(info.dtype))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype or array."""
    info = np.iinfo(dtype_of(type))
    return IntegerInfo(info.bits, info.max, info.min, info.dtype)
