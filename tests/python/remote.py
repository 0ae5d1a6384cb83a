"""A client for the tests: NumPy arrays in and out, with the messages of the build's protoset."""

import os
import secrets
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

BUILD = Path(os.environ.get("TENSORD_BUILD", Path(__file__).parents[2] / "build/release"))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# In the order of the wire's DataType, from 1.
DTYPES = [*map(np.dtype, "?bhilBHILe"), BFLOAT16, *map(np.dtype, "fdFD")]


class RefusedError(Exception):
    """Its text is the reason and the message: "INDEX: take: ..."."""


@contextmanager
def refusals():
    try:
        yield
    except grpc.RpcError as error:
        reason = dict(error.trailing_metadata() or ()).get("tensord-reason", error.code().name)
        raise RefusedError(f"{reason.removeprefix('ERROR_REASON_')}: {error.details()}") from None


def scalar(x):
    if isinstance(x, complex):
        return {"complex_value": {"real": x.real, "imag": x.imag}}
    return {"uint_value" if type(x) is int and x >= 2**63 else f"{type(x).__name__}_value": x}


def operand(x):
    if isinstance(x, np.ndarray | np.generic):
        dtype = DTYPES.index(x.dtype) + 1
        return {"tensor": {"dtype": dtype, "shape": x.shape, "data": x.tobytes()}}
    if isinstance(x, str):
        return {"name": x}
    return {} if x is None else {"scalar": scalar(x)}


def attribute(x):
    if isinstance(x, np.dtype):
        return {"dtype": DTYPES.index(x) + 1}
    if isinstance(x, list | tuple):
        return {"ints": {"values": x}}
    if isinstance(x, str):
        return {"string_value": x}
    value = scalar(x)
    return {"scalar": value} if value.keys() & {"complex_value", "uint_value"} else value


def node(op, operands, attributes):
    attributes = {name: attribute(x) for name, x in attributes.items() if x is not None}
    return {"op": op, "inputs": [operand(x) for x in operands], "attributes": attributes}


def array(tensor, data=None):
    data = tensor.data if data is None else data
    return np.frombuffer(data, DTYPES[tensor.dtype - 1]).reshape(tensor.shape)


class Graph:
    def __init__(self):
        self.inputs = {}
        self.nodes = []

    def input(self, x):
        self.inputs[name := f"in{len(self.inputs)}"] = x
        return name

    def strided(self, x):
        """An input as a view that has gaps, runs backwards and has its axes reversed."""
        if not isinstance(x, np.ndarray) or x.ndim == 0:
            return x if x is None or type(x) is int else self.input(x)
        stored = self.input(np.repeat(x.T[::-1], 2, axis=0))
        thinned = self.add("slice", stored, starts=-1, stops=-(2**63), steps=-2)
        return self.add("permute_dims", thinned, axes=list(range(x.ndim))[::-1])

    def add(self, op, *operands, results=None, **attributes):
        """Returns the result's name or, if told how many there are, a list."""
        names = [f"v{len(self.nodes)}.{i}" for i in range(results or 1)]
        self.nodes.append({**node(op, operands, attributes), "outputs": names})
        return names if results else names[0]

    def request(self, outputs):
        graph = {"inputs": list(self.inputs), "nodes": self.nodes, "outputs": outputs}
        return {"graph": graph, "inputs": [operand(x) for x in self.inputs.values()]}


class Remote:
    def __init__(self, address, device, token=None, session=None, lease=None):
        self.channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        pool = descriptor_pool.DescriptorPool()
        protoset = (BUILD / "share/tensord.protoset").read_bytes()
        for file in descriptor_pb2.FileDescriptorSet.FromString(protoset).file:
            pool.Add(file)
        self.service = pool.FindServiceByName("tensord.v1.TensorService")
        self.device = device
        self.metadata = [("tensord-session", session or secrets.token_hex(16))]
        if token:
            self.metadata.append(("authorization", f"Bearer {token}"))
        self.opened = self.call("OpenSession", lease=lease and timedelta(seconds=lease))

    def call(self, name, /, timeout=None, **fields):
        method = self.service.FindMethodByName(name)
        request = message_factory.GetMessageClass(method.input_type)
        reply = message_factory.GetMessageClass(method.output_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        send = kind(
            f"/{self.service.full_name}/{name}", request.SerializeToString, reply.FromString
        )
        with refusals():
            return send(request(**fields), metadata=self.metadata, timeout=timeout)

    def all(self, op, *operands, **attributes):
        options = {"device": self.device}
        reply = self.call("Execute", **node(op, operands, attributes), options=options)
        return [array(tensor) for tensor in reply.outputs]

    def one(self, op, *operands, **attributes):
        (result,) = self.all(op, *operands, **attributes)
        return result

    def store(self, name, op, *operands, timeout=None, durable=False, **attributes):
        options = {"device": self.device, "store_as": [name], "durable": durable}
        self.call("Execute", timeout, **node(op, operands, attributes), options=options)

    def names(self):
        return [tensor.name for tensor in self.call("GetSession").tensors]

    def download(self, name):
        with refusals():
            parts = list(self.call("Download", name=name))
        return array(parts[0].header.tensor, b"".join(part.chunk for part in parts))

    def run(self, graph, outputs):
        reply = self.call("Run", **graph.request(outputs), options={"device": self.device})
        return [array(tensor) for tensor in reply.outputs]

    def explain(self, graph, outputs):
        return self.call("Explain", **graph.request(outputs), device=self.device)
