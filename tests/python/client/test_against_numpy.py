"""Operators, indexing and functions give NumPy's results, or fail as it does."""

import operator

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tensord as td

from .checks import assert_same

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

DTYPES = st.sampled_from([np.dtype(code) for code in "?bhilBHILefdFD"])
REAL_DTYPES = DTYPES.filter(lambda dtype: dtype.kind != "c")
SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
NUMBERS = st.sampled_from([True, 1, 3, 0.5, 2.0])
ERRORS = TypeError, ValueError, IndexError


def counting(shape):
    return np.arange(int(np.prod(shape))).reshape(shape)


def small_numbers(dtype, shape):
    return hnp.arrays(np.int8, shape, elements=st.integers(1, 4)).map(lambda x: x.astype(dtype))


def assert_agree(ours, theirs, tolerance=0):
    try:
        expected = theirs()
    except ERRORS as error:
        with pytest.raises(tuple(kind for kind in ERRORS if isinstance(error, kind))):
            ours()
    else:
        assert_same(ours(), expected, tolerance)


@given(hnp.arrays(DTYPES, SHAPES), st.sampled_from("<>"), st.booleans())
def test_an_array_comes_back_with_its_bits(x, byte_order, transposed):
    x = x.T if transposed else x
    back = np.array(td.asarray(x.astype(x.dtype.newbyteorder(byte_order))))
    assert (back.dtype, back.shape, back.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert back.flags.writeable


ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
]


@pytest.mark.parametrize("name", [*ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge"])
@settings(max_examples=40)
@given(st.data())
def test_operators(name, data):
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3))
    # NumPy squares a bool in int8, but takes its other powers in int64.
    dtypes = REAL_DTYPES.filter(lambda dtype: name != "pow" or dtype.kind != "b")
    x, y = (data.draw(small_numbers(data.draw(dtypes), shape)) for shape in shapes.input_shapes)
    other = data.draw(st.just(y) | NUMBERS)
    sent = data.draw(st.sampled_from([td.asarray(y), y])) if other is y else other
    apply = getattr(operator, name)
    assert_agree(lambda: apply(td.asarray(x), sent), lambda: apply(x, other), 1e-3)
    assert_agree(lambda: apply(sent, td.asarray(x)), lambda: apply(other, x), 1e-3)


@pytest.mark.parametrize("name", ARITHMETIC)
@settings(max_examples=40)
@given(st.data())
def test_operators_in_place(name, data):
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=2))
    dtypes = REAL_DTYPES.filter(lambda dtype: name != "pow" or dtype.kind != "b")
    x, y = (data.draw(small_numbers(data.draw(dtypes), shape)) for shape in shapes.input_shapes)
    other = data.draw(st.just(y) | NUMBERS)
    ours, apply = td.asarray(x), getattr(operator, "i" + name.rstrip("_"))
    before, expected = ours.copy(), np.array(x)
    try:
        apply(expected, other)
    except ERRORS:
        with pytest.raises((TypeError, ValueError)):
            apply(ours, other)
    else:
        assert apply(ours, td.asarray(y) if other is y else other) is ours
    assert_same(ours, expected, 1e-3)
    assert_same(before, x)


@st.composite
def keys(draw, shape):
    """Of every kind that NumPy takes, mixed, and now and then out of range."""
    key, axis = [], 0
    index_shape = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2))
    while axis < len(shape) and draw(st.integers(0, 9)) < 9:
        kind = draw(st.sampled_from(["int", "slice", "all", "new", "ints", "mask", "dots"]))
        extent, taken = shape[axis], 1
        indices = st.integers(-extent, max(extent - 1, 0))
        if kind == "int":
            key.append(draw(indices | indices | indices | st.just(extent)))
        elif kind == "slice":
            bounds = st.none() | st.integers(-6, 6) | st.sampled_from([-(10**30), 10**30])
            key.append(slice(draw(bounds), draw(bounds), draw(st.sampled_from([None, 2, -1, -3]))))
        elif kind == "ints":
            key.append(draw(hnp.arrays(np.int32, index_shape, elements=indices)))
        elif kind == "mask":
            taken = draw(st.integers(0, min(2, len(shape) - axis)))
            key.append(draw(hnp.arrays(bool, shape[axis : axis + taken])))
        elif kind == "dots" and not any(each is ... for each in key):
            taken = draw(st.integers(0, len(shape) - axis))
            key.append(...)
        else:
            taken = int(kind != "new")
            key.append(slice(None) if taken else None)
        axis += taken
    return tuple(key)


def on_server(key, data):
    moved = data.draw(st.booleans())
    return tuple(td.asarray(x) if moved and isinstance(x, np.ndarray) else x for x in key)


INDEXED_SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=1, max_side=4)


@settings(max_examples=1000)
@given(INDEXED_SHAPES, st.data())
def test_indexing(shape, data):
    x, key = counting(shape), data.draw(keys(shape))
    try:
        expected = x[key]
    except IndexError:
        with pytest.raises(IndexError):
            td.asarray(x)[on_server(key, data)]
    else:
        assert_same(td.asarray(x)[on_server(key, data)], expected)


@settings(max_examples=1000)
@given(INDEXED_SHAPES, st.data())
def test_item_assignment(shape, data):
    x, key = counting(shape), data.draw(keys(shape))
    ours, expected = td.asarray(x), x.copy()
    copy = td.identity(ours)
    try:
        selected = x[key].shape
    except IndexError:
        with pytest.raises(IndexError):
            ours[on_server(key, data)] = 7
    else:
        values = -1 - counting(selected[data.draw(st.integers(0, len(selected))) :])
        expected[key] = values
        ours[on_server(key, data)] = td.asarray(values) if values.ndim else int(values)
    assert_same(ours, expected)
    assert_same(copy, x)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "mean", "var", "std", "all", "any", "count_nonzero"]
)
@settings(max_examples=25)
@given(st.data())
def test_reductions(name, data):
    x = data.draw(small_numbers(data.draw(st.sampled_from("?bIfd")), SHAPES))
    axes = (
        hnp.valid_tuple_axes(x.ndim)
        | st.none()
        | st.integers(-x.ndim - 1, x.ndim + 1).filter(lambda _: x.ndim)
    )
    options = {"axis": data.draw(axes), "keepdims": data.draw(st.booleans())}
    function = getattr(np, name)
    assert_agree(
        lambda: getattr(td, name)(td.asarray(x), **options), lambda: function(x, **options), 1e-5
    )
    if hasattr(x, name):  # NumPy's function calls the method.
        assert_agree(
            lambda: function(td.asarray(x), **options), lambda: function(x, **options), 1e-5
        )


@given(st.lists(DTYPES, min_size=1, max_size=3), st.lists(st.sampled_from([True, 10**30, 0.5, 1j])))
def test_promotion(dtypes, numbers):
    plain = [type(x)() for x in numbers]
    assert td.result_type(*numbers, *dtypes) == np.result_type(np.result_type(*dtypes), *plain)
    assert td.can_cast(dtypes[0], dtypes[-1]) == np.can_cast(dtypes[0], dtypes[-1])


@given(st.lists(hnp.array_shapes(min_dims=0, min_side=0, max_side=2), max_size=3))
def test_broadcast_shapes(shapes):
    assert_agree(
        lambda: td.asarray(td.broadcast_shapes(*shapes)), lambda: np.broadcast_shapes(*shapes)
    )


CALLS = """
arange(5); arange(1, 2, 0.25, dtype=xp.float32); linspace(0, 1, 4, endpoint=False); eye(2, 3, k=1)
zeros(3); ones((2, 0), dtype=xp.int8); full((2,), 3); full(2, 1j); full(2, np.float32(2))
zeros_like(m); ones_like(m, dtype=xp.bool); full_like(m, 7); asarray([[1, 2.5]]); asarray(2**63)
asarray([1, 2], dtype=xp.uint8); asarray([v, v]); astype(m, xp.int16); meshgrid(v, v[:2])
tril(m, k=-1); triu(m); reshape(m, (2, -1)); squeeze(m[None], 0); expand_dims(m, axis=(0, 2))
permute_dims(m, (1, 0)); matrix_transpose(m); moveaxis(m, 0, -1); flip(m, axis=1); roll(m, 1)
roll(m, (1, 2), axis=(0, 1)); broadcast_to(v, (2, 4)); broadcast_arrays(m, v); tile(v, (2, 2))
repeat(m, 2, axis=0); repeat(v, i); concat([m, m], axis=1); concat([m, v], axis=None)
stack([v, v], axis=-1); unstack(m, axis=1); unstack(m[:0]); take(m, i, axis=1); nonzero(m > 2)
take_along_axis(m, i[None], axis=1); sort(m, axis=0); argsort(m, stable=True); argmax(m, axis=1)
argmin(m, keepdims=True); searchsorted(v, m, side="right"); isin(m, v, invert=True); unique_all(m)
unique_counts(m); unique_inverse(m); where(m > 2, m, -1); clip(m, max=3); clip(m, v, 5)
vecdot(m, v); tensordot(m, m); tensordot(m, m, axes=([0], [0])); diff(m, n=2, prepend=m[:, :1])
cumulative_sum(m, axis=1, include_initial=True); cumulative_prod(v); var(m, correction=1)
sum(m, dtype=xp.float32); atan2(m, v); sqrt(m); multiply(m, 10**30); sum(m, axis=np.int64(1))
from_dlpack(m); matmul(m, v); sort(m, axis=None); argsort(m, axis=None, stable=True)
take_along_axis(m, i * 3, axis=None); sort(m[0, 1], axis=None); repeat(m, 2, axis=None)
roll(m, 1, axis=None); flip(m, axis=None); argmax(m, axis=None); squeeze(m[None], axis=None)
"""


@pytest.mark.parametrize("call", [x.strip() for x in CALLS.strip().replace("\n", ";").split(";")])
def test_functions(call):
    def result(xp):
        arrays = {"m": counting((3, 4)) * 5 % 7.0, "v": [0.0, 2, 2, 5], "i": [2, 0, 1, 1]}
        value = eval(
            f"xp.{call}", {"xp": xp, "np": np} | {k: xp.asarray(x) for k, x in arrays.items()}
        )
        return value if isinstance(value, tuple) else (value,)

    ours, expected = result(td), result(np)
    assert getattr(ours, "_fields", None) == getattr(expected, "_fields", None)
    for one, other in zip(ours, expected, strict=True):
        assert_same(one, other, 1e-6)


OVER_ALL_AXES = {
    "softmax": scipy.special.softmax,
    "log_softmax": scipy.special.log_softmax,
    "layer_norm": lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5),
    "rms_norm": lambda x: x / np.sqrt((x * x).mean() + 1e-5),
}


@pytest.mark.parametrize("name", OVER_ALL_AXES)
@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 4)])
def test_axis_none_normalises_over_all_axes(name, shape):
    x = np.asarray(counting(shape) * 5 % 7.0)

    def function(a):
        return getattr(td, name)(a, axis=None)

    for ours in function(x), function(td.asarray(x)), td.compile(function)(td.asarray(x)):
        assert_same(ours, OVER_ALL_AXES[name](x), 1e-12)


def test_axis_none_takes_the_top_of_all():
    values, indices = td.top_k([[1, 9, 3], [8, 2, 7]], 2, axis=None)
    assert (values.tolist(), indices.tolist()) == ([9, 8], [1, 3])


@pytest.mark.parametrize(
    "call",
    [
        "diff(m, axis=None)",
        "stack([m, m], axis=None)",
        "unstack(m, axis=None)",
        "vecdot(m, m, axis=None)",
        "tensordot(m, m, axes=None)",
        "tensordot(m, m, axes=(None, None))",
        "select_index(m, [0], axis=None)",
        "update_index(m, [0], 1, axis=None)",
    ],
)
def test_axis_none_is_refused_where_it_means_nothing(call):
    with pytest.raises(TypeError, match="needs an axis"):
        eval(f"td.{call}", {"td": td, "m": td.ones((2, 2))})


@pytest.mark.parametrize("call", ["cumulative_sum(m)", "cumulative_prod(m)"])
def test_the_standard_asks_for_an_axis_of_a_matrix(call):
    with pytest.raises(ValueError, match="axis"):
        eval(f"td.{call}", {"td": td, "m": td.ones((2, 2))})
