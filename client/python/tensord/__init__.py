"""A remote NumPy: the Array API standard, 2025.12, on a tensord server's CPU and GPUs.

with td.connect("gpu-box:50051"):
    x = td.asarray(np.random.rand(4096, 512))
    print(np.asarray(td.sin(x) @ x.mT + 1))
"""

import math

from . import _creation, _elementwise, _manipulation, _reductions, _sorting, linalg
from ._array import API_VERSIONS, Array, ArrayLike
from ._client import Client, connect, current_client, synchronize
from ._compile import Compiled, Explanation, compile
from ._connection import Stats, Tls
from ._creation import *  # noqa: F403
from ._dtypes import (
    DType,
    bfloat16,
    complex64,
    complex128,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._dtypes import bool_ as bool
from ._elementwise import *  # noqa: F403
from ._errors import reason_of
from ._inspection import __array_namespace_info__, broadcast_shapes, can_cast, result_type
from ._manipulation import *  # noqa: F403
from ._profile import Profile, profile
from ._reductions import *  # noqa: F403
from ._sorting import *  # noqa: F403
from ._values import Device

__version__ = "0.1.0"
__array_api_version__ = API_VERSIONS[-1]

e = math.e
inf = math.inf
nan = math.nan
newaxis = None
pi = math.pi

__all__ = [
    "Array", "ArrayLike", "Client", "Compiled", "DType", "Device", "Explanation", "Profile",
    "Stats", "Tls", "__array_namespace_info__", "bfloat16", "bool", "broadcast_shapes", "can_cast",
    "compile", "complex128", "complex64", "connect", "current_client", "e", "finfo", "float16",
    "float32", "float64", "iinfo", "inf", "int16", "int32", "int64", "int8", "isdtype", "nan",
    "newaxis", "pi", "profile", "reason_of", "result_type", "synchronize", "uint16", "uint32",
    "uint64", "uint8",
]  # fmt: skip
__all__ += ["linalg"]
__all__ += _creation.__all__
__all__ += _elementwise.__all__
__all__ += _manipulation.__all__
__all__ += _reductions.__all__
__all__ += _sorting.__all__
