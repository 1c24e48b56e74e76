"""The card of a model in format 1, which kept only its names, its size and some digests."""

import re

import keras

from wsms_keras.card import Card, Pictures, ends_of, head_of
from wsms_keras.graph.learning import digest_of
from wsms_keras.graph.tracing import image_shape
from wsms_keras.layers import Preprocess

# The model's name was all that said where in the zoo it came from.
ZOO_NAME = re.compile(r"((?:wsms_|ms_|pooled_)*)(densenet|preresnet|resnet|cic|nin)(?:\d\w*)?")


def card_of(model: keras.Model) -> Card | None:
    if (first := Preprocess.of(model)) is None:
        return None
    card = Card().but(
        classes=first.class_names, size=first.image_size, output=None, ends=ends_of(model)
    )
    if model.layers[-1].name == "probabilities":
        card = card.but(output="softmax")
    if zoo_name := ZOO_NAME.fullmatch(model.name):
        prefixes = zoo_name[1].split("_")[:-1]
        transforms = ["pooled" if prefix == "pooled" else "wsms" for prefix in prefixes[::-1]]
        card = card.but(family=zoo_name[2], transforms=transforms)
    if first.trained_on is not None:
        card = card.but(white=65535)  # Deep pictures were always read at their full range.
    if first.trained_on:
        height, width = first.image_size or image_shape(model)[:2]
        digests = ((height, width, image_shape(model)[-1]), first.trained_on)
        card = card.but(pictures=Pictures(digests=(digests,)), fitted=digest_of([head_of(model)]))
    return card
