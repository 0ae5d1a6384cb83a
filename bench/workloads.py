"""The benchmark's kernel rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    """The same work as a graph of (op, operands, result), and as a function of an array library."""

    title: str
    inputs: Sequence[str]
    nodes: Sequence[tuple[str, Sequence[str], str]]
    function: Callable[..., Any]

    def as_graph(self, *, keep_inputs: bool) -> str:
        """In protobuf's text format. Inputs that are also outputs cannot be written over."""
        lines = [f'inputs: "{name}"' for name in self.inputs]
        for op, operands, result in self.nodes:
            uses = " ".join(f'inputs {{ name: "{name}" }}' for name in operands)
            lines.append(f'nodes {{ op: "{op}" {uses} outputs: "{result}" }}')
        outputs = ["y", *(self.inputs if keep_inputs else [])]
        return "\n".join(lines + [f'outputs: "{name}"' for name in outputs])


WORKLOADS = [
    Workload("sin", ["a"], [("sin", ["a"], "y")], lambda xp, a: xp.sin(a)),
    Workload(
        "tanh(sin(a)*b+c)*a",
        ["a", "b", "c"],
        [
            ("sin", ["a"], "s"),
            ("multiply", ["s", "b"], "p"),
            ("add", ["p", "c"], "q"),
            ("tanh", ["q"], "t"),
            ("multiply", ["t", "a"], "y"),
        ],
        lambda xp, a, b, c: xp.tanh(xp.sin(a) * b + c) * a,
    ),
]
