"""Makes one graph for all sizes out of a function's recordings at many.

All recordings must have the same ops, and each number that differs between them must follow a
formula. Anything else is refused, since the graph would be wrong at some size.
"""

from __future__ import annotations

import bisect
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ._errors import reason_of
from ._extents import FACTORS, Free
from ._fitting import Extent, Formula, evaluate, fit, turning_points
from ._recording import Recorder, Recording, Step, Weight
from ._thresholds import noting_integers
from ._values import UNKNOWN, describe

# One for each free extent.
Sizes: TypeAlias = tuple[int, ...]
# Of a number: the step, the argument and the element.
Place: TypeAlias = tuple[int, int, int]

_LEAST_SIZES = 4
_MOST_THRESHOLDS = 128
_MIXTURES = 16
_ROUNDS = 4


def _number(recording: Recording, place: Place) -> Any:
    """None for a stride along an extent of 1, which is arbitrary."""
    step = recording.steps[place[0]]
    role, numbers = step.arguments[place[1]]
    assert isinstance(numbers, np.ndarray)
    shape: Any = dict(step.arguments).get("shape")
    return None if role == "strides" and shape[place[2]] == 1 else numbers.item(place[2])


class General:
    """The example's recording, with a formula for each number that depends on the sizes."""

    def __init__(self, recorder: Recorder, free: Sequence[Free]) -> None:
        self.free, self._recorder = free, recorder
        self._example = tuple(each.example for each in free)
        self.recording = self._record(self._example)
        self._samples = {self._example: self.recording}
        # The sizes that the function does not take.
        self._failures: dict[Sizes, Exception] = {}
        # The numbers that have differed from the example's.
        self._varying: set[Place] = set()
        self.formulas: dict[Place, Formula] = {}

        with noting_integers() as integers:
            self._compare(self._record(self._example), None)
        if self._varying:
            raise self._refusal(min(self._varying), "differs from call to call, as a new seed does")
        self._try_sizes(integers)
        for index, each in enumerate(free):
            each.least = self._bound(index, -1) or each.least
            each.most = self._bound(index, 1) or each.most
        for _ in range(_ROUNDS):
            self._fit(strict=False)
            count = len(self._samples)
            self._try_each([n for x in self.formulas.values() for n in turning_points(x)])
            if len(self._samples) == count:
                break
        self._fit(strict=True)
        for index, each in enumerate(free):
            each.multiple = math.gcd(*(sizes[index] for sizes in self._samples))
            if each.least == 0 and not self._holds_at(self._varied(index, 0)):
                each.least = 1
        self._check_failures()

    def column(self, extent: Extent) -> tuple[int, ...]:
        """An extent in each sample."""
        return tuple(x.types[extent.value][1][extent.axis] for x in self._samples.values())

    def _record(self, sizes: Sizes) -> Recording:
        shapes = [list(shape) for _, shape in self._recorder.inputs.values()]
        for each, size in zip(self.free, sizes, strict=True):
            for place in each.places:
                shapes[place.value][place.axis] = size
        return self._recorder.record(list(map(tuple, shapes)))

    def _varied(self, index: int, size: int) -> Sizes:
        return (*self._example[:index], size, *self._example[index + 1 :])

    def _shown(self, sizes: Sizes) -> str:
        return ", ".join(f"{each.name}={n}" for each, n in zip(self.free, sizes, strict=True))

    def _try(self, sizes: Sizes) -> bool:
        """Whether the function takes these sizes."""
        if sizes not in self._samples and sizes not in self._failures:
            try:
                recording = self._record(sizes)
            except OSError:  # The server is gone.
                raise
            except TypeError as error:  # Such as a refusal to save.
                raise TypeError(f"at {self._shown(sizes)}: {error}") from error
            except Exception as error:
                self._failures[sizes] = error.with_traceback(None)
            else:
                self._compare(recording, sizes)
                self._samples[sizes] = recording
        return sizes in self._samples

    def _try_each(self, sizes: Iterable[int]) -> None:
        for index, each in enumerate(self.free):
            for size in each.allowed(sizes):
                self._try(self._varied(index, size))

    def _try_sizes(self, integers: Iterable[int]) -> None:
        """Each extent by itself, and then all together."""
        taken = []
        for index, each in enumerate(self.free):
            tried = each.allowed([*each.usual_sizes(), each.example])
            taken.append([n for n in tried if self._try(self._varied(index, n))])
            if len(taken[-1]) < min(_LEAST_SIZES, len(tried)):
                sizes = min(self._failures, key=lambda x: abs(x[index] - each.example) or math.inf)
                raise ValueError(
                    f"{each.name} cannot be free, since the function takes almost no other size. "
                    f"Extents that must be equal need one name. At {self._shown(sizes)}: "
                    f"{self._failures[sizes]}"
                )
        self._try_each([n + step for n in self._thresholds(integers) for step in (-1, 0, 1)])
        choose = random.Random(0).choice
        for sizes in itertools.islice(itertools.product(*(x[:2] for x in taken)), _MIXTURES):
            self._try(sizes)
        for _ in range(_MIXTURES):
            self._try(tuple(choose([n for n in x if n <= max(x[1:2] + [300])]) for x in taken))
        # One extent may be bounded by another, and so be large only when that one is.
        for factor in FACTORS:
            self._try(tuple(x.allowed([x.example, x.example * factor])[-1] for x in self.free))

    def _bound(self, index: int, step: int) -> int | None:
        """The last size, going up or down, before the Python code refuses all further ones.

        The file must then refuse those itself. What the server has refused, it will refuse again.
        """

        def takes(size: int) -> bool:
            return bool(self.free[index].allowed([size])) and self._try(self._varied(index, size))

        def along(tried: Iterable[Sizes]) -> list[int]:
            return sorted((x[index] for x in tried), reverse=step < 0)

        last = along(self._samples)[-1]
        alone = (x for x in self._failures if x == self._varied(index, x[index]))
        beyond = [n for n in along(alone) if (n - last) * step > 0]
        if not beyond or not takes(last) or not takes(last - step):
            return None
        between = range(last, beyond[0], step)
        last = between[bisect.bisect_left(between, True, key=lambda n: not takes(n)) - 1]
        if reason_of(self._failures[self._varied(index, last + step)]):
            return None
        # It is no fixed bound if it moves with the other extents.
        others = min(self._samples, key=sum), *(x for x in self._samples if max(x) > 8 * last)
        moved = ((*x[:index], last + step, *x[index + 1 :]) for x in others)
        return None if any(map(self._try, moved)) else last

    def _check_failures(self) -> None:
        """The file must fail wherever the function has. An op that has failed will do so again."""
        for sizes, error in self._failures.items():
            if reason_of(error) is None and all(map(Free.admits, self.free, sizes)):
                raise ValueError(
                    f"cannot save the function: at {self._shown(sizes)} it raises {error!r}, and "
                    "the file could not. Leave the extent fixed, or give it limits"
                ) from error

    def _thresholds(self, integers: Iterable[int]) -> list[int]:
        """Those of the function's code, and the extents of its arrays."""
        found = list(integers)
        for step in self.recording.steps:
            found += (n for _, x in step.arguments if isinstance(x, Weight) for n in x.array.shape)
        found += (n for _, shape in self.recording.types for n in shape)
        return list(dict.fromkeys(abs(n) for n in found if abs(n) > 16))[:_MOST_THRESHOLDS]

    def _differences(self, other: Recording) -> Iterator[Place]:
        """Of the numbers. Raises ValueError, with only the cause, if anything else differs."""
        ours = self.recording
        for index, (a, b) in enumerate(zip(ours.steps, other.steps, strict=False)):
            if (a.op, a.results, len(a.arguments)) != (b.op, b.results, len(b.arguments)):
                raise ValueError(f"it runs {_at(b)} in place of {_at(a)}")
            for position, (x, y) in enumerate(zip(a.arguments, b.arguments, strict=True)):
                if x.outline != y.outline:
                    is_constant = x.role == "tensor" and isinstance(x.value, Weight | np.ndarray)
                    hint = ", such as a NumPy array that td.arange could make" * is_constant
                    raise ValueError(f"{_at(a)} has other operands or attributes{hint}")
                if (
                    isinstance(x.value, np.ndarray)
                    and x.value.tobytes() != np.array(y.value).tobytes()
                ):
                    yield from ((index, position, i) for i in range(x.value.size))
        if len(ours.steps) != len(other.steps) or ours.outputs != other.outputs:
            raise ValueError("it has other outputs")
        makers = [step for step in ours.steps for _ in range(step.results)]
        made = (x.types[len(self._recorder.inputs) :] for x in (ours, other))
        for step, c, d in zip(makers, *made, strict=True):
            if (c[0], len(c[1])) != (d[0], len(d[1])):
                raise ValueError(f"{_at(step)} has another dtype or rank")

    def _compare(self, other: Recording, sizes: Sizes | None) -> None:
        try:
            self._varying.update(self._differences(other))
        except ValueError as cause:
            if sizes is None:
                raise ValueError(f"cannot save a function whose calls differ: {cause}") from None
            raise ValueError(
                f"cannot save the function for both {self._shown(self._example)} and "
                f"{self._shown(sizes)}: {cause}. Leave the extent fixed, or give it limits"
            ) from None

    def _fit(self, *, strict: bool) -> None:
        """A formula may use the extents of all that comes before its step."""
        samples, steps = list(self._samples.values()), self.recording.steps
        firsts = list(itertools.accumulate((x.results for x in steps), initial=0))
        columns: dict[tuple[int, ...], Extent] = {}
        for value, (_, shape) in enumerate(self.recording.types):
            for extent in (Extent(value, axis) for axis in range(len(shape))):
                if len(set(column := self.column(extent))) > 1 and UNKNOWN not in column:
                    columns.setdefault(column, extent)
        fitted: dict[object, Formula | None] = {}
        for place in sorted(self._varying):
            numbers = [_number(each, place) for each in samples]
            kept = [x is not None for x in numbers]
            given = list(itertools.compress(numbers, kept)) or [0]
            array: Any = steps[place[0]].arguments[place[1]].value
            if len(set(map(repr, given))) == 1:
                self.formulas[place] = given[0]
                continue
            if (key := (array.dtype, *numbers)) not in fitted:
                count = len(self._recorder.inputs) + firsts[place[0]]
                extents = {
                    extent: list(itertools.compress(column, kept))
                    for column, extent in columns.items()
                    if extent.value < count
                }
                with np.errstate(over="ignore"):
                    fitted[key] = fit(extents, given, array.dtype, strict=strict)
            if (formula := fitted[key]) is None:
                cause = "depends on the sizes by no formula that is known here; compute it from "
                raise self._refusal(place, f"{cause}td.asarray(n), or leave the extent fixed")
            self.formulas[place] = formula

    def _holds_at(self, sizes: Sizes) -> bool:
        try:
            other = self._record(sizes)
            places = {*self._differences(other), *self._varying}
        except OSError:
            raise
        except Exception:
            return False
        return all(
            _number(other, place) in (None, self._predicted(place, other)) for place in places
        )

    def _predicted(self, place: Place, other: Recording) -> Any:
        formula = self.formulas.get(place, _number(self.recording, place))
        return evaluate(formula, lambda extent: other.types[extent.value][1][extent.axis])

    def _refusal(self, place: Place, cause: str) -> ValueError:
        step = self.recording.steps[place[0]]
        role = step.arguments[place[1]].role
        what = "a number" if role in ("tensor", "scalar") else f"the attribute {role}"
        return ValueError(f"cannot save the function: {what} of {_at(step)} {cause}")


def _at(step: Step) -> str:
    return f"{step.op} at {describe(step.line)}"
