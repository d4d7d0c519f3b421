"""A gRPC server with reflection, and a client that makes every kind of call to it."""

import queue
import sys
import threading
from concurrent import futures
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.wrappers_pb2 import StringValue
from grpc_reflection.v1alpha import reflection

SERVICE = "plant.Press"
# Whether the client streams, and whether the server does.
METHODS = {
    "Greet": (False, False),
    "Hang": (False, False),
    "Spell": (False, True),
    "Join": (True, False),
    "Echo": (True, True),
}


def kind(method):
    return "_".join("stream" if streams else "unary" for streams in METHODS[method])


def describe():
    file = descriptor_pb2.FileDescriptorProto(
        name="press.proto",
        package="plant",
        syntax="proto3",
        dependency=["google/protobuf/wrappers.proto"],
    )
    service = file.service.add(name="Press")
    for name, (up, down) in METHODS.items():
        service.method.add(
            name=name,
            input_type=".google.protobuf.StringValue",
            output_type=".google.protobuf.StringValue",
            client_streaming=up,
            server_streaming=down,
        )
    descriptor_pool.Default().Add(file)


class Press:
    def greet(self, word, context):
        context.set_trailing_metadata([("strokes", "7")])
        if not word.value:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "say a name")
        tenant = dict(context.invocation_metadata())["x-tf-namespace"]
        return StringValue(value=f"{tenant} greets {word.value}")

    def hang(self, word, context):
        ended = threading.Event()
        if context.time_remaining() < 60 and context.add_callback(ended.set):
            ended.wait()
            print("deadline reached the server", flush=True)
        return word

    def spell(self, word, _):
        return (StringValue(value=letter) for letter in word.value)

    def join(self, words, _):
        return StringValue(value="".join(word.value for word in words))

    def echo(self, words, _):
        for word in words:
            if word.value == "stop":
                return
            yield word


def serve(plain, secure, certificate, key):
    describe()
    handlers = {
        name: getattr(grpc, f"{kind(name)}_rpc_method_handler")(
            getattr(Press(), name.lower()),
            StringValue.FromString,
            StringValue.SerializeToString,
        )
        for name in METHODS
    }
    server = grpc.server(
        futures.ThreadPoolExecutor(8),
        [grpc.method_handlers_generic_handler(SERVICE, handlers)],
    )
    reflection.enable_server_reflection([SERVICE], server)
    pair = (Path(key).read_bytes(), Path(certificate).read_bytes())
    server.add_insecure_port(plain)
    server.add_secure_port(secure, grpc.ssl_server_credentials([pair]))
    server.start()
    print("serving", flush=True)
    server.wait_for_termination()


def failure(call):
    try:
        call()
    except grpc.RpcError as error:
        return error
    raise AssertionError("the call succeeded")


def check(gateway, tenant):
    channel = grpc.insecure_channel(gateway, [("grpc.enable_http_proxy", 0)])

    def call(method, request, timeout=50, tenant=tenant):
        stub = getattr(channel, kind(method))(
            f"/{SERVICE}/{method}",
            StringValue.SerializeToString,
            StringValue.FromString,
        )
        stub = getattr(stub, "with_call", stub)
        return stub(request, timeout, [("x-tf-namespace", tenant)])

    answer, state = call("Greet", StringValue(value="Vera"))
    assert answer.value == f"{tenant} greets Vera"
    assert ("strokes", "7") in state.trailing_metadata()

    error = failure(lambda: call("Greet", StringValue()))
    assert error.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert error.details() == "say a name"

    letters = call("Spell", StringValue(value="press"))
    assert [letter.value for letter in letters] == list("press")

    pieces = [str(digit) * 300_000 for digit in range(10)]
    answer, _ = call("Join", (StringValue(value=piece) for piece in pieces))
    assert answer.value == "".join(pieces)

    # Each word waits for the echo of the last, and the server ends the call first.
    words = queue.Queue()
    echoes = call("Echo", iter(words.get, None))
    for word in ["left", "right"]:
        words.put(StringValue(value=word))
        assert next(echoes).value == word
    words.put(StringValue(value="stop"))
    assert list(echoes) == [] and echoes.code() == grpc.StatusCode.OK
    words.put(None)

    error = failure(lambda: call("Hang", StringValue(), timeout=3))
    assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED, error

    error = failure(lambda: call("Greet", StringValue(), tenant="nobody"))
    assert error.details().startswith("unknown_tenant: "), error
    print("all calls passed")


if __name__ == "__main__":
    {"serve": serve, "check": check}[sys.argv[1]](*sys.argv[2:])
