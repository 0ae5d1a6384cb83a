"""The peer for calls: what one would write in an afternoon with grpcio and NumPy.

Usage: python_server.py tensord.protoset
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, message_factory


def main() -> None:
    files = descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes())
    messages = message_factory.GetMessages(files.file)
    request_type = messages["tensord.v1.ExecuteRequest"]
    response_type = messages["tensord.v1.ExecuteResponse"]

    def execute(request: Any, _context: Any) -> Any:
        x = request.inputs[0].tensor
        y = getattr(np, request.op)(np.frombuffer(x.data, np.float32))
        response = response_type()
        response.outputs.add(dtype=x.dtype, shape=x.shape, data=y.tobytes())
        return response

    method = grpc.unary_unary_rpc_method_handler(
        execute, request_type.FromString, response_type.SerializeToString
    )
    server = grpc.server(
        ThreadPoolExecutor(4),
        [grpc.method_handlers_generic_handler("tensord.v1.TensorService", {"Execute": method})],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
