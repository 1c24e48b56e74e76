"""Pictures with what the model saw in them."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from wsms_keras.data.placing import as_picture
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.graph.heat import heat_maps

BATCH = 9
BOX_COLOUR = (255, 214, 0)
DIMMEST = 0.25  # the brightness that is left where the model found nothing


def shown(pixels: np.ndarray, size: Sequence[int], side: int) -> Image.Image:
    """In the shape of `size`, which is (height, width), with `side` as the longer side."""
    picture = as_picture(pixels if pixels.shape[-1] == 3 else pixels[..., :1])
    height, width = (max(1, round(side * length / max(size))) for length in size)
    return picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)


def with_boxes(picture: Image.Image, shares: np.ndarray) -> Image.Image:
    marked, thickness = picture.copy(), max(2, max(picture.size) // 160)
    for box in shares * np.tile(picture.size, 2):
        for colour, margin in ("black", thickness + 1), (BOX_COLOUR, thickness):
            outer = box + np.array([-1, -1, 1, 1]) * margin
            outer = outer.clip(0, np.tile(picture.size, 2) - 1).tolist()
            ImageDraw.Draw(marked).rectangle(outer, outline=colour, width=2 * margin - thickness)
    return marked


def with_heat(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """Dimmed but for where the heat is. A tint would hide the colours that the user must judge."""
    smooth = Image.fromarray(heat.astype("float32")).resize(picture.size, Image.Resampling.BICUBIC)
    light = DIMMEST + (1 - DIMMEST) * np.asarray(smooth).clip(0, 1) ** 0.6
    return Image.fromarray((np.asarray(picture) * light[..., None]).astype("uint8"))


def heats_for(
    classifier: Classifier, pixels: Sequence[np.ndarray], classes: Sequence[int]
) -> Sequence[np.ndarray | None]:
    """For each picture, as the model takes it, the heat map for this class."""
    assert classifier.card.pixels
    heats: list[np.ndarray | None] = []
    for i in range(0, len(pixels), BATCH):
        images = classifier.card.pixels(np.stack(pixels[i : i + BATCH]).astype("float32"))
        wanted, are_logits = np.array(classes[i : i + BATCH]), classifier.card.output == "logits"
        found = heat_maps(classifier.model, images, wanted, are_logits)
        heats += [None] * len(images) if found is None else list(found)
    return heats
