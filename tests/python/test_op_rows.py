"""Work on rows that are long enough for the CPU to cut its blocks at their ends."""

import numpy as np
import pytest
from compare import assert_same
from remote import Graph

pytestmark = pytest.mark.filterwarnings("ignore")
LENGTHS = [192, 256, 320, 384, 1088, 4096]


@pytest.fixture
def rng():
    return np.random.default_rng(23)


@pytest.mark.parametrize("op", ["add", "subtract", "multiply", "divide", "maximum"])
@pytest.mark.parametrize("length", LENGTHS)
def test_broadcast_rows_and_columns(cpu, rng, op, length):
    for rows in 2, 700:
        x = rng.standard_normal((rows, length), "f4")
        for other in x[0], x[:, :1].copy():
            assert_same(cpu.one(op, x, other), getattr(np, op)(x, other))
            assert_same(cpu.one(op, other, x), getattr(np, op)(other, x))
        assert_same(cpu.one(op, x[:, :1].copy(), x[0]), getattr(np, op)(x[:, :1], x[0]))


@pytest.mark.parametrize("length", LENGTHS)
def test_a_shifted_exponential_has_the_bits_of_its_two_ops(cpu, rng, length):
    x, shift = 40 * rng.standard_normal((9, length), "f4"), rng.standard_normal((9, 1), "f4")
    x[0, :3], shift[1] = [np.nan, np.inf, -np.inf], np.inf
    graph = Graph()
    difference = graph.add("subtract", graph.input(x), graph.input(shift))
    assert_same(cpu.run(graph, [graph.add("exp", difference)])[0], cpu.one("exp", x - shift))


@pytest.mark.parametrize("length", LENGTHS)
def test_normalised_rows(cpu, rng, length):
    x = rng.standard_normal((150, length), "f4") + rng.standard_normal((150, 1), "f4")
    weight, bias = rng.standard_normal((2, length), "f4")
    wide = x.astype(float)
    standard = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_same(cpu.one("layer_norm", x, weight, bias), standard.astype("f4") * weight + bias)
    rms = np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5)
    assert_same(cpu.one("rms_norm", x, weight), (wide / rms).astype("f4") * weight)
    softmax = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
    np.testing.assert_allclose(cpu.one("softmax", x), softmax, rtol=2e-6)
