"""An array on one of several servers, which can be combined with those on the others."""

from __future__ import annotations

import copy
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _current, _overrides
from .._array import Array
from .._dtypes import NotForTheServer
from ._servers import Link, picklable_errors


class Chunk:
    """What Dask's tasks get in place of a NumPy array. It has the methods of `tensord.Array`.

    An op on chunks of several servers runs on the one that holds the most bytes of them.
    """

    __array_priority__ = 1.0
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, content: tuple[Array, Link] | Exception) -> None:
        """The error is why it could not be handed to this process. Each use raises it."""
        self._content = content

    def _unpack(self) -> tuple[Array, Link]:
        if isinstance(self._content, Exception):
            raise copy.copy(self._content)
        return self._content

    @property
    def array(self) -> Array:
        return self._unpack()[0]

    @property
    def link(self) -> Link:
        return self._unpack()[1]

    @property
    def address(self) -> str:
        """That of the server that holds it."""
        return self.link.server.address

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Array, name):
            raise AttributeError(f"a chunk on a tensord server has no attribute {name!r}")
        if callable(getattr(Array, name)):
            return partial(_call_method, name, self)
        return _wrapped(getattr(self.array, name), self.link)

    @picklable_errors()
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.array.__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        written = inputs[:1] if method == "at" else options.get("out")
        call = partial(_overrides.call_ufunc, self.array, ufunc, method)
        return _run(call, inputs, options, _choose(written) or _choose((inputs, options)))

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
    ) -> Any:
        def call(*placed: Any, **options: Any) -> Any:
            kinds = [Array if each is Chunk else each for each in types]
            return _overrides.call_function(self.array, function, kinds, placed, options)

        written = arguments[:1] if function.__name__ in _overrides.WRITERS else keywords.get("out")
        link = _choose(written) or _choose((arguments, keywords)) or self.link
        return _run(call, arguments, keywords, link)

    def __iter__(self) -> Iterator[Chunk]:
        return (Chunk((each, self.link)) for each in self.array)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may outlive the servers, so it holds the elements, and loads as NumPy's."""
        return np.array, (np.asarray(self),)

    @cached_property
    def _token(self) -> str:
        return uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __repr__(self) -> str:
        if isinstance(self._content, Exception):
            return f"<Chunk that is lost: {self._content}>"
        return f"<Chunk of {self.dtype} on {self.address}>"


def map_nested(function: Callable[[Any], Any], x: Any) -> Any:
    """Applies it to all that is in lists, tuples and dicts, at any depth."""
    if type(x) is dict:
        return {key: map_nested(function, each) for key, each in x.items()}
    if type(x) in (list, tuple):
        return type(x)(map_nested(function, each) for each in x)
    if isinstance(x, tuple) and hasattr(x, "_make"):
        return x._make(map_nested(function, each) for each in x)
    return function(x)


def _wrapped(results: Any, link: Link) -> Any:
    return map_nested(lambda x: Chunk((x, link)) if isinstance(x, Array) else x, results)


def _choose(operands: Any) -> Link | None:
    """The server with the most bytes of the chunks among them."""
    leaves: list[Any] = []
    map_nested(leaves.append, operands)
    chunks = [x for x in leaves if isinstance(x, Chunk)]
    if len({x.link for x in chunks}) < 2:  # A size may cost a wait.
        return chunks[0].link if chunks else None
    held: Counter[Link] = Counter()
    for x in chunks:
        held[x.link] += x.nbytes
    return held.most_common(1)[0][0]


@picklable_errors()
def _run(
    function: Callable[..., Any], arguments: Any, keywords: Mapping[str, Any], link: Link | None
) -> Any:
    """Calls it with arrays of that server in place of the chunks."""
    assert link is not None

    def placed(x: Any) -> Any:
        if not isinstance(x, Chunk):
            return x
        return x.array if x.link is link else link.bring(x.array)

    arguments, keywords = map_nested(placed, (arguments, dict(keywords)))
    before = _current.entered.set((link.session,))  # Arrays that it creates go there too.
    try:
        return _wrapped(function(*arguments, **keywords), link)
    finally:
        _current.entered.reset(before)


_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_UPDATES = {"__setitem__", "fill", "put", *(f"__i{name}__" for name in _OPERATORS)}
_OTHERS = (
    "eq ne lt le gt ge abs neg pos invert divmod rdivmod getitem setitem len contains "
    "bool int float complex index copy"
)


def _call_method(name: str, chunk: Chunk, /, *arguments: Any, **keywords: Any) -> Any:
    def call(*placed: Any, **options: Any) -> Any:
        try:
            return getattr(Array, name)(*placed, **options)
        except NotForTheServer:
            return _overrides.on_host(name, getattr(np.ndarray, name), placed, options, tells=True)

    operands = chunk, *arguments
    written = chunk if name in _UPDATES else keywords.get("out")
    return _run(call, operands, keywords, _choose(written) or _choose((operands, keywords)))


def _special_method(name: str) -> Callable[..., Any]:
    return lambda chunk, /, *arguments: _call_method(name, chunk, *arguments)


for _name in (*(way + x for x in _OPERATORS for way in ("", "r", "i")), *_OTHERS.split()):
    setattr(Chunk, f"__{_name}__", _special_method(f"__{_name}__"))
