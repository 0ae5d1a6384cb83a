"""The extents that a saved function leaves free, and the sizes at which it is tried."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ._fitting import Extent
from ._values import Type

# A larger size is tried only if the program names it, since its code might do work in proportion.
_LADDER = [2**bits for bits in (*range(5, 14), 16, 20, 24)]
_LARGEST = 2**32
FACTORS = 2, 3, 5, 7, 64, 1001, 65537


@dataclass
class Free:
    """A named extent, which several inputs may share."""

    name: str
    example: int
    places: list[Extent] = field(default_factory=list)
    least: int = 0
    most: int | None = None
    multiple: int = 1

    def admits(self, size: int) -> bool:
        """Whether the file's checks let it pass."""
        return self.least <= size <= (self.most or size) and size % self.multiple == 0

    def allowed(self, sizes: Iterable[int]) -> list[int]:
        """Sorted, and without 0, which is tried by itself."""
        most = _LARGEST if self.most is None else self.most
        return sorted({n for n in sizes if max(self.least, 1) <= n <= most})

    def usual_sizes(self) -> list[int]:
        """The example's multiples are for a function that takes only some sizes."""
        small = range(self.least, self.least + 18)
        ladder = (n + step for n in _LADDER for step in ((-1, 0, 1) if n <= 256 else (1,)))
        multiples = (self.example * k for k in FACTORS)
        parts = (self.example * k // 8 for k in range(1, 8))
        near = self.example - 1, self.example + 1, self.most or 1
        return self.allowed([*small, *ladder, *multiples, *parts, *near])


def free_extents(
    inputs: Mapping[str, Type],
    free: Mapping[str, Mapping[int, str]],
    limits: Mapping[str, tuple[int, int | None]],
) -> list[Free]:
    found: dict[str, Free] = {}
    for input_name, axes in free.items():
        if input_name not in inputs:
            raise ValueError(f"free names {input_name!r}, and the inputs are {list(inputs)}")
        if not isinstance(axes, Mapping) or not all(x and type(x) is str for x in axes.values()):
            raise TypeError(f"free must name each axis, as in {{{input_name!r}: {{0: 'batch'}}}}")
        shape = inputs[input_name][1]
        for axis, name in axes.items():
            if not -len(shape) <= axis < len(shape):
                raise IndexError(f"{input_name!r} has shape {shape}, and so no axis {axis}")
            place = Extent(list(inputs).index(input_name), axis % len(shape))
            if any(place in each.places for each in found.values()):
                raise ValueError(f"free names axis {place.axis} of {input_name!r} twice")
            extent = found.setdefault(name, Free(name, shape[axis]))
            if extent.example != shape[axis]:
                raise ValueError(
                    f"{name} is both {extent.example} and {shape[axis]} in the example"
                )
            extent.places.append(place)
    for name, (least, most) in limits.items():
        if name not in found:
            raise ValueError(f"limits names {name!r}, and the free extents are {list(found)}")
        found[name].least = max(operator.index(least), 0)
        found[name].most = None if most is None else operator.index(most)
    for each in found.values():
        if each.example < max(each.least, 1) or (
            each.most is not None and each.example > each.most
        ):
            raise ValueError(f"{each.name} must be above 0 and within its limits in the example")
    return list(found.values())
