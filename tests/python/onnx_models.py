"""Makes small ONNX models, and runs them here and with a reference."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from remote import array, operand

onnxruntime.set_default_logger_severity(4)
# The newest that ONNX Runtime has every op for.
OPSET = 22


def step(op, inputs, outputs, **attributes):
    """A node. Names have spaces between, and "-" is one that is left out."""
    names = ([x.strip("-") for x in text.split()] for text in (inputs, outputs))
    for name, value in attributes.items():
        if isinstance(value, np.ndarray | np.generic):
            attributes[name] = numpy_helper.from_array(np.asarray(value))
    return helper.make_node(op, *names, **attributes)


def port(name, like):
    """`like` is an array, a dtype, a dtype with a shape, or None for no type at all."""
    if like is None:
        return onnx.ValueInfoProto(name=name)
    if isinstance(like, np.ndarray | np.generic):
        like = like.dtype, like.shape
    dtype, shape = like if isinstance(like, tuple) else (like, None)
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, number, shape)


def graph(steps, inputs, outputs, **weights):
    ports = ([port(*item) for item in named.items()] for named in (inputs, outputs))
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()]
    return helper.make_graph(steps, "graph", *ports, stored)


def model(steps, inputs, outputs, opset=OPSET, functions=(), **weights):
    domains = {"": opset} | {x.domain: 1 for x in [*steps, *functions] if x.domain}
    return helper.make_model(
        graph(steps, inputs, outputs, **weights),
        opset_imports=[helper.make_opsetid(*item) for item in domains.items()],
        functions=functions,
        ir_version=10,
    )


def scaling(factor, size=16):
    """y = x * factor, with a weight of `size` elements."""
    vector = np.float32, [size]
    weight = np.full(size, factor, np.float32)
    return model([step("Mul", "x w", "y")], {"x": vector}, {"y": vector}, w=weight)


def save(made, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(made, path, **options)
    return path


def run(remote, made, *inputs, timeout=None, **options):
    """`made` is a model, a file's bytes, or the name of a stored graph."""
    if isinstance(made, onnx.ModelProto):
        made = made.SerializeToString()
    program = {"model" if isinstance(made, str) else "onnx": made}
    options = {"device": remote.device, **options}
    reply = remote.call("Run", timeout, **program, inputs=map(operand, inputs), options=options)
    return [array(tensor) for tensor in reply.outputs if tensor.data or 0 in tensor.shape]


def expected(made, *inputs, by_the_standard=False):
    """From ONNX Runtime or, for what that lacks, from the standard's own evaluator."""
    feeds = {x.name: np.asarray(y) for x, y in zip(made.graph.input, inputs, strict=True)}
    if by_the_standard:
        with warnings.catch_warnings(action="ignore"):
            return [np.asarray(x) for x in ReferenceEvaluator(made).run(None, feeds)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(made.SerializeToString(), options).run(None, feeds)


def assert_close(got, want):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for ours, theirs in zip(got, want, strict=True):
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            error = 200 * np.finfo(np.float32).eps if ours.itemsize > 2 else 2e-3
            np.testing.assert_allclose(ours, theirs, rtol=error, atol=error)
