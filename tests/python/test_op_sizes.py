"""Shapes that take each path through the primitives, on both sides of where chunks end."""

import ml_dtypes
import numpy as np
import pytest
from compare import assert_same
from op_answers import order
from op_table import TABLE
from remote import Graph

SHAPES = [
    (1, 70_001, 1),
    (17, 20_003, 1),
    (4100, 2, 1),
    (900, 7, 3),
    (37, 131, 1),
    (2, 20_001, 2),
    (3, 301, 37),
    (2, 259, 257),
    (2, 3, 2100),
]


@pytest.fixture
def rng():
    return np.random.default_rng(4)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_and_scans(remote, rng, shape):
    # Whole numbers, so that any order of adding is exact.
    x = rng.integers(-99, 99, shape).astype(np.float32)
    for op in ["sum", "argmax", "cumulative_sum"] + (
        [] if remote.sampled else ["min", "count_nonzero"]
    ):
        assert_same(remote.one(op, x, axis=1), TABLE[op].reference(x, axis=1))
    for op in ["softmax"] + ([] if remote.sampled else ["var", "layer_norm"]):
        want = TABLE[op].reference(x.astype(float) / 16, axis=1)
        numpys_error = abs(TABLE[op].reference(x / 16, axis=1) - want).max()
        np.testing.assert_allclose(remote.one(op, x / 16, axis=1), want, 1e-6, numpys_error)


def test_rank_8(remote, rng):
    x = rng.integers(-9, 9, (3, 2, 4, 1, 3, 2, 5, 2))
    axes = (5, 0, 7, 2, 1, 6, 3, 4)
    assert_same(remote.one("permute_dims", x, axes=axes), x.transpose(axes))
    assert_same(remote.one("sum", x, axis=(0, 2, 4, 7)), x.sum((0, 2, 4, 7)))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_sorts_of_many_chunks(remote, rng, dtype):
    for shape in [
        (1, 2**14 + 5 if remote.device != "cpu" else 2**21 + 2**19 + 5),
        (3, 3001),
        (999, 5),
    ]:
        x = rng.integers(-500, 500, shape).astype(dtype)
        assert_same(remote.one("argsort", x), np.argsort(x, stable=True))
        best = order(x, descending=True)
        for k in {min(k, shape[1]) for k in (1, 4, 200, 300, 1500, 200_000)}:
            assert_same(remote.all("top_k", x, k=k)[1], best[:, :k])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "u4", "i8", "u8"])
def test_sorted_values_of_many_chunks(remote, rng, dtype):
    """Zeros, and NaNs, tie without being the same, and keep their order."""
    length = 2**13 + 5 if remote.device != "cpu" else 2**20 + 2**19 + 5
    x = np.frombuffer(rng.bytes(length * np.dtype(dtype).itemsize), dtype).copy()
    if x.dtype.kind == "f":
        x[::7] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], x[::7].shape)
    want = np.sort(x, stable=True)
    for rows in x[None], want[None], want[None, ::-1], x[:6000].reshape(-1, 30):
        got = remote.one("sort", rows)
        assert_same(got, np.sort(rows, stable=True))
        if dtype != "f2":  # Which goes through float32, as in arithmetic.
            assert got.tobytes() == np.sort(rows, stable=True).tobytes()
    backwards = -np.sort(-x, stable=True) if x.dtype.kind == "f" else want[::-1]
    assert_same(remote.one("sort", x, descending=True), backwards)


@pytest.mark.parametrize("dtype", [bool, ml_dtypes.bfloat16])
def test_sorted_values_of_dtypes_that_are_widened_for_it(remote, rng, dtype):
    length = 2**13 + 5 if remote.device != "cpu" else 2**19 + 5
    x = rng.integers(-3, 300, length).astype(dtype)
    assert_same(remote.one("sort", x), np.sort(x.astype(np.float32)).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_the_best_of_a_long_row(remote, rng, dtype):
    """Only some chunks are searched. The best stand at their ends, and in a last, short one."""
    length = 2**19 + 5 if remote.sampled else 2**20 + 5
    x = rng.integers(-99, 99, (6, length)).astype(dtype)
    x[0] = 0
    x[1, -1] = x[2, [4095, 4096, -2]] = x[3, [-4097, -6, -5]] = 100
    x[4, [0, -1]] = -100
    x[5, [70_000, -3]] = np.nan if dtype is np.float32 else -128
    assert_same(remote.one("argmax", x, axis=1), x.argmax(1))
    assert_same(remote.one("argmin", x, axis=1), x.argmin(1))
    best = np.argsort(-np.nan_to_num(x.astype(np.float32), nan=np.inf), stable=True)
    for k in [1] if remote.sampled else [1, 2, 3]:
        assert_same(remote.all("top_k", x, k=k)[1], best[:, :k])


def test_selections_of_many_chunks(remote, rng):
    x = rng.integers(0, 3000, 20_001)
    assert_same(remote.one("select_mask", x, x > 1000), x[x > 1000])
    assert_same(remote.one("repeat", x, x % 3), x.repeat(x % 3))
    for ours, theirs in zip(remote.all("unique_all", x), np.unique_all(x), strict=True):
        assert_same(ours, theirs)
    last = np.full(3000, -1)
    np.maximum.at(last, x, np.arange(len(x)))
    assert_same(remote.one("update_index", np.full(3000, -1), x, np.arange(len(x))), last)
    assert_same(remote.one("searchsorted", np.sort(x), x - 1), np.searchsorted(np.sort(x), x - 1))


@pytest.mark.parametrize("given, result", ["ff", "ee", "ef", "bi", "ll", "DD", "??"])
def test_products_of_many_tiles(remote, rng, given, result):
    m, k, n = (70, 45, 35) if remote.target == "emulator" else (530, 1030, 515)
    for shapes in [((m, k), (k, n)), ((3, 40_001), (40_001, 2)), ((50, 3, 3), (50, 3, 3))]:
        a, b = (rng.integers(-1, 2, shape).astype(given) for shape in shapes)
        want = (a.real.astype(float) @ b.real.astype(float)).astype(result)
        np.testing.assert_array_equal(remote.one("matmul", a, b, dtype=np.dtype(result)), want)
        graph = Graph()
        turned = (graph.add("matrix_transpose", graph.input(x.mT)) for x in (a, b))
        (got,) = remote.run(graph, [graph.add("matmul", *turned, dtype=np.dtype(result))])
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(got, want)


def test_the_thread_count_changes_no_bit(serve, cpu, rng):
    alone = type(cpu)(serve("--threads=1").address, "cpu")
    x = rng.normal(size=(700, 900)).astype(np.float32)
    for op, operands, attributes in [
        ("sum", [x], {}),
        ("var", [x], {"axis": 0}),
        ("cumulative_sum", [x.ravel()], {}),
        ("matmul", [x, x.T], {}),
    ]:
        assert_same(alone.one(op, *operands, **attributes), cpu.one(op, *operands, **attributes))
