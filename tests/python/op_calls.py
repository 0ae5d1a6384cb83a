"""The operands and attributes that op_table.py calls the ops with."""

import numpy as np
from compare import ordinary, special
from op_answers import as_slices, order, select_index, sort

OPEN_END = 2**63 - 1


class Maker:
    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, dtype

    def __call__(self, *shape):
        return ordinary(self.rng, self.dtype, shape)

    def indices(self, extent, *shape, dtype=np.int64):
        low = -extent if np.dtype(dtype).kind == "i" else 0
        return np.array(self.rng.integers(low, extent, shape), dtype)

    def mask(self, *shape):
        return np.array(self.rng.random(shape) < 0.5)

    def special(self, copies=1):
        return self.rng.permutation(np.tile(special(self.dtype), copies))


def call(*operands, **attributes):
    return operands, attributes


def unary(x):
    yield from map(call, [np.concatenate([x(70), x.special()]), x(), x(0, 3), x(3, 1, 5)])


def binary(x):
    yield call(x(3, 1, 23), x(2, 23))
    yield from [call(x(), x()), call(x(0, 1), x(3)), call(x(5), True)]
    if x.dtype.kind != "c":
        yield call(*np.meshgrid(x.special(), x.special()))


def powers(x):
    for (base, exponent), _ in binary(x):
        yield call(base, np.maximum(exponent, np.int8(0)) if x.dtype.kind == "i" else exponent)
    yield from [call(x(70), 2), call(x(70), 7)]


def with_attributes(shape, *choices):
    def calls(x):
        yield from (call(x(*shape), **attributes) for attributes in choices)
        yield call(x(0, *shape[1:]), **choices[-1])

    return calls


def reductions(*more, special_values=False):
    def calls(x):
        yield call(x(3, 2, 5), axis=-1, keepdims=True)
        yield from [call(x(3, 4)), call(x()), call(x(0, 3), axis=1), call(x(5, 3), axis=0)]
        yield from (call(x(3, 2, 2), **attributes) for attributes in more)
        if special_values:
            yield call(np.stack([x.special(3) for _ in range(3)]), axis=1)
            yield call(np.stack([x.special(), x.special()]), axis=0)

    return calls


SEVERAL = ({"axis": (0, 2)}, {"axis": ()}, {"axis": (1, 0), "keepdims": True})
WIDE = {"dtype": np.dtype(np.complex128)}


def normalizations(*operands):
    def calls(x):
        yield call(x(3, 37), *(x(37) for _ in operands))
        yield from [call(x(5, 3), axis=0), call(x(2, 3, 4), axis=(1, 2)), call(x(0, 4))]
        if operands:
            yield call(x(3, 8), *(None for _ in operands[1:]), x(8), eps=0.5)

    return calls


SLICES = [
    {"starts": [1, -3], "stops": [OPEN_END, -1]},
    {"axes": [-1, 0], "starts": [OPEN_END, 0], "stops": [-OPEN_END - 1, 9], "steps": [-2, 3]},
    {"starts": [3], "stops": [1]},
    {"starts": [-99], "stops": [99], "steps": [OPEN_END]},
]


def slice_updates(x):
    for attributes in SLICES:
        yield call(x(4, 5, 6), x(*x(4, 5, 6)[as_slices(**attributes)].shape), **attributes)
    yield from [call(x(4, 5, 6), values, **SLICES[0]) for values in (True, x(1, 1, 2, 1))]


STRIDED = [
    {"shape": (3, 1, 4), "strides": (-2, 99, 7), "offset": 5},
    {"shape": (), "strides": ()},
    {"shape": (0, 2), "strides": (999, 999)},
]
SHIFTS = [(2,), (), (np.array(3, np.uint8),)]


def strided_reads(x):
    for attributes in [*STRIDED, {"shape": (9, 3, 2), "strides": (1, 1, 0)}]:
        yield from (call(x(5, 6), *shift, **attributes) for shift in SHIFTS)


def strided_updates(x):
    for attributes in STRIDED:
        values = x(*attributes["shape"])
        yield from (call(x(5, 6), values, *shift, **attributes) for shift in SHIFTS)
    yield call(x(5, 6), True, 1, **STRIDED[0])


def index_selections(x):
    yield call(x(5, 4, 3), x.indices(5, 6, 1), x.indices(4, 7, dtype=np.uint8))
    yield call(x(2, 4, 20), x.indices(4, 9, dtype=np.int16), axis=1)
    yield from [call(x(3), x.indices(3)), call(x(3, 2), x.indices(3, 0))]


def index_updates(x):
    for operands, attributes in index_selections(x):
        yield call(*operands, x(*select_index(*operands, **attributes).shape), **attributes)
    yield call(x(3, 2), -1, True)


def masks(x):
    yield from [call(x(4, 3, 2), x.mask(4, 3)), call(x(70), x.mask(70)), call(x(0), x.mask(0))]
    yield from [call(x(3), np.array(True)), call(x(3), np.zeros(3, bool))]


def mask_updates(x):
    for (tensor, mask), _ in masks(x):
        yield from [call(tensor, mask, x(*tensor[mask].shape)), call(tensor, mask, True)]


def sorts(x):
    yield from [call(x.special(3)), call(x.special(3), descending=True), call(x(5, 3), axis=0)]
    yield from [call(x(0, 2)), call(x(2, 1))]


def best_few(x):
    yield from [call(x.special(3), k=5), call(x(7, 3), k=2, axis=0, largest=False)]
    yield from [call(x(4), k=0), call(x(2, 4), k=4)]


def searches(x):
    values = x.special(2)
    yield from (call(sort(values), x.special(), side=side) for side in ("left", "right"))
    yield from [call(values, x(2, 3), order(values)), call(x(0), x(2)), call(sort(x(4)), True)]


def products(x):
    for a, b in [
        ((5, 19), (19, 7)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((2, 9, 4), (4, 6)),
        ((4,), (2, 4, 3)),
        ((3, 4), (4,)),
        ((4,), (4,)),
        ((3, 1), (1, 2)),
        ((2, 0), (0, 2)),
        ((0, 3), (3, 2)),
    ]:
        yield call(x(*a), x(*b))
    yield call(x(6, 9), x(9, 5), **WIDE)


def creations(*choices):
    return lambda x: (call(**attributes, dtype=x.dtype) for attributes in choices)


def listed(*calls):
    return lambda x: (make(x) for make in calls)


SHAPES = [{"shape": (2, 3)}, {"shape": ()}, {"shape": (0, 2)}]
DRAWS = creations({"shape": (3, 50), "seed": -5}, {"shape": (), "seed": 2**64 - 2})
LIKE = with_attributes((2, 3), {}, {"dtype": np.dtype(np.int8)})
CASTS = with_attributes((70,), {"dtype": np.dtype(bool)}, WIDE)
DIAGONALS = with_attributes((2, 3, 5), {}, {"k": 2}, {"k": -1})
RUNNING = with_attributes(
    (3, 9), {"axis": 1}, {"axis": 0, "include_initial": True}, {"axis": -1, **WIDE}
)
