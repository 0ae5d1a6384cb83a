"""Branches, loops and functions in ONNX models, and shapes that depend on data."""

import time

import numpy as np
import pytest
from conftest import resident_bytes, sanitized
from onnx import AttributeProto, helper
from onnx_cases import f
from onnx_models import assert_close, expected, graph, model, run, step
from remote import RefusedError, Remote, operand

TURN = {"turn": (np.int64, []), "goes_on": (bool, [])}


def branching(condition):
    branches = {
        f"{name}_branch": graph([step(op, "x w", name)], {}, {name: "f"})
        for name, op in (("then", "Add"), ("else", "MatMul"))
    }
    steps = [*condition, step("If", "c", "y", **branches)]
    return model(steps, {"x": "f"}, {"y": "f"}, w=f(20), limit=np.float32(2))


def explained(remote, made, *inputs):
    return remote.call("Explain", onnx=made.SerializeToString(), inputs=map(operand, inputs))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_may_depend_on_data(remote, sign):
    made = branching([step("ReduceSum", "x", "s", keepdims=0), step("Less", "limit s", "c")])
    x = sign * abs(f(3, 20))
    assert_close(run(remote, made, x), expected(made, x))


@pytest.mark.parametrize("shape", [(20,), (2, 2, 20)])
def test_a_branch_that_depends_on_shapes_is_planned_whole(cpu, shape):
    rank = [step("Shape", "x", "s"), step("Size", "s", "n"), step("CastLike", "n x", "r")]
    made, x = branching([*rank, step("Less", "limit r", "c")]), f(*shape)
    want = expected(made, x)
    assert_close(run(cpu, made, x), want)
    plan = explained(cpu, made, x)
    assert (plan.partial, len(plan.steps), tuple(plan.outputs[0].shape)) == (
        False,
        1,
        want[0].shape,
    )


def doubling(inputs, collects=True):
    """Doubles x while its sum is below 100, and collects each value and each turn."""
    steps = [step("Add", "v v", "next"), step("ReduceSum", "next", "sum", keepdims=0)]
    steps += [step("Less", "sum limit", "more"), step("Identity", "turn", "t")]
    steps.append(step("Neg", "next", "seen"))
    collected = {"seen": ("f", [3]), "t": (np.int64, [])} if collects else {}
    body = graph(steps, TURN | {"v": ("f", [3])}, {"more": bool, "next": "f"} | collected)
    outputs = {"y": ("f", [3])}
    if collects:
        outputs |= {"all": ("f", [None, 3]), "turns": (np.int64, [None])}
    loop = step("Loop", inputs, " ".join(outputs), body=body)
    given = {"count": (np.int64, []), "x": ("f", [3])}
    return model([loop], given, outputs, yes=True, no=False, limit=np.float32(100))


@pytest.mark.parametrize(
    ("inputs", "count"),
    [("count yes x", 3), ("count yes x", 50), ("- yes x", 0), ("count - x", 2), ("count no x", 4)],
)
def test_a_loop_ends_by_its_count_or_its_condition(remote, inputs, count):
    made, given = doubling(inputs), (np.int64(count), np.ones(3, "f"))
    assert_close(run(remote, made, *given), expected(made, *given))


def test_a_long_loop_collects_every_turn(cpu):
    y, seen, turns = run(cpu, doubling("count yes x"), np.int64(1000), np.zeros(3, "f"))
    assert (y.tolist(), seen.shape, turns.tolist()) == ([0, 0, 0], (1000, 3), list(range(1000)))


def test_explain_gives_the_declared_types_where_it_would_need_data(cpu):
    plan = explained(cpu, doubling("count yes x"), np.int64(3), f(3))
    assert plan.partial
    assert [list(x.shape) for x in plan.outputs] == [[3], [-1, 3], [-1]]


def test_a_long_loop_of_known_length_runs_in_parts(cpu):
    steps = [step("Add", "v step", "next"), step("Identity", "goes_on", "more")]
    body = graph(steps, TURN | {"v": "d"}, {"more": bool, "next": "d"})
    loop = step("Loop", "count - x", "y", body=body)
    made = model([loop], {"x": "d", "step": "d"}, {"y": "d"}, count=50_000)
    assert run(cpu, made, np.zeros(2), np.array([1.0, 2]))[0].tolist() == [50_000, 100_000]


def test_an_endless_loop_obeys_deadlines_and_the_run_time(serve):
    endless = doubling("- yes x", collects=False), np.int64(0), np.zeros(3, "f")
    remote = Remote(serve("--max-run-time=1s", "--workers=1").address, "cpu")
    with pytest.raises(RefusedError, match="DEADLINE_EXCEEDED"):
        run(remote, *endless, timeout=0.2)
    with pytest.raises(RefusedError, match="TIME_LIMIT.*max-run-time"):
        run(remote, *endless)
    empty = graph([], TURN, {"goes_on": bool})
    spinning = model([step("Loop", "- -", "y", body=empty)], {}, {"y": bool})
    with pytest.raises(RefusedError, match="TIME_LIMIT"):
        run(remote, spinning)


def growing(op, inputs):
    """A loop whose condition is read at each turn."""
    steps = [step(op, inputs, "next", **({"axis": 0} if op == "Concat" else {}))]
    steps += [step("ReduceMax", "next", "most", keepdims=0), step("Equal", "most most", "more")]
    body = graph(steps, TURN | {"v": "f"}, {"more": bool, "next": "f"})
    loop = step("Loop", "count yes x", "y", body=body)
    return model([loop], {"count": np.int64, "x": "f"}, {"y": "f"}, yes=True)


@sanitized
def test_a_loop_needs_memory_for_one_turn_and_stops_at_the_budget(serve):
    server = serve("--memory-limit=128MiB")
    remote, x = Remote(server.address, "cpu"), np.ones(1 << 20, "f")
    assert np.array_equal(run(remote, growing("Abs", "v"), np.int64(300), x)[0], x)
    with pytest.raises(RefusedError, match="OUT_OF_MEMORY"):
        run(remote, growing("Concat", "v v"), np.int64(300), x)
    assert resident_bytes(server, "VmHWM") < 256 << 20
    while remote.call("GetServerInfo").devices[0].memory_used > 1 << 20:
        time.sleep(0.01)


@pytest.mark.parametrize("direction", [0, 1])
def test_a_scan_follows_its_axes_and_directions(remote, direction):
    steps = [step("Mul", "a b", "p"), step("Add", "s p", "next"), step("Sub", "next w", "out")]
    body = graph(steps, dict.fromkeys("sab", "f"), {"next": "f", "out": "f"})
    lists = {"scan_input_axes": [1, 0], "scan_input_directions": [direction, 0]}
    lists |= {"scan_output_axes": [-1], "scan_output_directions": [direction]}
    scan = step("Scan", "start x z", "last all", body=body, num_scan_inputs=2, **lists)
    inputs = {"start": f(2), "x": f(2, 5), "z": f(5, 2)}
    made = model([scan], inputs, {"last": "f", "all": "f"}, w=f(2))
    assert_close(run(remote, made, *inputs.values()), expected(made, *inputs.values()))


def test_values_outlive_the_part_that_made_them(remote):
    steps = [step("Exp", "x", "e"), step("Transpose", "e", "t"), step("Less", "x zero", "m")]
    steps += [step("NonZero", "m", "i"), step("Transpose", "i", "places")]
    steps += [step("GatherND", "e places", "some"), step("Shape", "some", "n")]
    steps += [step("TopK", "some n", "sorted order"), step("MatMul", "t x", "p")]
    x = f(30, 20)
    outputs = {"sorted": "f", "p": "f", "n": np.int64, "x": "f"}
    made = model(steps, {"x": x}, outputs, zero=np.float32(0))
    assert_close(run(remote, made, x), expected(made, x))


def test_functions_take_attributes_defaults_and_each_other(cpu):
    leaky = step("LeakyRelu", "a", "b")
    leaky.attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("ours", 1)]
    default = [helper.make_attribute("slope", 0.25)]
    inner = helper.make_function("ours", "Leak", ["a"], ["b"], [leaky], opsets, [], default)
    twice = [
        step("Leak", "a", "b", domain="ours", slope=0.5),
        step("Leak", "b", "c", domain="ours"),
    ]
    twice.append(step("Clip", "c - most", "d"))
    outer = helper.make_function("ours", "Twice", ["a", "most"], ["d", "b"], twice, opsets)
    calls = [step("Twice", "x", "y", domain="ours"), step("Twice", "y one", "z w", domain="ours")]
    made = model(
        calls, {"x": "f"}, {"z": "f", "w": "f"}, functions=[inner, outer], one=np.float32(1)
    )
    got = run(cpu, made, np.array([-64, 3], "f"))
    assert [x.tolist() for x in got] == [[-1, 1], [-4, 3]]
