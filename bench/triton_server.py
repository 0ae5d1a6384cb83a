"""NVIDIA Triton with one Python model, from PyPI's nvidia-pytriton, which has no other backend.

That package needs NumPy 1, so it has an environment of its own, which BENCH_TRITON names.
"""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import KEEP_PAGES, Contender, Harness, Server

HEAD = """
import sys
sys.path.insert(0, {packages!r})  # Triton's interpreter ignores PYTHONPATH.
import numpy as np
import triton_python_backend_utils as triton
"""
SIN_PORTS = """
input { name: "x" data_type: TYPE_FP32 dims: -1 }
output { name: "y" data_type: TYPE_FP32 dims: -1 }
"""
SIN = """
class TritonPythonModel:
    def execute(self, requests):
        sines = (np.sin(request.inputs()[0].as_numpy()) for request in requests)
        return [triton.InferenceResponse([triton.Tensor("y", y)]) for y in sines]
"""
# Checks one reply, and saves the request's bytes for the probe to send.
REQUEST = """
import sys, grpc, numpy as np
from tritonclient.grpc.service_pb2 import ModelInferRequest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
address, source, target = sys.argv[1:]
x = np.load(source)
inputs = [{"name": "x", "datatype": "FP32", "shape": x.shape}]
request = ModelInferRequest(model_name="sin", inputs=inputs, raw_input_contents=[x.tobytes()])
channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
reply = GRPCInferenceServiceStub(channel).ModelInfer(request, wait_for_ready=True, timeout=20)
assert np.allclose(np.frombuffer(reply.raw_output_contents[0], "f4"), np.sin(x), atol=1e-5)
np.save(target, np.frombuffer(request.SerializeToString(), "u1"))
"""
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
VENV = Path(os.environ.get("BENCH_TRITON", "none")).absolute()


def start(
    harness: Harness, stack: ExitStack, name: str = "sin", ports: str = SIN_PORTS, source: str = SIN
) -> Server | None:
    packages = VENV / f"lib/python{VERSION}/site-packages"
    home, folder = packages / "pytriton/tritonserver", harness.folder / f"triton-{name}"
    if not (stubs := home / "python_backend_stubs" / VERSION).exists():
        return None
    shutil.copytree(home / "backends", folder / "backends")
    shutil.copytree(stubs, folder / "backends/python", dirs_exist_ok=True)
    model = folder / "models" / name
    (model / "1").mkdir(parents=True)
    config = f'backend: "python" instance_group {{ kind: KIND_CPU }} {ports}'
    (model / "config.pbtxt").write_text(config)
    (model / "1/model.py").write_text(HEAD.format(packages=str(packages)) + source)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        home / "bin/tritonserver",
        f"--model-repository={folder}/models",
        f"--backend-directory={folder}/backends",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={port}",
        "--allow-http=false",
        "--allow-metrics=false",
    ]
    env = {
        **KEEP_PAGES,
        "LD_LIBRARY_PATH": f"{packages}/nvidia_pytriton.libs:{sys.base_prefix}/lib",
        "PYTHONHOME": sys.base_prefix,
    }
    process = harness.spawn(stack, command, env, quiet=True)
    stack.callback(process.wait)
    stack.callback(process.terminate)  # So that it removes its shared memory.
    return Server(process, f"127.0.0.1:{port}", 0)


def contender(harness: Harness, server: Server | None, data: str) -> Contender:
    if server:
        files = [harness.folder / f"{name}.npy" for name in (data, f"triton-{data}")]
        command = [str(x) for x in (VENV / "bin/python", "-c", REQUEST, server.address, *files)]
        if subprocess.run(command, env={}).returncode == 0:
            method = "/inference.GRPCInferenceService/ModelInfer"
            measure = harness.probe(server, method, f"triton-{data}")
            return Contender("Triton", measure, computes=False)
    return Contender("Triton", lambda _: [])
