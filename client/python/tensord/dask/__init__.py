"""Dask arrays whose chunks are resident on tensord servers.

x = tensord.dask.scatter(array, ["box-1:50051", "box-2:50051"])
print((x.T @ x).compute())
"""

from importlib.util import find_spec

if find_spec("dask") is None:
    raise ModuleNotFoundError("tensord.dask needs Dask; install tensord[dask]", name="dask")

from . import _hooks  # noqa: F401
from ._chunk import Chunk
from ._scatter import scatter

if find_spec("distributed") is not None:
    from . import _workers  # noqa: F401

__all__ = ["Chunk", "scatter"]
