"""ONNX Runtime as one of libraries.py's namespaces: each function adds nodes to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from libraries import NumPy, Work

OWN_OPS = "com.microsoft"


def _operator(op: str) -> Callable[["Symbol", Any], "Symbol"]:
    return lambda a, b: a.model.add(op, a, b)


@dataclass
class Symbol:
    model: "OnnxRuntime"
    name: str
    # Known for inputs alone.
    shape: tuple[int, ...] = ()

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __matmul__ = _operator("MatMul")
    __lt__ = _operator("Less")


class OnnxRuntime(NumPy):
    module = "onnx"

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        import onnxruntime

        helper = self.xp.helper
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.count = inputs[0].size
        self.dtype = inputs[0].dtype
        feed = {f"x{i}": x for i, x in enumerate(inputs[: len(inputs) - self.weights])}
        symbols = (Symbol(self, name, x.shape) for name, x in feed.items())
        result = function(self, *symbols, *inputs[len(feed) :])
        types = [
            helper.make_tensor_value_info(name, self.code(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(result.name)]
        graph = helper.make_graph(self.nodes, "work", types, outputs, self.constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(OWN_OPS, 1)]
        model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return lambda: session.run(None, feed)[0]

    def code(self, dtype: Any) -> Any:
        return self.xp.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def name_of(self, x: Any) -> str:
        if isinstance(x, Symbol):
            return x.name
        value = np.asarray(x, np.float32 if isinstance(x, float) else None)
        self.constants.append(self.xp.numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return f"c{len(self.constants) - 1}"

    def add(self, op: str, *operands: Any, results: int = 1, **attributes: Any) -> Symbol:
        names = [f"v{len(self.nodes)}.{i}" for i in range(results)]
        inputs = [self.name_of(x) for x in operands]
        self.nodes.append(self.xp.helper.make_node(op, inputs, names, **attributes))
        return Symbol(self, names[0])

    def __getattr__(self, name: str) -> Any:
        """sin, exp, tanh, atan, tile and reshape."""
        return lambda *operands: self.add(name.title(), *operands)

    def cast(self, x: Any, dtype: str) -> Any:
        return self.add("Cast", x, to=self.code(dtype))

    def permute(self, x: Any, axes: Sequence[int]) -> Any:
        return self.add("Transpose", x, perm=axes)

    def row_major(self, x: Any) -> Any:
        return x

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return self.add("Concat", *arrays, axis=axis)

    def sum(self, x: Any, axis: int | Sequence[int]) -> Any:
        return self.add("ReduceSum", x, np.atleast_1d(axis), keepdims=0)

    def var(self, x: Any) -> Any:
        squares = self.add("ReduceSumSquare", x - self.add("ReduceMean", x, [-1]), [-1], keepdims=0)
        return squares / float(x.shape[-1])

    def cumulative_sum(self, x: Any) -> Any:
        return self.add("CumSum", x, -1)

    def select_mask(self, x: Any, mask: Any) -> Any:
        return self.add("Compress", x, mask)

    def argmax(self, x: Any, axis: int) -> Any:
        return self.add("ArgMax", x, axis=axis, keepdims=0)

    def argmin(self, x: Any, axis: int) -> Any:
        return self.add("ArgMin", x, axis=axis, keepdims=0)

    def norm(self, x: Any, axis: int) -> Any:
        return self.add("ReduceL2", x, [axis], keepdims=0)

    def take(self, x: Any, indices: Any) -> Any:
        return self.add("Gather", x, indices)

    def one_hot(self, labels: Any, count: int) -> Any:
        column = self.add("Unsqueeze", labels, [1])
        return self.cast(self.add("Equal", column, np.arange(count)), "float32")

    def softmax(self, x: Any) -> Any:
        return self.add("Softmax", x)

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
        return self.add("LayerNormalization", x, weight, bias, epsilon=eps)

    def gelu(self, x: Any) -> Any:
        return self.add("Gelu", x)

    def sort(self, x: Any) -> Any:
        return self.add("TopK", x, [self.count], results=2, largest=0)  # It has no other.

    def top_k(self, x: Any, k: int) -> Any:
        return self.add("TopK", x, [k], results=2)

    def product(self, a: Any, b: Any) -> Any:
        return self.add("MatMulInteger" if self.dtype == np.int8 else "MatMul", a, b)

    def relu(self, x: Any) -> Any:
        return self.add("Relu", x)

    def multi_head_attention(self, query: Any, key: Any, value: Any, heads: int) -> Any:
        return self.add("MultiHeadAttention", query, key, value, num_heads=heads, domain=OWN_OPS)

    def conv(self, x: Any, weight: Any, bias: Any, stride: int) -> Any:
        pads = [weight.shape[-1] // 2] * 4
        return self.add("Conv", x, weight, bias, strides=[stride] * 2, pads=pads)

    def max_pool(self, x: Any, window: int, stride: int) -> Any:
        pads = [window // 2] * 4
        return self.add("MaxPool", x, kernel_shape=[window] * 2, strides=[stride] * 2, pads=pads)
