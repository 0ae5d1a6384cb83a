"""Runs an op now, or records it if a function is being compiled."""

from collections.abc import Sequence

from . import _current, _trace
from ._dtypes import INEXACT, KIND_RANK
from ._values import Deferred, Device, Handle, Operand, Value, known
from ._wire import INTEGER_SCALARS, Attributes, Scalar


def find_device(device: Device | str | None, near: Device | None = None) -> Device:
    """While tracing, arrays are made where the graph will run."""
    trace = _trace.active.get()
    return _current.find_device(device, near if trace is None else trace.device)


def fitted(operands: Sequence[Operand]) -> Sequence[Operand]:
    """The protocol's integers have 64 bits. Beside floats, a wider one serves as a float."""
    for x in operands:
        if type(x) is int and x not in INTEGER_SCALARS:
            if any(getattr(other, "dtype", "bool") in INEXACT for other in operands):
                return [float(each) if type(each) is int else each for each in operands]
            break
    return operands


def run(
    op: str,
    operands: Sequence[Operand],
    attributes: Attributes,
    results: int = 1,
    device: Device | None = None,
) -> Sequence[Value]:
    operands = fitted(operands)
    if (trace := _trace.active.get()) is not None:
        return trace.record(op, operands, attributes, results, device)
    device = device or device_for(operands)
    return device._session.execute(op, operands, attributes, results, device)


def device_for(operands: Sequence[Operand]) -> Device:
    for x in operands:
        if isinstance(x, Value):
            return x.device
    return find_device(None)


def run_one(op: str, *operands: Operand, **attributes: object) -> Value:
    return run(op, operands, attributes)[0]


def updated(op: str, x: Value, *operands: Operand, **attributes: object) -> Value:
    """The result of an op that keeps the dtype and shape of `x`."""
    return Deferred("", x.dtype, x.shape, x.device, op, fitted([x, *operands]), attributes)


def replace(old: Value, new: Value) -> Value:
    """What a storage that has `old` holds next.

    A resident tensor keeps its handle. So the server can write an update in place, and a compiled
    function that uses the array sees the change.
    """
    if new is old:
        return old
    if not isinstance(old, Handle):
        return run_one("identity", new)
    if _trace.active.get() is not None:
        raise _trace.side_effect()
    old.session.overwrite(old, new)
    return old


def in_place(op: str, x: Value, other: Operand) -> Value:
    """What `x += other` and its kin leave in `x`."""
    if isinstance(other, Value):
        known(other.shape)  # Or it might broadcast `x` when the graph runs.
    # A number's type is all that counts, and then one answer serves for every value.
    like = type(other)() if isinstance(other, Scalar) else other
    ((dtype, shape),) = _trace.explain_op(x.session, op, [x, like], {})
    if shape != x.shape:
        raise ValueError(f"{op} in place: shape {x.shape} would become {shape}")
    if KIND_RANK[dtype] > KIND_RANK[x.dtype]:
        raise TypeError(f"{op} in place: dtype {x.dtype} would become {dtype}")
    result = Deferred("", dtype, shape, x.device, op, fitted([x, other]), {})
    if dtype == x.dtype:
        return result
    return Deferred("", x.dtype, shape, x.device, "cast", [result], {"dtype": x.dtype})
