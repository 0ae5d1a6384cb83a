"""Work that is shaped for a GPU: its results on every device, and its launches on the emulator.

The emulator has no tensor cores, runs one block at a time and takes arguments of any size, so the
bundle's first stage runs these on the real thing.
"""

from collections import Counter

import numpy as np
import pytest
from compare import assert_same
from remote import Graph, RefusedError, Remote
from test_op_updates import emulated, run_over


@pytest.fixture
def rng():
    return np.random.default_rng(19)


def any_bits(rng, shape, dtype):
    size = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
    return np.frombuffer(rng.bytes(size), dtype).reshape(shape).copy()


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8"])
def test_elements_that_start_anywhere_in_a_vector(remote, rng, dtype):
    x = rng.integers(-99, 99, (5, 1031)).astype(dtype)
    assert_same(remote.one("max", x, axis=1), x.max(1))
    for start in 1, 2, 3:
        graph = Graph()
        rest = graph.add("slice", graph.input(x[0]), starts=start, stops=1031)
        assert_same(remote.run(graph, [graph.add("negative", rest)])[0], -x[0, start:])


def test_few_long_rows_keep_their_bits_in_a_graph(remote, rng):
    x = rng.normal(size=(16, 16_387)).astype(np.float32)
    graph = Graph()
    (fused,) = remote.run(graph, [graph.add("softmax", graph.add("square", graph.input(x)))])
    assert fused.tobytes() == remote.one("softmax", x * x).tobytes()
    powers = np.exp((x * x).astype(float))
    np.testing.assert_allclose(fused, powers / powers.sum(1, keepdims=True), 1e-5)


@pytest.mark.parametrize(
    "left, right, result, turned",
    [
        ("i1", "i1", "i4", ""),
        ("i1", "i1", "i1", "ab"),
        ("u1", "i1", "i4", "b"),
        ("i1", "u1", "i8", "a"),
        ("u1", "u1", "u2", ""),
    ],
)
def test_products_of_bytes(remote, rng, left, right, result, turned):
    """Whole tiles and aligned rows, neither of those, and a batch."""
    for m, k, n in (128, 256, 144), (131, 133, 35), (33, 2, 129):
        a, b = any_bits(rng, (2, m, k), left), any_bits(rng, (2, k, n), right)
        graph = Graph()
        operands = [
            graph.add("matrix_transpose", graph.input(x.mT)) if name in turned else graph.input(x)
            for name, x in (("a", a), ("b", b))
        ]
        (got,) = remote.run(graph, [graph.add("matmul", *operands, dtype=np.dtype(result))])
        assert_same(got, (a.astype(np.int64) @ b).astype(result))


def test_a_sum_of_bytes_wraps_only_as_its_dtype_does(remote):
    if remote.target == "emulator":
        pytest.skip("a result too large to be split along k takes too long")
    a = np.full((257, 40_000), 255, np.uint8)
    for dtype in map(np.dtype, ("i4", "i8")):
        want = np.full((257, 257), 40_000 * 255**2).astype(dtype)
        assert_same(remote.one("matmul", a, a.T, dtype=dtype), want)


@pytest.mark.parametrize("dtype", ["f4", "i4", "f8", "u8"])
def test_sorts_of_long_rows(remote, rng, dtype):
    """Zeros, and NaNs, tie without being the same. A GPU gets more tiles than it runs at once."""
    short = 2**13 if np.dtype(dtype).itemsize == 4 else 2**17
    shapes = [(2, short + 5)] + [(1, 2**22 + 1)] * (remote.target == "gpu")
    for shape in shapes:
        x = any_bits(rng, shape, dtype)
        ties = [0.0, -0.0, np.inf, np.nan, -np.nan] if x.dtype.kind == "f" else [0, 255, 256]
        x[:, ::3] = rng.choice(ties, x[:, ::3].shape)
        assert remote.one("sort", x).tobytes() == np.sort(x, stable=True).tobytes()
        assert_same(remote.one("argsort", x), np.argsort(x, stable=True))


def test_a_sort_whose_blocks_each_count_several_tiles(remote, rng):
    x = rng.integers(-9, 9, (256, 8200), np.int32)
    assert_same(remote.one("sort", x), np.sort(x))


@pytest.mark.parametrize("dtype", ["i1", "f4", "c16"])
def test_a_concat_of_many(remote, rng, dtype):
    for axis, step in (0, 16), (1, 16), (1, 1):
        lengths = step * rng.integers(0, 4, 200)
        parts = [rng.integers(-99, 99, (3, n)).astype(dtype) for n in [*lengths, 1600]]
        parts = parts if axis == 1 else [part.T for part in parts]
        assert_same(remote.one("concat", *parts, axis=axis), np.concatenate(parts, axis))


def test_a_concat_of_views_single_elements_and_formulas(remote, rng):
    """It has as many parts, of as many axes, as one kernel takes."""
    graph = Graph()
    arrays = [rng.normal(size=(3, 4, n)) for n in rng.integers(2, 5, 130)]
    parts = [graph.strided(x) for x in arrays]
    arrays[1], parts[1] = -arrays[1], graph.add("negative", parts[1])
    arrays[2] = np.full((3, 4, 2), 7.0)
    parts[2] = graph.add("broadcast_to", graph.input(np.float64(7)), shape=(3, 4, 2))
    (got,) = remote.run(graph, [graph.add("concat", *parts, axis=2)])
    assert_same(got, np.concatenate(arrays, 2))
    assert_same(remote.one("stack", *np.arange(9.0)), np.arange(9.0))


@pytest.mark.parametrize("rows", [50, 50_000], ids=["by a table", "by a sort"])
def test_the_last_of_repeated_indices_wins(remote, rng, rows):
    x = np.zeros((2, rows, 2, 3), np.int32)
    i, j = rng.integers(-25, 25, 3000), rng.integers(0, 2, 3000)
    values = rng.integers(1, 999, (2, 3000, 3), np.int32)
    got = remote.one("update_index", x, i, j, values, axis=1)
    for turn in range(3000):
        x[:, i[turn], j[turn]] = values[:, turn]
    assert_same(got, x)


def chain_of_products(length):
    """Each is a kernel of its own, and turns the rows by one."""
    graph = Graph()
    x = turn = graph.input(np.roll(np.eye(7, dtype=np.int32), 1, 0))
    for _ in range(length - 1):
        x = graph.add("matmul", turn, x)
    return graph, [x]


def test_a_graph_of_several_batches_of_launches(remote):
    (got,) = remote.run(*chain_of_products(400))
    assert_same(got, np.roll(np.eye(7, dtype=np.int32), 400, 0))


@pytest.fixture
def watched(serve, tmp_path):
    """A client of the emulator, with `watch`, which counts what the second of two calls queues."""
    log = tmp_path / "stream"
    remote = Remote(serve(**emulated(EMULATOR_STREAM_LOG=str(log))).address, "cuda")

    def watch(call, *arguments, **attributes):
        call(*arguments, **attributes)
        log.write_text("")
        call(*arguments, **attributes)
        lines = [line.split() for line in log.read_text().splitlines()]
        remote.grids = [int(words[1]) for words in lines if words[0] == "launch"]
        return Counter(words[0] for words in lines)

    remote.watch = watch
    return remote


def test_the_emulator_gets_a_block_for_each_multiprocessor_from_few_long_rows(watched):
    watched.store("x", "ones", shape=(16, 50_257), dtype=np.dtype("f"))
    watched.watch(watched.store, "y", "softmax", "x")
    # The others work only on the chunks' totals.
    assert sorted(blocks >= 132 for blocks in watched.grids) == [False] * 3 + [True] * 4
    watched.store("x", "ones", shape=(16, 4096), dtype=np.dtype("f"))
    assert watched.watch(watched.store, "y", "softmax", "x")["launch"] == 1


def test_the_emulator_multiplies_bytes_in_large_tiles(watched):
    for side, blocks in (256, 4), (20, 4):
        x = np.ones((side, side), np.int8)
        watched.watch(watched.one, "matmul", x, x, dtype=np.dtype("i4"))
        assert watched.grids == [blocks]


@pytest.mark.parametrize("op, launches", [("sort", 5), ("argsort", 6)])
def test_the_emulator_sorts_long_rows_in_a_launch_for_each_byte(watched, rng, op, launches):
    for length in 2**14, 2**17:
        x = rng.random(length, np.float32)
        assert watched.watch(watched.one, op, x)["launch"] == launches


def test_the_emulator_concatenates_many_in_one_launch(watched):
    parts = [np.full(5, i, np.float32) for i in range(200)]
    counts = watched.watch(watched.one, "concat", *parts[:100])
    assert counts == {"launch": 1, "record": 2, "wait": 1}
    assert watched.watch(watched.one, "concat", *parts)["launch"] == 2


def test_the_emulator_times_each_launch_only_for_a_profile(watched):
    graph, outputs = chain_of_products(11)
    assert watched.watch(watched.run, graph, outputs) == {"launch": 10, "record": 2, "wait": 1}
    options = {"device": "cuda", "profile": True}
    counts = watched.watch(watched.call, "Run", **graph.request(outputs), options=options)
    assert counts["record"] == 11


def test_the_emulator_never_runs_dry_within_a_long_graph(watched):
    counts = watched.watch(watched.run, *chain_of_products(401))
    assert (counts["launch"], counts["pause"], counts["wait"]) == (400, 2, 1)


@pytest.mark.parametrize("rows, launches", [(20_000, 6), (2**20, 11)])
def test_the_emulator_is_waited_for_before_an_update_only_to_check_it(watched, rng, rows, launches):
    watched.store("x", "zeros", shape=rows, dtype=np.dtype("f"))
    places = rng.integers(0, rows, 10_000)
    counts = watched.watch(watched.store, "y", "take", "x", places)
    assert (counts["launch"], counts["wait"]) == (2, 1)
    counts = watched.watch(watched.store, "x", "update_index", "x", places, 1)
    assert (counts["launch"], counts["wait"]) == (launches, 2)
    with pytest.raises(RefusedError, match="INDEX"):
        watched.store("x", "update_index", "x", np.append(places[1:], rows), 2)
    assert watched.one("max", "x") == 1

    graph = Graph()
    x = graph.input("x")
    centred = graph.add("subtract", x, graph.add("max", x))
    assert watched.watch(run_over, watched, graph, [centred], ["x"])["wait"] == 1
