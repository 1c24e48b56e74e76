"""WSMS-Net (Takahashi, Matsubara and Uehara, 2017) as a transform of any backbone."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor, layers

from wsms_keras.errors import InputError, check_choice, check_count
from wsms_keras.graph.backbone import Backbone
from wsms_keras.layers import ConcatenateStages
from wsms_keras.models import parts
from wsms_keras.transforms.base import Preprocessing, Rebuild

INTEGRATION_SIZES = {"1x1": 1, "3x3": 3, None: None}


def wsms(
    model: keras.Model,
    classes: parts.Classes | None = None,
    stages: int = 3,
    *,
    integration: str | None = "1x1",
    integration_channels: int | None = None,
    share: bool = True,
    cuts: Sequence[str] | None = None,
    preprocess: Preprocessing = "auto",
    input_shape: parts.Shape | None = None,
    name: str | None = None,
) -> keras.Model:
    """Return a multi-stage copy of `model`, which takes 0–255 pixels and gives probabilities.

    Stage s sees the image halved s−1 times and stops s−1 resolution levels early, so that all
    stages end at one size. They share their weights, but for BatchNormalization.

    Args:
        model: A Functional or Sequential model, with or without its top. It is left unchanged.
        classes: Their number or their names. By default, those of `model`'s top.
        stages: The number of pyramid levels.
        integration: The convolution that mixes the stages: "1x1", "3x3" or None.
        integration_channels: By default the paper's: 1,024 for a backbone that shrinks the
            image sixteen times or more, as ImageNet's do, and otherwise 128.
        share: False gives each stage its own copy of every weight, which is MS-Net.
        cuts: The layers that end the resolution levels, largest map first. Found by default.
        preprocess: What turns raw pixels into `model`'s input: a `preprocess_input` function,
            None for nothing, or "auto", which goes by `model`'s card.
        input_shape: By default, `model`'s.
        name: By default `model`'s, after "wsms_".

    Returns:
        A flat model. If `model` is trained and its top is a pooling and a dense layer, this
        starts with the same answers.

    Example:
        >>> wk.wsms(wk.models.preresnet(depth=11), classes=["cat", "dog"], stages=2).name
        'wsms_preresnet11'
    """
    check_count("stages", stages)
    check_choice("integration", integration, INTEGRATION_SIZES)
    new = Rebuild(model, classes, preprocess, input_shape, cuts)
    backbone, copies = new.backbone, new.copies
    _check_levels(backbone, stages)
    if integration_channels is None:
        shrinkage = backbone.trunk.input.shape[1] / backbone.trunk.output.shape[1]
        integration_channels = 1024 if shrinkage > 11 else 128
    check_count("integration_channels", integration_channels)

    def layer_in(stage: int, operation: Any) -> Any:
        has_weights = bool(getattr(operation, "weights", None))
        shared = share and has_weights and not isinstance(operation, layers.BatchNormalization)
        return copies.of(operation, owner="" if shared or stage == 1 else f"stage{stage}_")

    images, x = new.start(backbone.input_shape)
    maps = []
    for stage in range(1, stages + 1):
        if stage > 1:
            x = layers.AveragePooling2D(2, padding="same", name=f"stage{stage}_images")(x)
        blocks = backbone.trunk.between(backbone.trunk.input, backbone.level_ends[-stage])
        try:
            maps.append(blocks.replay(x, functools.partial(layer_in, stage)))
        except InputError as error:
            raise InputError(
                f"Stage {stage} of {backbone.name} does not work on {x.shape[1]}×{x.shape[2]} "
                f"pixels. Use stages <= {stage - 1}, or a larger input. {error}"
            ) from error

    x = _integrate(maps, INTEGRATION_SIZES[integration], integration_channels)
    if new.card.trained:  # A fresh head alone would throw away much of what it has learnt.
        x = _beside_own_features(x, backbone.neck.replay(maps[0], copies.of), new)
    name = name or f"{'wsms' if share else 'ms'}_{backbone.name}"
    staged = keras.Model(images, parts.classify(x, new.classes), name=name)
    return new.finish(staged, staged.layers[-1], "wsms")


def _beside_own_features(x: KerasTensor, own: KerasTensor, new: Rebuild) -> KerasTensor:
    if new.backbone.hidden.calls:
        own = new.backbone.hidden.replay(parts.pool(own), new.copies.of)
        x = layers.GlobalAveragePooling2D(name="integration_pool")(x)
    return layers.Concatenate(name="head_concat")([own, x])


def _integrate(maps: list[KerasTensor], size: int | None, channels: int) -> KerasTensor:
    aligned = None not in maps[0].shape[1:] and len({x.shape[1:3] for x in maps}) == 1
    join = layers.Concatenate if aligned else ConcatenateStages
    x = join(name="stages_concat")(maps) if len(maps) > 1 else maps[0]
    x = parts.norm_relu(x, name="stages")
    if size:
        x = parts.norm_relu(parts.conv(x, channels, size, name="integration"), name="integration")
    return x


def _check_levels(backbone: Backbone, stages: int) -> None:
    sizes = [str(max(x.shape[1:3])) for x in backbone.level_ends]
    if stages > len(sizes):
        listed = " and ".join(filter(None, [", ".join(sizes[:-1]), sizes[-1]]))
        raise InputError(
            f"stages={stages} needs {stages} resolution levels, but {backbone.name} has "
            f"{len(sizes)} ({listed} pixels). Use stages <= {len(sizes)}."
        )
