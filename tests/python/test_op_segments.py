"""Graphs with ops whose shapes depend on data."""

import contextlib

import numpy as np
import pytest
from compare import assert_same
from remote import Graph, RefusedError, Remote

X = np.float32([[3, -1, 0, 3], [-2, 7, 0, 1], [5, 5, -4, 2]])


def positives(graph, x):
    return graph.add("select_mask", x, graph.add("greater", x, 0))


def test_one_graph_serves_every_count(remote):
    for x in X, -X, X * 0:
        graph = Graph()
        kept = positives(graph, graph.input(x))
        values, counts = graph.add("unique_counts", kept, results=2)
        again = graph.add("repeat", values, counts)
        got = remote.run(graph, [graph.add("sum", kept), again, graph.add("flip", kept)])
        for ours, theirs in zip(
            got, (x[x > 0].sum(), np.sort(x[x > 0]), x[x > 0][::-1]), strict=True
        ):
            assert_same(ours, np.asarray(theirs))


def random_node(rng, values):
    name, other = (str(each) for each in rng.choice(list(values)[-5:], 2))
    choices = [
        ("select_mask", [name, other], {}),
        ("nonzero", [name], {}),
        ("unique_inverse", [name], {}),
        ("repeat", [name, other], {"axis": 0}),
        ("repeat", [name, 2], {}),
        ("greater", [name, int(rng.integers(3))], {}),
        ("add", [name, other], {}),
        ("flip", [name], {}),
        ("concat", [name, other], {}),
        ("sum", [name], {"axis": 0}),
        ("slice", [name], {"starts": int(rng.integers(-3, 3)), "stops": 4}),
        ("reshape", [name], {"shape": [[-1], [2, -1], [2, 3]][rng.integers(3)]}),
        ("take", [name, other], {"axis": 0}),
        ("update_slice", [name, 1], {"starts": 1, "stops": 3}),
        ("top_k", [name], {"k": 2}),
    ]
    return choices[rng.integers(len(choices))]


def test_random_graphs_give_their_ops_results_and_explain_never_lies(remote):
    partial = 0
    for seed in range(2 if remote.sampled else 200 if remote.device == "cpu" else 20):
        rng = np.random.default_rng(seed)
        graph = Graph()
        given = [rng.integers(0, 4, shape) for shape in ((6,), (6, 2), (6,))]
        values = {graph.input(x): x for x in given}
        values[graph.add("unique_values", "in0")] = np.unique(given[0])
        for _ in range(8 if remote.sampled else 25):
            op, operands, attributes = random_node(rng, values)
            with contextlib.suppress(RefusedError):
                results = remote.all(op, *(values.get(x, x) for x in operands), **attributes)
                if max(x.size for x in results) < 1000:
                    names = graph.add(op, *operands, results=len(results), **attributes)
                    values.update(zip(names, results, strict=True))
        outputs = [name for name in values if rng.random() < 0.4] or ["in0"]
        explained = remote.explain(graph, outputs)
        partial += any(-1 in tensor.shape for tensor in explained.outputs)
        results = remote.run(graph, outputs)
        for name, result, tensor in zip(outputs, results, explained.outputs, strict=True):
            assert_same(result, values[name])
            assert all(a in (b, -1) for a, b in zip(tensor.shape, result.shape, strict=True)), seed
    assert partial or remote.sampled


def test_explain_says_what_it_cannot_know(cpu):
    graph = Graph()
    x = graph.input(X)
    rows = graph.add("select_mask", x, graph.add("any", graph.add("less", x, -1), axis=1))
    explained = cpu.explain(graph, [rows, graph.add("mean", rows, axis=0)])
    assert [tensor.shape for tensor in explained.outputs] == [[-1, 4], [4]]
    assert explained.partial
    assert "mean" not in [op for step in explained.steps for op in step.ops]
    # The product fixes one unknown extent of its operand, and says nothing of the other.
    kept = positives(graph, x)
    square = graph.add("multiply", graph.add("expand_dims", kept, axis=1), positives(graph, rows))
    product = graph.add("matmul", square, x)
    assert cpu.explain(graph, [product]).outputs[0].shape == [-1, 4]
    whole = Graph()
    assert not cpu.explain(whole, [whole.add("repeat", whole.input(X), 2)]).partial


def test_tensorctl_explains_such_a_graph_and_writes_its_results(ctl, tmp_path):
    node = 'nodes { op: "unique_values" inputs { name: "x" } outputs: "y" }'
    (tmp_path / "g.txtpb").write_text(f'inputs: "x" {node} outputs: "y"')
    text = ctl("explain", "g.txtpb", "x=int8[5]")
    assert "later steps depend on the data" in text
    assert "output y: int8[-1]" in text
    ctl("graph", "g.txtpb", "x=[3, 1, 3]", "-o", "y.csv")
    assert (tmp_path / "y.csv").read_text().split() == ["1", "3"]


def test_an_error_in_a_later_segment_names_its_node_and_has_no_effects(serve):
    remote = Remote(serve("--memory-limit=64MiB").address, "cpu")
    remote.store("x", "ones", shape=4096)
    for op, operand, message in [
        ("add", np.ones(3), r'SHAPE: node 3 \("v3.0" = add\)'),
        ("repeat", np.full(4096, 10**4), "OUT_OF_MEMORY"),
    ]:
        graph = Graph()
        doubled = graph.add("multiply", graph.input("x"), 2)
        result = graph.add(op, positives(graph, doubled), operand)
        with pytest.raises(RefusedError, match=message):
            remote.call(
                "Run", **graph.request([result]), options={"store_as": ["x"], "release": ["x"]}
            )
        assert_same(remote.download("x"), np.ones(4096))


def test_segments_need_the_memory_of_the_largest_and_not_of_all(serve):
    remote = Remote(serve("--memory-limit=64MiB").address, "cpu")
    graph = Graph()
    x = graph.add("ones", shape=2**20)
    for _ in range(30):
        x = positives(graph, x)
    assert remote.run(graph, [graph.add("sum", x)])[0] == 2**20


def test_a_graph_of_10000_segments_runs(cpu):
    graph = Graph()
    x = graph.input(np.array([0, 5, 0, 7]))
    for _ in range(10_000):
        x = graph.add("add", graph.add("nonzero", x), 1)
    assert cpu.run(graph, [x])[0].tolist() == [1, 2]
