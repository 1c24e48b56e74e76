"""Whole commands, from the start of the process, on one picture and on a folder of them."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks import tables
from benchmarks.timing import interleaved_ms, once_ms
from wsms_keras.data import decoding
from wsms_keras.view import View

COMMANDS = (
    "--help",
    "models",
    "train --mistyped",
    "predict {tflite} {picture}",
    "predict {model} {picture}",
    "predict {tflite} {folder}",
    "predict {model} {folder}",
    "inspect {folder}",
    "evaluate {run} --data {folder} --whole",
)


def time_decoding(picture: Path) -> None:
    def with_draft() -> None:
        with Image.open(picture) as image:
            image.draft("RGB", (224, 224))
            image.resize((224, 224), Image.Resampling.BILINEAR)

    jobs = {
        "ours": lambda: decoding.decode(picture, (224, 224, 3)),
        "decoded whole": lambda: decoding.decode(picture, View((224, 224, 3), full_decoding=True)),
        "pillow's draft": with_draft,
    }
    rows = [{"contender": name, "ms": ms} for name, ms in interleaved_ms(jobs, seconds=3).items()]
    tables.replace(tables.RESULTS / "decoding.csv", *rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of class folders")
    parser.add_argument("picture", type=Path, help="a JPEG of twelve megapixels")
    parser.add_argument("--model", default="mobilenetv3_large")
    args = parser.parse_args()
    time_decoding(args.picture)
    with tempfile.TemporaryDirectory() as scratch:
        names = vars(args) | {"tflite": f"{scratch}/m.tflite", "run": f"{scratch}/run"}
        env = os.environ | {"WSMS_KERAS_CACHE": scratch}

        def run(command: str) -> None:
            words = [
                sys.executable,
                "-m",
                "wsms_keras",
                *(x.format(**names) for x in command.split()),
            ]
            subprocess.run(words, env=env, capture_output=True, check="mistyped" not in command)

        once = ["train --data {folder} --out {run}", "export {model} --tflite {tflite}"]
        once += ["export {model} --saved-model {run}/served", "export {model} --onnx {run}/m.onnx"]
        times = {command: once_ms(functools.partial(run, command)) for command in once}
        times |= interleaved_ms({x: functools.partial(run, x) for x in COMMANDS}, seconds=0)
    rows = [{"command": command, "seconds": ms / 1000} for command, ms in times.items()]
    tables.replace(tables.RESULTS / "commands.csv", *rows)


if __name__ == "__main__":
    main()
