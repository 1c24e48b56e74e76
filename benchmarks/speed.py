"""Training steps and batch inference beside stock Keras and PyTorch, each in its own process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import wsms_keras as wk
from benchmarks import tables
from benchmarks.contender import CLASSES
from benchmarks.peers_keras import stock_config

MODELS = ("ours", "stock_onednn_off", "stock_onednn_on", "torch")
LAYERS = ("ours", *(f"{p}_onednn_{s}" for p in ("masked", "depthwise") for s in ("off", "on")))
SUITES = {  # name, batch, side, contenders
    "speed": [
        ("wsms_preresnet29", 48, 32, (*MODELS, "torch_channels_first", "ours_imported_late")),
        ("wsms_densenet40_k12", 48, 32, MODELS),
        ("cic3d", 48, 32, (*MODELS, "ours_imported_late")),
        ("wsms_resnet18", 16, 224, MODELS),
        ("wsms_preresnet29", 8, 32, MODELS),
        ("wsms_preresnet29", 32, 96, MODELS),
        ("ChannelConv", 64, 16, LAYERS),
    ],
    "memory": [
        ("wsms_densenet100_k24", 32, 32, ["ours"]),
        ("wsms_preresnet1001", 64, 32, ["ours"]),
    ],
}


def measure(python: str, who: str, *job: object) -> dict[str, float]:
    env = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    if "onednn" in who:
        env["TF_ENABLE_ONEDNN_OPTS"] = str(int(who.endswith("_on")))
    command = [python, "-m", "benchmarks.contender", json.dumps([who, *job])]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{who} failed on {job}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="speed")
    parser.add_argument("--torch-python", default=sys.executable, help="one that has PyTorch")
    args = parser.parse_args()
    (results := tables.RESULTS / f"{args.suite}.csv").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "stock.json"
        for name, batch, side, contenders in SUITES[args.suite]:
            if "stock_onednn_on" in contenders:
                model = wk.create_model(name, CLASSES, (side, side, 3))
                config.write_text(json.dumps(stock_config(model.get_config())))
            for who in contenders:
                python = args.torch_python if who.startswith("torch") else sys.executable
                row = {"model": name, "batch": batch, "side": side, "contender": who}
                tables.append(results, row | measure(python, who, name, batch, side, str(config)))


if __name__ == "__main__":
    main()
