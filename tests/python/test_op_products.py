"""Each way that the CPU multiplies matrices, and weights that it keeps packed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compare import assert_same
from conftest import resident_bytes, sanitized
from ml_dtypes import bfloat16
from remote import Graph

# The operands' dtypes, and the result's.
DTYPES = [
    ("f4", "f4", "f4"),
    ("f8", "f8", "f8"),
    ("f2", "f2", "f2"),
    (bfloat16, bfloat16, bfloat16),
    ("f4", "f2", "f4"),
    ("i1", "i1", "i4"),
    ("u1", "i1", "i4"),
    ("i1", "i1", "i1"),
    ("i2", "u1", "i4"),
    ("u2", "u2", "u4"),
    ("i4", "i4", "i4"),
    ("i8", "i8", "i8"),
    ("?", "?", "?"),
]


@pytest.fixture
def rng():
    return np.random.default_rng(19)


@pytest.fixture
def host(remote):
    if remote.device != "cpu":
        pytest.skip("for the CPU")
    return remote


def exact(rng, shape, dtype):
    """Integers of the whole range, which wrap, or floats whose sums do not round."""
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (rng.integers(-3, 4, shape) * (rng.random(shape) < 0.5)).astype(dtype)


def product(a, b, dtype):
    wide = np.int64 if np.dtype(dtype).kind in "iu" else float
    return (a.astype(wide) @ b.astype(wide)).astype(dtype)


def multiply(remote, a, b, dtype, turns=(False, False)):
    """A name stands for a resident tensor, which has been stored as it is to lie."""
    graph = Graph()
    given = [
        graph.input(x.mT if turn and not isinstance(x, str) else x)
        for x, turn in zip((a, b), turns, strict=True)
    ]
    factors = [
        graph.add("matrix_transpose", x) if turn else x
        for x, turn in zip(given, turns, strict=True)
    ]
    return remote.run(graph, [graph.add("matmul", *factors, dtype=np.dtype(dtype))])[0]


@pytest.mark.parametrize("left, right, result", DTYPES)
def test_edges_of_strips_and_blocks(host, rng, left, right, result):
    extents = [2, 3, 5, 7, 8, 9, 16, 17, 31, 48, 65, 145, 257, 513]
    for m, k, n in rng.choice(extents, (25, 3)):
        a, b = exact(rng, (m, k), left), exact(rng, (k, n), right)
        for turns in (False, False), (False, True), (True, False), (True, True):
            assert_same(multiply(host, a, b, result, turns), product(a, b, result))


@pytest.mark.parametrize("left, right, result", DTYPES)
def test_many_small_matrices(host, rng, left, right, result):
    for m, k, n in [(2, 2, 2), (4, 4, 4), (3, 5, 9), (16, 16, 16), (2, 31, 2)]:
        a, b = exact(rng, (3, 401, m, k), left), exact(rng, (401, k, n), right)
        assert_same(multiply(host, a, b, result, (False, k == 5)), product(a, b, result))


@pytest.mark.parametrize("dtype, result", [("i1", "i4"), ("i2", "i4"), ("u1", "i4")])
def test_the_largest_integers_do_not_saturate(host, dtype, result):
    info = np.iinfo(dtype)
    for first, second in (info.min, info.min), (info.max, info.min), (info.max, info.max):
        a, b = np.full((40, 3001), first, dtype), np.full((3001, 70), second, dtype)
        assert_same(multiply(host, a, b, result), product(a, b, result))


@pytest.mark.parametrize("small, large", [(2.0**-130, 2.0**100), (2.0**-65, 2.0**-65)])
def test_subnormal_terms_and_sums_count(host, small, large):
    a, b = np.full((64, 64), small, bfloat16), np.full((64, 64), large, bfloat16)
    for x, y in (a, b), (b, a):
        assert_same(multiply(host, x, y, "f4"), np.full((64, 64), 64 * small * large, "f4"))


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", bfloat16, "i1"])
@pytest.mark.parametrize("length", [31, 32, 100, 513, 20_001])
def test_a_product_with_a_vector_has_the_bits_of_its_ops(host, rng, dtype, length):
    wide = np.dtype({"i1": "i4", "f8": "f8"}.get(dtype, "f4"))
    a, b = ((30 * rng.standard_normal((19, length))).astype(dtype) for _ in range(2))
    for op, x, y, axis in [
        ("matmul", a, b[0], 1),
        ("vecdot", a, b, 1),
        ("matmul", b[:, 0], a, 0),
    ]:
        terms = (x.astype(wide).T * y.astype(wide).T).T if axis == 0 else x.astype(wide) * y
        want = host.one("sum", np.ascontiguousarray(terms, wide), axis=axis, dtype=wide)
        assert_same(host.one(op, x, y, dtype=wide), want)


@pytest.mark.parametrize("left, right, result", DTYPES)
@pytest.mark.parametrize("turned", [False, True])
def test_packing_a_weight_changes_no_bit(host, rng, left, right, result, turned):
    weight = (20 * rng.standard_normal((1031, 301))).astype(np.int8).astype(right)
    host.store("weight", "copy", weight.T if turned else weight)
    for rows in 5, 5, 5, 40, 200, 200, 200:
        x = exact(rng, (rows, 1031), left)
        if x.dtype.kind not in "iub":
            x = (x * rng.random(x.shape)).astype(left)
        fresh = multiply(host, x, weight, result, (False, turned))
        assert_same(multiply(host, x, "weight", result, (False, turned)), fresh)


def test_a_weight_that_is_written_in_place_is_packed_anew(cpu, rng):
    x, weight = exact(rng, (8, 300), "f4"), exact(rng, (300, 200), "f4")
    cpu.store("w", "copy", weight)
    for _ in range(4):
        for _ in range(3):
            assert_same(cpu.one("matmul", x, "w"), x @ weight)
        cpu.store("w", "add", "w", 1)
        weight += 1


def test_views_of_one_weight_are_kept_apart(cpu, rng):
    x, stack = exact(rng, (8, 200), "f4"), exact(rng, (3, 200, 200), "f4")
    cpu.store("stack", "copy", stack)
    graph = Graph()
    given = graph.input(x)
    layers = list(graph.add("unstack", graph.input("stack"), results=3))
    layers.append(graph.add("matrix_transpose", layers[0]))
    outputs = [graph.add("matmul", given, layer) for layer in layers]
    for _ in range(3):
        assert_same(np.stack(cpu.run(graph, outputs)), x @ np.stack([*stack, stack[0].T]))


def test_callers_share_a_weight_while_it_is_replaced(cpu):
    x = np.ones((4, 512), "f4")
    cpu.store("shared", "copy", np.zeros((512, 512), "f4"))

    def call(turn):
        if turn % 10 == 0:
            return cpu.store("shared", "add", "shared", 1)
        assert len(np.unique(cpu.one("matmul", x, "shared"))) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(300)))
    assert (cpu.one("matmul", x, "shared") == 512 * cpu.download("shared")[0, 0]).all()


@sanitized
def test_packed_weights_give_way_to_tensors(serve, cpu):
    server = serve("--memory-limit=512MiB")
    own, x = type(cpu)(server.address, "cpu"), np.ones((4, 4096), "f4")

    def use(name):
        for _ in range(3):
            assert (own.one("matmul", x, name) == 4096).all()

    for name in "ab":
        own.store(name, "ones", shape=[4096, 4096], dtype=np.dtype("f4"))
    before = resident_bytes(server)
    use("a"), use("b")
    assert resident_bytes(server) - before > 120 << 20
    own.store("large", "ones", shape=[320 << 20], dtype=np.dtype("u1"))
    use("a"), use("b")
    assert resident_bytes(server) - before < (320 + 64) << 20
