"""Accumulating scatter and what rests on it: order, large sizes, writing in place and refusals."""

import numpy as np
import pytest
from compare import assert_close, assert_same, ordinary, widen
from op_rows.accumulation import UFUNCS
from remote import BFLOAT16, Graph, RefusedError, Remote

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "dtype, combine, shape, count",
    [
        ("f4", "add", (1, 7, 1), 5000),
        ("f4", "add", (3, 40, 33), 300),
        ("f8", "multiply", (2, 5, 4500), 9),
        ("i4", "add", (700, 3, 1), 5),
        ("i8", "max", (1, 50, 3), 200),
        ("u4", "min", (1, 50, 3), 200),
        ("i1", "add", (1, 5, 2), 200),
    ],
)
def test_each_place_gets_its_values_in_their_order(remote, dtype, combine, shape, count):
    rng = np.random.default_rng(0)
    x = ordinary(rng, np.dtype(dtype), shape)
    indices = rng.integers(-shape[1], shape[1], count)
    values = ordinary(rng, x.dtype, (shape[0], count, shape[2]))
    got = remote.one("accumulate_index", x, indices, values, axis=1, combine=combine)
    UFUNCS[combine].at(x, (slice(None), indices), values)
    assert_same(got, x)


@pytest.mark.parametrize("rows", [3, 50_000])
def test_half_types_are_rounded_once(remote, rows):
    rng = np.random.default_rng(1)
    x, values = ordinary(rng, BFLOAT16, (2, rows, 2)), abs(ordinary(rng, BFLOAT16, (2, 3000, 2)))
    indices = rng.integers(-1, 2, 3000)
    want = x.astype(np.float32)
    np.add.at(want, (slice(None), indices), values.astype(np.float32))
    assert_same(remote.one("accumulate_index", x, indices, values, axis=1), want.astype(BFLOAT16))


def test_a_few_rows_of_halves_need_no_second_copy(serve):
    tight = Remote(serve("--memory-limit=7MiB").address, "cpu")
    tight.store("table", "ones", shape=(2**18, 8), dtype=BFLOAT16)
    tight.store("table", "accumulate_index", "table", np.array([1, 2, 1]), 1)
    assert tight.download("table")[:4, 0].tolist() == [1, 3, 2, 1]


def test_a_bad_index_or_id_fails_the_run(remote):
    x, ids = np.ones(3000, np.float32), np.arange(3000) % 7
    ids[1234] = 2**40
    with pytest.raises(RefusedError, match=f"INDEX: accumulate_index: index {2**40} is out of"):
        remote.one("accumulate_index", x[:7], ids, x)
    graph = Graph()
    total = graph.add("segment_sum", graph.input(x), graph.input(ids), 7)
    with pytest.raises(RefusedError, match=f"the id {2**40} is out of range for num_segments 7"):
        remote.run(graph, [total])
    with pytest.raises(RefusedError, match=f"VALUE: bincount: the id -{2**40} is negative"):
        remote.one("bincount", np.minimum(-ids + 7, 7) - 7 * (ids > 7))


def test_long_inputs_have_the_same_sums_on_every_device(remote, cpu):
    rng = np.random.default_rng(2)
    ids, weights = rng.integers(0, 37, 2**18 + 3), rng.normal(size=2**18 + 3)
    assert_same(remote.one("bincount", ids), np.bincount(ids))
    sums = remote.one("bincount", ids, weights)
    assert_same(sums, cpu.one("bincount", ids, weights))
    assert_close(sums, np.array([widen(weights[ids == k]).sum() for k in range(37)]), 64, floor=64)


def test_segments_of_many_wide_rows(cpu):
    rng = np.random.default_rng(3)
    x, ids = rng.normal(size=(10_007, 65)).astype(np.float32), rng.integers(0, 9, 10_007)
    for name in "sum", "mean", "max", "min":
        want = np.stack([getattr(np, name)(widen(x[ids == k]), axis=0) for k in range(9)])
        assert_close(cpu.one(f"segment_{name}", x, ids), want, 0.51)


def test_a_length_in_the_node_is_known_without_measuring(cpu):
    graph = Graph()
    ids = graph.input(np.array([1, 3]))
    outputs = [graph.add("bincount", ids, None, 5), graph.add("bincount", np.array([2]))]
    assert [list(x.shape) for x in cpu.explain(graph, outputs).outputs] == [[5], [-1]]
    assert [x.tolist() for x in cpu.run(graph, outputs)] == [[0, 1, 0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_elements_on_and_beside_edges_are_counted_as_numpy_does(cpu, dtype):
    rng = np.random.default_rng(4)
    for bins in 1, 3, 10, 49, 20 if dtype == "f2" else 10_000:
        low, high = -rng.random() * 10, rng.random() * 100
        edges = np.linspace(low, high, bins + 1).astype(dtype)
        x = np.concatenate([edges, np.nextafter(edges, -999), np.nextafter(edges, 999)])
        for ends in None, np.array([low, high]):
            want = np.histogram(x, bins, None if ends is None else (low, high))
            for ours, theirs in zip(cpu.all("histogram", x, ends, bins=bins), want, strict=True):
                assert_same(ours, theirs)
        assert_same(cpu.all("histogram", x, edges)[0], np.histogram(x, edges)[0])


X, IDS = np.ones(3), np.arange(3)


@pytest.mark.parametrize(
    "message, op, operands, attributes",
    [
        ("VALUE: .* combine must be", "accumulate_index", (X, IDS, X), {"combine": "or"}),
        ("DTYPE: .* real dtype for max", "accumulate_index", (X * 1j, IDS, X), {"combine": "max"}),
        ("SHAPE: .* values: cannot broadcast", "accumulate_index", (X, IDS, X[:2]), {}),
        ("SHAPE: .* one axis", "bincount", (IDS[None],), {}),
        ("SHAPE: .* weights must have", "bincount", (IDS, X[:2]), {}),
        ("SHAPE: .* minlength", "bincount", (IDS,), {"minlength": -1}),
        ("VALUE: .* not both", "bincount", (IDS, None, 4), {"minlength": 5}),
        ("VALUE: .* length may not be -1", "bincount", (IDS, None, -1), {}),
        ("VALUE: .* id 2 is out of range for length 2", "bincount", (IDS, None, 2), {}),
        ("VALUE: .* every id", "bincount", (IDS, None, 0), {}),
        ("VALUE: .* too large", "bincount", (np.array([2**64 - 1], np.uint64),), {}),
        ("OUT_OF_MEMORY|LIMIT", "bincount", (np.array([2**57]),), {}),
        ("DTYPE: .* segment_ids must be integers", "segment_sum", (X, X), {}),
        ("SHAPE: .* do not match", "segment_max", (X, IDS[:2]), {}),
        ("SHAPE: ", "segment_sum", (np.ones((3, 9)), IDS, 2**58), {}),
        ("MALFORMED: .* needs", "histogram", (X,), {}),
        ("VALUE: .* bins must be", "histogram", (X,), {"bins": 0}),
        ("VALUE: .* bins must be", "histogram", (X,), {"bins": 2**63 - 1}),
        ("SHAPE: .* two ends", "histogram", (X, X), {"bins": 2}),
        ("VALUE: .* range of x must be finite", "histogram", (X * np.nan,), {"bins": 2}),
        ("VALUE: .* range of edges", "histogram", (X, np.array([1, 0])), {"bins": 2}),
        ("VALUE: .* too many bins", "histogram", (X * 1e20,), {"bins": 2}),
        ("VALUE: .* increase", "histogram", (X, IDS[::-1]), {}),
        ("SHAPE: .* some elements", "histogram", (X, X[:0]), {}),
    ],
)
def test_refusals(cpu, message, op, operands, attributes):
    with pytest.raises(RefusedError, match=message):
        cpu.all(op, *operands, **attributes)
