"""Export one model of every family and transform in each format, and load it in its real host.

The hosts are TensorFlow's C++ loader, MediaPipe and ONNX Runtime. Models with pretrained weights
are trained for the folder's classes, so that int8's loss can be measured on its held-out half.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import wsms_keras as wk
from benchmarks import tables
from benchmarks.cpp_loader import Servable
from wsms_keras.data.decoding import decode

RESULTS = tables.RESULTS / "exports.csv"
FROZEN = {"recipe": "transfer", "weights": "pretrained"}
BRIEF = {"size": 32, "epochs": 3}
MODELS = {
    "mobilenetv3_large": FROZEN | {"size": 224},
    "mobilenetv4_small": FROZEN | {"size": 224},
    "efficientnet_b0": FROZEN | {"size": 224},
    "dinov2_small": FROZEN,
    "convnext_tiny": FROZEN | {"size": 128},
    "resnet18": FROZEN | {"size": 128},
    "wsms_preresnet29": BRIEF,
    "pooled_cic3d": BRIEF | {"options": {"width": 0.25}},
    "densenet40_k12": BRIEF | {"options": {"depth": 13}},
    "nin": BRIEF | {"options": {"width": 0.25}},
    "focus_mobilenetv4_small": FROZEN | {"size": 128},
    "mobilenetv4_small, multi-label": FROZEN | {"size": 128, "multi_label": True},
}


def labels_in_mediapipe(models: list[Path], pictures: list[Path]) -> list[list[str]]:
    script = Path(__file__).with_name("in_mediapipe.py")
    words = "unshare", "-rn", sys.executable, script, "--models", *models, "--pictures", *pictures
    return json.loads(subprocess.check_output(words, text=True, stderr=subprocess.DEVNULL))


def measure(name: str, root: Path, scratch: Path) -> dict[str, object]:
    # A few pictures of each class keep `train` from fine-tuning.
    data = wk.load_data(root / "train", multi_label="multi_label" in MODELS[name])
    pool, test = data.pool.balanced_sample(180), root / "test"
    source = [Path(path) for path in pool.paths], [Path(path).parent.name for path in pool.paths]
    model = wk.train(name.partition(",")[0], source, **MODELS[name]).model
    pictures = sorted(test.glob("*/*"))[::10]
    expected = np.array([row["label"] for row in wk.predict(model, pictures)])

    served = wk.export_saved_model(model, scratch / "served")
    with Servable(served.path) as servable:
        files = [path.read_bytes() for path in pictures]
        in_server = servable.run("serving_default", image_bytes=files)["label"]
    onnx = wk.export_onnx(model, scratch / "m.onnx")
    plain = wk.export_tflite(model, scratch / "m.tflite")
    small = wk.export_tflite(model, scratch / "int8.tflite", "int8", root)
    if MODELS[name].get("size") == BRIEF["size"]:  # MediaPipe would shrink them with no filter.
        for i, path in enumerate(pictures):
            pictures[i] = scratch / f"{i}.png"
            Image.fromarray(decode(path, model.input_shape[1:])).save(pictures[i])
    in_phone = labels_in_mediapipe([plain.path, small.path], pictures)
    return {
        "saved_model_difference": served.difference,
        "onnx_difference": onnx.difference,
        "tflite_difference": plain.difference,
        "agrees_in_cpp_loader": float((np.char.decode(in_server.astype(bytes)) == expected).mean()),
        "agrees_in_mediapipe": float((in_phone[0] == expected).mean()),
        "int8_agrees_in_mediapipe": float((in_phone[1] == expected).mean()),
        "int8_form": small.form,
        "images": small.images,
        "keras_accuracy": small.keras_accuracy,
        "int8_accuracy": small.accuracy,
        "float32_mb": plain.size / 1e6,
        "int8_mb": small.size / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="with train and test, each of class folders")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    args = parser.parse_args()
    for name in args.models:
        if not tables.has(RESULTS, {"model": name}):
            with tempfile.TemporaryDirectory() as scratch:
                tables.append(RESULTS, {"model": name} | measure(name, args.root, Path(scratch)))


if __name__ == "__main__":
    main()
