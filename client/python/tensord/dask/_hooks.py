"""Makes chunks known to dask.array."""

# mypy: allow-untyped-calls
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.array.dispatch import percentile_lookup

from ._chunk import Chunk, map_nested

da.register_chunk_type(Chunk)
percentile_lookup.register(Chunk, percentile_lookup.dispatch(np.ndarray))


def _download(x: Any) -> Any:
    if not isinstance(x, Chunk):
        return x
    return np.asarray(x)[()] if x.array._is_scalar else np.asarray(x)


def _finalize(results: Any, finalize: Callable[..., Any], *arguments: Any) -> Any:
    return finalize(map_nested(_download, results), *arguments)


def _postcompute(array: da.Array) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    finalize, arguments = _usual_postcompute(array)
    return _finalize, (finalize, *arguments)


# Dask joins the chunks of a result just as it joins those of a rechunk, which must stay on the
# servers. So no lookup of a chunk type can tell the two apart, and only this method can.
_usual_postcompute = da.Array.__dask_postcompute__
da.Array.__dask_postcompute__ = _postcompute  # type: ignore[method-assign]
