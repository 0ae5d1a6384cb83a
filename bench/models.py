"""Whole models from the Python client, beside ONNX Runtime and PyTorch."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from harness import Harness, short, table_head, table_row
from libraries import Tensord
from networks import MODELS, minilm, minilm_weights, sentences
from peers import FROM_PYTHON, OURS, host_seconds
from race import KERNEL, race, start_peers

import tensord as td

PEERS = "PyTorch", "ONNX Runtime"
KNOWN_LENGTH = 32
NEW_LENGTHS = [n for n in range(20, 45) if n != KNOWN_LENGTH]


def new_lengths(harness: Harness) -> Iterator[str]:
    """A new server and client, which have run one length, get each of the others a few times."""
    with ExitStack() as stack:
        client = stack.enter_context(td.connect(harness.tensord(stack, {}).address, device="cpu"))
        xp, weights = Tensord(harness.threads, 0), list(map(td.asarray, minilm_weights()))

        def seconds(length: int) -> tuple[float, float, int]:
            """Of the first call and of a later one, and the round trips of the first."""
            tokens = sentences(1, length).inputs(0)[0].make(length)
            work = xp.prepare(lambda xp, x: minilm(xp, x, *weights), [tokens])
            client.synchronize()
            before = client.stats().round_trips
            first = host_seconds(work)
            round_trips = client.stats().round_trips - before
            return first, statistics.median(map(host_seconds, [work] * 3)), round_trips

        seconds(KNOWN_LENGTH)
        firsts, laters, round_trips = zip(*map(seconds, NEW_LENGTHS), strict=True)
    ratio = statistics.median(a / b for a, b in zip(firsts, laters, strict=True))
    times = (short(1e3 * statistics.median(each)) for each in (firsts, laters))
    title = f"all-MiniLM-L6-v2, 1 x {min(NEW_LENGTHS)} to {max(NEW_LENGTHS)} tokens"
    yield from table_head("From Python, ms", "A new length", "A known one", "Ratio", "Round trips")
    yield table_row(title, *times, f"{ratio:.2f}", short(statistics.median(round_trips)))


def report(harness: Harness, only: Sequence[str], without: Sequence[str]) -> Iterator[str]:
    chosen = [model for model in MODELS if any(text in model.title for text in only)]
    libraries = [name for name in PEERS if name not in without]
    names = FROM_PYTHON, OURS, KERNEL, *libraries
    titles = "tensord from Python", "As one graph", KERNEL, *libraries
    yield from table_head("float32, ms", *titles, "Speed-up", "Of the one graph")
    with ExitStack() as stack:
        server = harness.tensord(stack, {})
        stack.enter_context(td.connect(server.address))
        peers = start_peers(harness, stack, server, "cpu", [FROM_PYTHON, *libraries])
        for row in map(partial(race, harness, server, "cpu", peers), chosen):
            speed_ups = (f"{row.speed_up_of(name):.2f}" for name in (FROM_PYTHON, OURS))
            yield table_row(row.title, *row.milliseconds(*names), *speed_ups)
    if any(model.function is minilm for model in chosen):
        yield from ("", *new_lengths(harness))
