"""Times the Python client, and beside it grpcio alone on the server that only moves bytes."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import grpc
import numpy as np
from harness import KEEP_PAGES, Contender, Harness
from prepared import CHUNK_BYTES

import tensord as td

LARGE_BYTES = 256 << 20


def timed(call: Callable[[], object]) -> Callable[[int], list[float]]:
    def measure(repeat: int) -> list[float]:
        times = []
        for _ in range(repeat):
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
            del result
        return times

    return measure


def figures(harness: Harness, ours: str) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each row's title, unit and seconds by contender."""
    with ExitStack() as stack:
        echo = harness.serve(stack, [harness.build / "bin/bench_echo"], KEEP_PAGES)
        assert echo
        channel: Any = stack.enter_context(grpc.insecure_channel(echo.address))
        service = "/tensord.v1.TensorService"
        call = channel.unary_unary(f"{service}/Execute", _registered_method=True)
        upload = channel.stream_unary(f"{service}/Upload", _registered_method=True)
        download = channel.unary_stream(f"{service}/Download", _registered_method=True)
        stack.enter_context(td.connect(harness.tensord(stack, {}).address, device="cpu"))

        large = np.random.default_rng(0).random(LARGE_BYTES // 4, np.float32)
        parts = np.split(large, LARGE_BYTES // CHUNK_BYTES)
        chunks = [part.tobytes() for part in parts]
        resident, small = td.asarray(large), td.asarray(large[:16])
        assert np.array_equal(np.asarray(resident), large)
        assert np.allclose(np.asarray(td.sin(small)), np.sin(large[:16]))
        size = str(LARGE_BYTES).encode()

        def download_to_array() -> object:
            array = np.empty((len(chunks), CHUNK_BYTES), np.uint8)
            for row, chunk in zip(array, download(size), strict=True):
                row.data[:] = chunk
            return array

        request = large[:16].tobytes()
        rows: list[tuple[str, str, int, list[Callable[[], object]]]] = [
            (
                "np.asarray of td.sin on 16 elements",
                "µs",
                2000,
                [lambda: np.asarray(td.sin(small)), lambda: call(request)],
            ),
            (
                "td.asarray of 256 MiB",
                "ms",
                4,
                [
                    lambda: td.asarray(large),
                    lambda: upload(part.tobytes() for part in parts),
                    lambda: upload(iter(chunks)),
                ],
            ),
            (
                "np.asarray of 256 MiB",
                "ms",
                4,
                [
                    lambda: np.asarray(resident),
                    download_to_array,
                    lambda: sum(map(len, download(size))),
                ],
            ),
        ]
        names = ours, "bare grpcio", "bare grpcio, no array"
        for title, unit, repeat, calls in rows:
            contenders = [
                Contender(name, timed(each), computes=False)
                for name, each in zip(names, calls, strict=False)
            ]
            yield title, unit, harness.race(contenders, repeat, None)
