"""Times one op of each kind beside NumPy and PyTorch, and again on ten times the elements."""

import argparse
import math
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Harness, short
from peers import host_seconds

Shape = tuple[int, ...]
SQUARE, TALL, FLAT = (4096, 4096), (10**7, 2), (2**24,)
RANK_8 = (8,) * 8


@dataclass(frozen=True)
class Work:
    """`command` is tensorctl's. @x has the shape, and the peers take x and v."""

    command: str
    shape: Shape
    numpy: Callable[[Any, Any], Any] | None
    torch: Callable[[Any, Any], Any]
    # The command that makes @v, beforehand.
    second: str = ""


def reduction(op: str, shape: Shape, axis: int | Shape) -> Work:
    flag = f"-a axis={str(axis).replace(' ', '')}" + " -a correction=1" * (op == "var")
    more = {"ddof": 1} if op == "var" else {}
    return Work(
        f"{op} @x {flag}",
        shape,
        lambda x, _: getattr(np, op)(x, axis, **more),
        lambda x, _: getattr(torch, op)(x, axis),
    )


F = torch.nn.functional
WORKS = [
    Work("atan @x", FLAT, lambda x, _: np.atan(x), lambda x, _: x.atan()),
    Work("gelu @x", FLAT, None, lambda x, _: F.gelu(x)),
    Work("less @x 0.5", FLAT, lambda x, _: x < 0.5, lambda x, _: x < 0.5),
    reduction("sum", FLAT, 0),
    *(reduction("sum", shape, axis) for shape in (SQUARE, TALL) for axis in (0, 1)),
    reduction("sum", RANK_8, (1, 3, 5, 7)),
    reduction("var", SQUARE, 1),
    reduction("argmax", FLAT, 0),
    *(Work("softmax @x", shape, None, lambda x, _: x.softmax(1)) for shape in (SQUARE, TALL)),
    Work("layer_norm @x", SQUARE, None, lambda x, _: F.layer_norm(x, x.shape[1:])),
    Work("cumulative_sum @x", FLAT, lambda x, _: x.cumsum(), lambda x, _: x.cumsum(0)),
    Work(
        "copy @v",
        SQUARE,
        lambda x, _: x.T.copy(),
        lambda x, _: x.T.contiguous(),
        "matrix_transpose @x",
    ),
    Work(
        "concat @x @x -a axis=1",
        TALL,
        lambda x, _: np.concat([x, x], 1),
        lambda x, _: torch.cat([x, x], 1),
    ),
    Work(
        "take @x @v -a axis=0", SQUARE, lambda x, v: x[v], lambda x, v: x[v], "argmax @x -a axis=1"
    ),
    Work("select_mask @x @v", FLAT, lambda x, v: x[v], lambda x, v: x[v], "greater @x 0"),
    Work(
        "sort @x",
        (2**22,),
        lambda x, _: np.sort(x, stable=True),
        lambda x, _: x.sort(stable=True)[0],
    ),
    Work("top_k @x -a k=10", FLAT, None, lambda x, _: x.topk(10)[0]),
    Work(
        "matmul @x @v",
        (1024, 1024),
        lambda x, v: x @ v,
        lambda x, v: x @ v,
        "slice @x -a starts=0 -a stops=1024",
    ),
]


def gpu_seconds(work: Callable[[], Any]) -> float:
    """As the server times its own: from an event before the first launch to one after the last."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def median(measure: Callable[[], float], repeat: int) -> float:
    measure()
    return statistics.median(measure() for _ in range(repeat))


class Bench:
    def __init__(self, harness: Harness, address: str, device: str) -> None:
        self.harness, self.device = harness, device
        self.env = {**os.environ, "TENSORD_SERVER": address}
        self.env["TENSORD_SESSION"] = self.tensorctl("open").strip()

    def tensorctl(self, *words: str) -> str:
        command = [str(self.harness.build / "bin/tensorctl"), *words]
        return subprocess.check_output(command, env=self.env, text=True, stderr=subprocess.STDOUT)

    def run(self, command: str, *names: str) -> float:
        stores = [word for name in names for word in ("--store-as", name)]
        output = self.tensorctl(
            "run", *command.split(), *stores, "--stats", "--device", self.device
        )
        return float(re.findall(r"computed ([\d.]+) ms", output)[0]) / 1e3

    def download(self, name: str) -> Any:
        self.tensorctl("download", name, "-o", str(path := self.harness.folder / "result.npy"))
        return np.load(path)

    def ours(self, work: Work, shape: Shape, repeat: int) -> float:
        extents = ",".join(map(str, shape))
        self.run(f"random_normal -a shape={extents} -a seed=0 -a dtype=float32", "x")
        self.run(work.second or "identity @x", "v")
        names = ("y", "z") if "top_k" in work.command else ("y",)
        return median(lambda: self.run(work.command, *names), repeat)

    def row(self, work: Work) -> str:
        rounds = self.harness.rounds
        ours = self.ours(work, work.shape, rounds)
        x, v, result = map(self.download, "xvy")
        on_cpu = self.device == "cpu"
        tensors = [torch.from_numpy(a).to(self.device) for a in (x, v)]
        expected = (
            work.torch(*(t.double() if t.is_floating_point() else t for t in tensors)).cpu().numpy()
        )
        error = np.abs(result.astype(float) - expected).max() / np.abs(expected).max()
        assert error < 1e-4, f"{work.command} is wrong by {error}"
        seconds = host_seconds if on_cpu else gpu_seconds
        peers = [math.nan, median(lambda: seconds(lambda: work.torch(*tensors)), rounds)]
        if (numpy := work.numpy) and on_cpu:
            peers[0] = median(lambda: host_seconds(lambda: numpy(x, v)), rounds)
        larger = self.ours(work, (10 * work.shape[0], *work.shape[1:]), 3)
        title = f"`{work.command.replace('-a ', '')}`"
        cells = [
            title + (f", v from `{work.second.split()[0]}`" if work.second else ""),
            " × ".join(map(str, work.shape)),
            short(ours * 1e3),
            *("" if math.isnan(t) else f"{short(t * 1e3)} ({t / ours:.2f})" for t in peers),
            f"{larger / ours:.1f}",
        ]
        return f"| {' | '.join(cells).replace('@', '')} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="the rows whose command has this text")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: both")
    arguments = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        harness = Harness(arguments.build, Path(folder), threads, arguments.rounds)
        address = harness.tensord(stack, {}).address
        devices = dict(zip(("cpu", "cuda"), harness.devices(), strict=False))
        if arguments.device == "cuda" and "cuda" not in devices:
            parser.error("the server has no GPU")
        for device in [arguments.device] if arguments.device else devices:
            bench = Bench(harness, address, device)
            print(f"\n{devices[device]}\n")
            print("| float32, ms | Shape | tensord | NumPy | PyTorch | Ten times the rows |")
            print("|---|---|---|---|---|---|")
            for work in WORKS:
                if arguments.only in work.command:
                    print(bench.row(work), flush=True)


if __name__ == "__main__":
    main()
