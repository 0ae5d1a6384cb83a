"""A client that knows the server by reflection alone, and checks it against NumPy."""

import itertools

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
SCALARS = [True, 3, -3, 300, 2**63, 0.5, 1 + 2j]


@pytest.fixture(scope="module")
def channel(address):
    with grpc.insecure_channel(address) as channel:
        yield channel


@pytest.fixture(scope="module")
def execute(channel):
    """Takes a request in protobuf's JSON form."""
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = pool.FindServiceByName("tensord.v1.TensorService").FindMethodByName("Execute")
    request_type = message_factory.GetMessageClass(method.input_type)
    call = channel.unary_unary(
        "/tensord.v1.TensorService/Execute",
        request_type.SerializeToString,
        message_factory.GetMessageClass(method.output_type).FromString,
    )
    return lambda request: call(json_format.ParseDict(request, request_type()))


def operand(x):
    if isinstance(x, np.ndarray):
        values = x.view(x.real.dtype).astype(float).tolist()
        dtype = f"DATA_TYPE_{x.dtype.name.upper()}"
        return {"tensor": {"dtype": dtype, "shape": x.shape, "values": {"floats": values}}}
    if isinstance(x, complex):
        return {"scalar": {"complex_value": {"real": x.real, "imag": x.imag}}}
    kind = "uint" if x == 2**63 else type(x).__name__
    return {"scalar": {f"{kind}_value": x}}


def check_against_numpy(execute, op, *operands):
    request = {"op": op, "inputs": [operand(x) for x in operands]}
    try:
        with np.errstate(all="ignore"):
            expected = getattr(np, op)(*operands)
    except (TypeError, OverflowError) as refusal:
        with pytest.raises(grpc.RpcError) as error:
            execute(request)
        reason = "DTYPE" if isinstance(refusal, TypeError) else "VALUE"
        assert ("tensord-reason", f"ERROR_REASON_{reason}") in error.value.trailing_metadata()
        return
    result = execute(request).outputs[0]
    name = result.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number[result.dtype].name
    assert name == f"DATA_TYPE_{expected.dtype.name.upper()}", (op, operands)
    actual = np.frombuffer(result.data, expected.dtype).reshape(tuple(result.shape))
    if expected.dtype.kind in "fc":
        tolerance = 4 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("op", ["add", "subtract", "multiply", "divide"])
def test_promotion_is_numpys(execute, op):
    arrays = [np.array([1, 100], dtype) for dtype in DTYPES]
    for a, b in itertools.product(arrays + SCALARS, arrays):
        check_against_numpy(execute, op, a, b)
        check_against_numpy(execute, op, b, a)
    for a, b in itertools.product([True, 3, 0.5, 1 + 2j], repeat=2):
        check_against_numpy(execute, op, a, b)


@pytest.mark.parametrize("op", ["sin", "cos", "exp", "tanh"])
def test_functions_promote_as_numpys(execute, op):
    for x in [np.array([0, 1, 7], dtype) for dtype in DTYPES] + [True, 3, 0.5, 1 + 2j]:
        check_against_numpy(execute, op, x)


def test_reflection_lists_the_services(channel):
    services = ProtoReflectionDescriptorDatabase(channel).get_services()
    assert {"tensord.v1.TensorService", "grpc.health.v1.Health"} <= set(services)
