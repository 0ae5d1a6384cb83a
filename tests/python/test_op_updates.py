"""Updates in graphs: in place where they can be, and never half done."""

import concurrent.futures
import contextlib

import numpy as np
import pytest
from compare import assert_same
from remote import BUILD, Graph, RefusedError, Remote

FLOAT32 = np.dtype("f")


def run_over(remote, graph, outputs, names, release=(), timeout=None):
    options = {"device": remote.device, "store_as": names, "release": release}
    return remote.call("Run", timeout, **graph.request(outputs), options=options)


def rows(graph, x, start, stop):
    return graph.add("slice", x, starts=start, stops=stop)


def set_rows(graph, x, start, stop, values):
    return graph.add("update_slice", x, values, starts=start, stops=stop)


def swap(g, x):
    picked = g.add("take", x, g.input(np.array([9, 2])), axis=0)
    return g.add("update_index", x, g.input(np.array([2, 9])), picked)


def swap_slices(g, x):
    return set_rows(g, set_rows(g, x, 2, 3, rows(g, x, 9, 10)), 9, 10, rows(g, x, 2, 3))


def double_by_mask(g, x):
    mask = g.add("greater", x, 2**20 - 99)
    return g.add("update_mask", x, mask, g.add("multiply", g.add("select_mask", x, mask), 2))


# Each in a graph, and in NumPy.
UPDATES = [
    (lambda g, x: set_rows(g, x, 5, 6, 1), "x[5:6] = 1"),
    (lambda g, x: set_rows(g, x, 5, 7, rows(g, x, 7, 9)), "x[5:7] = x[7:9]"),
    (lambda g, x: set_rows(g, x, 5, 8, rows(g, x, 4, 7)), "x[5:8] = x[4:7]"),
    (
        lambda g, x: set_rows(g, x, 5, 8, g.add("add", rows(g, x, 5, 8), 1)),
        "x[5:8] += 1",
    ),
    (swap, "x[[2, 9]] = x[[9, 2]]"),
    (lambda g, x: g.add("update_mask", x, g.add("less", x, 99), 0), "x[x < 99] = 0"),
    (
        lambda g, x: g.add("accumulate_index", x, g.input(np.array([1, 1])), rows(g, x, 0, 2)),
        "x[1] += x[0] + x[1]",
    ),
    (swap_slices, "x[[2, 9]] = x[[9, 2]]"),
    (double_by_mask, "x[x > 2**20 - 99] *= 2"),
    (lambda g, x: g.add("subtract", x, rows(g, x, 1, 2)), "x -= x[1]"),
    (lambda g, x: g.add("add", x, 1), "x += 1"),
    (lambda g, x: g.add("add", x, g.input("x")), "x += x"),
]


@pytest.fixture(params=["cpu", "emulator"])
def tight(request, serve):
    """A device that has room for one copy of a tensor of 4 MiB."""
    on_cpu = request.param == "cpu"
    server = serve("--memory-limit=7MiB", **({} if on_cpu else emulated()))
    return Remote(server.address, "cpu" if on_cpu else "cuda")


def emulated(**variables):
    if not (BUILD / "emulator").exists():
        pytest.skip("built without the CUDA emulator")
    return {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(BUILD / "emulator"), **variables}


@pytest.mark.parametrize("release", [[], ["x"]], ids=["replaced", "released"])
def test_an_update_needs_no_second_copy(tight, release):
    for build, code in UPDATES:
        check_update(tight, build, code, release)


def check_update(tight, build, code, release):
    tight.call("Release", names=["x"])
    graph = Graph()
    counted = graph.add("arange", start=0, stop=2**20, dtype=FLOAT32)
    run_over(tight, graph, [graph.add("reshape", counted, shape=(1024, 1024))], ["x"])
    graph = Graph()
    result = build(graph, graph.input("x"))
    with pytest.raises(RefusedError, match="OUT_OF_MEMORY"):
        run_over(tight, graph, [result], ["another"])
    run_over(tight, graph, [result], ["x"], release)
    x = np.arange(2**20, dtype=FLOAT32).reshape(1024, 1024)
    exec(code, {"x": x})
    assert_same(tight.download("x"), x)


def test_a_failed_request_leaves_all_that_it_would_replace(remote):
    start = np.arange(4096, dtype=FLOAT32)
    for name in "ab":
        remote.store(name, "copy", start)
    for depends_on_the_update in False, True:
        graph = Graph()
        a = set_rows(graph, graph.input("a"), 0, 2, 5000)
        b = graph.add("add", graph.input("b"), 1)
        indices = graph.add("cast", rows(graph, a, 0, 2), dtype=np.dtype("l"))
        graph.add("take", b, indices if depends_on_the_update else graph.input(np.array([0, 5000])))
        with pytest.raises(RefusedError, match="INDEX: .* 5000"):
            run_over(remote, graph, [a, b], ["a", "b"])
        for name in "ab":
            assert_same(remote.download(name), start)
    remote.call("Release", names=["a", "b"])


def random_update(rng, graph, versions):
    """Adds the next version of a matrix, which may read any earlier one."""
    name, x = list(versions.items())[-1]
    source, old = list(versions.items())[-1 - rng.integers(min(len(versions), 3))]
    new = x.copy()
    to, start, count = (int(n) for n in rng.integers(1, 6, 3))
    kind = rng.integers(5)
    if kind == 0:
        new[to : to + count] = old[start : start + count]
        result = set_rows(graph, name, to, to + count, rows(graph, source, start, start + count))
    elif kind == 1:
        new[to : to + count] = old[start : start + count][::-1] + 1
        flipped = graph.add("flip", rows(graph, source, start, start + count), axis=0)
        result = set_rows(graph, name, to, to + count, graph.add("add", flipped, 1))
    elif kind == 2:
        places, picked = rng.integers(-12, 12, (2, count))
        new[places] = old[picked]
        values = graph.add("take", source, graph.input(picked), axis=0)
        result = graph.add("update_index", name, graph.input(places), values)
    elif kind == 3:
        new[old > to] = start
        result = graph.add("update_mask", name, graph.add("greater", source, to), start)
    else:
        new -= old[to : to + 1] if count % 2 else old
        result = graph.add(
            "subtract", name, rows(graph, source, to, to + 1) if count % 2 else source
        )
    versions[result] = new


def test_random_updates_give_numpys_results(remote):
    for seed in range(3 if remote.sampled else 300 if remote.device == "cpu" else 30):
        rng = np.random.default_rng(seed)
        x = rng.integers(0, 9, (12, 100), dtype=np.int32)
        remote.store("x", "copy", x)
        alias = rng.random() < 0.2
        remote.store("alias", "identity" if alias else "copy", "x")
        graph = Graph()
        versions = {graph.input("x"): x}
        for _ in range(rng.integers(1, 7)):
            random_update(rng, graph, versions)
        seen = str(rng.choice(list(versions)))
        outputs = [list(versions)[-1], rows(graph, seen, 2, 5)]
        run_over(remote, graph, outputs, ["x", "seen"], ["x"] * (seed % 2))
        assert_same(remote.download("x"), versions[outputs[0]])
        assert_same(remote.download("seen"), versions[seen][2:5])
        assert_same(remote.download("alias"), x)
    remote.call("Release", names=["x", "seen", "alias"])


def test_nobody_sees_half_of_a_graphs_updates(serve):
    remote = Remote(serve().address, "cpu")
    for name in "ab":
        remote.store(name, "zeros", shape=2**21)
    writing = Graph()
    a = writing.add("add", writing.input("a"), 1)
    b = set_rows(writing, writing.input("b"), 0, 2**20, rows(writing, a, 0, 2**20))
    b = set_rows(writing, b, 2**20, 2**21, rows(writing, b, 0, 1))

    def write():
        for step in range(150):
            with contextlib.suppress(RefusedError):  # Some are cancelled on the way.
                run_over(remote, writing, [a, b], ["a", "b"], timeout=0.002 * (step % 9) or None)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        while not writer.done():
            assert remote.one("var", "a") == remote.one("var", "b") == 0
        writer.result()
    assert remote.one("min", "a") == remote.one("max", "b") > 0


def test_a_long_graph_over_its_operand_can_be_stopped(serve):
    remote = Remote(serve("--max-run-time=0.2s").address, "cpu")
    remote.store("x", "ones", shape=2**18, dtype=np.dtype("D"))
    graph = Graph()
    x = set_rows(graph, graph.input("x"), 0, 1, 5)
    for _ in range(2000):
        x = graph.add("cos", x)
    with pytest.raises(RefusedError, match="TIME_LIMIT"):
        run_over(remote, graph, [x], ["x"])
    assert remote.one("sum", "x") == 2**18


def test_the_emulator_is_not_waited_for_at_each_gather(serve, tmp_path):
    log = tmp_path / "waits"
    remote = Remote(serve(**emulated(EMULATOR_STREAM_LOG=str(log))).address, "cuda")
    graph = Graph()
    table = x = graph.input(np.array([1, 2, 3, 0]))
    for _ in range(10):
        x = graph.add("take", table, x)
    assert remote.run(graph, [x])[0].tolist() == [3, 0, 1, 2]
    assert log.read_text().split().count("wait") == 1
    # The gathers after the first go on with an index that is in range, or the emulator would fault.
    graph.inputs[table] = np.array([1, 2, 10**12, 0])
    with pytest.raises(RefusedError, match=f"INDEX: node 0 .* index {10**12} is out of range"):
        remote.run(graph, [x])
