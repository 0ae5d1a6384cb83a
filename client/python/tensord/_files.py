"""NumPy's files, buffers and text. NumPy reads and writes them, in this process."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from ._arguments import as_array, device_like, fetched, left_in_place
from ._array import Array, ArrayLike
from ._dtypes import bfloat16
from ._manipulation import broadcast_to
from ._repr import _edges
from ._values import Device

__all__ = [
    "array2string", "array_repr", "array_str", "frombuffer", "fromfile", "fromstring",
    "genfromtxt", "load", "loadtxt", "save", "savetxt", "savez", "savez_compressed",
]  # fmt: skip

# The .npy format has no bfloat16, so NumPy saves each element as two raw bytes.
_SAVED_BFLOAT16 = np.dtype("V2")


def uploaded(x: Any, device: Device | None) -> Any:
    """What is no array of numbers, such as one of strings, stays as it is."""
    if type(x) not in (np.ndarray, np.memmap) or x.dtype.kind in "OSUTMm" or x.dtype.names:
        return x
    return as_array(x.view(bfloat16) if x.dtype == _SAVED_BFLOAT16 else x, device=device)


def _reader(read: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(read, assigned=("__name__", "__qualname__"), updated=())
    def function(*arguments: Any, like: Array | None = None, **keywords: Any) -> Any:
        device = device_like(like)
        return uploaded(read(*arguments, **keywords), device)

    function.__doc__ = f"What numpy.{read.__name__} reads, as a copy on the server."
    return function


frombuffer = _reader(np.frombuffer)
fromfile = _reader(np.fromfile)
fromstring = _reader(np.fromstring)
genfromtxt = _reader(np.genfromtxt)
loadtxt = _reader(np.loadtxt)


class Archive(Mapping[str, Any]):
    """An open .npz file, each of whose arrays is uploaded when it is asked for."""

    def __init__(self, file: NpzFile) -> None:
        self._file = file
        self.files = file.files

    def __getitem__(self, name: str) -> Any:
        return uploaded(self._file[name], None)

    def __contains__(self, name: object) -> bool:
        return name in self._file

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    file: Any,
    mmap_mode: Any = None,
    allow_pickle: bool = False,
    fix_imports: bool = True,
    encoding: Any = "ASCII",
    *,
    max_header_size: int = 10000,
) -> Any:
    """The array of a .npy file, or a mapping of those in a .npz file."""
    if mmap_mode not in (None, "r", "c"):
        raise ValueError(
            "writes on the server cannot reach a file; load it, and save it afterwards"
        )
    loaded = np.load(
        file, mmap_mode, allow_pickle, fix_imports, encoding, max_header_size=max_header_size
    )
    if isinstance(loaded, NpzFile):
        return Archive(loaded)
    x = uploaded(loaded, None)
    return broadcast_to(x, x.shape) if mmap_mode == "r" and isinstance(x, Array) else x


def _to_save(x: Any, allow_pickle: bool) -> NDArray[Any]:
    local: NDArray[Any] = fetched(left_in_place(x))
    if local.dtype.hasobject and not allow_pickle:
        raise ValueError("an array of objects is saved as a pickle, which needs allow_pickle=True")
    return local


def save(file: Any, arr: ArrayLike, allow_pickle: bool = False) -> None:
    """Writes an array to a .npy file."""
    np.save(file, _to_save(arr, allow_pickle), allow_pickle)


def _archive(write: Any, file: Any, args: Any, kwds: Mapping[str, Any], allow_pickle: bool) -> None:
    named = {name: _to_save(x, allow_pickle) for name, x in kwds.items()}
    write(file, *(_to_save(x, allow_pickle) for x in args), **named)


def savez(file: Any, *args: ArrayLike, allow_pickle: bool = False, **kwds: ArrayLike) -> None:
    """Writes arrays to a .npz file, under their keywords or as arr_0, arr_1 and so on."""
    _archive(np.savez, file, args, kwds, allow_pickle)


def savez_compressed(
    file: Any, *args: ArrayLike, allow_pickle: bool = False, **kwds: ArrayLike
) -> None:
    """`savez` with compression."""
    _archive(np.savez_compressed, file, args, kwds, allow_pickle)


def _printable(x: NDArray[Any]) -> NDArray[Any]:
    return x.astype(np.float32) if x.dtype == bfloat16 else x


def savetxt(
    fname: Any,
    X: ArrayLike,
    fmt: Any = "%.18e",
    delimiter: str = " ",
    newline: str = "\n",
    header: str = "",
    footer: str = "",
    comments: str = "# ",
    encoding: str | None = None,
) -> None:
    """Writes a vector or a matrix as text, with a line for each row."""
    table = _printable(fetched(left_in_place(X)))
    np.savetxt(fname, table, fmt, delimiter, newline, header, footer, comments, encoding)


def array2string(
    a: Array | NDArray[Any],
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
    separator: str = " ",
    prefix: str = "",
    **options: Any,
) -> str:
    """The elements as text, with NumPy's options. Only those that are shown are downloaded."""
    settings: Any = np.get_printoptions() | {k: x for k, x in options.items() if x is not None}
    if isinstance(a, Array) and a.ndim and a.size > settings["threshold"]:
        a, options["threshold"] = _edges(a._value, settings["edgeitems"]), 0
    shown = _printable(fetched(a))
    return np.array2string(
        shown, max_line_width, precision, suppress_small, separator, prefix, **options
    )


def _as_text(
    show: Callable[[object], str], x: object, width: Any, precision: Any, suppress: Any
) -> str:
    formatter = np.get_printoptions()["formatter"]  # It would be reset.
    with np.printoptions(precision, linewidth=width, suppress=suppress, formatter=formatter):
        return show(x)


def array_repr(
    arr: Array | NDArray[Any],
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """repr(arr) with these print options."""
    return _as_text(repr, arr, max_line_width, precision, suppress_small)


def array_str(
    a: Array | NDArray[Any],
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """str(a) with these print options."""
    return _as_text(str, a, max_line_width, precision, suppress_small)
