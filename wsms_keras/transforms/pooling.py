"""Scale pooling: the whole backbone on each level of a pyramid, and the best evidence wins."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from wsms_keras.card import attach
from wsms_keras.errors import InputError, check_number
from wsms_keras.graph.copying import Copies
from wsms_keras.graph.intake import read_card
from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import JointBatchNormalization
from wsms_keras.models import parts
from wsms_keras.transforms.base import Preprocessing, Rebuild
from wsms_keras.transforms.focusing import check_unfocused

ZOOM_LIMITS = (1 / 16, 4)


def scale_pool(
    model: keras.Model,
    classes: parts.Classes | None = None,
    zooms: Sequence[float] = (0.5, 0.71, 1.0),
    *,
    preprocess: Preprocessing = "auto",
    input_shape: parts.Shape | None = None,
    name: str | None = None,
) -> keras.Model:
    """Return a copy of `model` that looks for each class at every place and at every zoom.

    All levels share every weight, BatchNormalization's too, so `with_zooms` can add levels after
    training.

    Args:
        model, classes, preprocess, input_shape, name: As for `wsms`.
        zooms: The levels of the pyramid, as magnifications.

    Returns:
        A flat model that takes raw 0–255 pixels and gives probabilities.

    Example:
        >>> wk.scale_pool(wk.models.preresnet(depth=11), zooms=(0.5, 1)).name
        'pooled_preresnet11'
    """
    new = Rebuild(model, classes, preprocess, input_shape)
    backbone = new.backbone
    images, x = new.start(backbone.prelude.input.shape[1:])
    level = Graph(
        backbone.trunk.input, backbone.trunk.calls + backbone.neck.calls, backbone.neck.output
    )
    maps = _on_every_level(level, _pyramid(x, zooms), new.copies)
    maps = _on_every_level(backbone.hidden, maps, new.copies)
    scores = layers.Dense(parts.count_of(new.classes), name="scores")
    probabilities = _pool([scores(x) for x in maps])
    pooled = keras.Model(images, probabilities, name=name or f"pooled_{backbone.name}")
    return new.finish(pooled, scores, "pooled")


def with_zooms(model: keras.Model, zooms: Sequence[float]) -> keras.Model:
    """Return a copy of a scale-pooled model that uses other levels, with no more training.

    Args:
        model: From `scale_pool`, or one of the `pooled_` models. It is left unchanged.
        zooms: The new levels, as magnifications. Larger ones find smaller objects.

    Returns:
        A model with the same weights and the same card.

    Example:
        >>> wk.with_zooms(wk.create_model("pooled_nin"), (0.5, 1, 2)).output_shape
        (None, 10)
    """
    check_unfocused(model)
    # Other levels give other features, which the test behind `known` has not seen.
    card, graph = read_card(model).but(familiar=None), Graph.of(model).level_by_level()
    first = {call.operation.name: call for call in reversed(graph.calls)}
    if not {"pyramid", "level1", "scores"} <= first.keys():
        raise InputError(
            f"{model.name} is not scale-pooled. Build it as pooled_…, or by scale_pool."
        )
    copies = Copies(reserved=())
    images = keras.Input(graph.input.shape[1:], name="images")
    x = graph.between(graph.input, first["pyramid"].inputs[0]).replay(images, copies.of)
    # What runs on the first level is the one way to a score that does not go back to the pyramid.
    ends = [call.result for call in graph.calls if call.operation.name == "scores"]
    ways = (graph.between(first["level1"].result, end) for end in ends)
    level = next(way for way in ways if all(call is not first["pyramid"] for call in way.calls))
    scores = _on_every_level(level, _pyramid(x, zooms), copies)
    copies.take_weights()
    return attach(keras.Model(images, _pool(scores, card.output), name=model.name), card)


def _pyramid(x: KerasTensor, zooms: Sequence[float]) -> list[KerasTensor]:
    if np.ndim(zooms) != 1 or not len(zooms):
        raise InputError(f"zooms={zooms!r} must list the levels, such as (0.5, 0.71, 1).")
    for zoom in zooms:
        check_number("zooms", zoom, *ZOOM_LIMITS)
    x = layers.Identity(name="pyramid")(x)
    levels = []
    for number, zoom in enumerate(sorted(zooms), start=1):
        # Phones have no antialiased resize. Halving by averages first does the same work.
        y, size = x, [max(1, round(side * zoom)) for side in x.shape[1:3]]
        while y.shape[1] >= 2 * size[0]:
            name = f"level{number}_from{y.shape[1]}"
            y = layers.AveragePooling2D(2, padding="same", name=name)(y)
        levels.append(layers.Resizing(*size, name=f"level{number}")(y))
    return levels


def _on_every_level(graph: Graph, levels: list[KerasTensor], copies: Copies) -> list[KerasTensor]:
    """Run `graph` on all levels in step, so that each normalisation can see them together."""
    values: list[dict[int, Any]] = [{id(graph.input): x} for x in levels]
    for call in graph.calls:
        layer = copies.of(call.operation, norm=JointBatchNormalization)
        if isinstance(layer, JointBatchNormalization):
            results = layer([known[id(call.inputs[0])] for known in values])
        else:
            results = [call.run(layer, known) for known in values]
        for known, result in zip(values, results, strict=True):
            call.store(result, known)
    return [known[id(graph.output)] for known in values]


def _pool(scores: list[KerasTensor], output: str | None = "softmax") -> KerasTensor:
    """A soft maximum over place and level. A hard one trains only the winner, and learns less."""
    levels = [ops.logsumexp(ops.cast(x, "float32"), axis=(1, 2)) for x in scores]
    best = ops.logsumexp(ops.stack(levels, axis=1), axis=1)
    return layers.Activation(output, dtype="float32", name="probabilities")(best)
