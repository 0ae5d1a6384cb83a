"""Each of ONNX's ops, beside ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from conftest import ROOT
from onnx_cases import CASES, f
from onnx_models import assert_close, expected, model, run, step
from remote import RefusedError, operand

RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
CONTROL = "If Loop Scan"


def model_of(case, outputs, stored):
    """Returns it with its inputs. Those for which `stored` holds are in the file instead."""
    given = {f"x{i}": x for i, x in enumerate(case.inputs) if x is not None}
    names = " ".join("-" if x is None else f"x{i}" for i, x in enumerate(case.inputs))
    results = {f"y{i}": like for i, like in enumerate(outputs)}
    weights = {name: x for name, x in given.items() if stored(name)}
    inputs = {name: x for name, x in given.items() if not stored(name)}
    only = step(case.op, names, " ".join(results), **case.attributes)
    return model([only], inputs, results, case.opset, **weights), inputs.values()


@pytest.mark.parametrize("op", sorted({case.op for case in CASES}))
def test_an_op_gives_what_the_reference_does(remote, op):
    cases = [case for case in CASES if case.op == op]
    if remote.sampled and sum(op.encode()) % 8:
        pytest.skip("not in the sample")
    for case in cases[:1] if remote.sampled else cases:
        made, inputs = model_of(case, [None] * case.outputs, lambda _: False)
        want = expected(made, *inputs, by_the_standard=case.by_the_standard)
        # Shapes and axes are read from a request, known from the file, or all is computed ahead.
        for stored in lambda _: False, lambda name: name != "x0", lambda _: True:
            made, inputs = model_of(case, want, stored)
            try:
                assert_close(run(remote, made, *inputs), want)
            except (AssertionError, RefusedError) as error:
                error.add_note(onnx.printer.to_text(made)[:1500])
                raise


def test_every_other_op_is_refused_by_name_and_listed_in_the_docs(cpu):
    tested = {case.op for case in CASES} | {*RANDOM.split(), *CONTROL.split()}
    others = {x.name for x in onnx.defs.get_all_schemas() if not x.domain} - tested
    page = (ROOT / "docs/models.md").read_text()
    listed = page.partition("These ops are refused")[2].partition("\n\n")[0]
    assert others == set(re.findall(r"`(\w+)`", listed))
    for op in others:
        made = model([step(op, "x", "y")], {"x": f(2)}, {"y": f(2)}, onnx.defs.onnx_opset_version())
        with pytest.raises(RefusedError, match=f'{op} "y": this op is not supported'):
            run(cpu, made, f(2))


@pytest.mark.parametrize(
    ("op", "given", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", None, {"shape": [20000], "mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomNormalLike", f(20000), {}, 0, 1),
        ("RandomUniform", None, {"shape": [20000], "low": 1.0, "high": 4.0}, 2.5, 0.75**0.5),
        ("RandomUniformLike", f(20000), {}, 0.5, 12**-0.5),
        ("Bernoulli", np.full(20000, 0.2, "f"), {}, 0.2, 0.4),
        ("Multinomial", np.log([[1, 4]], dtype="f"), {"sample_size": 20000}, 0.8, 0.4),
    ],
)
def test_random_numbers_differ_between_calls_unless_they_have_a_seed(
    cpu, op, given, attributes, mean, deviation
):
    inputs = {} if given is None else {"x": given}
    for seed in {}, {"seed": 7.0}:
        only = step(op, " ".join(inputs), "y", **attributes, **seed)
        made = model([only], inputs, {"y": "i" if op == "Multinomial" else "f"})
        (first,), (second,) = (run(cpu, made, *inputs.values()) for _ in range(2))
        assert np.array_equal(first, second) == bool(seed)
        assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=deviation / 15)


def ops_of(remote, made, *inputs):
    plan = remote.call("Explain", onnx=made.SerializeToString(), inputs=map(operand, inputs))
    return {op for each in plan.steps for op in each.ops}


@pytest.mark.parametrize("root", [2**0.5, 1.4])
def test_a_gelu_that_is_spelled_out_is_recognised(cpu, root):
    steps = [step("Div", "x root", "a"), step("Erf", "a", "b"), step("Add", "one b", "c")]
    steps += [step("Mul", "c x", "d"), step("Mul", "d half", "y")]
    numbers = {"root": np.float32(root), "one": np.float32(1), "half": np.float32(0.5)}
    x = f(40)
    made = model(steps, {"x": x}, {"y": x, "d": x}, **numbers)
    assert_close(run(cpu, made, x), expected(made, x))
    assert ("gelu" in ops_of(cpu, made, x)) == (root != 1.4)


def test_a_log_softmax_that_is_spelled_out_keeps_its_small_values(cpu):
    steps = [step("Exp", "x", "a"), step("ReduceSum", "a axes", "b"), step("Log", "b", "c")]
    x = np.array([[0, -20]], "f")
    made = model([*steps, step("Sub", "x c", "y")], {"x": x}, {"y": x}, axes=[1])
    np.testing.assert_allclose(run(cpu, made, x)[0], [[-np.exp(-20), -20]], rtol=1e-6)


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize(
    ("axis", "scale", "is_fused"),
    [(-1, 3.0, True), (2, 3.0, True), (1, 3.0, False), (2, [2] * 5, False)],
)
def test_an_attention_that_is_spelled_out_is_recognised(cpu, axis, scale, is_fused, guarded):
    steps = [step("MatMul", "q k", "a"), step("Div", "a scale", "b"), step("Add", "mask b", "c")]
    steps += [step("Softmax", "c", "d", axis=axis), step("IsNaN", "d", "e")]
    steps += [step("Where", "e zero d", "g"), step("MatMul", "g v" if guarded else "d v", "y")]
    mask = np.zeros((4, 5), "f")
    mask[0, 2:], mask[1], mask[2] = -np.inf, -np.inf, np.finfo("f").min
    inputs = {"q": f(2, 4, 8), "k": f(2, 8, 5), "v": f(2, 5, 3), "mask": mask}
    made = model(steps, inputs, {"y": "f"}, scale=np.float32(scale), zero=np.float32(0))
    want = expected(made, *inputs.values(), by_the_standard=True)
    assert_close(run(cpu, made, *inputs.values()), want)
    assert ("attention" in ops_of(cpu, made, *inputs.values())) == is_fused
