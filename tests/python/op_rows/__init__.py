"""The rows of op_table.py for the larger families of ops."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Row:
    reference: Callable
    # Takes a Maker, and yields operands and attributes.
    calls: Callable
    # 0 for the very same values. A half type is allowed 1 wherever this is more.
    ulps: float = 0
    # For an op that can cancel, the error is relative to at least this size.
    floor: float = 0
    complex_ulps: float = 8
    # Whether its bits may depend on how its operands lie in memory, as a library's product's do.
    follows_layout: bool = False
    # For results that are not unique, such as singular vectors. It takes the results, the operands
    # and the attributes, and asserts what defines them. The reference then gives only their types.
    check: Callable | None = None
