"""A Python function as one graph, which the server fuses and plans once."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _dispatch, _saving, _wire
from ._array import Array
from ._backlog import shelved_behind
from ._batch import Wiring
from ._connection import StrPath
from ._creation import asarray
from ._current import compiling_for
from ._dtypes import DType, as_dtype
from ._manipulation import broadcast_to
from ._pipeline import mode
from ._trees import arrays_in, device_of, map_leaves, on_server
from ._types import described, type_of, types_of
from ._values import Cell, Device, Failure, Input, hold
from ._wire import Message, Shape, v1

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


def _uploaded(x: Any, device: Device) -> Array:
    return asarray(x, device=device)


def _read_only(x: Any, device: Device) -> Array:
    """An update of an argument could not reach NumPy's array."""
    return broadcast_to(_uploaded(x, device), x.shape)


def _stand_in(x: Any, device: Device) -> Array:
    cell = Cell((as_dtype(x.dtype), x.shape), device)
    cell.failure = Failure(TypeError("explain knows only the types of NumPy's arrays"))
    return Array(hold(cell))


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
        with _in_mode("fusing", device := device_of(call)):
            given, named = on_server(call, device, _read_only)
            returned = self._function(*self._bound, *given, **named)
            uploads = {id(x._base) for x in arrays_in((given, named))}
            uploads -= {id(x._base) for x in arrays_in(call)}

            def writable(x: object) -> object:
                """A view of a NumPy argument was read-only only for the sake of NumPy's array."""
                is_tied = isinstance(x, Array) and not x._is_scalar and id(x._base) in uploads
                return Array(x._value) if isinstance(x, Array) and is_tied else x

            result: R = on_server(map_leaves(writable, returned), device, _uploaded)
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
        given, named = call = on_server(call, device := device_of(call), _stand_in)
        with _in_mode("explaining", device):
            result = on_server(self._function(*self._bound, *given, **named), device, _uploaded)
            outputs = [_dispatch.run("identity", x._value).cell for x in arrays_in(result)]
        if not outputs:
            raise TypeError("the function returns no array, and so has nothing to explain")
        wiring = Wiring(shelved_behind(outputs))
        return Trace(wiring.graph(outputs), wiring.inputs, arrays_in(call), outputs[0].device)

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

    def save(
        self,
        path: StrPath,
        example_inputs: Any,
        *,
        free: Mapping[str, Mapping[int, str]] | None = None,
        limits: Mapping[str, tuple[int, int | None]] | None = None,
    ) -> None:
        """Writes the function and the arrays that it uses as an .onnx file, for `tensord --models`.

        example_inputs: the arguments of a call, as a tuple or a dict. The arrays among them become
            the file's inputs, with these dtypes and shapes. The others keep their values.
        free: names for the axes that may have any extent, as in {"x": {0: "batch"}}.
        limits: the least and the most of such an extent, as in {"batch": (2, None)}.

        The function's Python code runs at many sizes, with arrays that have no values.
        """
        function = functools.partial(self._function, *self._bound)
        name = getattr(self, "__name__", "function")
        _saving.save(function, name, path, example_inputs, free or {}, limits or {})


def compile(function: Callable[P, R], /) -> Compiled[P, R]:
    """Keeps a function's ops in one graph, even for an eager client, and adds `explain` and `save`.

    Its Python code runs at every call, so it sees the present value of all that it uses.
    """
    return Compiled(function)
