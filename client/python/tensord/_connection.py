"""A channel to one server, and the calls that need no session."""

import ipaddress
import math
import os
import random
import re
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import grpc

from ._errors import reason_of, translate
from ._wire import ATTRIBUTE_TYPES, SERVICE, Message, v1

T = TypeVar("T")
StrPath: TypeAlias = str | os.PathLike[str]
Metadata: TypeAlias = tuple[tuple[str, str], ...]

DEFAULT_ADDRESS = "127.0.0.1:50051"
CONNECT_SECONDS = 4.0
RETRIES = 6
RECONNECT_SECONDS = 20.0
_REMEMBERED_EXPLANATIONS = 4096
# Not the module's, whose sequence the program may have seeded.
_RANDOM = random.SystemRandom()
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # So that a server that has come back is soon found.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # One that falls silent fails its calls within 35 s, and a retry within 10 s more.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 25_000),
    ("grpc.http2.ping_timeout_ms", 25_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 10_000),  # The time that connecting may take.
    # A new client does not wait out an older one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    # With windows left to grow, a download runs far ahead of its reader, into fresh memory.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
    # Reads a download on the calling thread, which saves a hand-over for each chunk.
    ("SingleThreadedUnaryStream", 1),
)


@dataclass(frozen=True)
class Tls:
    """PEM files: who may have signed the server's certificate, and the client's own, if any.

    Without `ca`, the system's authorities are trusted.
    """

    ca: StrPath | None = None
    cert: StrPath | None = None
    key: StrPath | None = None


@dataclass(frozen=True)
class Stats:
    """What a client has done since it connected."""

    # The times that the program has waited for an answer from the server.
    round_trips: int = 0
    graphs: int = 0
    # Of messages, without gRPC's own framing.
    bytes_sent: int = 0
    bytes_received: int = 0


def _read_pem(path: StrPath | None, label: str) -> bytes | None:
    if path is None:
        return None
    text = Path(path).read_text("utf-8-sig", errors="replace")
    if f"{label}-----" not in text:
        raise ValueError(f"{path} is not a PEM file with a {label.lower()}")
    return text.encode()


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def _is_local(address: str) -> bool:
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    host = re.sub(r"^(dns:///|ipv4:|ipv6:)|:\d+$", "", address)
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _tls_from_environment() -> Tls | bool:
    names = "TENSORD_TLS_CA", "TENSORD_CLIENT_CERT", "TENSORD_CLIENT_KEY"
    tls = Tls(*(os.environ.get(name) or None for name in names))
    return tls if tls != Tls() else is_set("TENSORD_TLS")


def _open_channel(address: str, tls: Tls | StrPath | bool) -> grpc.Channel:
    if tls is False:
        return grpc.insecure_channel(address, _CHANNEL_OPTIONS)
    if not isinstance(tls, Tls):
        tls = Tls(None if tls is True else tls)
    if (tls.cert is None) != (tls.key is None):
        raise ValueError("a client certificate and its key go together")
    credentials = grpc.ssl_channel_credentials(
        _read_pem(tls.ca, "CERTIFICATE"),
        _read_pem(tls.key, "PRIVATE KEY"),
        _read_pem(tls.cert, "CERTIFICATE"),
    )
    return grpc.secure_channel(address, credentials, _CHANNEL_OPTIONS)


def _authorization(token: str) -> Metadata:
    token = token.removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[!-~]*", token):  # gRPC's own complaint would show the token.
        raise ValueError("a token is one word of printable ASCII")
    return (("authorization", f"Bearer {token}"),) if token else ()


def _unlock(interruption: BaseException) -> None:
    """If Ctrl-C comes as gRPC enters or leaves a lock, that stays held and stops other calls."""
    edges = threading.Condition.__enter__.__code__, threading.Condition.__exit__.__code__
    for frame, _ in traceback.walk_tb(interruption.__traceback__):
        if frame.f_code in edges:
            with suppress(RuntimeError):  # It may not have been taken yet, or be free already.
                frame.f_locals["self"].release()


class Connection:
    """Thread-safe. A call that is interrupted, as by Ctrl-C, is cancelled on the server."""

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        tls: Tls | StrPath | bool | None = None,
        retries: int = RETRIES,
        insecure: bool | None = None,
        reconnect_time: float = RECONNECT_SECONDS,
    ) -> None:
        self._retries = retries
        self._reconnect_time = reconnect_time
        # Whether the program has arrays that are worth waiting for a durable server for.
        self.has_session = False
        # How often the server has gone away, and when if it is away now.
        self.outages = 0
        self._away_since: float | None = None
        self.address = address or os.environ.get("TENSORD_SERVER") or DEFAULT_ADDRESS
        token = os.environ.get("TENSORD_TOKEN", "") if token is None else token
        tls = _tls_from_environment() if tls is None else tls
        insecure = is_set("TENSORD_INSECURE") if insecure is None else insecure
        self.metadata = _authorization(token)
        if self.metadata and tls is False and not insecure and not _is_local(self.address):
            raise PermissionError(
                f"the token would travel to {self.address} unencrypted; pass tls=, or allow that "
                "with insecure=True or TENSORD_INSECURE=1"
            )
        self.reconnect: Callable[[], Connection] = partial(
            Connection, self.address, token, tls, retries, insecure, reconnect_time
        )
        self.closed = False
        # The shortest time that a call has taken, in seconds.
        self.latency = math.inf
        self._counts: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._channel = _open_channel(self.address, tls)
        self._methods = {method.name: self._method(method) for method in SERVICE.methods}
        self._explained = lru_cache(_REMEMBERED_EXPLANATIONS)(self._explain)
        try:
            self.info = self._greet()
        except BaseException:
            self.close()
            raise

    def _method(self, method: Any) -> Any:
        sends = "stream" if method.client_streaming else "unary"
        gets = "stream" if method.server_streaming else "unary"
        # Requests come as bytes, and a download's replies stay so.
        parse = None if method.server_streaming else getattr(v1, method.output_type.name).FromString
        return getattr(self._channel, f"{sends}_{gets}")(
            f"/{SERVICE.full_name}/{method.name}", None, parse, _registered_method=True
        )

    def _greet(self) -> Message:
        try:
            return self.call("GetServerInfo", v1.GetServerInfoRequest(), timeout=CONNECT_SECONDS)
        except (ConnectionError, TimeoutError, RuntimeError) as error:
            if reason_of(error):
                raise
            cause = str(error).partition(" failed: ")[2]
            raise ConnectionError(
                f"no tensord server answers at {self.address}. Start one with `tensord` (in its "
                "checkout, `./dev serve`), or name another with td.connect('HOST:PORT') or "
                f"TENSORD_SERVER. If it is running, check tls=. gRPC says: {cause}"
            ) from None

    def count(self, **amounts: int) -> None:
        with self._counting:
            for name, amount in amounts.items():
                self._counts[name] += amount

    def stats(self) -> Stats:
        with self._counting:
            return Stats(**self._counts)

    def closed_error(self) -> Exception:
        return ValueError(
            f"the client of {self.address} is closed, or is a parent process's, "
            "and so are its arrays; fetch results with np.asarray before that"
        )

    def _open_method(self, name: str) -> Any:
        if self.closed:
            raise self.closed_error()
        return self._methods[name]

    def expects_back(self, error: BaseException) -> bool:
        """Whether the server is away, and may yet come back with the program's arrays."""
        reason = reason_of(error)
        if not isinstance(error, ConnectionError) or reason in ("OVERLOADED", "DEVICE_LOST"):
            return False
        since = self._away_since
        self.outages += since is None
        if since is None or reason == "DRAINING":  # It may take long to save its sessions.
            self._away_since = since = time.monotonic()
        if re.search("keepalive|ping timeout", str(error)):  # A silent server has had its time.
            self._away_since = since = since - self._reconnect_time
        is_worth_it = self.has_session and self.info.durable and self._retries > 0
        patience = self._reconnect_time * (3 if reason == "SESSION_HELD" else 1)
        return is_worth_it and not self.closed and time.monotonic() < since + patience

    def retry(
        self, attempt: Callable[[], T], deadline: float = math.inf, *, in_session: bool = True
    ) -> T:
        """For work that may be done twice. Without a session, any replica will do."""
        retry = 0
        while True:
            try:
                return attempt()
            except ConnectionError as error:
                may_pass = not in_session or reason_of(error) not in ("OVERLOADED", "DEVICE_LOST")
                has_tries = self.expects_back(error) or (may_pass and retry < self._retries)
                # Partly random, so that clients do not all come back at once.
                pause = _RANDOM.uniform(0.025, 0.05) * 2 ** min(retry, 5)
                if not has_tries or time.monotonic() + pause >= deadline:
                    raise
            time.sleep(pause)
            retry += 1

    def call(
        self, name: str, request: Message, session: Metadata = (), timeout: float | None = None
    ) -> Message:
        """The program waits for it, and it is retried."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout

        def attempt() -> Message:
            self.count(round_trips=1)
            left = None if timeout is None else deadline - time.monotonic()
            return self.call_once(name, request, session, left)

        return self.retry(attempt, deadline, in_session=bool(session))

    def call_once(
        self, name: str, request: Message, session: Metadata, timeout: float | None
    ) -> Message:
        message = request.SerializeToString()
        try:
            method, start = self._open_method(name), time.monotonic()
            self.count(bytes_sent=len(message))
            reply = method(message, timeout, self.metadata + session)
        except grpc.RpcError as failure:
            raise self._translate(failure) from None
        except BaseException as interruption:
            _unlock(interruption)
            raise
        self.latency, self._away_since = min(self.latency, time.monotonic() - start), None
        self.count(bytes_received=reply.ByteSize())
        return reply

    def _translate(self, failure: grpc.RpcError) -> Exception:
        error = translate(failure, self.address)
        if reason_of(error) and not isinstance(error, ConnectionError):
            self._away_since = None
        return error

    @contextmanager
    def _under_way(self, start: Callable[[], Any]) -> Iterator[Any]:
        call = None
        try:
            yield (call := start())
        except grpc.RpcError as failure:
            raise self._translate(failure) from None
        except BaseException as interruption:
            _unlock(interruption)
            raise
        finally:
            if call is not None:
                call.cancel()

    def _sent(self, messages: Iterator[bytes]) -> Iterator[bytes]:
        for message in messages:
            self.count(bytes_sent=len(message))
            yield message

    def _received(self, start: Callable[[], Any]) -> Generator[bytes, None, None]:
        with self._under_way(start) as call:
            for message in call:
                self._away_since = None
                self.count(bytes_received=len(message))
                yield message

    def upload(self, messages: Iterator[bytes], session: Metadata) -> Message:
        method, metadata = self._open_method("Upload"), self.metadata + session
        started: Future[Any] = Future()

        def start() -> None:
            try:
                started.set_result(method.future(self._sent(messages), None, metadata))
            except Exception as error:
                started.set_exception(error)

        try:
            # If Ctrl-C came while gRPC starts such a call, it would lose count of its calls.
            if threading.current_thread() is threading.main_thread():
                threading.Thread(target=start, name="tensord upload", daemon=True).start()
            else:
                start()
            with self._under_way(started.result) as call:
                reply = call.result()
            self._away_since = None
            return reply
        finally:
            started.add_done_callback(lambda x: x.exception() or x.result().cancel())

    def download(self, name: str, session: Metadata) -> Generator[bytes, None, None]:
        request = v1.DownloadRequest(name=name).SerializeToString()
        self.count(round_trips=1, bytes_sent=len(request))
        method = self._open_method("Download")
        return self._received(partial(method, request, None, self.metadata + session))

    def stream(self, requests: Iterator[bytes], session: Metadata) -> Any:
        """A call that can be cancelled, and whose replies `replies` gives."""
        return self._open_method("Stream")(self._sent(requests), None, self.metadata + session)

    def replies(self, stream: Any) -> Generator[Message, None, None]:
        with closing(self._received(lambda: stream)) as messages:
            yield from map(v1.StreamResponse.FromString, messages)

    def explain(self, graph: Message, inputs: Sequence[Any]) -> Message:
        """Remembers its answers, which must not be changed."""
        request = v1.ExplainRequest(graph=graph, inputs=inputs)
        return self._explained(request.SerializeToString(deterministic=True))

    def _explain(self, request: bytes) -> Message:
        return self.call("Explain", v1.ExplainRequest.FromString(request))

    @cached_property
    def _ops(self) -> Sequence[Message]:
        return list(self.call("ListOps", v1.ListOpsRequest()).ops)

    @cached_property
    def attribute_types(self) -> dict[str, dict[str, str]]:
        """By op and attribute, such as "INTS"."""
        return {x.name: {a.name: ATTRIBUTE_TYPES[a.type] for a in x.attributes} for x in self._ops}

    @cached_property
    def result_counts(self) -> dict[str, int | None]:
        """By op. None where the operands decide."""
        return {x.name: None if x.outputs[0].variadic else len(x.outputs) for x in self._ops}

    def close(self) -> None:
        self.closed = True
        self._channel.close()
