"""A Python function as one graph, which the server fuses and plans once."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import numpy as np

from . import _dispatch, _wire
from ._array import Array
from ._backlog import shelved_behind
from ._batch import Wiring
from ._creation import asarray
from ._current import compiling_for
from ._dtypes import DType, as_dtype
from ._manipulation import broadcast_to
from ._pipeline import mode
from ._types import described, type_of, types_of
from ._values import Cell, Device, Failure, Input, hold
from ._wire import Message, Shape, v1

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


def _is_named_tuple(x: object) -> bool:
    return isinstance(x, tuple) and hasattr(x, "_make")


def _fields(x: object) -> dict[str, Any] | None:
    if not dataclasses.is_dataclass(x) or isinstance(x, type):
        return None
    return {each.name: getattr(x, each.name) for each in dataclasses.fields(x)}


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Goes into tuples, named or not, lists, dicts and dataclasses, and copies what changes."""
    is_sequence = type(tree) in (list, tuple) or _is_named_tuple(tree)
    items = tree if type(tree) is dict else dict(enumerate(tree)) if is_sequence else _fields(tree)
    if items is None:
        return function(tree)
    mapped = {key: _map_leaves(function, each) for key, each in items.items()}
    if all(map(operator.is_, mapped.values(), items.values())):
        return tree
    if type(tree) is dict:
        return mapped
    if is_sequence:
        return getattr(tree, "_make", type(tree))(mapped.values())
    changed = copy.copy(tree)
    for name, each in mapped.items():
        object.__setattr__(changed, str(name), each)
    return changed


def _arrays_in(tree: Any) -> list[Array]:
    leaves: list[object] = []

    def note(x: object) -> object:
        leaves.append(x)
        return x

    _map_leaves(note, tree)
    return [x for x in leaves if isinstance(x, Array)]


def _on_server(tree: Any, device: Device, make: Callable[[Any, Device], Array]) -> Any:
    """With our arrays in the places of NumPy's."""

    def converted(x: object) -> object:
        if not isinstance(x, np.ndarray | np.generic):
            return x
        array = make(x, device)
        return Array(array._value, scalar=True) if isinstance(x, np.generic) else array

    return _map_leaves(converted, tree)


def _uploaded(x: Any, device: Device) -> Array:
    return asarray(x, device=device)


def _read_only(x: Any, device: Device) -> Array:
    """An update of an argument could not reach NumPy's array."""
    return broadcast_to(_uploaded(x, device), x.shape)


def _stand_in(x: Any, device: Device) -> Array:
    cell = Cell((as_dtype(x.dtype), x.shape), device)
    cell.failure = Failure(TypeError("explain knows only the types of NumPy's arrays"))
    return Array(hold(cell))


def _device_of(tree: Any) -> Device:
    arrays = _arrays_in(tree)
    return arrays[0].device if arrays else _dispatch.find_device(None)


@contextmanager
def _in_mode(name: str, device: Device) -> Iterator[None]:
    mode_token, device_token = mode.set(mode.get() or name), compiling_for.set(device)
    try:
        yield
    finally:
        mode.reset(mode_token)
        compiling_for.reset(device_token)


@dataclass(frozen=True)
class Step:
    """A kernel, and the ops that are fused into it."""

    primitive: str
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Explanation:
    """What a call would do. Views and the ops that were optimised away have no step."""

    steps: tuple[Step, ...]
    outputs: tuple[tuple[DType, Shape], ...]
    peak_bytes: int
    # The plan in Graphviz's language.
    dot: str = field(repr=False)
    # Whether an extent depends on data. It is then -1, and the steps, the peak and the picture
    # cover only what runs before it is known.
    partial: bool

    def __str__(self) -> str:
        steps = (
            f"step {n}: {x.primitive}({', '.join(x.ops)})" for n, x in enumerate(self.steps, 1)
        )
        outputs = (f"output: {dtype}{list(shape)}" for dtype, shape in self.outputs)
        later = ["later steps depend on the data, as does each extent of -1"] * self.partial
        peak = f"peak memory{' until then' * self.partial}: {self.peak_bytes:,} bytes"
        return "\n".join((*steps, *later, *outputs, peak))


@dataclass(frozen=True)
class Trace:
    """The graph that a call would send."""

    graph: Message
    # For each of the graph's inputs.
    inputs: Sequence[Input]
    # The call's arrays in order, by which a benchmark tells them from the other inputs.
    arguments: Sequence[Array]
    device: Device


class Compiled(Generic[P, R]):
    """What `compile` returns."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., R] = function
        # As a method, the instance.
        self._bound: tuple[object, ...] = ()

    def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        call = arguments, keywords
        with _in_mode("fusing", device := _device_of(call)):
            given, named = _on_server(call, device, _read_only)
            returned = self._function(*self._bound, *given, **named)
            uploads = {id(x._base) for x in _arrays_in((given, named))}
            uploads -= {id(x._base) for x in _arrays_in(call)}

            def writable(x: object) -> object:
                """A view of a NumPy argument was read-only only for the sake of NumPy's array."""
                is_tied = isinstance(x, Array) and not x._is_scalar and id(x._base) in uploads
                return Array(x._value) if isinstance(x, Array) and is_tied else x

            result: R = _on_server(_map_leaves(writable, returned), device, _uploaded)
        if device._session.eager and mode.get() is None:
            device._session.synchronize()
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Compiled[P, R]: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Compiled[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        method = copy.copy(self)
        method._bound = (instance,)
        return method

    def _trace(self, /, *arguments: Any, **keywords: Any) -> Trace:
        call = arguments, keywords
        given, named = call = _on_server(call, device := _device_of(call), _stand_in)
        with _in_mode("explaining", device):
            result = _on_server(self._function(*self._bound, *given, **named), device, _uploaded)
            outputs = [_dispatch.run("identity", x._value).cell for x in _arrays_in(result)]
        if not outputs:
            raise TypeError("the function returns no array, and so has nothing to explain")
        wiring = Wiring(shelved_behind(outputs))
        return Trace(wiring.graph(outputs), wiring.inputs, _arrays_in(call), outputs[0].device)

    def explain(self, /, *arguments: P.args, **keywords: P.kwargs) -> Explanation:
        """The kernels, results and memory of such a call. It computes only what Python reads."""
        trace = self._trace(*arguments, **keywords)

        def operand(x: Any) -> _wire.Fields:
            return _wire.operand(x) if (type := type_of(x)) is None else described(type)

        inputs = list(map(operand, trace.inputs))
        request = v1.ExplainRequest(graph=trace.graph, inputs=inputs, device=trace.device.name)
        reply = trace.device._session.connection.call("Explain", request)
        return Explanation(
            tuple(Step(x.primitive, tuple(x.ops)) for x in reply.steps),
            tuple(types_of(reply)),
            reply.peak_bytes,
            reply.dot,
            reply.partial,
        )


def compile(function: Callable[P, R], /) -> Compiled[P, R]:
    """Keeps a function's ops in one graph, even for an eager client, and gives it `explain`.

    Its Python code runs at every call, so it sees the present value of all that it uses.
    """
    return Compiled(function)
