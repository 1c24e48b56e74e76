"""The clients in export/, against TF Serving where it exists, and a stand-in everywhere."""

import base64
import contextlib
import json
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import wsms_keras as wk
from benchmarks.cpp_loader import Servable
from tests.helpers import CLASSES, ROOT, python

NAME = "my__shapes_"


@contextlib.contextmanager
def stand_in(version):
    """TF Serving's protos and its C++ loader, on loopback."""

    class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == NAME
            inputs = {key: list(tensor.string_val) for key, tensor in request.inputs.items()}
            try:
                outputs = servable.run(
                    request.model_spec.signature_name or "serving_default", **inputs
                )
            except wk.JobError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            return predict_pb2.PredictResponse(
                outputs={k: tf.make_tensor_proto(v) for k, v in outputs.items()}
            )

    class Rest(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == f"/v1/models/{NAME}:predict"
            instances = json.loads(self.rfile.read(int(self.headers["Content-Length"])))[
                "instances"
            ]
            try:
                files = [base64.b64decode(each["b64"], validate=True) for each in instances]
                outputs = servable.run("serving_default", image_bytes=files)
                rows = zip(outputs["label"], outputs["probabilities"].tolist(), strict=True)
                body = {"predictions": [{"label": k.decode(), "probabilities": p} for k, p in rows]}
            except wk.JobError as error:
                body = {"error": str(error)}
            self.send_response(400 if "error" in body else 200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with Servable(version) as servable, HTTPServer(("127.0.0.1", 0), Rest) as rest:
        server = grpc.server(ThreadPoolExecutor(1))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        threading.Thread(target=rest.serve_forever, daemon=True).start()
        yield {"grpc": port, "rest": rest.server_port}
        server.stop(None).wait()
        rest.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def real_server(version):
    ports, base = {"grpc": free_port(), "rest": free_port()}, version.parent
    flags = [f"--port={ports['grpc']}", f"--rest_api_port={ports['rest']}"]
    if shutil.which("tensorflow_model_server"):
        program = ["tensorflow_model_server"]
    elif (
        shutil.which("docker")
        and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
    ):
        published = [f"--publish=127.0.0.1:{port}:{port}" for port in ports.values()]
        program = ["docker", "run", "--rm", "--init", *published, f"--volume={base}:{base}:ro"]
        program += ["--entrypoint=tensorflow_model_server", "tensorflow/serving"]
    else:
        pytest.skip("needs tensorflow_model_server or a Docker engine")
    with subprocess.Popen(
        [*program, *flags, f"--model_config_file={base}/models.config"]
    ) as server:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError):
                    urlopen(f"http://127.0.0.1:{ports['rest']}/v1/models/{NAME}").close()
                    break
                time.sleep(1)
            yield ports
        finally:
            server.terminate()


@pytest.fixture(scope="module", params=[stand_in, real_server])
def ports(request, served):
    with request.param(served.path) as ports:
        yield ports


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_a_client_sends_files_and_reads_labels(protocol, ports, folder):
    client = ROOT / f"export/{protocol}_client.py", f"--server=127.0.0.1:{ports[protocol]}", NAME
    files = [min((folder / name).iterdir()) for name in CLASSES]
    lines = python(*client, *files).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == CLASSES

    refused = python(*client, __file__, check=False)
    assert refused.returncode == 1
    assert "JPEG or a PNG" in refused.stderr
    assert "Traceback" not in refused.stderr
