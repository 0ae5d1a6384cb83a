"""For each of the server's ops: a reference written with NumPy, and the calls to try."""

import mpmath
import numpy as np
from compare import widen
from op_answers import (
    as_slices,
    complex_by,
    floor_divide,
    gated,
    gelu,
    in_float64,
    inexact,
    keeping_integers,
    layer_norm,
    linspace,
    log_softmax,
    logsumexp,
    make_complex,
    order,
    precisely,
    random_normal,
    random_uniform,
    rms_norm,
    select_index,
    sigmoid,
    sign,
    sort,
    strided_places,
    tensordot,
    top_k,
    updated,
    widened_first,
)
from op_calls import (
    CASTS,
    DIAGONALS,
    DRAWS,
    LIKE,
    RUNNING,
    SEVERAL,
    SHAPES,
    SLICES,
    WIDE,
    best_few,
    binary,
    call,
    creations,
    index_selections,
    index_updates,
    listed,
    mask_updates,
    masks,
    normalizations,
    powers,
    products,
    reductions,
    searches,
    slice_updates,
    sorts,
    strided_reads,
    strided_updates,
    unary,
    with_attributes,
)
from op_rows import Row, accumulation, fourier, linalg, windows


def unique(*fields):
    def reference(x):
        # Some releases of ml_dtypes leave an array with NaNs unsorted.
        result = np.unique_all(x.astype(np.float32) if x.dtype.name == "bfloat16" else x)
        return tuple(getattr(result, field) for field in fields)

    def calls(x):
        values = x.special(2) if x.dtype.kind != "c" else np.round(x(60))
        yield from [call(values), call(np.tile(x(3), (2, 2))), call(x(0, 2)), call(x())]

    return Row(reference, calls)


def running_extreme(ufunc):
    def calls(x):
        # Several chunks, whose extreme goes on changing: rising, and falling.
        rough = np.sort(x(9000))[np.argsort(np.arange(9000) + 500 * x.rng.random(9000))]
        yield call(np.stack([rough, rough[::-1]]), axis=1)
        yield from [call(x(600, 20), axis=0), call(x(9)), call(x()), call(x(0, 3), axis=0)]
        yield call(np.stack([x.special() for _ in range(5)]), axis=-1)
        yield call(np.concatenate([x.special(), rough]))

    return Row(lambda x, axis=0: ufunc.accumulate(np.atleast_1d(x), axis), calls)


# Those that NumPy has under the same name.
SAME_UNARY = "negative positive real imag isnan isinf isfinite signbit logical_not bitwise_invert"
SAME_BINARY = (
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor "
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift copysign"
)
FUNCTIONS = "exp log log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
# A long double result is itself rounded, by up to 2^-11 of a float64's last place.
ROUNDED = 0.501

TABLE = {
    **accumulation.ROWS,
    **fourier.ROWS,
    **linalg.ROWS,
    **windows.ROWS,
    **{name: Row(getattr(np, name), unary) for name in SAME_UNARY.split()},
    **{name: Row(getattr(np, name), binary) for name in SAME_BINARY.split()},
    **{name: Row(getattr(np, name), unary, 4) for name in FUNCTIONS.split()},
    **{
        name: Row(keeping_integers(getattr(np, name)), unary)
        for name in ("ceil", "floor", "trunc", "round", "conj")
    },
    **{
        name: Row(getattr(np, name), binary, ROUNDED)
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "remainder")
    },
    # Of two zeros the standard gives the second, and NumPy's float16 the first.
    "nextafter": Row(lambda a, b: np.where(a == b, b, np.nextafter(a, b)), binary),
    "floor_divide": Row(floor_divide, binary, 2),
    "pow": Row(np.pow, powers, 4, complex_ulps=64),
    "atan2": Row(np.atan2, binary, 4),
    "hypot": Row(np.hypot, binary, 4),
    "make_complex": Row(make_complex, binary),
    "logaddexp": Row(np.logaddexp, binary, 4, floor=1),
    "abs": Row(np.abs, unary, 1),
    "sign": Row(sign, unary, ROUNDED),
    "sqrt": Row(np.sqrt, unary, ROUNDED),
    "square": Row(np.square, unary, ROUNDED),
    "reciprocal": Row(lambda x: 1 / x, unary, ROUNDED),
    "expm1": Row(complex_by(np.expm1, lambda z: np.exp(z) - 1), unary, 4),
    "log1p": Row(complex_by(np.log1p, lambda z: np.log(z + complex(1, -0.0))), unary, 4),
    "erf": Row(precisely(mpmath.erf), unary, 4),
    "rsqrt": Row(lambda x: 1 / np.sqrt(x), unary, 2),
    "relu": Row(lambda x: np.maximum(x, x.dtype.type(0)), unary, ROUNDED),
    "sigmoid": Row(inexact(sigmoid), unary, 4),
    "silu": Row(inexact(lambda x: gated(x, sigmoid(x))), unary, 4),
    "gelu": Row(
        gelu,
        lambda x: [
            *unary(x),
            call(x.special(), approximate="tanh"),
            call(x(70), approximate="tanh"),
        ],
        4,
        floor=0.25,
    ),
    "clip": Row(
        lambda x, low=None, high=None: x if low is high is None else np.clip(x, low, high),
        listed(
            lambda x: call(x(3, 25), x(25), x(3, 1)),
            lambda x: call(x.special(), None, x()),
            lambda x: call(x(4), x.special()[:, None]),
            lambda x: call(x(0)),
        ),
        ROUNDED,
    ),
    "where": Row(
        np.where,
        listed(
            lambda x: call(x.mask(3, 1), x(25), x(3, 25)),
            lambda x: call(x(70), x(70), True),
            lambda x: call(x.mask(), x.special(), x()),
            lambda x: call(x.mask(0), x(), x()),
        ),
    ),
    "cast": Row(lambda x, dtype: x.astype(dtype), CASTS),
    "astype": Row(lambda x, dtype: x.astype(dtype), CASTS),
    "arange": Row(
        in_float64(lambda start=0, stop=None, step=1: np.arange(start, stop, step)),
        creations(
            {"start": 99, "stop": 3, "step": -7},
            {"start": 5},
            {"stop": 4},
            {"start": 3, "stop": 1},
            {"start": 0.5, "stop": 4, "step": 0.75},
        ),
    ),
    "linspace": Row(
        linspace,
        creations(
            {"start": 1, "stop": 7.5, "num": 12},
            {"start": 9, "stop": 2, "num": 4, "endpoint": False},
            {"start": 2, "stop": 3, "num": 1},
            {"start": 2, "stop": 3, "num": 0},
        ),
    ),
    "eye": Row(
        lambda n_rows, n_cols=None, k=0, dtype=None: np.eye(n_rows, n_cols, k, dtype),
        creations({"n_rows": 3, "n_cols": 30, "k": 2}, {"n_rows": 4, "k": -1}, {"n_rows": 0}),
    ),
    "full": Row(np.full, creations(*({**shape, "fill_value": 1} for shape in SHAPES))),
    "zeros": Row(np.zeros, creations(*SHAPES)),
    "empty": Row(np.zeros, creations(*SHAPES)),
    "empty_like": Row(np.zeros_like, LIKE),
    "ones": Row(np.ones, creations(*SHAPES)),
    "full_like": Row(
        np.full_like, with_attributes((2, 3), {"fill_value": True}, {"fill_value": 2j, **WIDE})
    ),
    "zeros_like": Row(np.zeros_like, LIKE),
    "ones_like": Row(np.ones_like, LIKE),
    "tril": Row(np.tril, DIAGONALS),
    "triu": Row(np.triu, DIAGONALS),
    "meshgrid": Row(
        np.meshgrid,
        listed(
            lambda x: call(x(2), x(3), x(4)),
            lambda x: call(x(2), x(0), indexing="ij"),
            lambda x: call(x(2)),
        ),
    ),
    "random_uniform": Row(random_uniform, DRAWS),
    "random_normal": Row(random_normal, DRAWS, 8, floor=1),
    **dict.fromkeys(("identity", "copy", "to_device"), Row(np.copy, unary)),
    "reshape": Row(np.reshape, with_attributes((2, 6), {"shape": (3, 4)}, {"shape": (-1, 2, 3)})),
    "squeeze": Row(np.squeeze, with_attributes((2, 1, 3, 1), {}, {"axis": -1})),
    "expand_dims": Row(np.expand_dims, with_attributes((2, 3), {"axis": 0}, {"axis": (-1, 1)})),
    "broadcast_to": Row(
        np.broadcast_to,
        listed(lambda x: call(x(3, 1), shape=(2, 3, 4)), lambda x: call(x(), shape=(0,))),
    ),
    "broadcast_arrays": Row(
        np.broadcast_arrays, listed(lambda x: call(x(3, 1), x.mask(4), x()), lambda x: call(x(0)))
    ),
    "flip": Row(np.flip, with_attributes((2, 3, 20), {}, {"axis": (0, -2)})),
    "permute_dims": Row(np.permute_dims, with_attributes((2, 3, 4), {"axes": (2, 0, 1)})),
    "moveaxis": Row(
        np.moveaxis, with_attributes((2, 3, 4), {"source": (0, -1), "destination": (1, 0)})
    ),
    "matrix_transpose": Row(np.matrix_transpose, with_attributes((2, 300, 70), {})),
    "tile": Row(
        lambda x, repetitions: np.tile(x, repetitions),
        with_attributes((2, 3), {"repetitions": (2, 1, 3)}),
    ),
    "concat": Row(
        lambda *arrays, axis=0: np.concat(arrays, axis),
        listed(
            lambda x: call(x(3, 2), x(3, 0), x(3, 20), axis=-1),
            lambda x: call(x(2), x.mask(3), x(1)),
            lambda x: call(x(0, 2), x(0, 1), axis=1),
        ),
    ),
    "stack": Row(
        lambda *arrays, axis=0: np.stack(arrays, axis),
        listed(
            lambda x: call(x(3, 2), x(3, 2), axis=1),
            lambda x: call(x(), x(), x()),
            lambda x: call(x(0)),
        ),
    ),
    "unstack": Row(np.unstack, with_attributes((2, 3), {}, {"axis": -1})),
    "roll": Row(
        np.roll,
        with_attributes(
            (3, 5),
            {"shift": -22},
            {"shift": (1, 2, 5), "axis": (0, 1, -1)},
            {"shift": 1, "axis": (0, 1)},
        ),
    ),
    "repeat": Row(
        np.repeat,
        listed(
            lambda x: call(x(2, 4), np.array([0, 3, 0, 2]), axis=1),
            lambda x: call(x(2, 3), 2),
            lambda x: call(x(2), np.zeros(2, np.uint8)),
            lambda x: call(x(0), 3),
            lambda x: call(x(), np.array([3])),
        ),
    ),
    "diff": Row(
        lambda x, before=None, after=None, **attributes: np.diff(
            x,
            **attributes,
            **{k: v for k, v in (("prepend", before), ("append", after)) if v is not None},
        ),
        listed(
            lambda x: call(x(3, 9), x(3, 2), x()),
            lambda x: call(x(5, 2), axis=0, n=2),
            lambda x: call(x(2), x(1), n=0),
            lambda x: call(x(2), None, x(1), n=5),
        ),
    ),
    "sum": Row(np.sum, reductions(*SEVERAL, WIDE), 4, floor=8),
    "prod": Row(np.prod, reductions(*SEVERAL, WIDE), 8),
    "mean": Row(np.mean, reductions(*SEVERAL), 4, floor=2),
    "var": Row(np.var, reductions(*SEVERAL, {"correction": 1}), 8, floor=1),
    "std": Row(np.std, reductions(*SEVERAL, {"correction": 1.5}), 8, floor=1),
    **{
        name: Row(getattr(np, name), reductions(*SEVERAL, special_values=True), ROUNDED)
        for name in ("max", "min", "all", "any", "count_nonzero")
    },
    **{
        name: Row(getattr(np, name), reductions({"keepdims": True}, special_values=True))
        for name in ("argmax", "argmin")
    },
    "vector_norm": Row(
        np.linalg.vector_norm,
        reductions(*SEVERAL, *({"ord": p} for p in (0, 1, 3, np.inf, -np.inf))),
        8,
    ),
    "logsumexp": Row(logsumexp, reductions(*SEVERAL), 4, floor=2),
    "cumulative_sum": Row(np.cumulative_sum, RUNNING, 4, floor=8),
    "cumulative_prod": Row(np.cumulative_prod, RUNNING, 8),
    "cumulative_max": running_extreme(np.maximum),
    "cumulative_min": running_extreme(np.minimum),
    "softmax": Row(
        lambda x, axis=-1: np.exp(log_softmax(x, axis)), normalizations(), 4, floor=0.25
    ),
    "log_softmax": Row(log_softmax, normalizations(), 4, floor=1),
    "layer_norm": Row(layer_norm, normalizations("weight", "bias"), 8, floor=4),
    "rms_norm": Row(rms_norm, normalizations("weight"), 8),
    "slice": Row(lambda x, **how: x[as_slices(**how)], with_attributes((4, 5, 6), *SLICES)),
    "as_strided": Row(
        lambda x, shift=0, **how: x.ravel()[strided_places(shift, **how)].copy(), strided_reads
    ),
    "update_strided": Row(
        lambda x, values, shift=0, **how: updated(
            x.ravel(), strided_places(shift, **how), values
        ).reshape(x.shape),
        strided_updates,
    ),
    "take": Row(
        np.take,
        listed(
            lambda x: call(x(5, 20), x.indices(5, 7), axis=0),
            lambda x: call(x(9), x.indices(9, 2, 40, dtype=np.int8)),
            lambda x: call(x(2, 3), -1, axis=-1),
            lambda x: call(x(1), x.indices(1, 3)),
            lambda x: call(x(2), x.indices(2, 0)),
        ),
    ),
    "take_along_axis": Row(
        lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis),
        listed(
            lambda x: call(x(3, 5), x.indices(5, 3, 30)),
            lambda x: call(x(4, 1), x.indices(4, 2, 3), axis=0),
            lambda x: call(x(0, 2), x.indices(2, 1, 3)),
        ),
    ),
    "select_index": Row(select_index, index_selections),
    "select_mask": Row(lambda x, mask: x[mask], masks),
    "nonzero": Row(
        np.nonzero,
        listed(lambda x: call(x(3, 4, 5)), lambda x: call(x.special()), lambda x: call(x(2, 0))),
    ),
    "update_slice": Row(
        lambda x, values, **how: updated(x, as_slices(**how), values), slice_updates
    ),
    "update_index": Row(
        lambda x, *rest, axis=0: updated(x, (slice(None),) * axis + rest[:-1], rest[-1]),
        index_updates,
    ),
    "update_mask": Row(updated, mask_updates),
    "sort": Row(sort, sorts),
    "argsort": Row(order, sorts),
    "top_k": Row(top_k, best_few),
    "searchsorted": Row(
        lambda a, b, sorter=None, side="left": np.searchsorted(widen(a), widen(b), side, sorter),
        searches,
    ),
    "isin": Row(
        lambda a, b, invert=False: np.asarray(
            (np.expand_dims(a, -1) == np.ravel(b)).any(-1) != invert
        ),
        listed(
            lambda x: call(x.special(), x.special()[::2]),
            lambda x: call(x.special()[:2, None], x(0), invert=True),
            lambda x: call(x.special(), 1),
        ),
    ),
    "unique_values": unique("values"),
    "unique_counts": unique("values", "counts"),
    "unique_inverse": unique("values", "inverse_indices"),
    "unique_all": unique("values", "indices", "inverse_indices", "counts"),
    "matmul": Row(widened_first(np.matmul), products, 4, floor=16, follows_layout=True),
    "vecdot": Row(
        widened_first(np.vecdot),
        listed(
            lambda x: call(x(3, 1, 40), x(2, 40)),
            lambda x: call(x(2, 4, 3), x(4, 1), axis=-2),
            lambda x: call(x(2, 4), x(2), axis=0),
            lambda x: call(x(2, 0), x(0)),
        ),
        4,
        floor=32,
        follows_layout=True,
    ),
    "tensordot": Row(
        widened_first(tensordot),
        listed(
            lambda x: call(x(2, 3, 4), x(3, 4, 5)),
            lambda x: call(x(3, 2, 4), x(4, 5, 3), axes1=(0, -1), axes2=(2, 0)),
            lambda x: call(x(2), x(3), axes=0),
            lambda x: call(x(0, 2), x(2), axes=1),
        ),
        4,
        floor=16,
        follows_layout=True,
    ),
}
