"""The integers that a function's Python code can see, at which it may change its ways."""

import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ._recording import is_programs

# Enough for self.config.limits["rows"].
_DEPTH = 4
_MOST_ITEMS = 32


def _within(x: object, names: Iterable[str]) -> Iterable[object]:
    if type(x) in (dict, frozenset, list, set, tuple):
        items: Any = itertools.chain(x, x.values()) if isinstance(x, dict) else x
        return itertools.islice(items, _MOST_ITEMS)
    return (inspect.getattr_static(x, name, None) for name in names)


def _integers(frame: FrameType) -> Iterator[int]:
    names = frame.f_code.co_names
    found = [*frame.f_code.co_consts, *map(frame.f_globals.get, names), *frame.f_locals.values()]
    for _ in range(_DEPTH):
        yield from (x for x in found if type(x) is int)
        found = list({id(y): y for x in found if x is not None for y in _within(x, names)}.values())


@contextmanager
def noting_integers() -> Iterator[list[int]]:
    """Those of the literals and the variables of each of the program's functions that runs."""
    found: list[int] = []
    seen = set()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            found.extend(_integers(frame))
        elif event == "call" and (frame.f_code in seen or not is_programs(frame)):
            return None
        seen.add(frame.f_code)
        return trace

    debugger = sys.gettrace()
    sys.settrace(trace)
    try:
        yield found
    finally:
        sys.settrace(debugger)
