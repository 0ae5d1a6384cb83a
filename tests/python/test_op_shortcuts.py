"""The CPU's faster ways for particular work, on each side of where they apply."""

import math

import numpy as np
import pytest
from compare import assert_close, assert_same, ordinary, special, widen
from remote import Graph

pytestmark = pytest.mark.filterwarnings("ignore")
# From this size on, a result is written past the cache.
STREAMED = 16 << 20


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def noise(rng, shape, dtype):
    parts = 2 if np.dtype(dtype).kind == "c" else 1
    numbers = rng.integers(0, 255, (*shape[:-1], shape[-1] * parts), np.uint8)
    return numbers.astype(np.zeros(0, dtype).real.dtype).view(dtype)


def kept(cpu, op, x, *others, **attributes):
    """With a resident input, which the result cannot overwrite."""
    cpu.store("x", "identity", x)
    return cpu.one(op, "x", *others, **attributes)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8", "c16"])
def test_transposes(cpu, rng, dtype):
    large = STREAMED // np.dtype(dtype).itemsize // 1088 + 1
    shapes = [(16, 16), (17, 31), (3, 513, 515), (2, 33, 1025), (1088, large), (1089, large)]
    for shape in shapes:
        x = noise(rng, shape, dtype)
        assert_same(cpu.one("matrix_transpose", x), x.mT)
    graph = Graph()
    flipped = graph.add("flip", graph.input(x := noise(rng, (70, 90), dtype)), axis=0)
    assert_same(cpu.run(graph, [graph.add("matrix_transpose", flipped)])[0], x[::-1].T)


@pytest.mark.parametrize("extra", [0, 1, 63, 1024 + 65])
def test_streamed_maps(cpu, rng, extra):
    x = noise(rng, (STREAMED // 4 + extra,), "f4")
    assert_same(kept(cpu, "add", x, 1.5), x + 1.5)
    assert_same(kept(cpu, "flip", x), x[::-1])
    assert_same(kept(cpu, "cast", x, dtype=np.dtype("f8")), x.astype("f8"))


@pytest.mark.parametrize("length", [1000, 1001, 4096, 20_000])
def test_streamed_rows_have_the_bits_of_a_few(cpu, rng, length):
    x = rng.standard_normal((17, length), np.float32)
    copies = STREAMED // x.nbytes + 1
    for op in "softmax", "layer_norm":
        assert_same(kept(cpu, op, np.tile(x, (copies, 1))), np.tile(cpu.one(op, x), (copies, 1)))


@pytest.mark.parametrize(
    "length, count", [(7, 50), (8, 50), (33, 9000), (256, 17_000), (70_000, 3)]
)
def test_taking_rows(cpu, rng, length, count):
    x, indices = noise(rng, (2, 40, length), "f4"), rng.integers(-40, 40, count)
    assert_same(cpu.one("take", x, indices, axis=1), x.take(indices, 1))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_picking_a_channel(cpu, rng, dtype):
    for channels in 2, 3, 4, 5:
        x = noise(rng, (3, 1031, channels), dtype)
        graph = Graph()
        turned = graph.add("matrix_transpose", graph.input(x))
        (got,) = cpu.run(graph, [graph.add("cast", turned, dtype=np.dtype("f4"))])
        assert_same(got, x.mT.astype("f4"))


def test_chains_round_after_each_op(cpu, rng):
    """Random programs, in which links of every kind meet each other and ops that are none."""
    ops = ["add", "subtract", "multiply", "divide", "negative", "f2", "f4", "f4"]
    for _ in range(150):
        graph = Graph()
        inputs = [noise(rng, (1100,), "u1")]
        for dtype in map(np.dtype, ["f4", "f4", "f2"]):
            numbers = rng.standard_normal(1100).astype(dtype)
            inputs.append(rng.permutation(np.append(special(dtype), numbers)[:1100]))
        values = [(graph.input(x), x) for x in inputs]
        for op in rng.choice(ops, rng.integers(2, 24)):
            name, a = values[-1 if rng.random() < 0.7 else rng.integers(len(values))]
            if op in ("f2", "f4") or a.dtype == "u1":
                dtype = np.dtype("f2" if op == "f2" else "f4")
                values.append((graph.add("cast", name, dtype=dtype), a.astype(dtype)))
                continue
            operands = [(name, a), values[rng.integers(len(values))]][: 1 + (op != "negative")]
            names, arrays = zip(*operands[:: rng.choice([-1, 1])], strict=True)
            values.append((graph.add(str(op), *names), getattr(np, op)(*arrays)))
        assert_same(cpu.run(graph, [values[-1][0]])[0], values[-1][1])


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("extra", [0, 65])
def test_streamed_chains(cpu, rng, dtype, extra):
    x = noise(rng, (STREAMED // np.dtype(dtype).itemsize + extra,), "u1")
    graph = Graph()
    scaled = graph.add("divide", graph.add("cast", graph.input(x), dtype=np.dtype("f4")), 255)
    (got,) = cpu.run(graph, [graph.add("cast", scaled, dtype=np.dtype(dtype))])
    assert_same(got, (x / np.float32(255)).astype(dtype))


@pytest.mark.parametrize("length", [2, 3, 32, 48, 256, 512, 1024])
def test_a_broadcast_row_may_be_the_same_in_each_block(cpu, rng, length):
    x, row = noise(rng, (300_007 // length, length), "f4"), noise(rng, (length,), "f4")
    assert_same(cpu.one("subtract", x, row), x - row)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_short_rows_are_spread_several_at_a_time(cpu, rng, dtype):
    for length in 7, 8, 9, 16, 31, 32, 33, 100:
        x = noise(rng, (5, 37, length), dtype)
        for other in x[..., :1], x[:, :1, :1], x[:1, :, :1], x[:, :1]:
            assert_same(cpu.one("subtract", x, other), x - other)
        for step in 2, 3, 4:
            graph = Graph()
            wide = noise(rng, (5, 37, step * length + 1), dtype)
            view = graph.add(
                "slice", graph.input(wide), axes=[2], starts=[1], stops=[999], steps=[step]
            )
            (got,) = cpu.run(graph, [graph.add("subtract", view, graph.input(x))])
            assert_same(got, wide[..., 1::step] - x)


@pytest.mark.parametrize("lines", [3, 4, 8, 12, 16, 20, 64, 100, 512])
def test_narrow_columns_are_summed_by_halves(cpu, rng, lines):
    x = want = rng.standard_normal((lines, 32), np.float32)
    while half := len(want) // 2:
        want = np.concatenate([want[:half] + want[-half:], want[half:-half]])
    assert_same(cpu.one("sum", x, axis=0), want[0])


@pytest.mark.parametrize("op", ["sum", "max", "min"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [32, 33, 1000, 4096])
def test_rows_side_by_side_have_the_bits_of_one(cpu, rng, op, dtype, length):
    x = rng.standard_normal((11, length), dtype)
    x[[2, 5], [0, -1]] = np.nan
    got = cpu.one(op, x, axis=1)
    assert_same(got, np.concatenate([cpu.one(op, row[None], axis=1) for row in x]))
    np.testing.assert_allclose(got, getattr(np, op)(x.astype(float), 1), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [31, 32, 33, 384, 1000, 70_001])
def test_a_sum_of_products_has_the_bits_of_its_two_ops(cpu, rng, dtype, length):
    a, b = rng.standard_normal((19, length), dtype), rng.standard_normal(length, dtype)
    graph = Graph()
    product = graph.add("multiply", graph.input(a), graph.input(b))
    (got,) = cpu.run(graph, [graph.add("sum", product, axis=1)])
    assert_same(got, cpu.one("sum", a * b, axis=1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_that_end_inside_a_tile(cpu, rng, dtype):
    for m, k, n in rng.choice([2, 15, 16, 17, 18, 23, 32, 33, 255, 257, 600], (40, 3)):
        a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(m, k), (k, n)])
        for turn_a, turn_b in (0, 0), (0, 1), (1, 0), (1, 1):
            graph = Graph()
            operands = (
                graph.add("matrix_transpose", graph.input(x.T)) if turn else graph.input(x)
                for x, turn in [(a, turn_a), (b, turn_b)]
            )
            (got,) = cpu.run(graph, [graph.add("matmul", *operands)])
            np.testing.assert_array_equal(got, a @ b)


def test_our_own_polynomials_over_their_ranges(cpu, rng):
    x = np.float32(np.exp(rng.uniform(-12, 2.7, 10**6)) * rng.choice([-1, 1], 10**6))
    wide = x.astype(float)
    assert_close(cpu.one("tanh", x), np.tanh(wide), 4)
    # Even far to the left, where it is tiny. There, rounding x itself costs x^2 ULP.
    want = wide * np.vectorize(math.erfc)(-wide / 2**0.5) / 2
    normal = abs(want) > 1e-37
    assert (abs(cpu.one("gelu", x) / want - 1) <= (6 + wide**2) * 2.0**-23)[normal].all()
    assert_same(cpu.one("gelu", np.float32([-1e-45, -0.0, 0.0])), np.float32([-0.0, -0.0, 0.0]))


@pytest.mark.parametrize("op", ["sin", "cos", "exp"])
def test_a_complex_result_ignores_its_neighbours(cpu, rng, op):
    z = ordinary(rng, np.dtype("c8"), 4000) * 9
    assert_close(alone := cpu.one(op, z), getattr(np, op)(widen(z)), 8)
    z[::5] = complex(1e9, 1e9)
    assert_same(cpu.one(op, z)[1::5], alone[1::5])
