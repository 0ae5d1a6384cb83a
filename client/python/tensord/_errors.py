"""A failed call as the exception that Python code expects."""

import re
from typing import Any

import grpc
from numpy.linalg import LinAlgError

from ._wire import ERROR_REASONS, Message


class ModelNotFoundError(KeyError):
    """Its text is a sentence, which KeyError would put in quotes."""

    __str__ = Exception.__str__


_BY_REASON: dict[str, type[Exception]] = {
    "MALFORMED": TypeError,
    "DTYPE": TypeError,
    "UNKNOWN_OP": ValueError,
    "SHAPE": ValueError,
    "VALUE": ValueError,
    "DEVICE_MISMATCH": ValueError,
    "DEVICE_NOT_FOUND": ValueError,
    "LIMIT": ValueError,
    "MATRIX": LinAlgError,
    "INDEX": IndexError,
    "OUT_OF_MEMORY": MemoryError,
    "OVERLOADED": ConnectionError,
    "STORAGE": OSError,
    "DAMAGED": OSError,
    "MODEL_NOT_FOUND": ModelNotFoundError,
}
_BY_CODE: dict[grpc.StatusCode, type[Exception]] = {
    grpc.StatusCode.UNAVAILABLE: ConnectionError,
    grpc.StatusCode.DEADLINE_EXCEEDED: TimeoutError,
    grpc.StatusCode.UNAUTHENTICATED: PermissionError,
    grpc.StatusCode.PERMISSION_DENIED: PermissionError,
}
# Releasing tensors may cure these.
FOR_LACK_OF_ROOM = "OUT_OF_MEMORY", "LIMIT"
# The names in a recorded graph are the library's, and mean nothing to the caller.
_NODE = re.compile(r'^node \d+ \("[^"]*" = (\w+)\)')


def reason_of(error: BaseException) -> str | None:
    """Why the server refused, such as "OVERLOADED". None if the error is not the server's."""
    return getattr(error, "_tensord_reason", None)


def with_reason(error: Exception, reason: str | None) -> Exception:
    error.__dict__["_tensord_reason"] = reason
    return error


def _reason(failure: grpc.RpcError) -> str | None:
    trailers: Any = failure.trailing_metadata() or ()
    name: str = dict(trailers).get("tensord-reason", "")
    return name.removeprefix("ERROR_REASON_") or None


def _kind_of(failure: grpc.RpcError) -> type[Exception]:
    reason, code = _reason(failure), failure.code()
    # That is how a proxy's reset of the stream shows, when the server behind it has died.
    if reason is None and code in (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL):
        return ConnectionError
    return _BY_REASON.get(reason or "") or _BY_CODE.get(code, RuntimeError)


def without_node(message: str) -> str:
    return _NODE.sub(r"\1", message)


def translate_reply(error: Message) -> Exception:
    """For a request of a stream. Its message still names the node."""
    reason = ERROR_REASONS.get(error.reason)
    code = next((x for x in grpc.StatusCode if x.value[0] == error.code), grpc.StatusCode.UNKNOWN)
    kind = _BY_REASON.get(reason or "") or _BY_CODE.get(code, RuntimeError)
    return with_reason(kind(error.message), reason)


def cause_of_loss(error: BaseException) -> str:
    """What the server says of a tensor that it does not have, if it knows more than that."""
    found = re.search(r"(if it had one|it was lost).*", str(error))
    return found[0] if found else ""


def lost_array(address: str, error: BaseException) -> Exception:
    cause = cause_of_loss(error)
    if not cause.startswith("it was lost"):
        cause = (
            "the server has restarted and lost it, or the session was closed or outlived its lease"
        )
    message = (
        f"an array is gone from {address}: {cause}. What was stored can be loaded again, and new "
        "arrays will work"
    )
    return with_reason(RuntimeError(message), "TENSOR_NOT_FOUND")


def translate(failure: grpc.RpcError, address: str) -> Exception:
    # gRPC raises the call itself. That cycle would keep the callers' arrays until a collection.
    failure.__traceback__ = None
    message = without_node(failure.details() or failure.code().name)
    if (reason := _reason(failure)) is None:
        message = f"the call to tensord at {address} failed: {message}"
    return with_reason(_kind_of(failure)(message), reason)
