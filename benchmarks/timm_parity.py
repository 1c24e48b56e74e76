"""Compare the pretrained ports with their originals, on photographs named <class number>_*.jpg."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import wsms_keras as wk

# isort: split
import keras
import numpy as np

from benchmarks import tables
from wsms_keras.data.decoding import decode
from wsms_keras.graph.copying import features_of
from wsms_keras.zoo import registry, weights

# The original runs apart, since TensorFlow and PyTorch can crash in one process. It is given our
# pixels, and if it has classes the files too, which it crops by its own rule.
ORIGINAL = """
import sys, numpy as np, timm, torch, transformers
from PIL import Image
repository, scratch, *files = sys.argv[1:]
x = torch.from_numpy(np.load(f"{scratch}/x.npy")) / 255
x = ((x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225]))
torch.set_grad_enabled(False)
if repository.startswith("timm/"):
    model = timm.create_model("hf_hub:" + repository, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    own = torch.stack([prepare(Image.open(file).convert("RGB")) for file in files])
    np.save(f"{scratch}/labels.npy", torch.cat([model(b) for b in own.split(8)]).argmax(1))
else:
    backbone = transformers.AutoModel.from_pretrained(repository).eval()
    model = lambda batch: backbone(batch).pooler_output
np.save(f"{scratch}/y.npy", torch.cat([model(b) for b in x.permute(0, 3, 1, 2).split(8)]))
"""
COMPARED = 32  # photographs whose outputs are compared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--torch-python", default=sys.executable, help="one that has timm")
    args = parser.parse_args()
    files = sorted(args.folder.glob("*.jpg"))
    truth = np.array([int(file.name.partition("_")[0]) for file in files])
    images = np.stack([decode(file, (224, 224, 3)) for file in files[:COMPARED]]).astype("float32")
    for name in weights.hub_names():
        source = registry.entry_for(name).family.weights[name]
        model = wk.create_model(name, weights="pretrained")
        row = {"model": name, "accuracy": "none", "original_accuracy": "none"}
        with tempfile.TemporaryDirectory() as scratch:
            np.save(f"{scratch}/x.npy", images)
            command = [args.torch_python, "-c", ORIGINAL, source.repository, scratch, *files]
            subprocess.run(command, check=True)
            if source.classifier:
                labels = [np.argmax(each["probabilities"]) for each in wk.predict(model, files)]
                row["accuracy"] = float((labels == truth).mean())
                row["original_accuracy"] = float((np.load(f"{scratch}/labels.npy") == truth).mean())
            model.layers[-1].activation = keras.activations.linear
            outputs = (model if source.classifier else features_of(model))(images)
            row["largest_difference"] = float(np.abs(outputs - np.load(f"{scratch}/y.npy")).max())
        tables.append(tables.RESULTS / "parity.csv", row)


if __name__ == "__main__":
    main()
