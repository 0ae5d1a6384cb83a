"""An array as the messages of an upload, and from those of a download.

Protobuf would copy each chunk two or three times more, and so halve the speed. But the messages of
full chunks all begin alike, so it is asked only for that beginning.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _wire
from ._dtypes import DType, as_dtype
from ._wire import Shape, v1

# What the server's flow-control window takes without a pause, and what the server sends.
_UP_BYTES, _DOWN_BYTES = 1 << 20, 2 << 20


@cache
def _prefix(message_name: str, size: int) -> bytes:
    message: bytes = getattr(v1, message_name)(chunk=bytes(size)).SerializeToString()
    return message[:-size]


def split(x: NDArray[Any], name: str, device: str) -> Iterator[bytes]:
    dtype = as_dtype(x.dtype)
    header = {"name": name, "tensor": _wire.tensor_type(dtype, x.shape), "device": device}
    yield v1.UploadRequest(header=header).SerializeToString()
    # In row-major order and the wire's byte order, with no copy of the whole.
    chunks: Any = np.nditer(
        x,
        flags=["buffered", "external_loop"],
        op_dtypes=_wire.little_endian(dtype),
        order="C",
        buffersize=_UP_BYTES // x.itemsize,
    )
    for chunk in chunks:
        if chunk.nbytes == _UP_BYTES and chunk.flags.c_contiguous:
            yield _prefix("UploadRequest", _UP_BYTES) + chunk.view(np.uint8).data
        else:
            yield v1.UploadRequest(chunk=chunk.tobytes()).SerializeToString()


def join(messages: Iterable[bytes], dtype: DType, shape: Shape) -> NDArray[Any]:
    flat = np.empty(math.prod(shape), _wire.little_endian(dtype))
    rest, prefix = flat.view(np.uint8).data, _prefix("DownloadResponse", _DOWN_BYTES)
    for message in messages:
        if len(message) == len(prefix) + _DOWN_BYTES and message.startswith(prefix):
            chunk = memoryview(message)[len(prefix) :]
        else:
            chunk = v1.DownloadResponse.FromString(message).chunk
        rest[: len(chunk)] = chunk
        rest = rest[len(chunk) :]
    if rest:
        raise ConnectionError(f"a download ended {len(rest)} bytes early")
    return flat.reshape(shape).astype(dtype, copy=False)
