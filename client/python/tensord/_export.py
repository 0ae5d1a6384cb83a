"""An array's elements on the host: as a NumPy array, a DLPack capsule, a number or text."""

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _repr
from ._holder import Holder

DLPACK_HOST = (1, 0)


class Exporter(Holder):
    __slots__ = ()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the array is on the server, and cannot be read without a copy")
        own = self._own
        fetched = self._shared.fetch() if own is None else own.session.download(own)
        # Unless a copy was asked for, a write would be meant for the server's array.
        fetched.flags.writeable = bool(copy) or self._is_scalar
        return np.asarray(fetched, dtype)

    def __dlpack__(
        self,
        /,
        *,
        stream: int | Any | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[Any, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("the array is on the server, and cannot be exported without a copy")
        # Only from version 1 on can an export be read-only.
        is_writable = copy or max_version is None or max_version < (1, 0)
        return self.__array__(copy=is_writable or None).__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self, /) -> tuple[int, int]:
        """That of the copy that `__dlpack__` exports."""
        return DLPACK_HOST

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return np.asarray(self).tobytes(order)

    def tofile(self, fid: Any, sep: str = "", format: str = "%s") -> None:
        np.asarray(self).tofile(fid, sep, format)

    def _only(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not one number")
        return self.__array__().item()

    def _number(self) -> Any:
        if self.shape:
            raise TypeError(f"an array of shape {self.shape} is not a scalar; index or reduce it")
        return self._only()

    def __bool__(self, /) -> bool:
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} has no truth value; use any or all")
        return bool(self._only())

    def __int__(self, /) -> int:
        return int(self._number())

    def __float__(self, /) -> float:
        return float(self._number())

    def __complex__(self, /) -> complex:
        return complex(self._number())

    def __round__(self, digits: int | None = None, /) -> Any:
        return round(self._number(), digits)

    def __trunc__(self, /) -> int:
        return int(self)

    def __index__(self, /) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"an array of {self.dtype} is not an integer")
        return operator.index(self._number())

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("an array is unhashable, unless it is a reduction or a single element")
        return hash(self._only())

    def __repr__(self) -> str:
        return _repr.describe(self)

    def __str__(self) -> str:
        return _repr.elements(self)

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec else str(self)
