"""A failed call as the exception that Python code expects."""

import re
from typing import Any

import grpc

_BY_REASON: dict[str, type[Exception]] = {
    "MALFORMED": TypeError,
    "DTYPE": TypeError,
    "UNKNOWN_OP": ValueError,
    "SHAPE": ValueError,
    "VALUE": ValueError,
    "DEVICE_MISMATCH": ValueError,
    "DEVICE_NOT_FOUND": ValueError,
    "LIMIT": ValueError,
    "INDEX": IndexError,
    "OUT_OF_MEMORY": MemoryError,
    "OVERLOADED": ConnectionError,
}
_BY_CODE: dict[grpc.StatusCode, type[Exception]] = {
    grpc.StatusCode.UNAVAILABLE: ConnectionError,
    grpc.StatusCode.DEADLINE_EXCEEDED: TimeoutError,
    grpc.StatusCode.UNAUTHENTICATED: PermissionError,
    grpc.StatusCode.PERMISSION_DENIED: PermissionError,
}
# The names in a traced graph are the library's, and mean nothing to the caller.
_NODE = re.compile(r'^node \d+ \("[^"]*" = (\w+)\)')


def reason_of(error: BaseException) -> str | None:
    """Why the server refused, such as "OVERLOADED". None if the error is not the server's."""
    return getattr(error, "_tensord_reason", None)


def with_reason(error: Exception, reason: str | None) -> Exception:
    error.__dict__["_tensord_reason"] = reason
    return error


def translate(failure: grpc.RpcError, address: str) -> Exception:
    trailers: Any = failure.trailing_metadata() or ()
    reason = dict(trailers).get("tensord-reason", "").removeprefix("ERROR_REASON_")
    kind = _BY_REASON.get(reason) or _BY_CODE.get(failure.code(), RuntimeError)
    message = _NODE.sub(r"\1", failure.details() or failure.code().name)
    if not reason:
        message = f"the call to tensord at {address} failed: {message}"
    return with_reason(kind(message), reason or None)
