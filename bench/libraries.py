"""Each library behind the same few functions, in the fastest form of them that it has."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from workloads import BFLOAT16

Work = Callable[[], Any]


def _windows(images: Any, window: int, stride: int, padding: float) -> Any:
    padded = np.pad(images, [(0, 0)] * 2 + [(window // 2,) * 2] * 2, constant_values=padding)
    return sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]


class NumPy:
    """The others override what they spell differently. Functions along no axis take the last."""

    module = "numpy"
    # In what is timed.
    calls = 1

    def __init__(self, threads: int, size: int, *, eager: bool = False, weights: int = 0) -> None:
        """With `eager`, a library that would trace the function calls it directly.

        `weights` says how many of the last inputs stay the same from call to call.
        """
        self.xp: Any = importlib.import_module(self.module)
        self.threads, self.size, self.eager, self.weights = threads, size, eager, weights

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        """What is timed: a call on inputs that the library already holds, until it has ended."""
        arrays = [self.array(x) for x in inputs]
        return lambda: function(self, *arrays)

    def array(self, x: Any) -> Any:
        return self.xp.asarray(x)

    def to_numpy(self, x: Any) -> Any:
        return np.asarray(x)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.xp, name)

    def cast(self, x: Any, dtype: str) -> Any:
        return x.astype(getattr(self.xp, dtype))

    def permute(self, x: Any, axes: Sequence[int]) -> Any:
        return self.xp.transpose(x, axes)

    def row_major(self, x: Any) -> Any:
        return self.xp.ascontiguousarray(x)

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return self.xp.concat(arrays, axis=axis)

    def sum(self, x: Any, axis: int | Sequence[int]) -> Any:
        return x.sum(axis)

    def var(self, x: Any) -> Any:
        return x.var(axis=-1)

    def cumulative_sum(self, x: Any) -> Any:
        return x.cumsum(-1)

    def select_mask(self, x: Any, mask: Any) -> Any:
        return x[mask]

    def argmax(self, x: Any, axis: int) -> Any:
        return x.argmax(axis)

    def argmin(self, x: Any, axis: int) -> Any:
        return x.argmin(axis)

    def norm(self, x: Any, axis: int) -> Any:
        return self.xp.sqrt(self.xp.einsum("...i,...i", x, x))

    def take(self, x: Any, indices: Any) -> Any:
        return self.xp.take(x, indices, axis=0)

    def one_hot(self, labels: Any, count: int) -> Any:
        return self.cast(labels[:, None] == self.xp.arange(count), "float32")

    def softmax(self, x: Any) -> Any:
        power = self.xp.exp(x - x.max(-1, keepdims=True))
        return power / power.sum(-1, keepdims=True)

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
        x = x - x.mean(-1, keepdims=True)
        return x * ((x * x).mean(-1, keepdims=True) + eps) ** -0.5 * weight + bias

    def gelu(self, x: Any) -> Any:
        return x * importlib.import_module("scipy.special").ndtr(x)

    def top_k(self, x: Any, k: int) -> Any:
        return self.xp.sort(self.xp.partition(x, -k)[-k:])[::-1]

    def product(self, a: Any, b: Any) -> Any:
        """Of int8, in int32."""
        return self.xp.matmul(a, b, dtype=np.int32) if a.dtype == np.int8 else a @ b

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        return x @ weight.T + bias

    def relu(self, x: Any) -> Any:
        return self.xp.maximum(x, 0)

    def attention(self, query: Any, key: Any, value: Any) -> Any:
        return self.softmax(query @ key.mT * query.shape[-1] ** -0.5) @ value

    def multi_head_attention(self, query: Any, key: Any, value: Any, heads: int) -> Any:
        """Each is [batch, length, width]."""
        split = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (query, key, value))
        return self.attention(*split).swapaxes(1, 2).reshape(query.shape)

    def conv(self, x: Any, weight: Any, bias: Any, stride: int) -> Any:
        """With half a window of padding, as `max_pool` has too."""
        windows = _windows(x, weight.shape[-1], stride, 0)
        return np.moveaxis(np.tensordot(windows, weight, ((1, 4, 5), (1, 2, 3))) + bias, 3, 1)

    def max_pool(self, x: Any, window: int, stride: int) -> Any:
        return _windows(x, window, stride, -np.inf).max((4, 5))


class PyTorch(NumPy):
    module, device = "torch", "cpu"

    def array(self, x: Any) -> Any:
        self.xp.set_num_threads(self.threads)
        if x.dtype == BFLOAT16:
            return self.array(x.astype(np.float32)).bfloat16()
        array = self.xp.from_numpy(x).to(self.device, copy=True)
        is_convolved = self.weights and x.ndim == 4
        return array.to(memory_format=self.xp.channels_last) if is_convolved else array

    def to_numpy(self, x: Any) -> Any:
        return (x.float() if x.dtype == self.xp.bfloat16 else x).cpu().numpy()

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(self.xp, dtype))

    def permute(self, x: Any, axes: Sequence[int]) -> Any:
        return x.permute(axes)

    def row_major(self, x: Any) -> Any:
        return x.contiguous()

    def var(self, x: Any) -> Any:
        return x.var(-1, correction=0)

    def select_mask(self, x: Any, mask: Any) -> Any:
        return x.masked_select(mask)

    def norm(self, x: Any, axis: int) -> Any:
        return self.xp.linalg.vector_norm(x, dim=axis)

    def take(self, x: Any, indices: Any) -> Any:
        return x.index_select(0, indices)

    def one_hot(self, labels: Any, count: int) -> Any:
        return labels.new_zeros(len(labels), count, dtype=self.xp.float32).scatter_(
            1, labels[:, None], 1
        )

    def softmax(self, x: Any) -> Any:
        return x.softmax(-1)

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
        return self.xp.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def gelu(self, x: Any) -> Any:
        return self.xp.nn.functional.gelu(x)

    def sort(self, x: Any) -> Any:
        return x.sort()[0]

    def top_k(self, x: Any, k: int) -> Any:
        return x.topk(k)[0]

    def product(self, a: Any, b: Any) -> Any:
        if a.dtype != self.xp.int8:
            return a @ b
        if a.ndim > 2:
            return a.int() @ b.int()
        return self.xp._int_mm(a.view(-1, len(b)), b.view(len(b), -1)).squeeze()

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.xp.nn.functional.linear(x, weight, bias)

    def relu(self, x: Any) -> Any:
        return x.relu_()

    def attention(self, query: Any, key: Any, value: Any) -> Any:
        return self.xp.nn.functional.scaled_dot_product_attention(query, key, value)

    def conv(self, x: Any, weight: Any, bias: Any, stride: int) -> Any:
        return self.xp.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def max_pool(self, x: Any, window: int, stride: int) -> Any:
        return self.xp.max_pool2d(x, window, stride, window // 2)


class Jax(NumPy):
    module = "jax.numpy"

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        self.jax = importlib.import_module("jax")
        self.jax.config.update("jax_enable_x64", inputs[0].dtype == np.float64)
        arrays = [self.array(x) for x in inputs]
        bound = partial(function, self)
        call = bound if self.eager else self.jax.jit(bound)
        return lambda: call(*arrays).block_until_ready()

    def row_major(self, x: Any) -> Any:
        return x  # As all its results are.

    def softmax(self, x: Any) -> Any:
        return self.jax.nn.softmax(x)

    def gelu(self, x: Any) -> Any:
        return self.jax.nn.gelu(x, approximate=False)

    def sort(self, x: Any) -> Any:
        return self.xp.sort(x, stable=False)

    def top_k(self, x: Any, k: int) -> Any:
        return self.jax.lax.top_k(x, k)[0]

    def product(self, a: Any, b: Any) -> Any:
        return self.xp.matmul(a, b, preferred_element_type=np.int32 if a.dtype == np.int8 else None)


class MindSpore(NumPy):
    module = "mindspore.ops"

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        self.ms = importlib.import_module("mindspore")
        work = super().prepare(function, inputs)
        return lambda: work().asnumpy()  # Which waits for the result, and shares its memory.

    def array(self, x: Any) -> Any:
        return self.ms.Tensor(x)

    def cast(self, x: Any, dtype: str) -> Any:
        return x.astype(getattr(self.ms, dtype))

    def row_major(self, x: Any) -> Any:
        return x.contiguous()

    def norm(self, x: Any, axis: int) -> Any:
        return self.xp.vector_norm(x, axis=axis)

    def select_mask(self, x: Any, mask: Any) -> Any:
        return self.xp.masked_select(x, mask)

    def take(self, x: Any, indices: Any) -> Any:
        return self.xp.gather(x, indices, 0)

    def one_hot(self, labels: Any, count: int) -> Any:
        return self.xp.one_hot(labels, count, *map(self.array, np.array([1, 0], "f4")))

    def softmax(self, x: Any) -> Any:
        return self.xp.softmax(x)

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
        return self.xp.LayerNorm(1, 1, eps)(x, weight, bias)[0]

    def gelu(self, x: Any) -> Any:
        return self.xp.gelu(x)

    def sort(self, x: Any) -> Any:
        return self.xp.sort(x)[0]

    def top_k(self, x: Any, k: int) -> Any:
        return self.xp.topk(x, k)[0]


class Tensord(NumPy):
    """Through the Python client and gRPC, with inputs and results resident."""

    module = "tensord"

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        arrays = [self.xp.asarray(x, device="cpu") for x in inputs]

        def work() -> Any:
            result = function(self, *arrays)
            self.xp.synchronize()
            return result

        return work

    def graph(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """The function as a message whose only inputs are those. Numbers are in its nodes."""
        trace = self.xp.compile(partial(function, self))._trace(*inputs)
        cells = [x._value.cell for x in trace.arguments]
        operands = {}
        for name, x in zip(trace.graph.inputs, trace.inputs, strict=True):
            place = next((i for i, cell in enumerate(cells) if cell is x), None)
            operands[name] = self.xp._wire.operand(x) if place is None else {"name": f"in{place}"}
        for operand in (each for node in trace.graph.nodes for each in node.inputs):
            if operand.name in operands:
                operand.CopyFrom(type(operand)(**operands[operand.name]))
        trace.graph.inputs[:] = [f"in{i}" for i in range(len(cells))]
        return trace.graph

    def permute(self, x: Any, axes: Sequence[int]) -> Any:
        return self.xp.permute_dims(x, axes)

    def cumulative_sum(self, x: Any) -> Any:
        return self.xp.cumulative_sum(x)

    def row_major(self, x: Any) -> Any:
        return self.xp.copy(x)

    def norm(self, x: Any, axis: int) -> Any:
        return self.xp.vector_norm(x, axis=axis)

    def softmax(self, x: Any) -> Any:
        return self.xp.softmax(x)

    def layer_norm(self, x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
        return self.xp.layer_norm(x, weight, bias, eps=eps)

    def gelu(self, x: Any) -> Any:
        return self.xp.gelu(x)

    def top_k(self, x: Any, k: int) -> Any:
        return self.xp.top_k(x, k).values

    def relu(self, x: Any) -> Any:
        return self.xp.relu(x)

    def attention(self, query: Any, key: Any, value: Any) -> Any:
        return self.xp.attention(query, key, value)

    def conv(self, x: Any, weight: Any, bias: Any, stride: int) -> Any:
        return self.xp.conv(x, weight, bias, stride, weight.shape[-1] // 2)

    def max_pool(self, x: Any, window: int, stride: int) -> Any:
        return self.xp.max_pool(x, window, stride, window // 2)


class PipelinedTensord(Tensord):
    """Makes many calls, and only then waits. Each is a request that stores its result."""

    calls = 100

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        arrays = [self.xp.asarray(x, device="cpu") for x in inputs]
        client = self.xp.current_client()

        def work() -> Any:
            before = client.stats().graphs
            for _ in range(self.calls):
                client.store("result", function(self, *arrays), durable=False)
            client.synchronize()
            assert client.stats().graphs - before >= self.calls, "calls were merged or dropped"

        return work

    def to_numpy(self, x: Any) -> Any:
        return np.asarray(self.xp.current_client().load("result"))


class OnGpu(NumPy):
    """A call returns once it has launched its kernels, so it is followed by a wait for them."""

    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        launch = super().prepare(function, inputs)

        def work() -> Any:
            result = launch()
            self.wait()
            return result

        return work

    def wait(self) -> None:
        raise NotImplementedError


class PyTorchOnGpu(OnGpu, PyTorch):
    device = "cuda"

    def wait(self) -> None:
        self.xp.cuda.synchronize()


class TorchCompile(PyTorchOnGpu):
    def prepare(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Work:
        self.xp.compiler.reset()
        return super().prepare(self.xp.compile(function), inputs)


class CuPy(OnGpu):
    module = "cupy"

    def wait(self) -> None:
        self.xp.cuda.runtime.deviceSynchronize()

    def to_numpy(self, x: Any) -> Any:
        return x.get()

    def atan(self, x: Any) -> Any:
        return self.xp.arctan(x)

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return self.xp.concatenate(arrays, axis)

    def gelu(self, x: Any) -> Any:
        return x * importlib.import_module("cupyx.scipy.special").ndtr(x)
