"""`explain`: write each picture with its heat map or its box."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras import files
from wsms_keras.chunks import chunks
from wsms_keras.data import decoding
from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.evaluation.inputs import Inputs, Picture
from wsms_keras.evaluation.prediction import Prediction, predictions
from wsms_keras.files import PathLike
from wsms_keras.report import drawing
from wsms_keras.zoo import ModelLike

SIDES = (448, 1600)  # the least and the most for the longer one
SUFFIX = ".explained.jpg"  # so that it can never take the place of the picture itself


def explain(model: ModelLike, images: Any, folder: PathLike) -> list[Prediction]:
    """Classify images, and write each with the model's box, or lit where its evidence was.

    Args:
        model, images: As for `predict`, but not a TFLite file.
        folder: For the pictures, which are named as "rose.explained.jpg".

    Returns:
        The rows of `predict`. Each that has a picture has its path as `explanation`.

    Example:
        >>> row = wk.explain("cic3d", np.zeros((32, 32, 3), "uint8"), "why")[0]
        >>> row["explanation"].endswith("0.explained.jpg")
        True
    """
    classifier = Classifier.of(model)
    answers = predictions(classifier, Inputs(images, classifier.view))
    return [row for _, row in explained(classifier, answers, Path(folder).expanduser())]


def explained(
    classifier: Classifier, answers: Iterable[tuple[Picture, Prediction]], folder: Path
) -> Iterator[tuple[Picture, Prediction]]:
    """Pass the answers on, once their pictures are written."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the explanations.")
    taken = set[str]()
    size = 1 if classifier.view.original else drawing.BATCH
    for batch in chunks(enumerate(answers), size):
        readable = [(number, *answer) for number, answer in batch if not answer[0].error]
        drawn = _drawn(classifier, [answer for _, *answer in readable]) if readable else []
        for (number, picture, row), result in zip(readable, drawn, strict=True):
            stem = Path(picture.file).stem if picture.file else str(number)
            stem = os.fsencode(stem)[:200].decode(errors="ignore")  # A name's limit is in bytes.
            while stem.casefold() in taken:  # Two folders may each have a file of this name.
                stem += f"-{number}"
            taken.add(stem.casefold())
            with files.replacing(path := folder / f"{stem}{SUFFIX}") as partial:
                result.save(partial, quality=90)
            row["explanation"] = str(path)
        yield from (answer for _, answer in batch)


def _drawn(classifier: Classifier, answers: list[Any]) -> list[Image.Image]:
    pictures = [_shown(picture, classifier) for picture, _ in answers]
    if classifier.view.original:
        ((picture, row),) = answers
        boxes = np.array(row.get("boxes") or [row["box"]]) / np.tile(picture.size[::-1], 2)
        return [drawing.with_boxes(pictures[0], boxes)]
    classes = [int(np.argmax(row["probabilities"])) for _, row in answers]
    heats = drawing.heats_for(classifier, [picture.pixels for picture, _ in answers], classes)
    if heats[0] is None:
        raise InputError("A heat map needs a model with a feature map, and the TensorFlow backend.")
    return list(map(drawing.with_heat, pictures, heats))  # type: ignore[arg-type]


def _shown(picture: Picture, classifier: Classifier) -> Image.Image:
    view, source = classifier.view, picture.source
    assert picture.pixels is not None
    if view.crop is not None:  # The model saw only the middle.
        return drawing.shown(picture.pixels, view.shape[:2], SIDES[0])
    pixels = picture.pixels if view.original else source
    if not isinstance(pixels, np.ndarray):
        pixels = decoding.decode(pixels, replace(view, shape=(1, 1, 3), original=True))
    pixels = pixels[..., :3] if pixels.shape[-1] == 4 else pixels
    return drawing.shown(pixels, picture.size, int(np.clip(max(picture.size), *SIDES)))
