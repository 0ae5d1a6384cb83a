"""The ops that a function gives for inputs of certain shapes, with nothing computed."""

from __future__ import annotations

import hashlib
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _dispatch, _onnx, _trees, _wire
from ._array import Array
from ._current import compiling_for
from ._dtypes import DType, as_dtype
from ._holder import as_operand
from ._pipeline import mode, saving
from ._values import Cell, Failure, Input, Line, Literal, Shelved, Type, describe, hold
from ._wire import DTYPES, Message, Shape, v1

# A constant of more elements is a weight, and may not depend on the sizes.
_FEW = 16
# They change nothing in a stored graph, and whether the library records them can depend on sizes.
_COPIES = "copy", "identity", "to_device"
_LIBRARIES = {__package__, "google", "grpc", "numpy", *sys.stdlib_module_names}


class Argument(NamedTuple):
    """An operand or an attribute of a step."""

    # "tensor" or "scalar" for an operand, and otherwise the attribute's name.
    role: str
    # The number of an input or a result, a weight, a text, a dtype, None for an operand that is
    # left out, or a few numbers. Only those numbers may differ from one size to the next.
    value: int | Weight | str | DType | None | NDArray[Any]

    @property
    def outline(self) -> object:
        x = self.value
        return self.role, type(x), (x.dtype, x.shape) if isinstance(x, np.ndarray) else x


# What stands for each input and result so far. A result that nothing holds has no cell.
Known: TypeAlias = dict[Cell | None, Argument]


@dataclass(frozen=True, eq=False)
class Weight:
    """Equal ones are one object."""

    array: NDArray[Any]


class Step(NamedTuple):
    op: str
    arguments: list[Argument]
    results: int
    line: Line


class Recording(NamedTuple):
    steps: list[Step]
    # Of the inputs and then of each step's results, which are numbered in this order.
    types: list[Type]
    # The numbers of the outputs, by name.
    outputs: dict[str, int]


def _is_array(x: object) -> bool:
    return isinstance(x, Array | np.ndarray | np.generic)


def _named(paths: Sequence[tuple[Any, ...]], kind: str) -> list[str]:
    names = ["_".join(map(str, path)) for path in paths]
    if len(set(names)) < len(names) or "" in names:
        raise ValueError(f"each {kind} needs a name of its own, and they have {names}")
    return names


def _number(x: Any) -> NDArray[Any]:
    return np.array(x, np.uint64 if type(x) is int and x > _wire.INT64_MAX else type(x))


def _attribute(x: Message) -> Any:
    value = getattr(x, kind := x.WhichOneof("value"))
    if kind == "scalar":
        return _attribute(value)
    if kind == "ints":
        return np.array(value.values, np.int64)
    if kind == "complex_value":
        return _number(complex(value.real, value.imag))
    return DTYPES[value] if kind == "dtype" else value if kind == "string_value" else _number(value)


def _needed(outputs: Sequence[Cell]) -> list[Shelved]:
    """In an order that follows from the graph alone, even if the function keeps some for later."""
    found: dict[int, Shelved] = {}
    waiting = [cell.source for cell in reversed(outputs) if cell.source]
    while waiting:
        sources = (x.source for x in reversed(waiting[-1].inputs) if isinstance(x, Cell))
        if first := [each for each in sources if each and each.number not in found]:
            waiting += first
        else:
            found.setdefault(waiting[-1].number, waiting.pop())
    return list(found.values())


def is_programs(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in _LIBRARIES


def _last_line(error: BaseException) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [f" at {x.f_code.co_filename}:{number}" for x, number in frames if is_programs(x)]
    return lines[-1] if lines else ""


class Recorder:
    """Runs a function on stand-ins for its example's arrays. Other arguments keep their values."""

    def __init__(self, function: Callable[..., Any], example: Any) -> None:
        signature = inspect.signature(function)
        if isinstance(example, Mapping):
            self._call = signature.bind(**example)
        else:
            self._call = signature.bind(*example if type(example) in (tuple, list) else [example])
        self._function = function
        self._example = dict(self._call.arguments)
        self.device = _trees.device_of(self._example)
        arrays = [leaf for leaf in _trees.leaves(self._example) if _is_array(leaf[1])]
        names = _named([path for path, _ in arrays], "input")
        self.inputs: dict[str, Type] = {
            name: (as_dtype(x.dtype), x.shape) for name, (_, x) in zip(names, arrays, strict=True)
        }
        # By their content, and by their cell or preloaded name.
        self._weights: dict[Hashable, Weight] = {}
        self._downloaded: dict[Hashable, NDArray[Any] | Weight] = {}
        self._unreadable = Failure(TypeError("an input has no values while it is saved"))

    def record(self, shapes: Sequence[Shape]) -> Recording:
        types = zip(self.inputs.values(), shapes, strict=True)
        inputs = [Cell((dtype, shape), self.device) for (dtype, _), shape in types]
        outputs = self._run(inputs)
        known: Known = {cell: Argument("tensor", number) for number, cell in enumerate(inputs)}
        recording = Recording([], [cell.type for cell in inputs], {})
        names: dict[Cell | None, str] = {cell: name for name, cell in outputs.items()}
        for each in _needed(list(outputs.values())):
            step, first = self._step(each, known), each.results[0][0]()
            if first in names:
                recording.outputs[names[first]] = len(recording.types)
            elif step.op in _COPIES and step.arguments[0].role == "tensor":
                known[first] = step.arguments[0]
                continue
            recording.steps.append(step)
            for cell, cell_type in each.results:
                known[cell()] = Argument("tensor", len(recording.types))
                recording.types.append(cell_type)
        return recording

    def _run(self, inputs: list[Cell]) -> dict[str, Cell]:
        cells = iter(inputs)

        def stand_in(x: Any) -> Any:
            if not _is_array(x):
                return x
            cell = next(cells)
            cell.failure = self._unreadable
            is_scalar = x._is_scalar if isinstance(x, Array) else isinstance(x, np.generic)
            return Array(hold(cell), scalar=is_scalar)

        self._call.arguments.update(_trees.map_leaves(stand_in, self._example))
        tokens = mode.set("explaining"), saving.set(True), compiling_for.set(self.device)
        place = ""
        try:
            outputs = self._outputs(self._function(*self._call.args, **self._call.kwargs))
        except Exception as error:
            if not self._unreadable.is_reported:
                raise
            place = _last_line(error)
        finally:
            for token in tokens:
                token.var.reset(token)  # type: ignore[arg-type]
        if self._unreadable.is_reported:
            raise TypeError(
                f"cannot save a function that reads values{place}, as float(x), `if x > 0` and the "
                "shape of x[mask] do; a file holds only ops, so choose with td.where"
            )
        return outputs

    def _outputs(self, returned: Any) -> dict[str, Cell]:
        leaves = [leaf for leaf in _trees.leaves(returned) if leaf[1] is not None]
        if not leaves:
            raise TypeError("cannot save a function that returns no array")
        paths = [p if p and isinstance(p[0], str) else ("output", *p) for p, _ in leaves]
        outputs = {}
        for name, (_, x) in zip(_named(paths, "output"), leaves, strict=True):
            if name in self.inputs:
                raise ValueError(f"an input and an output cannot both have the name {name!r}")
            if not _is_array(x) and not isinstance(x, _wire.Scalar):
                raise TypeError(f"cannot save a function that returns a {type(x).__name__}")
            operand = as_operand(x if _is_array(x) else _number(x))
            outputs[name] = _dispatch.run("identity", operand).cell
        return outputs

    def _step(self, node: Shelved, known: Known) -> Step:
        op = node.signature.op
        attributes = v1.Node.FromString(node.signature.encoded).attributes
        operands = (self._operand(x, known, node.line) for x in node.inputs)
        named = (Argument(name, _attribute(attributes[name])) for name in sorted(attributes))
        return Step(op, [*operands, *named], len(node.results), node.line)

    def _operand(self, x: Input, known: Known, line: Line) -> Argument:
        if x is None:
            return Argument("tensor", None)
        if isinstance(x, np.ndarray):
            return Argument("tensor", self._constant(x))
        if not isinstance(x, Cell):
            return Argument("scalar", _number(x.number if isinstance(x, Literal) else x))
        if x in known:
            return known[x]
        if x.failure is self._unreadable:
            raise TypeError(
                f"cannot save a function that keeps state: at {describe(line)} it uses an array "
                "from an earlier call"
            )
        key = x.handle.name if x.handle and x.handle.name.startswith("shared/") else x
        if key not in self._downloaded:
            # A second hold would make the program's own look dropped, and its array spent.
            self._downloaded[key] = self._constant(x.device._session.download(x.value() or hold(x)))
        return Argument("tensor", self._downloaded[key])

    def _constant(self, x: NDArray[Any]) -> NDArray[Any] | Weight:
        if math.prod(x.shape) <= _FEW:
            return x
        key = x.dtype, x.shape, hashlib.sha256(_onnx.elements(x)).digest()
        return self._weights.setdefault(key, Weight(x))
