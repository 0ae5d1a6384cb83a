"""Runs one library's kernels, in a process of its own so that it can have its own malloc settings.

Usage: peers.py NAME THREADS FOLDER. Each line of input, "WORKLOAD REPEAT", is answered with a line
of seconds, and the result is left in FOLDER/result.npy.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from workloads import WORKLOADS, Workload

Work = Callable[[], Any]


def host_seconds(work: Work) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result  # Freeing it is not part of the time.
    return elapsed


def gpu_seconds(work: Work) -> float:
    """Between CUDA events, as tensord times its own. CuPy and PyTorch share the default stream."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # tensord launches while its upload runs. This hides a peer's time to launch in the same way.
    torch.cuda._sleep(2_000_000)
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


@dataclass
class Runner:
    work: Work
    to_numpy: Callable[[Any], Any] = np.asarray
    seconds: Callable[[Work], float] = host_seconds


def warm_copy(_workload: Workload, inputs: list[Any], threads: int) -> Runner:
    out = np.zeros_like(inputs[0])
    pool = ThreadPoolExecutor(threads)
    parts = np.array_split(out, threads), np.array_split(inputs[0], threads)
    return Runner(lambda: list(pool.map(np.copyto, *parts)), lambda _: out)


def with_numpy(workload: Workload, inputs: list[Any], _threads: int) -> Runner:
    return Runner(lambda: workload.function(np, *inputs))


def with_torch(workload: Workload, inputs: list[Any], threads: int) -> Runner:
    import torch

    torch.set_num_threads(threads)
    tensors = [torch.from_numpy(x).clone() for x in inputs]
    return Runner(lambda: workload.function(torch, *tensors), lambda y: y.numpy())


def with_onnx_runtime(workload: Workload, inputs: list[Any], threads: int) -> Runner:
    import onnxruntime
    from onnx import TensorProto, helper

    def value(name: str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, inputs[0].shape)

    nodes = [
        helper.make_node("Mul" if op == "multiply" else op.title(), operands, [result])
        for op, operands, result in workload.nodes
    ]
    graph = helper.make_graph(nodes, "work", [value(x) for x in workload.inputs], [value("y")])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    feed = dict(zip(workload.inputs, inputs, strict=True))
    return Runner(lambda: session.run(None, feed)[0])


def torch_on_gpu(function: Callable[..., Any], inputs: list[Any]) -> Runner:
    import torch

    tensors = [torch.from_numpy(x).cuda() for x in inputs]
    return Runner(lambda: function(torch, *tensors), lambda y: y.cpu().numpy(), gpu_seconds)


def device_copy(_workload: Workload, inputs: list[Any], _threads: int) -> Runner:
    return torch_on_gpu(lambda _, x, out: out.copy_(x), [inputs[0], inputs[0]])


def with_torch_cuda(workload: Workload, inputs: list[Any], _threads: int) -> Runner:
    return torch_on_gpu(workload.function, inputs)


def with_torch_compile(workload: Workload, inputs: list[Any], _threads: int) -> Runner:
    import torch

    return torch_on_gpu(torch.compile(workload.function), inputs)


def with_cupy(workload: Workload, inputs: list[Any], _threads: int) -> Runner:
    import cupy

    arrays = [cupy.asarray(x) for x in inputs]
    return Runner(lambda: workload.function(cupy, *arrays), cupy.asnumpy, gpu_seconds)


Maker = Callable[[Workload, list[Any], int], Runner]

# The first of each is the floor.
CPU_PEERS: dict[str, Maker] = {
    "warm copy": warm_copy,
    "NumPy": with_numpy,
    "PyTorch": with_torch,
    "ONNX Runtime": with_onnx_runtime,
}
GPU_PEERS: dict[str, Maker] = {
    "device copy": device_copy,
    "PyTorch eager": with_torch_cuda,
    "torch.compile": with_torch_compile,
    "CuPy": with_cupy,
}


def main() -> None:
    make, threads, folder = (
        (CPU_PEERS | GPU_PEERS)[sys.argv[1]],
        int(sys.argv[2]),
        Path(sys.argv[3]),
    )
    runners: dict[int, Runner] = {}
    for line in sys.stdin:
        index, repeat = map(int, line.split())
        if index not in runners:
            inputs = [np.load(folder / f"{name}.npy") for name in WORKLOADS[index].inputs]
            runners = {index: make(WORKLOADS[index], inputs, threads)}
        runner = runners[index]
        times = [runner.seconds(runner.work) for _ in range(repeat)]
        np.save(folder / "result.npy", runner.to_numpy(runner.work()))
        print(*times, flush=True)


if __name__ == "__main__":
    main()
