"""td.compile."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensord as td

from .checks import assert_same

pytestmark = pytest.mark.usefixtures("client")


def assigned(x, key, values):
    x = x.copy()
    x[key] = values
    return x


def added_in_place(x, y):
    x = x * 1
    x += y
    return x


STEPS = [
    lambda x, y: td.sin(x) * y,
    lambda x, y: 2 - x / 3,
    lambda x, y: x - x.mean(axis=0),
    lambda x, y: td.softmax(x.astype(td.float16)),
    lambda x, y: td.where(x > y, x, 0.5),
    lambda x, y: x.mT[::-1],
    lambda x, y: x[[2, 0, 0]] + y[1, None, :],
    lambda x, y: td.concat([x[1:], y[:1]]),
    lambda x, y: td.stack(td.unstack(x, axis=1)),
    lambda x, y: td.top_k(x, 3).values + td.arange(3),
    lambda x, y: td.repeat(x, 2, axis=0)[1:4] * np.float32(3),
    lambda x, y: assigned(x, (0, slice(1, None)), y[2, :2]),
    lambda x, y: assigned(x, x > y, 1),
    added_in_place,
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(STEPS), max_size=5), st.sampled_from([td.float32, td.float64]))
def test_it_gives_the_bits_of_its_ops_one_by_one(steps, dtype):
    def function(x, y):
        for step in steps:
            x = step(x, y)
        return x

    x, y = (td.random_normal((3, 3), seed=seed, dtype=dtype) for seed in (1, 2))
    assert_same(td.compile(function)(x, y), function(x, y))


@pytest.mark.parametrize("eager", [False, True])
def test_it_is_one_graph_and_one_kernel(address, eager):
    with td.connect(address, eager=eager) as client:
        x = td.ones((4, 5))
        f = td.compile(lambda a: td.tanh(td.sin(td.sin(a)) * 2).sum(axis=1))
        assert_same(f(x), np.full(4, 5 * np.tanh(np.sin(np.sin(1)) * 2)), 1e-12)
        before = client.stats()
        f(x).tolist()
        after = client.stats()
        assert (after.graphs - before.graphs, after.round_trips - before.round_trips) == (1, 1)
        plan = f.explain(x)
        assert client.stats().graphs == after.graphs
    assert str(plan).startswith("step 1: reduce(sin, sin, multiply, tanh, sum)\noutput: float64[4]")
    assert plan.outputs == ((td.float64, (4,)),) and plan.dot.startswith("digraph")


def test_each_constant_keeps_its_type():
    scale, x = td.compile(lambda x, by: x * by), td.asarray([1], dtype=td.int8)
    for by in 1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(3):
        assert repr(scale(x, by)) == repr(x * by)


def test_it_never_uses_a_stale_value():
    class Model:
        w = td.ones(3)

        @td.compile
        def __call__(self, x):
            return x * self.w * weights * on_host

    model, weights, on_host = Model(), td.ones(3), np.ones(3)
    assert model(td.ones(3)).tolist() == [1, 1, 1]
    weights = weights * 5
    model.w = model.w - 3
    on_host[0] = 0
    assert model(td.ones(3)).tolist() == [0, -10, -10]


def test_it_may_read_values_and_update_its_arguments():
    @td.compile
    def halve_if_large(x):
        if x.sum() > 4:
            x /= 2

    x = td.full(3, 2.0)
    for _ in range(2):
        halve_if_large(x)
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="read-only"):
        halve_if_large(np.full(3, 2.0))
    square = td.compile(lambda x: x.reshape(2, 2))(np.ones(4))
    square[0] = 5
    assert square.tolist() == [[5, 5], [1, 1]]


def test_arguments_and_results_may_be_nested():
    pair = namedtuple("pair", "first second")
    double = td.compile(lambda x: 2 * x)

    @td.compile
    def f(inputs, *, large):
        a, b = inputs["pair"]
        return {"same": [a, a], "pair": pair(double(b), large.sum()), "rank": a.ndim}

    result = f({"pair": pair(td.asarray(1), td.asarray(2))}, large=np.ones(100_000))
    assert result == {"same": [1, 1], "pair": (4, 100_000), "rank": 0}
    assert result["pair"].second == 100_000


def test_a_dataclass_counts_by_its_fields():
    @dataclass(frozen=True)
    class Scaled:
        x: td.Array
        by: float

        @td.compile
        def apply(self):
            return Scaled(self.x * self.by, 1)

    x = td.asarray(100, dtype=td.int8)
    assert [Scaled(x, by).apply().x.item() for by in (2, 2.0)] == [-56, 200]
    assert Scaled(x, 2).apply.explain().outputs == ((td.int8, ()),)


def test_it_follows_the_arrays_that_it_closes_over():
    class Model:
        weights, table = td.ones(3), np.arange(100_000)

        @td.compile
        def __call__(self, x):
            return x * (self.weights * 2) + td.asarray(self.table)[-1]

    model = Model()
    assert model(td.ones(3)).tolist() == [100_001] * 3
    Model.weights += 1
    Model.weights[0] = 0
    assert model(td.ones(3)).tolist() == [99_999, 100_003, 100_003]


def test_shapes_may_depend_on_data():
    def f(x):
        kept = x[x > 2]
        kept *= 2
        rows, columns = td.nonzero(x > 4)
        return kept - kept.mean(), x[rows, columns], td.unique_counts(x // 2).counts

    compiled = td.compile(f)
    for x in td.arange(6.0).reshape(2, 3), td.full((2, 3), 7.0):
        assert [y.tolist() for y in compiled(x)] == [y.tolist() for y in f(x)]
    explained = compiled.explain(x)
    assert explained.partial
    assert [shape for _, shape in explained.outputs] == [(-1,)] * 3


def test_ordinary_code_runs_on_a_result_whose_shape_depends_on_data():
    def f(xp, x):
        s = x[x > 0]
        s[::2] = x[:5]
        s[3:] += s[:6]
        s *= s + xp.ones_like(s)
        return s.sum() / s.size

    x = np.array([3.0, -1, 4, 1, -5, 9, 2, 6, 5, 3, 5])
    assert_same(td.compile(f)(td, td.asarray(x)), f(np, x))


@pytest.mark.parametrize("code", ["x += 1", "x[0] = 1", "outside[0] = 1"])
def test_explain_has_no_effects(code):
    outside, given = td.zeros(3), td.zeros(3)

    @td.compile
    def f(x):
        exec(code, {"x": x, "outside": outside})
        return x

    with pytest.raises(TypeError, match="in place"):
        f.explain(given)
    assert not outside.any() and not given.any()
