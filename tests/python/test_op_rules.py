"""What ops refuse, and how they treat mixed dtypes and scalars."""

import itertools

import numpy as np
import pytest
from compare import assert_same, special
from remote import BFLOAT16, DTYPES, Graph, RefusedError

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.arange(6, dtype=np.float32).reshape(2, 3)
INTEGERS = DTYPES[1:9]

FOUND_BY_THE_DEVICE = [
    (
        "take",
        [X, np.array([0, 3])],
        {"axis": 1},
        r"INDEX: take: index 3 is out of range for axis 1 of shape \[2, 3\]",
    ),
    ("take", [X, np.array([-3, 0])], {"axis": 0}, "INDEX: take: index -3 is out"),
    ("take", [X, np.uint64([0, 2**64 - 1])], {"axis": 0}, "index 18446744073709551615 is out"),
    ("take_along_axis", [X, np.array([[0], [-(2**63)]])], {}, "index -9223372036854775808 is out"),
    (
        "select_index",
        [X, np.array([0, 1]), np.array([1, 7])],
        {},
        "index 7 is out of range for axis 1",
    ),
    ("update_index", [X, 2, 0], {}, "INDEX: update_index: index 2 is out"),
    (
        "update_mask",
        [X, X > 1, X[0]],
        {},
        "SHAPE: update_mask: the mask selects 4, but there are values for 3",
    ),
    ("searchsorted", [X[0], 1, np.array([0, 1, 3])], {}, "INDEX: searchsorted: index 3"),
    ("repeat", [X[0], np.array([1, -1, 1])], {}, "VALUE: repeat: cannot repeat -1 times"),
    (
        "repeat",
        [X[0], np.array([2**62] * 3)],
        {},
        "VALUE: repeat: cannot repeat 4611686018427387904",
    ),
    ("pow", [np.array([2]), np.array([1, -2])], {}, "VALUE: pow: the exponent -2 is negative"),
]

FOUND_BY_THE_PLANNER = [
    ("sum", [X], {"axis": 2}, "INDEX: sum: axis 2 is out of range for a tensor of rank 2"),
    ("sum", [X], {"axis": (1, -1)}, "VALUE: sum: axis 1 is repeated"),
    ("max", [X[:0]], {"axis": 0}, "VALUE: max: has no value over no elements"),
    ("argmin", [X[:0]], {}, r"VALUE: argmin: .* \[0, 3\]"),
    ("cumulative_sum", [X], {}, 'VALUE: cumulative_sum: needs the attribute "axis"'),
    ("take", [X, X], {"axis": 0}, "DTYPE: take: indices must be integers, not float32"),
    ("take", [X[:0], np.array([0])], {"axis": 0}, "INDEX: take: every index is out of range"),
    ("take_along_axis", [X, np.array([0])], {}, "SHAPE: take_along_axis: indices of shape"),
    ("select_index", [X, 0, 0, 0], {}, "INDEX: select_index: 3 index tensors"),
    ("select_mask", [X, X], {}, "DTYPE: select_mask: the mask must be bool"),
    ("select_mask", [X, X[0] > 0], {}, r"INDEX: select_mask: a mask of shape \[3\]"),
    ("slice", [X], {"starts": 0, "stops": 1, "steps": 0}, "VALUE: slice: a step may not be 0"),
    ("slice", [X], {"starts": (0, 0), "stops": 1}, "VALUE: slice: .* differ in length"),
    (
        "update_slice",
        [X, X],
        {"starts": 0, "stops": 1},
        "SHAPE: update_slice: values: cannot broadcast",
    ),
    ("update_slice", [X, 1j], {"starts": 0, "stops": 1}, "DTYPE: update_slice: cannot put complex"),
    ("concat", [X, X.T], {}, r"SHAPE: concat: shapes \[2, 3\] and \[3, 2\]"),
    ("concat", [], {}, "MALFORMED: concat: takes 1 to 100000 operands"),
    ("concat", [X, None], {}, r'MALFORMED: concat: input "arrays\[1\]": it has no tensor'),
    ("stack", [X, X[0]], {}, "SHAPE: stack: all shapes must be the same"),
    ("unstack", [np.zeros((10**9, 0))], {}, "LIMIT: unstack: would give 1000000000 results"),
    ("permute_dims", [X], {"axes": 0}, "VALUE: permute_dims: .* must list each axis"),
    ("expand_dims", [X], {"axis": list(range(31))}, "SHAPE: expand_dims: a shape may have 32 axes"),
    ("broadcast_to", [X], {"shape": (3,)}, "SHAPE: broadcast_to: cannot broadcast"),
    ("matmul", [X, X], {}, r"SHAPE: matmul: axis 1 of shape \[2, 3\] and axis 0 of shape \[2, 3\]"),
    ("matmul", [X, 2], {}, "SHAPE: matmul: expected a tensor of rank 1 or more"),
    ("tensordot", [X, X], {"axes1": 0}, "VALUE: tensordot: takes either"),
    ("clip", [X], {"min": 0}, 'MALFORMED: clip: "min" is an operand'),
    ("top_k", [X], {"k": 4}, "VALUE: top_k: k must be from 0 to 3"),
    ("diff", [X, X[0, :1]], {}, r"SHAPE: diff: shapes \[2, 3\] and \[1\]"),
    ("diff", [X], {"n": 10**9}, "VALUE: diff: n must be from 0 to 1000"),
    ("layer_norm", [X, X.T], {}, "SHAPE: layer_norm: weight: cannot broadcast"),
    ("arange", [], {"start": 5, "step": 0}, "VALUE: arange: cannot count"),
    ("arange", [], {"start": 1e300}, "SHAPE: arange: the range has more than"),
    (
        "arange",
        [],
        {"start": 300, "dtype": np.dtype("B")},
        "VALUE: arange: 299 does not fit in uint8",
    ),
    ("full", [], {"shape": 2**50, "fill_value": 1}, "LIMIT: full: a reply"),
    ("gelu", [X], {"approximate": "fast"}, 'VALUE: gelu: approximate must be .* not "fast"'),
    ("cumsum", [X], {}, "UNKNOWN_OP: .* similar: .*cumulative_sum"),
]


def test_bad_calls_are_refused_and_the_device_works_on(remote):
    for op, operands, attributes, message in FOUND_BY_THE_DEVICE + FOUND_BY_THE_PLANNER:
        with pytest.raises(RefusedError, match=message):
            remote.all(op, *operands, **attributes)
        assert remote.one("sum", X) == 15


def test_a_graph_names_the_node_that_it_refuses(cpu):
    for op, operands, results, message in [
        ("nonzero", [], 3, r'MALFORMED: node 0 \("v0.0" = nonzero\): has 2 results, but 3'),
        ("unstack", [], 3, "MALFORMED: node 0 .* has 2 results, but 3 output names came"),
        ("select_index", [np.array([0, 5])], 1, "INDEX: node 0 .* index 5 is out of range"),
    ]:
        graph = Graph()
        names = graph.add(op, graph.input(X), *operands, results=results)
        with pytest.raises(RefusedError, match=message):
            cpu.run(graph, names)


def test_a_graph_may_repeat_by_a_literal(cpu):
    graph = Graph()
    assert_same(
        cpu.run(graph, [graph.add("repeat", graph.input(X), np.int8(2), axis=0)])[0], X.repeat(2, 0)
    )


@pytest.mark.parametrize("op", ["less", "equal", "not_equal", "greater_equal"])
def test_integers_of_any_two_dtypes_compare_exactly(cpu, op):
    for a, b in itertools.product(map(special, INTEGERS), repeat=2):
        assert_same(cpu.one(op, a[:, None], b), getattr(np, op)(a[:, None], b))
    for x, number in itertools.product(map(special, INTEGERS), [-(2**63), -1, 3, 300, 2**63, 0.5]):
        assert_same(cpu.one(op, x, number), getattr(np, op)(x, number))
        assert_same(cpu.one(op, number, x), getattr(np, op)(number, x))


def test_isin_compares_exactly_too(cpu):
    for a, b in itertools.product(map(special, INTEGERS), repeat=2):
        assert cpu.one("isin", a, b).tolist() == [x in b.tolist() for x in a.tolist()]


@pytest.mark.parametrize("op", ["pow", "hypot", "floor_divide", "bitwise_or", "maximum", "matmul"])
def test_two_dtypes_promote_as_in_numpy(cpu, op):
    for dtypes in itertools.product([x for x in DTYPES[:13] if x != BFLOAT16], repeat=2):
        a, b = (np.ones((2, 2), dtype) for dtype in dtypes)
        try:
            want = getattr(np, op)(a, b)
        except TypeError:
            with pytest.raises(RefusedError, match="DTYPE"):
                cpu.one(op, a, b)
        else:
            assert cpu.one(op, a, b).dtype == want.dtype, dtypes


def test_clip_keeps_the_dtype_whatever_the_bounds(cpu):
    x = np.uint8([0, 9, 255])
    assert_same(cpu.one("clip", x, -1, 300), x)
    assert_same(cpu.one("clip", x, np.array([5, 999, -5]), 200), np.uint8([5, 200, 200]))
    assert_same(cpu.one("clip", X, np.float64(1)), X.clip(1))
    assert_same(cpu.one("clip", x, 0.5), np.array([0.5, 9, 255]))
    far = np.float32([-1e30, 1e30])
    assert_same(cpu.one("clip", far, np.int64(-7), np.float64(1e20)), np.float32([-7, 1e20]))
    for x, bounds in itertools.product(map(special, INTEGERS), repeat=2):
        limits = np.iinfo(x.dtype)
        nearest = np.array([min(max(b, limits.min), limits.max) for b in bounds.tolist()], x.dtype)
        assert_same(cpu.one("clip", x[:, None], bounds), np.maximum(x[:, None], nearest))


def test_tensorctl_has_optional_operands_and_several_results(ctl, tmp_path):
    assert "[1, 2, 2]" in ctl("run", "clip", "[1, 2, 3]", "none", "2")
    ctl("run", "top_k", "[5, 9, 7]", "-a", "k=2", "-o", "values.npy", "-o", "indices.npy")
    assert np.load(tmp_path / "indices.npy").tolist() == [1, 2]
    assert "1 file for 2 results" in ctl(
        "run", "top_k", "[5]", "-a", "k=1", "-o", "one.npy", fails=1
    )


def test_tensorctl_loses_no_result_of_an_operand_that_it_releases(ctl, env):
    env["TENSORD_SESSION"] = ctl("open").strip()
    ctl("run", "identity", "[5, 9, 7]", "--store-as", "x")
    assert "any number of results" in ctl("run", "unstack", "@x", "--release", "x", fails=1)
    assert "[1, 2]" in ctl("run", "top_k", "@x", "-a", "k=2", "--release", "x")


@pytest.mark.parametrize("op", ["matmul", "vecdot", "add", "stack", "take", "meshgrid", "isin"])
def test_the_highest_rank_works_or_is_refused(cpu, op):
    x = np.zeros((1,) * 32, np.int8)
    if op in ("stack", "take"):
        with pytest.raises(RefusedError, match="may have 32 axes"):
            cpu.all(op, x, x, axis=0)
    else:
        assert cpu.all(op, x, x)[0].size == 1


def test_reshape_copies_or_refuses_to_as_it_is_told(cpu):
    graph = Graph()
    turned = graph.add("matrix_transpose", graph.input(X))
    assert_same(cpu.run(graph, [graph.add("reshape", turned, shape=6, copy=True)])[0], X.T.ravel())
    with pytest.raises(RefusedError, match="VALUE: .* copy is false"):
        cpu.run(graph, [graph.add("reshape", turned, shape=6, copy=False)])


def test_tensorctl_shows_defaults_and_results(ctl):
    assert "top_k(x, k=INT, [axis=-1], [largest=true]) -> values, indices\n" in ctl("ops")
