"""Write `stored.zip`. Run it with a checkout of commit 11ee890 as the working folder:

PYTHONPATH=. python /path/to/write.py /path/to/stored.zip
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import wsms_keras as wk

# isort: split
import keras

from tests.helpers import CLASSES, shapes, tiny, write_folder

SPACE = {"width": 0.04, "dropout": 0, "kernel_length": [3, 2, 4]}


def own_model(activation="relu"):
    layers = keras.layers
    return keras.Sequential(
        [
            *(keras.Input((16, 16, 3)), layers.Rescaling(1 / 255)),
            *(layers.Conv2D(4, 3, activation=activation), layers.GlobalMaxPooling2D()),
            layers.Dense(3),
        ]
    )


def small():
    return tiny("wsms_nin", CLASSES, width=0.03, stages=2)


JOBS = {
    "ours": lambda root: small(),
    "own": lambda root: own_model(),
    "continued": lambda root: wk.create_model("wsms_nin", CLASSES, weights=root / "ours"),
}


def search(root, name, trials):
    arguments = {"space": SPACE, "only": (), "epochs": 2, "algorithm": "grid", "verbose": False}
    return wk.tune("cic1d", root / "photos", root / name, trials=trials, **arguments)


def interrupt(epoch, logs):
    if epoch == 1:
        raise KeyboardInterrupt


def main(root):
    from wsms_keras.tuning import job

    photos, expected = write_folder(root / "photos", *shapes(60)), {}
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    for name, build in JOBS.items():
        for out, callbacks in (name, []), (f"{name}_unfinished", [stop]):
            keras.utils.set_random_seed(0)
            with contextlib.suppress(KeyboardInterrupt):
                result = wk.train(build(root), photos, root / out, epochs=3, callbacks=callbacks)
        expected[name] = {
            "history": result.history,
            "probabilities": [p["probabilities"] for p in wk.predict(root / name, photos)[::10]],
            "accuracy": wk.evaluate(root / name, photos).accuracy,
        }
    tiny("pooled_nin", width=0.03).save(root / "untrained.keras")

    expected["search"] = search(root, "search", trials=2).trials
    job._Reporter.on_epoch_begin = lambda self, epoch, logs: interrupt(
        epoch * int(self.trial.trial_id), logs
    )
    with contextlib.suppress(KeyboardInterrupt):
        search(root, "search_unfinished", trials=2)
    (root / "expected.json").write_text(json.dumps(expected))
    for path in [*root.rglob("curves.png"), *root.rglob("search.png")]:
        path.unlink()
    for path in [*root.rglob("tensorboard")]:  # Its file names hold the host's.
        shutil.rmtree(path)
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", root)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
