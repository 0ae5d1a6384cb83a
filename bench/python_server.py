"""The peer for calls: what one would write in an afternoon with grpcio and NumPy.

Usage: python_server.py tensord.protoset
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, message_factory


def main() -> None:
    files = descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes())
    messages: dict[str, Any] = message_factory.GetMessages(files.file)
    request_type = messages["tensord.v1.ExecuteRequest"]
    response_type = messages["tensord.v1.ExecuteResponse"]
    streamed_request_type = messages["tensord.v1.StreamRequest"]
    streamed_response_type = messages["tensord.v1.StreamResponse"]

    def execute(request: Any, _context: Any) -> Any:
        x = request.inputs[0].tensor
        y = getattr(np, request.op)(np.frombuffer(x.data, np.float32))
        response = response_type()
        response.outputs.add(dtype=x.dtype, shape=x.shape, data=y.tobytes())
        return response

    def stream(requests: Iterator[Any], context: Any) -> Iterator[Any]:
        for request in requests:
            yield streamed_response_type(execute=execute(request.execute, context))

    methods = {
        "Execute": grpc.unary_unary_rpc_method_handler(
            execute, request_type.FromString, response_type.SerializeToString
        ),
        "Stream": grpc.stream_stream_rpc_method_handler(
            stream, streamed_request_type.FromString, streamed_response_type.SerializeToString
        ),
    }
    server = grpc.server(
        ThreadPoolExecutor(4),
        [grpc.method_handlers_generic_handler("tensord.v1.TensorService", methods)],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
