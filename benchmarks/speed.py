"""Training steps and predictions beside stock Keras, PyTorch and ONNX Runtime, taking turns."""

import argparse
import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import wsms_keras as wk
from benchmarks import tables
from benchmarks.contender import CLASSES, Job
from benchmarks.peers_keras import stock_config
from wsms_keras import runtime

PAPERS = ("wsms_preresnet29", "wsms_densenet40_k12", "cic3d")
BACKBONES = ("dinov2_small", "convnext_tiny", "efficientnet_b0", "mobilenetv3_large")
BACKBONES += ("mobilenetv4_small",)
STEP = ("ours", "ours_float32", "ours_onednn_off", "ours_earlier", "stock")
STEP += ("torch", "torch_autocast", "torch_compile", "torch_compile_autocast")
PREDICT = ("ours", "torch", "torch_compile", "onnxruntime")
# Each suite's task and calls in a burst, then its jobs: model, batch, side and contenders.
SUITES = {
    "steps": ("step", 3, [(name, 48, 32, STEP) for name in PAPERS]),
    "muon": (
        "step",
        3,
        [
            (name, 16, side, ("ours", "ours_sgd"))
            for name, side in (("resnet18", 96), ("resnet50", 128), ("resnet18", 224))
        ],
    ),
    "predictions": (
        "predict",
        3,
        [
            *((name, 48, 32, (*PREDICT, "ours_onednn_off")) for name in PAPERS),
            *((name, 16, 224, (*PREDICT, "ours_features", "torch_autocast")) for name in BACKBONES),
            ("focus_dinov2_small", 1, 1024, ("ours", "onnxruntime")),
        ],
    ),
    "memory": (
        "step",
        1,
        [
            ("wsms_densenet100_k24", 32, 32, ["ours_fit"]),
            ("wsms_preresnet1001", 64, 32, ["ours_fit"]),
        ],
    ),
}
SETTLE = 0.05  # seconds, for the last contender's threads to stop spinning


@contextlib.contextmanager
def started(job: Job, args: argparse.Namespace) -> Iterator[subprocess.Popen]:
    """Warmed up, and waiting for its first turn."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    if job.who.startswith("ours"):  # The command turns it on, where an import may not.
        env["TF_ENABLE_ONEDNN_OPTS"] = "0" if "onednn_off" in job.who else "1"
    if "earlier" in job.who:  # That checkout's package, with this one's benchmarks.
        Path(job.folder, "wsms_keras").symlink_to(args.earlier.resolve() / "wsms_keras")
        env |= {"PYTHONSAFEPATH": "1", "PYTHONPATH": f"{job.folder}{os.pathsep}{Path.cwd()}"}
    python = args.torch_python if "torch" in job.who else sys.executable
    command = [python, "-m", "benchmarks.contender", json.dumps(job)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, bufsize=1, **pipes) as process:
        try:
            if not process.stdout.readline():
                sys.exit(f"{job} failed.")
            yield process
        finally:
            process.kill()


def burst(process: subprocess.Popen, calls: int) -> dict[str, float]:
    time.sleep(SETTLE)
    print(calls, file=process.stdin)
    return json.loads(process.stdout.readline())


def prepare(job: Job, contenders: tuple[str, ...]) -> None:
    shape = None if job.model.startswith("focus_") else (job.side, job.side, 3)
    model = wk.create_model(job.model, CLASSES, shape, weights=None)
    if "stock" in contenders:
        Path(job.folder, "stock.json").write_text(json.dumps(stock_config(model.get_config())))
    if "onnxruntime" in contenders:
        wk.export_onnx(model, Path(job.folder, "model.onnx"), verbose=False)


def can_enter(who: str, args: argparse.Namespace) -> bool:
    if who in args.without:
        return False
    if "autocast" in who or "float32" in who:  # Without the instructions, all run in float32.
        return runtime.has_fast_bfloat16()
    return bool(args.earlier) or "earlier" not in who


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--torch-python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument("--earlier", type=Path, help="a checkout of another version, to time too")
    parser.add_argument("--models", nargs="+", help="whose rows to replace; by default all")
    parser.add_argument("--without", nargs="+", default=(), help="contenders to leave out")
    parser.add_argument("--cpu", default=platform.machine(), help="its name, for the table")
    args = parser.parse_args()
    for suite in args.suites:
        results, (task, calls, jobs) = tables.RESULTS / f"{suite}.csv", SUITES[suite]
        for name, batch, side, listed in jobs:
            if args.models and name not in args.models:
                continue
            contenders = tuple(who for who in listed if can_enter(who, args))
            with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
                prepare(job := Job(task, name, batch, side, "", folder), contenders)
                entrants = (started(job._replace(who=who), args) for who in contenders)
                processes = list(map(stack.enter_context, entrants))
                rounds = [[burst(each, calls) for each in processes] for _ in range(args.rounds)]
            tables.drop(results, key := {"cpu": args.cpu, "model": name, "side": side})
            for who, bursts in zip(contenders, zip(*rounds, strict=True), strict=True):
                low, median, high = statistics.quantiles(each["ms"] for each in bursts)
                row = key | {"batch": batch, "contender": who, "ms": median, "iqr_ms": high - low}
                extra = {key: bursts[-1][key] for key in ("first_s", "peak_gib") if task == "step"}
                tables.append(results, row | extra)


if __name__ == "__main__":
    main()
