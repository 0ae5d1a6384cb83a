"""Each library behind the same few functions, in the fastest form of them that it has."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

Work = Callable[[], Any]


class NumPy:
    """The others override what they spell differently. Functions along no axis take the last."""

    module = "numpy"

    def __init__(self, threads: int, size: int, *, eager: bool = False) -> None:
        """With `eager`, a library that would trace the function calls it directly."""
        self.xp: Any = importlib.import_module(self.module)
        self.threads, self.size, self.eager = threads, size, eager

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

    def layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        x = x - x.mean(-1, keepdims=True)
        return x * ((x * x).mean(-1, keepdims=True) + 1e-5) ** -0.5 * weight + bias

    def gelu(self, x: Any) -> Any:
        return x * importlib.import_module("scipy.special").ndtr(x)

    def top_k(self, x: Any, k: int) -> Any:
        return self.xp.sort(self.xp.partition(x, -k)[-k:])[::-1]


class PyTorch(NumPy):
    module, device = "torch", "cpu"

    def array(self, x: Any) -> Any:
        self.xp.set_num_threads(self.threads)
        return self.xp.from_numpy(x).to(self.device, copy=True)

    def to_numpy(self, x: Any) -> Any:
        return x.cpu().numpy()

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

    def layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.xp.nn.functional.layer_norm(x, x.shape[-1:], weight, bias)

    def gelu(self, x: Any) -> Any:
        return self.xp.nn.functional.gelu(x)

    def sort(self, x: Any) -> Any:
        return x.sort()[0]

    def top_k(self, x: Any, k: int) -> Any:
        return x.topk(k)[0]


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

    def layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.xp.LayerNorm(1, 1, 1e-5)(x, weight, bias)[0]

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

    def layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.xp.layer_norm(x, weight, bias)

    def gelu(self, x: Any) -> Any:
        return self.xp.gelu(x)

    def top_k(self, x: Any, k: int) -> Any:
        return self.xp.top_k(x, k).values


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
