"""What a client of an exported file must know, as plain data."""

from typing import Any

from wsms_keras.evaluation.classifier import Classifier


def description_of(classifier: Classifier, shape: list[int | None], dtype: str) -> dict[str, Any]:
    view = classifier.view
    resize = "the whole upright picture, stretched, bilinear with antialiasing"
    if view.original:
        resize = "none: the upright picture at its own size"
    elif view.crop is not None:
        resize = f"the middle {view.crop:.1%} of the upright picture's shorter side, bicubic"
    description: dict[str, Any] = {
        "labels": classifier.names,
        "input": {
            "shape": shape,
            "dtype": dtype,
            "range": [0, 255],
            "channels": {1: "grey", 3: "RGB"}.get(shape[-1] or 0, "as in training"),
            "resize": resize,
        },
        "output": "float32 probabilities, in the order of the labels",
    }
    if view.crop is not None:
        description["input"]["crop"] = view.crop
    if view.white is not None:
        description["input"]["white"] = view.white  # in a picture whose range is not 8-bit
    if classifier.card.multi_label:
        description["thresholds"] = classifier.thresholds.tolist()
    return description
