"""Classify JPEG or PNG files through TF Serving's REST API. Needs the standard library alone."""

import argparse
import base64
import json
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def classify(server: str, model: str, files: list[Path]) -> list[dict]:
    instances = [{"b64": base64.b64encode(file.read_bytes()).decode()} for file in files]
    request = Request(
        f"http://{server}/v1/models/{model}:predict",
        json.dumps({"instances": instances}).encode(),
        {"Content-Type": "application/json"},
    )
    with urlopen(request, timeout=60) as response:
        return json.load(response)["predictions"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the name in models.config")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--server", default="localhost:8501")
    args = parser.parse_args()
    try:
        answers = classify(args.server, args.model, args.files)
    except HTTPError as error:
        sys.exit(f"Error {error.code}: {error.read().decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"Error: {error}")
    for file, answer in zip(args.files, answers, strict=True):
        print(f"{file}\t{answer['label']}\t{max(answer['probabilities']):.1%}")


if __name__ == "__main__":
    main()
