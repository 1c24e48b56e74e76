"""Compare the ImageNet ports with timm, on a folder of photographs."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import wsms_keras as wk

# isort: split
import keras
import numpy as np

from wsms_keras.data.decoding import decode
from wsms_keras.pretrained import REPOSITORIES

# timm runs apart, since TensorFlow and PyTorch can crash in one process.
WITH_TIMM = """
import sys, numpy as np, timm, torch
model = timm.create_model("hf_hub:" + sys.argv[1], pretrained=True).eval()
mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
x = ((torch.from_numpy(np.load(sys.argv[2])) / 255 - mean) / std).permute(0, 3, 1, 2)
with torch.inference_mode():
    np.save(sys.argv[3], torch.cat([model(batch) for batch in x.split(8)]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--torch-python", default=sys.executable, help="one that has timm")
    args = parser.parse_args()
    images = np.stack([decode(path, (224, 224, 3)) for path in sorted(args.folder.glob("*.jpg"))])
    with tempfile.TemporaryDirectory() as scratch:
        np.save(given := f"{scratch}/x.npy", images)
        for name, repository in REPOSITORIES.items():
            subprocess.run(
                [args.torch_python, "-c", WITH_TIMM, repository, given, f"{scratch}/y"], check=True
            )
            model = wk.create_model(name, weights="imagenet")
            model.layers[-1].activation = keras.activations.linear
            logits = model.predict(images.astype("float32"), batch_size=8, verbose=0)
            difference = np.abs(logits - np.load(f"{scratch}/y.npy")).max()
            print(f"{name}: logits within {difference:.1e} on {len(images)} images")


if __name__ == "__main__":
    main()
