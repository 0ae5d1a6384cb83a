"""What the planner makes of the ops: fusion, views, updates in place, and graphs against eager."""

import concurrent.futures
import contextlib

import numpy as np
import pytest
from compare import assert_same, ordinary
from remote import DTYPES, Graph, RefusedError, Remote

pytestmark = pytest.mark.filterwarnings("ignore")
MATRIX = np.zeros((256, 1000), np.float32)


def explained(cpu, build, x=MATRIX):
    graph = Graph()
    plan = cpu.explain(graph, [build(graph, graph.input(x))])
    return [step.primitive for step in plan.steps], plan.peak_bytes / x.nbytes


@pytest.mark.parametrize(
    "op",
    [
        "sum",
        "mean",
        "var",
        "argmax",
        "softmax",
        "log_softmax",
        "logsumexp",
        "layer_norm",
        "rms_norm",
        "vector_norm",
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_op_over_rows_is_one_pass_with_the_maps_around_it(cpu, op, dtype):
    steps, peak = explained(
        cpu,
        lambda g, x: g.add("negative", g.add(op, g.add("sin", x), axis=1)),
        MATRIX.astype(dtype),
    )
    assert steps == ["reduce"]
    assert peak < 1.01


def test_a_row_kernel_writes_every_value_of_a_row_that_is_wanted(remote):
    x = ordinary(np.random.default_rng(0), np.dtype("f"), (70, 203))
    graph = Graph()
    given = graph.input(x)
    largest = graph.add("max", given, axis=1, keepdims=True)
    least = graph.add("min", graph.add("subtract", given, largest), axis=1, keepdims=True)
    twice = graph.add("multiply", least, 2)
    outputs = [largest, graph.add("add", given, twice), twice]
    assert len(remote.explain(graph, outputs).steps) == 1
    want = 2 * (x - x.max(1, keepdims=True)).min(1, keepdims=True)
    for ours, theirs in zip(
        remote.run(graph, outputs), (x.max(1, keepdims=True), x + want, want), strict=True
    ):
        assert_same(ours, theirs)


def test_a_map_fuses_into_a_reduction_over_any_axes(cpu):
    for axis in (0, None):
        steps, peak = explained(
            cpu, lambda g, x, axis=axis: g.add("max", g.add("exp", x), axis=axis)
        )
        assert set(steps) == {"reduce"}
        assert peak < 1.02


@pytest.mark.parametrize("op", ["sum", "mean", "vector_norm"])
def test_a_sum_that_may_be_taken_again_stores_no_elements(cpu, op):
    for x in MATRIX, MATRIX.astype(float):
        assert explained(cpu, lambda g, x: g.add(op, g.add("exp", x)), x)[1] < 1.01
        # Each 64 elements of a column have a total, which may be twice as wide.
        assert explained(cpu, lambda g, x: g.add(op, g.add("exp", x), axis=0), x)[1] < 1.04


def test_a_product_copies_no_operand(cpu):
    def gram(**attributes):
        return lambda g, x: g.add("matmul", x, g.add("matrix_transpose", x), **attributes)

    assert explained(cpu, gram())[0] == ["matmul"]
    assert explained(cpu, gram(dtype=np.dtype("i")), MATRIX.astype("b"))[0] == ["matmul"]


def test_top_k_keeps_only_the_best_of_each_chunk(cpu):
    steps, peak = explained(cpu, lambda g, x: g.add("top_k", x, k=10, results=2)[0], MATRIX.ravel())
    assert "merge" not in steps
    assert peak < 1.01


def test_a_copy_is_never_dropped(cpu):
    assert explained(cpu, lambda g, x: g.add("sin", g.add("copy", x)))[0] == ["map", "map"]


def test_a_graph_of_100000_reductions_and_maps_runs(cpu):
    graph = Graph()
    x = graph.input(np.float32([[1, 3]]))
    for _ in range(25_000):
        shifted = graph.add("subtract", x, graph.add("min", x, axis=1, keepdims=True))
        x = graph.add("flip", graph.add("add", shifted, 1))
    assert cpu.run(graph, [x])[0].tolist() == [[1, 3]]


def random_call(rng, values):
    name = list(values)[-1 - int(rng.integers(min(len(values), 4)))]
    x, other = values[name], str(rng.choice(list(values)))
    axis = int(rng.choice([-1, -1, 0]))
    choices = [
        (str(rng.choice(["sin", "abs", "sigmoid", "square", "copy", "round"])), [name], {}),
        (str(rng.choice(["add", "multiply", "divide", "maximum", "less"])), [name, other], {}),
        (str(rng.choice(["subtract", "multiply"])), [other, name], {}),
        (
            str(rng.choice(["sum", "max", "mean", "var", "argmin", "logsumexp"])),
            [name],
            {"axis": axis, "keepdims": True},
        ),
        (
            str(rng.choice(["softmax", "layer_norm", "cumulative_sum", "sort", "flip"])),
            [name],
            {"axis": axis},
        ),
        ("cast", [name], {"dtype": DTYPES[rng.integers(len(DTYPES))]}),
        ("where", [other, name, 1], {}),
        ("roll", [name], {"shift": 3, "axis": axis}),
        ("reshape", [name], {"shape": x.shape[::-1]}),
        ("matrix_transpose", [name], {}),
        ("take", [name, rng.integers(-1, 1, x.shape[axis])], {"axis": axis}),
        ("update_index", [name, np.array([0]), other], {"axis": 0}),
        ("update_slice", [name, 1], {"starts": 1, "stops": 3}),
    ]
    return choices[rng.choice(len(choices), p=np.array([2, 3, 3, 4, 3, *[1] * 8]) / 23)]


def test_random_graphs_give_eagers_bits(remote):
    for seed in range(2 if remote.sampled else 300 if remote.device == "cpu" else 30):
        rng = np.random.default_rng(seed)
        shape = (int(rng.choice([1, 3, 70])), int(rng.choice([2, 8, 70, 203])))
        graph = Graph()
        given = [
            ordinary(rng, DTYPES[rng.choice([3, 9, 11, 11, 12])], s)
            for s in (shape, shape, (1, shape[1]))
        ]
        values = {graph.input(x): x for x in given}
        for _ in range(14):
            op, operands, attributes = random_call(rng, values)
            with contextlib.suppress(RefusedError):
                result = remote.one(
                    op, *(values[x] if isinstance(x, str) else x for x in operands), **attributes
                )
                values[graph.add(op, *operands, **attributes)] = result
        assert graph.nodes, seed
        outputs = [list(values)[-1], str(rng.choice(list(values)))]
        for name, result in zip(outputs, remote.run(graph, outputs), strict=True):
            assert_same(result, values[name])


def test_a_stored_view_shares_its_buffer_and_reads_like_any_tensor(remote):
    x = np.arange(300 * 200, dtype=np.float32).reshape(300, 200)
    remote.store("x", "identity", x)
    before = remote.call("GetSession").bytes
    remote.store("t", "matrix_transpose", "x")
    remote.store("s", "slice", "t", starts=[-2, 5], stops=[0, 290], steps=[-3, 1])
    assert remote.call("GetSession").bytes == before
    want = x.T[-2:0:-3, 5:290]
    remote.store("x", "update_slice", "x", 0, starts=0, stops=300)
    assert_same(remote.download("s"), want)
    assert_same(remote.one("max", "s", axis=0), want.max(0))
    for device in ("cpu", remote.device):
        assert_same(remote.one("to_device", "s", device=device), want)
    remote.store("c", "copy", "s")
    remote.call("Release", names=["s", "t", "x"])
    assert remote.call("GetSession").bytes == want.nbytes
    remote.call("Release", names=["c"])


def test_an_update_over_its_operand_needs_no_room_and_checks_first(serve):
    remote = Remote(serve("--memory-limit=100MiB").address, "cpu")
    remote.store("w", "zeros", shape=(4096, 4096), dtype=np.dtype("f"))
    remote.store("w", "update_slice", "w", 1, starts=0, stops=1)
    remote.store("w", "update_index", "w", np.array([5, 5]), np.float32([[9], [2]]))
    remote.store("w", "update_mask", "w", np.arange(4096) == 7, 4)
    with pytest.raises(RefusedError, match="INDEX"):
        remote.store("w", "update_index", "w", np.array([9, 4096]), 100)
    with pytest.raises(RefusedError, match="OUT_OF_MEMORY"):
        remote.store("other", "update_slice", "w", 1, starts=0, stops=1)
    assert remote.one("sum", "w") == 7 * 4096


def test_nobody_sees_half_an_update(serve):
    remote = Remote(serve().address, "cpu")
    remote.store("w", "zeros", shape=2**22)

    def write():
        for step in range(150):
            with contextlib.suppress(RefusedError):  # Some are cancelled on the way.
                remote.store(
                    "w",
                    "update_slice",
                    "w",
                    step,
                    starts=0,
                    stops=2**22,
                    timeout=0.002 * (step % 9) or None,
                )

    with concurrent.futures.ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        while not writer.done():
            assert remote.one("var", "w") == 0
        writer.result()
    assert remote.one("min", "w") == remote.one("max", "w") > 0


def test_concats_that_begin_alike_share_no_buffer(remote):
    graph = Graph()
    first, *others = (graph.input(np.ones(count, np.int8)) for count in (4, 1, 10**7))
    short, long = remote.run(graph, [graph.add("concat", first, other) for other in others])
    assert (short.sum(), long.sum()) == (5, 10**7 + 4)


def test_planning_many_views_counts_against_the_budget(serve):
    remote = Remote(serve("--memory-limit=32MiB").address, "cpu")
    with pytest.raises(RefusedError, match="OUT_OF_MEMORY"):
        remote.all("unstack", np.zeros((100_000, 0)))
