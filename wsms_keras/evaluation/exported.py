"""An exported TFLite file as `predict` runs it, with no TensorFlow."""

import json
import zipfile
from pathlib import Path

import numpy as np

from wsms_keras import litert
from wsms_keras.errors import InputError
from wsms_keras.view import View

SUFFIX = ".tflite"
DESCRIPTION = "description.json"  # in the zip archive on the file's end


class Exported:
    """It answers as a `Classifier` does."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        try:
            with zipfile.ZipFile(path) as archive:
                description = json.loads(archive.read(DESCRIPTION))
            self._run = litert.Runner(path.read_bytes())
        except (KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is damaged, or does not say what it takes and gives. Write it again with "
                "`wsms-keras export MODEL --tflite FILE`."
            ) from error
        given = description["input"]
        self.name, self.names = path.name, description["labels"]
        self.view = View(tuple(given["shape"][1:]), given.get("crop"), given.get("white"))
        self.multi_label = "thresholds" in description
        self.thresholds = np.array(description.get("thresholds", ()), "float32")
        self.gives_known, self.gives_box = (x in self._run.outputs for x in ("known", "box"))

    def finder(self, images: int = 0, is_request: bool = False) -> litert.Network:
        return self._findings

    def _findings(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        found = self._run(batch)
        if self.gives_box:  # The file gives pixels of its input, and findings hold shares.
            boxes = found.get("boxes", found["box"][:, None])
            found["boxes"] = boxes / np.tile(self.view.shape[1::-1], 2)
        return found
