"""How chunks travel between the processes of dask.distributed.

Each process has a name of its own for a chunk, in a session that all share. Names cost no memory,
and the server frees the chunk with the last. A dead process's names go when its lease ends.
"""

# mypy: allow-untyped-calls
import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed.protocol.serialize import dask_deserialize, dask_serialize

from .. import _sorting, linalg
from .._array import Array, _viewing
from .._errors import lost_array, reason_of
from .._layouts import Layout
from .._views import Storage, View
from ._chunk import Chunk
from ._servers import Server, link_to, picklable_errors


def _offer(chunk: Chunk) -> tuple[Any, ...]:
    """Dask's sender holds a chunk, and so its name, until the receiver has deserialized it."""
    array = chunk.array
    view = None if array._own is not None else array._shared.layout
    if view is not None and view.shift is not None:  # Its offset is a tensor too.
        chunk._content = Array(array._value), chunk.link
        return _offer(chunk)
    base = array._base
    if not base.cell.is_ready or base.cell.failure is not None:
        base.session._await(base)
    assert base.cell.handle is not None
    return _take, chunk.link.server, base.cell.handle.name, view, array._is_scalar


def _take(server: Server, name: str, view: Layout | None, is_scalar: bool) -> Chunk:
    link = link_to(server)
    try:
        base = link.session.load(name)
    except RuntimeError as error:
        if reason_of(error) != "TENSOR_NOT_FOUND":
            raise
        raise lost_array(server.address, error) from None
    array = Array(base, scalar=is_scalar) if view is None else _viewing(View(Storage(base), view))
    return Chunk((array, link))


def _restore(server: Server, values: Any) -> Chunk:
    link = link_to(server)
    return Chunk((link.upload(values), link))


def _receive(make: Callable[..., Chunk], *arguments: Any) -> Chunk:
    try:
        with picklable_errors():
            return make(*arguments)
    except Exception as error:
        return Chunk(error.with_traceback(None))


class _Pickler(pickle.Pickler):
    """An error on either side arrives in place of its chunk, and fails the task that uses that.

    If it were raised here, Dask would take it for a fault between the workers, and try again.
    """

    is_sent = False

    def reducer_override(self, x: Any) -> Any:
        if not isinstance(x, Chunk):
            return NotImplemented
        try:
            with picklable_errors():
                recipe = _offer(x) if self.is_sent else (_restore, x.link.server, np.asarray(x))
            return _receive, recipe
        except Exception as error:
            return Chunk, (error,)


def _serialize(x: Any, context: Any = None) -> tuple[dict[str, Any], list[bytes]]:
    pickler = _Pickler(file := io.BytesIO())
    # With no recipient it is being spilled to disk, and nothing will hold its name.
    pickler.is_sent = "recipient" in (context or {})
    pickler.dump(x)
    return {}, [file.getvalue()]


def _deserialize(header: dict[str, Any], frames: list[bytes]) -> Any:
    return pickle.loads(frames[0])


# Dask looks for chunks in plain tuples, but not in named ones such as the result of `qr`.
_RESULTS = [
    kind
    for module in (linalg, _sorting)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, tuple)
]
dask_serialize.register((Chunk, *_RESULTS), _serialize)
dask_deserialize.register((Chunk, *_RESULTS), _deserialize)
