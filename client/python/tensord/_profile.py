"""Where the time went, by kernel and by source line."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TextIO

from . import _current
from ._values import Node, describe
from ._wire import Message

_ROWS_SHOWN = 15
_OPS_SHOWN = 8


@dataclass
class Profile:
    """Seconds on the server, which are complete once the block has ended."""

    by_kernel: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    # A kernel's time is shared out evenly among the ops that are fused into it.
    by_line: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    planning: float = 0
    elapsed: float = 0
    round_trips: int = 0
    graphs: int = 0

    def _add(self, nodes: Sequence[Node], reply: Message) -> None:
        self.planning += reply.stats.planned.ToNanoseconds() / 1e9
        for step in reply.stats.steps:
            seconds = step.computed.ToNanoseconds() / 1e9
            ops = [*step.ops[:_OPS_SHOWN], *["..."] * (len(step.ops) > _OPS_SHOWN)]
            self.by_kernel[f"{step.primitive}({', '.join(ops)})"] += seconds
            for node in step.nodes:
                self.by_line[describe(nodes[node][4])] += seconds / len(step.nodes)

    def __str__(self) -> str:
        total = sum(self.by_kernel.values())
        lines = [
            f"{self.elapsed * 1e3:.1f} ms in all: {total * 1e3:.1f} in kernels and "
            f"{self.planning * 1e3:.1f} in planning. Graphs: {self.graphs}. "
            f"Round trips: {self.round_trips}."
        ]
        for title, rows in ("kernel", self.by_kernel), ("line", self.by_line):
            lines += ["", f"{'ms':>10} {'share':>6}  {title}"]
            for name, seconds in sorted(rows.items(), key=lambda row: -row[1])[:_ROWS_SHOWN]:
                lines.append(f"{seconds * 1e3:10.3f} {seconds / (total or 1):6.0%}  {name}")
        return "\n".join(lines)


@contextmanager
def profile(*, file: TextIO | None = None) -> Iterator[Profile]:
    """Times the current client's ops in a `with` block, and prints the result at its end."""
    session = _current.session()
    pipeline, connection, result = session.pipeline, session.connection, Profile()
    pipeline.wait_through(pipeline.recorded)
    before, start = connection.stats(), time.perf_counter()
    pipeline.profilers.append(add := result._add)
    try:
        yield result
        pipeline.wait_through(pipeline.recorded)
    finally:
        pipeline.profilers.remove(add)
    after, result.elapsed = connection.stats(), time.perf_counter() - start
    result.round_trips = after.round_trips - before.round_trips
    result.graphs = after.graphs - before.graphs
    print(result, file=file)
