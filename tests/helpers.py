import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import wsms_keras as wk

ROOT = Path(__file__).parent.parent
CLASSES = ["across", "down", "ünï $quare$ <b>"]
HOSTILE = [
    "<script>document.title='owned'</script>",
    '"><img src=x onerror=alert(1)>',
    r"$\frac{$ 猫",
]


def shapes(count, side=16, seed=0):
    """A bar across, a bar down or a square, on noise."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 70, (count, side, side, 3), dtype="uint8")
    y = np.arange(count) % 3
    for image, label in zip(x, y, strict=True):
        height, width = np.array([(2, 10), (10, 2), (6, 6)][label]) * side // 16
        top, left = rng.integers(1, (side - height, side - width))
        image[top : top + height, left : left + width] = rng.integers(150, 256, 3)
    return x, y


def write_folder(root, x, y, classes=CLASSES):
    for i, (image, label) in enumerate(zip(x, y, strict=True)):
        (root / classes[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / classes[label] / f"{i:03}.png")
    return root


def photo(height=48, width=64, seed=0):
    """Smooth, so that JPEG barely changes it, and unlike any turn of itself."""
    coarse = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype="uint8")
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def scene(seed, side=96):
    """With detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    octaves = (rng.integers(256, size=(n, n, 3), dtype="uint8") for n in (3, 6, 12, 24))
    smooth = [Image.fromarray(x).resize((side, side), Image.Resampling.BICUBIC) for x in octaves]
    return Image.fromarray(np.mean(smooth, axis=0).astype("uint8"))


def contents(data):
    """For each split that the source declared, its (file, label) pairs."""
    splits = data.splits
    if data.pool is not None:
        splits = {"train": data.pool} | {k: v for k, v in splits.items() if k == "test"}
    return {
        name: list(zip(split.names, np.array(split.class_names)[split.labels], strict=True))
        for name, split in splits.items()
    }


def tiny(name="wsms_preresnet29", classes=3, input_shape=(16, 16, 3), **options):
    """The named model at reduced depth and width."""
    sizes = {
        "densenet": {"depth": 7, "growth": 5},
        "preresnet": {"depth": 11, "width": 4},
        "resnet": {"depth": 10 if "18" in name else 50, "width": 4},
        "dinov2": {"depth": 2, "width": 0.06},
        "": {"width": 0.06},
    }
    size = next(size for family, size in sizes.items() if family in name)
    if "wsms_" in name:
        size |= {"integration_channels": 16}
    return wk.create_model(name, classes, input_shape, weights=None, **size | options)


def as_if_trained(model, seed=0):
    """Give every normalisation values of its own. Fresh ones would hide a mix-up."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(
                rng.uniform(0.6, 1.2, weight.shape) ** (-1 if "var" in weight.name else 1)
            )
        elif weight.name in ("beta", "moving_mean", "bias"):
            weight.assign(rng.normal(0, 0.1, weight.shape))
    return model


def layers_of(model, kind=keras.layers.BatchNormalization):
    return [layer for layer in model.layers if isinstance(layer, kind)]


def assert_same_weights(first, second, atol=0.0):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=atol)


def python(*args, check=True, cwd=ROOT, **env):
    """Run Python in a new process, with TensorFlow's variables as a user has them."""
    clean = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        env=clean | env,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stderr[-3000:]
    return done


def command(*args, **kwargs):
    return python("-m", "wsms_keras", *args, **kwargs)


def browse(page):
    """The page's DOM, as Chromium builds it."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    words = "chromium", *flags.split(), f"--user-data-dir={page.parent / 'browser'}", "--dump-dom"
    done = subprocess.run([*words, page.as_uri()], capture_output=True, timeout=120, check=True)
    return done.stdout.decode()
