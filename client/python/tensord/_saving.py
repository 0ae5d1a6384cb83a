"""A function as an ONNX file, whose nodes are our own ops. docs/saving.md gives the format."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _onnx
from ._connection import StrPath
from ._extents import Free, free_extents
from ._fitting import Extent, Formula
from ._generalizing import General
from ._onnx import Attribute, Encoded
from ._recording import Recorder, Step, Weight
from ._values import UNKNOWN, describe


def _conditions(free: Free, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """What the graph counts on, each after the words for it and before the extents to show."""
    first, *others = free.places
    for other in others:
        words = f"{free.name} must be the same in {names[first.value]} and {names[other.value]}"
        yield words, ("equal", first, other), first, other
    if free.least > 0:
        yield (
            f"{free.name} must be at least {free.least}",
            ("greater_equal", first, free.least),
            first,
        )
    if free.most is not None:
        yield f"{free.name} must be at most {free.most}", ("less_equal", first, free.most), first
    if free.multiple > 1:
        rest = "remainder", first, free.multiple
        yield f"{free.name} must be a multiple of {free.multiple}", ("equal", rest, 0), first


class _Writer:
    def __init__(self, recorder: Recorder, general: General) -> None:
        self._general, self._inputs = general, list(recorder.inputs)
        self._attribute_types = recorder.device._session.connection.attribute_types
        self._nodes: list[Encoded] = []
        self._tensors: dict[str, NDArray[Any]] = {}
        # Of the recording's inputs and results so far.
        self._values = list(recorder.inputs)
        # Of the constants and the formulas that the graph has already.
        self._made: dict[Hashable, str] = {}
        ports = {*recorder.inputs, *general.recording.outputs}
        self._names = (name for n in itertools.count() if (name := f"v{n}") not in ports)

    def write(self, name: str, path: Path) -> None:
        recording = self._general.recording
        checks = [
            self._check(*condition)
            for free in self._general.free
            for condition in _conditions(free, self._inputs)
        ]
        for index, step in enumerate(recording.steps):
            self._values += self._step(index, step)
        for output, number in recording.outputs.items():
            value = self._values[number]
            # The server drops nodes that no output needs, so each check multiplies a shape by 1.
            shape = self._add("Shape", [value])
            for check in checks:
                shape = self._add("Mul", [shape, check])
            self._nodes.append(_onnx.node("Reshape", output, [value, shape], [output], allowzero=1))
        inputs = list(map(self._port, self._inputs, itertools.count()))
        outputs = list(itertools.starmap(self._port, recording.outputs.items()))
        _onnx.write(path, self._tensors, partial(_onnx.model, name, self._nodes, inputs, outputs))

    def _port(self, name: str, value: int) -> Encoded:
        general = self._general
        dtype, shape = general.recording.types[value]
        named = {general.column(each.places[0]): each.name for each in general.free}
        columns = (general.column(Extent(value, axis)) for axis in range(len(shape)))
        extents = [named.get(x, x[0] if len({*x, UNKNOWN}) == 2 else None) for x in columns]
        return _onnx.port(name, dtype, extents)

    def _add(self, op: str, inputs: Sequence[str], /, **more: Attribute) -> str:
        name = next(self._names)
        self._nodes.append(_onnx.node(op, name, inputs, [name], **more))
        return name

    def _check(self, words: str, condition: Formula, *shown: Extent) -> str:
        """A 1, from a node that fails unless the condition holds."""
        return self._add("require", list(map(self._formula, (condition, *shown))), message=words)

    def _constant(self, x: NDArray[Any] | Weight) -> str:
        key = x if isinstance(x, Weight) else (x.dtype, x.shape, x.tobytes())
        if key not in self._made:
            self._made[key] = name = next(self._names)
            self._tensors[name] = x.array if isinstance(x, Weight) else x
        return self._made[key]

    def _formula(self, x: Formula) -> str:
        if not isinstance(x, Extent | tuple):
            return self._constant(np.array(x))
        if (key := repr(x)) not in self._made:  # Which tells 1 from 1.0.
            if isinstance(x, Extent):
                shape = self._add("Shape", [self._values[x.value]])
                self._made[key] = self._add("Gather", [shape, self._formula(x.axis)])
            else:
                self._made[key] = self._add(x[0], list(map(self._formula, x[1:])))
        return self._made[key]

    def _computed(self, formulas: Sequence[Formula], like: NDArray[Any]) -> str:
        parts = [self._add("cast", [self._formula(x)], dtype=like.dtype) for x in formulas]
        return self._add("reshape", [self._add("stack", parts)], shape=like.shape)

    def _step(self, index: int, step: Step) -> list[str]:
        inputs: list[tuple[str, str]] = []
        attributes: dict[str, Attribute] = {}
        for position, (role, x) in enumerate(step.arguments):
            kind = self._attribute_types[step.op].get(role)
            if isinstance(x, str | np.dtype):
                attributes[role] = x
            elif x is None or isinstance(x, int):
                inputs.append((role, "" if x is None else self._values[x]))
            elif isinstance(x, np.ndarray) and (index, position, 0) in self._general.formulas:
                formulas = [self._general.formulas[index, position, i] for i in range(x.size)]
                inputs.append((role, self._computed(formulas, x)))
            elif isinstance(x, np.ndarray) and kind in ("BOOL", "INT", "INTS"):
                attributes[role] = tuple(x.ravel().tolist()) if kind == "INTS" else int(x)
            else:  # ONNX's own float attributes have only single precision.
                inputs.append((role, self._constant(x)))
        if any(role != "tensor" for role, _ in inputs):
            attributes["roles"] = [role for role, _ in inputs]
        outputs = list(itertools.islice(self._names, step.results))
        label = f"{outputs[0]} at {Path(describe(step.line)).name}"
        self._nodes.append(
            _onnx.node(step.op, label, [x for _, x in inputs], outputs, **attributes)
        )
        return outputs


def save(
    function: Callable[..., Any],
    name: str,
    path: StrPath,
    example: Any,
    free: Mapping[str, Mapping[int, str]],
    limits: Mapping[str, tuple[int, int | None]],
) -> None:
    if Path(path).suffix != ".onnx":
        raise ValueError(
            f"a server loads only files whose names end in .onnx, and not {str(path)!r}"
        )
    recorder = Recorder(function, example)
    general = General(recorder, free_extents(recorder.inputs, free, limits))
    _Writer(recorder, general).write(name, Path(path))
