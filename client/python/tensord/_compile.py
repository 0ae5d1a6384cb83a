"""A Python function as one graph, which the server fuses and plans once."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import numpy as np

from . import _dispatch, _trace
from ._array import Array, apply, as_operand
from ._dtypes import DType
from ._errors import reason_of
from ._values import Deferred, Device, Handle, Value
from ._wire import Message, Shape, v1

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_REMEMBERED_TRACES = 64


def _is_named_tuple(x: object) -> bool:
    return isinstance(x, tuple) and hasattr(x, "_make")


def _fields(x: object) -> dict[str, Any] | None:
    if not dataclasses.is_dataclass(x) or isinstance(x, type):
        return None
    return {each.name: getattr(x, each.name) for each in dataclasses.fields(x)}


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Goes into tuples, named or not, lists, dicts and dataclasses."""
    if type(tree) is dict:
        return {key: _map_leaves(function, each) for key, each in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(_map_leaves(function, each) for each in tree)
    if _is_named_tuple(tree):
        return tree._make(_map_leaves(function, each) for each in tree)
    if (fields := _fields(tree)) is None:
        return function(tree)
    mapped = copy.copy(tree)
    for name, each in fields.items():
        object.__setattr__(mapped, name, _map_leaves(function, each))
    return mapped


def _is_array(x: object) -> bool:
    return isinstance(x, Array | np.ndarray | np.generic)


def _is_scalar(x: object) -> bool:
    return isinstance(x, np.generic) or (isinstance(x, Array) and x._is_scalar)


def _key(tree: Any, arrays: list[Any]) -> tuple[object, ...]:
    """What a trace depends on. Adds the arrays to `arrays`, in the order of _map_leaves."""
    if _is_array(tree):
        arrays.append(as_operand(tree))
        return Array, tree.dtype, tree.shape, _is_scalar(tree)
    if type(tree) is dict:
        return dict, tuple((_key(name, []), _key(each, arrays)) for name, each in tree.items())
    if type(tree) in (list, tuple) or _is_named_tuple(tree):
        return type(tree), tuple(_key(each, arrays) for each in tree)
    if (fields := _fields(tree)) is not None:
        return type(tree), _key(fields, arrays)
    if isinstance(tree, float | complex | slice):
        return repr(tree), type(tree)  # Tells -0.0 from 0.0, and finds NaN again.
    if not isinstance(tree, Hashable):
        raise TypeError(
            "a compiled function takes arrays, hashable constants, and tuples, lists and dicts of "
            f"them, but not a {type(tree).__name__}"
        )
    return type(tree), tree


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


@dataclass
class _Program:
    graph: Message
    # The graph's inputs after the arguments.
    captured: list[Handle]
    # What the function returned, with arrays in the places of the graph's outputs.
    result: Any
    graph_id: str | None = None
    is_lost: bool = False

    def run(self, arguments: list[Any], device: Device) -> Any:
        given = [x.session.evaluate(x) if isinstance(x, Deferred) else x for x in arguments]
        outputs = iter(self._outputs([*given, *self.captured], device))
        return _map_leaves(
            lambda x: Array(next(outputs), scalar=_is_scalar(x)) if _is_array(x) else x, self.result
        )

    def _outputs(self, operands: list[Any], device: Device) -> list[Handle]:
        session, count = device._session, len(self.graph.outputs)
        if self.graph_id is not None:
            try:
                request = v1.RunRequest(graph_id=self.graph_id)
                return session.compute("Run", request, operands, count, device)[0]
            except RuntimeError as error:
                if reason_of(error) != "GRAPH_NOT_FOUND":
                    raise
        request = v1.RunRequest(graph=self.graph)
        outputs, reply = session.compute("Run", request, operands, count, device)
        self.graph_id = reply.graph_id
        return outputs


def _record(function: Callable[..., Any], device: Device, call: Any) -> _Program:
    trace = _trace.Trace(device)
    inputs: list[tuple[Array, Value]] = []

    def as_input(x: Any) -> Any:
        if not _is_array(x):
            return x
        symbol = trace.input(x)
        inputs.append((Array(symbol, scalar=_is_scalar(x)), symbol))
        return inputs[-1][0]

    def as_output(x: Any) -> Any:
        if not _is_array(x):
            return x
        output = x if isinstance(x, Array) else apply("identity", x)
        trace.graph.outputs.append(trace.name_of(output._value))
        return output

    arguments, keywords = _map_leaves(as_input, call)
    token = _trace.active.set(trace)
    try:
        result = _map_leaves(as_output, function(*arguments, **keywords))
    finally:
        _trace.active.reset(token)
    if any(array._value is not symbol for array, symbol in inputs):
        raise _trace.side_effect()
    if not trace.graph.outputs:
        raise TypeError(
            "a compiled function must return an array, or tuples, lists or dicts with one"
        )
    return _Program(trace.graph, list(trace.captured), result)


class Compiled(Generic[P, R]):
    """What `compile` returns."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., R] = function
        self._programs: dict[Hashable, _Program] = {}
        # As a method, the instance.
        self._bound: tuple[object, ...] = ()

    def _program(self, arguments: Any, keywords: Any) -> tuple[_Program, list[Any], Device]:
        call = (*self._bound, *arguments), keywords
        arrays: list[Any] = []
        key = _key(call, arrays)
        device = _dispatch.device_for(arrays)
        key = key, device
        # The most recently used come last.
        program = self._programs.pop(key, None)
        if program is None or program.is_lost:
            program = _record(self._function, device, call)
        self._programs[key] = program
        for stale in list(self._programs)[:-_REMEMBERED_TRACES]:
            self._programs.pop(stale, None)
        return program, arrays, device

    def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> R:
        if _trace.active.get() is not None:
            return self._function(*self._bound, *arguments, **keywords)
        program, arrays, device = self._program(arguments, keywords)
        try:
            result: R = program.run(arrays, device)
        except RuntimeError as error:
            if reason_of(error) != "TENSOR_NOT_FOUND":
                raise
            program.is_lost = True  # After a restart, a new trace uploads its constants again.
            result = self._program(arguments, keywords)[0].run(arrays, device)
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

    def explain(self, /, *arguments: P.args, **keywords: P.kwargs) -> Explanation:
        """The kernels, results and memory of such a call. It computes nothing."""
        program, arrays, device = self._program(arguments, keywords)
        inputs = [_trace.describe(x) for x in (*arrays, *program.captured)]
        request = v1.ExplainRequest(graph=program.graph, inputs=inputs, device=device.name)
        reply = device._session.connection.call("Explain", request)
        return Explanation(
            tuple(Step(x.primitive, tuple(x.ops)) for x in reply.steps),
            tuple(_trace.types_of(reply)),
            reply.peak_bytes,
            reply.dot,
            reply.partial,
        )


def compile(function: Callable[P, R], /) -> Compiled[P, R]:
    """Makes a function of arrays run as one fused graph, with the bits of its ops run one by one.

    It is traced once for each set of its arrays' dtypes and shapes, and of its other arguments'
    values. So its Python code, such as a `print`, runs only then.
    """
    return Compiled(function)
