"""A remote NumPy: the Array API standard, 2025.12, on a tensord server's CPU and GPUs.

with td.connect("gpu-box:50051"):
    x = td.asarray(np.random.rand(4096, 512))
    print(np.asarray(td.sin(x) @ x.mT + 1))
"""

from typing import TYPE_CHECKING

from . import (
    _accumulation,
    _creation,
    _draws,
    _elementwise,
    _formulas,
    _histograms,
    _host,
    _manipulation,
    _missing,
    _nan,
    _networks,
    _overrides,
    _quantiles,
    _reductions,
    _resampling,
    _sorting,
    _special,
    _wrappers,
    fft,
    linalg,
    random,
)
from ._accumulation import *  # noqa: F403
from ._array import API_VERSIONS, Array, ArrayLike
from ._client import Client, connect, current_client, synchronize
from ._compile import Compiled, Explanation, compile
from ._connection import Stats, Tls
from ._creation import *  # noqa: F403
from ._draws import *  # noqa: F403
from ._dtypes import DType, finfo, iinfo, isdtype
from ._einsum import einsum
from ._elementwise import *  # noqa: F403
from ._errors import reason_of
from ._formulas import *  # noqa: F403
from ._histograms import *  # noqa: F403
from ._host import *  # noqa: F403
from ._inspection import __array_namespace_info__, broadcast_shapes, can_cast, result_type
from ._manipulation import *  # noqa: F403
from ._models import Model, ModelInfo, Port
from ._nan import *  # noqa: F403
from ._networks import *  # noqa: F403
from ._overrides import DownloadWarning
from ._profile import Profile, profile
from ._quantiles import *  # noqa: F403
from ._reductions import *  # noqa: F403
from ._resampling import *  # noqa: F403
from ._sorting import *  # noqa: F403
from ._special import *  # noqa: F403
from ._values import Device
from ._wrappers import *  # noqa: F403

__version__ = "0.1.0"
__array_api_version__ = API_VERSIONS[-1]

if not TYPE_CHECKING:  # A type checker would then accept any name.
    __getattr__ = _missing.attribute
_overrides.defer_all(globals())

__all__ = [
    "Array", "ArrayLike", "Client", "Compiled", "DType", "Device", "DownloadWarning", "Explanation",
    "Model", "ModelInfo", "Port", "Profile", "Stats", "Tls", "__array_namespace_info__",
    "broadcast_shapes", "can_cast", "compile", "connect", "current_client", "einsum", "fft",
    "finfo", "iinfo", "isdtype", "linalg", "profile", "random", "reason_of", "result_type",
    "synchronize",
]  # fmt: skip
__all__ += _accumulation.__all__
__all__ += _creation.__all__
__all__ += _draws.__all__
__all__ += _elementwise.__all__
__all__ += _formulas.__all__
__all__ += _histograms.__all__
__all__ += _host.__all__
__all__ += _manipulation.__all__
__all__ += _nan.__all__
__all__ += _networks.__all__
__all__ += _quantiles.__all__
__all__ += _reductions.__all__
__all__ += _resampling.__all__
__all__ += _sorting.__all__
__all__ += _special.__all__
__all__ += _wrappers.__all__
