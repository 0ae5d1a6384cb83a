"""td.compile."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensord as td

from .checks import assert_same, calls, eventually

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


def test_it_is_one_call_and_one_kernel_and_the_rules_are_asked_once(serve):
    server = serve()
    with td.connect(server.address):
        x = td.ones((4, 5))
        f = td.compile(lambda a: td.tanh(td.sin(td.sin(a)) * 2).sum(axis=1))
        for _ in range(3):
            assert_same(f(x), np.full(4, 5 * np.tanh(np.sin(np.sin(1)) * 2)), 1e-12)
        td.compile(td.tanh)(x)
        eventually(lambda: calls(server, "Run") == 4)
        assert (calls(server, "Explain"), calls(server, "Execute")) == (4, 1)
        plan = f.explain(x)
    assert str(plan).startswith("step 1: reduce(sin, sin, multiply, tanh, sum)\noutput: float64[4]")
    assert plan.outputs == ((td.float64, (4,)),) and plan.dot.startswith("digraph")


def test_it_is_traced_for_each_type_and_constant():
    traced = []

    @td.compile
    def scale(x, by):
        traced.append(by)
        return x * by

    x = td.asarray([1], dtype=td.int8)
    constants = [1, 1.0, True, 0.0, -0.0, float("nan")]
    for by in [*constants, *constants]:
        assert repr(scale(x, by)) == repr(x * by)
    assert len(traced) == len(constants)
    assert [scale(x, np.float32(by)).item() for by in (2, 3)] == [2, 3]
    assert scale(td.ones(2), 1).shape == (2,) and len(traced) == len(constants) + 2


def test_arguments_and_results_may_be_nested():
    pair = namedtuple("pair", "first second")
    double = td.compile(lambda x: 2 * x)

    @td.compile
    def f(inputs, *, large):
        a, b = inputs["pair"]
        return {"same": [a, a], "pair": pair(double(b), large.sum()), "rank": a.ndim}

    result = f({"pair": pair(td.asarray(1), td.asarray(2))}, large=np.ones(100_000))
    result["same"][0] += 1
    assert result == {"same": [2, 1], "pair": (4, 100_000), "rank": 0}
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


@pytest.mark.parametrize(
    "code, kind, words",
    [
        ("x + td.ones(2)", ValueError, "^add: "),
        ("1 if x.sum() > 0 else 2", TypeError, "no values yet"),
        ("len(x[x > 0])", TypeError, "depends on data"),
        ("td.zeros_like(x[x > 0])", TypeError, "depends on data"),
        ("y = x[x > 0]; y += x[x < 1]", TypeError, "depends on data"),
        ("np.sqrt(outside)", TypeError, "no values yet"),
        ("x += 1", TypeError, "in place"),
        ("x[0] = 1", TypeError, "in place"),
        ("outside[0] = 1", TypeError, "in place"),
        ("x[3]", IndexError, "3"),
    ],
)
def test_errors(code, kind, words):
    outside = td.zeros(3)

    @td.compile
    def f(x):
        exec(code, {"np": np, "td": td, "x": x, "outside": outside})
        return x

    with pytest.raises(kind, match=words):
        f(td.zeros(3))
    assert (outside + 1).tolist() == [1, 1, 1]


def test_a_traced_array_cannot_be_used_later():
    kept = []
    td.compile(lambda x: kept.append(x) or x)(td.ones(2))
    assert repr(kept[0]) == "Array(<traced>, shape=(2,), dtype=float64, device='cpu')"
    for use in td.sin, td.compile(td.sin), td.compile(lambda _: kept[0] + 1):
        with pytest.raises(TypeError, match="outside that call"):
            use(kept[0])
