"""The names of NumPy's that concern no array's elements, and so are NumPy's own."""

# ruff: noqa: I001
from typing import Any

import ml_dtypes
from numpy import (
    False_, ScalarType, True_, bool, bool_, byte, cdouble, complex128, complex64, complexfloating,
    csingle, double, dtype, dtypes, e, errstate, euler_gamma, exceptions, float16, float32, float64,
    floating, format_float_positional, format_float_scientific, generic, get_printoptions, geterr,
    half, index_exp, inexact, inf, int16, int32, int64, int8, int_, intc, integer, intp, issubdtype,
    iterable, long, longlong, min_scalar_type, nan, ndindex, newaxis, number, pi, printoptions,
    promote_types, s_, set_printoptions, seterr, short, signedinteger, single, typecodes, ubyte,
    uint, uint16, uint32, uint64, uint8, uintc, uintp, ulong, ulonglong, unsignedinteger, ushort,
)  # fmt: skip
from numpy import ndarray as host_array
from numpy.typing import DTypeLike

from ._array import Array, Axes
from ._creation import empty

__all__ = [
    "False_", "ScalarType", "True_", "bfloat16", "bool", "bool_", "byte", "cdouble", "complex128",
    "complex64", "complexfloating", "csingle", "double", "dtype", "dtypes", "e", "errstate",
    "euler_gamma", "exceptions", "float16", "float32", "float64", "floating",
    "format_float_positional", "format_float_scientific", "generic", "get_printoptions", "geterr",
    "half", "index_exp", "inexact", "inf", "int16", "int32", "int64", "int8", "int_", "intc",
    "integer", "intp", "issubdtype", "iterable", "long", "longlong", "min_scalar_type", "nan",
    "ndarray", "ndindex", "newaxis", "number", "pi", "printoptions", "promote_types", "s_",
    "set_printoptions", "seterr", "short", "signedinteger", "single", "typecodes", "ubyte", "uint",
    "uint16", "uint32", "uint64", "uint8", "uintc", "uintp", "ulong", "ulonglong",
    "unsignedinteger", "ushort",
]  # fmt: skip

bfloat16 = ml_dtypes.bfloat16


class _ArrayType(type):
    def __instancecheck__(cls, x: object) -> Any:
        return not x._is_scalar if isinstance(x, Array) else isinstance(x, host_array)


class ndarray(metaclass=_ArrayType):
    """For programs that import tensord as np. Our arrays are its instances, and so are NumPy's."""

    def __new__(cls, shape: Axes, dtype: DTypeLike | None = None) -> Any:
        return empty(shape, dtype)

    def __class_getitem__(cls, _: object) -> type:
        return cls
