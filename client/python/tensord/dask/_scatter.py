"""Spreading an array over servers."""

# mypy: allow-untyped-calls
import math
import secrets
import uuid
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import parse_bytes
from numpy.typing import NDArray

from .._array import Array
from .._connection import RETRIES, StrPath, Tls
from .._dtypes import as_dtype
from .._holder import as_numpy
from ._chunk import Chunk
from ._servers import Server, link_to, picklable_errors

# All the arrays that this process scatters share it, so that they can be combined in place.
_SESSION = secrets.token_hex(16)
# An op needs room for a few chunks beside the resident ones.
_CHUNKS_PER_MEMORY = 32


def scatter(
    array: da.Array | NDArray[Any],
    addresses: Sequence[str],
    *,
    chunks: Any = None,
    token: str | None = None,
    tls: Tls | StrPath | bool | None = None,
    insecure: bool | None = None,
    device: str | None = None,
    lease: timedelta | float = 60,
    retries: int = RETRIES,
) -> da.Array:
    """A Dask array whose chunks are resident on those servers, in equal runs of neighbours.

    chunks: as for Dask. By default a Dask array keeps its own, and a NumPy array is cut into rows.
    lease: how long the chunks of a process that has died stay, in seconds if it is a number.
    The other arguments are those of `tensord.connect`.
    """
    if isinstance(addresses, str) or not addresses:
        raise ValueError(f"scatter takes a list of one or more addresses, and not {addresses!r}")
    if not isinstance(lease, timedelta):
        lease = timedelta(seconds=lease)
    servers = [Server(x, _SESSION, token, tls, insecure, device, lease, retries) for x in addresses]
    memory = min(link_to(server).memory_limit for server in servers)
    source: Any
    if isinstance(array, da.Array):
        source = array if chunks is None else array.rechunk(chunks)
    else:
        array = as_numpy(array)
        source = _cut(array, _rows(array, len(servers), memory) if chunks is None else chunks)
    dtype = as_dtype(source.dtype)

    # The other method, which dask.distributed may choose, needs chunks in the workers' memory.
    if dask.config.get("array.rechunk.method", None) is None:
        dask.config.set({"array.rechunk.method": "tasks"})

    name = f"scatter-{uuid.uuid4().hex}"
    tasks: dict[Any, Task] = {}
    for number, index in enumerate(np.ndindex(source.numblocks)):
        server = servers[number * len(servers) // source.npartitions]
        key = name, *index
        tasks[key] = Task(key, _place, server, TaskRef((source.name, *index)))
    graph = HighLevelGraph.from_collections(name, tasks, [source])
    # With NumPy's `meta`, Dask works out dtypes and builds graphs without calling a server.
    resident: da.Array = da.Array(graph, name, source.chunks, dtype).persist()
    return resident


def _rows(array: NDArray[Any], servers: int, memory: int) -> tuple[Any, ...]:
    """Equal chunks of whole rows, the same number for each server."""
    if not array.size or not array.ndim:
        return array.shape
    most = min(parse_bytes(dask.config.get("array.chunk-size")), memory // _CHUNKS_PER_MEMORY)
    if array.nbytes // len(array) > most:
        return tuple(normalize_chunks("auto", array.shape, most, array.dtype))
    count = min(servers * math.ceil(array.nbytes / most / servers), len(array))
    rows, more = divmod(len(array), count)
    return (rows + 1,) * more + (rows,) * (count - more), *array.shape[1:]


def _cut(array: NDArray[Any], chunks: Any) -> da.Array:
    """Unlike `from_array`, it neither copies nor hashes the array."""
    chunks = normalize_chunks(chunks, array.shape, dtype=array.dtype)
    name = f"array-{uuid.uuid4().hex}"
    keys = ((name, *index) for index in np.ndindex(*map(len, chunks)))
    parts = zip(keys, slices_from_chunks(chunks), strict=True)
    return da.Array({key: DataNode(key, array[x]) for key, x in parts}, name, chunks, array.dtype)


@picklable_errors()
def _place(server: Server, block: Any) -> Chunk:
    link = link_to(server)
    if isinstance(block, Chunk) and block.link is link:
        return block
    # It waits, so that a full server fails this task, and not a later one.
    return Chunk((Array(link.session._await(link.upload(block)._value)), link))
