"""Classify JPEG or PNG files through TF Serving's gRPC API. Needs tensorflow-serving-api."""

import argparse
import sys
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub


def classify(server: str, model: str, files: list[Path]) -> list[tuple[str, float]]:
    request = PredictRequest()
    request.model_spec.name = model
    request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([f.read_bytes() for f in files]))
    with grpc.insecure_channel(server) as channel:
        outputs = PredictionServiceStub(channel).Predict(request, timeout=60).outputs
    labels = [label.decode() for label in outputs["label"].string_val]
    return list(zip(labels, tf.make_ndarray(outputs["probabilities"]).max(axis=1), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the name in models.config")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--server", default="localhost:8500")
    args = parser.parse_args()
    try:
        answers = classify(args.server, args.model, args.files)
    except grpc.RpcError as error:
        sys.exit(f"Error {error.code().name}: {error.details()}")
    except OSError as error:
        sys.exit(f"Error: {error}")
    for file, (label, probability) in zip(args.files, answers, strict=True):
        print(f"{file}\t{label}\t{probability:.1%}")


if __name__ == "__main__":
    main()
