"""What the WSMS-Net paper compares itself with, besides MS-Net (which is `share=False`)."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
from keras import layers

import wsms_keras as wk
from wsms_keras.graph.copying import clone
from wsms_keras.models import parts
from wsms_keras.training.batches import Batches
from wsms_keras.training.optimizers import optimizer_for
from wsms_keras.training.trainer import standardize_input
from wsms_keras.transforms.base import Rebuild
from wsms_keras.view import View

FACTORS = (1, 2, 4)  # the paper's 32, 16 and 8 pixels
COMPARATORS = ("scaling augmentation", "extra heads")


def trained(
    design: str, model: keras.Model, data: wk.Data, recipe: wk.Recipe, seed: int
) -> Iterator[tuple[str, keras.Model]]:
    """The one or two named classifiers that come of training `model` as a comparator."""
    standardize_input(model, data.splits["train"], View(data.input_shape))
    if design == "extra heads":
        yield design, with_extra_heads(model, data, recipe, seed)
    else:
        both = with_scaling_augmentation(model, data, recipe, seed)
        yield from zip((design, f"{design}, ensemble"), both, strict=True)


class ResizedBatches(Batches):
    """Scaling augmentation: each step's whole batch takes the next of the three sizes."""

    def specs(self) -> list:
        ((count, _, _, channels), dtype), *rest = super().specs()
        return [((count, None, None, channels), dtype), *rest]

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        images, labels, weights = super().__getitem__(step)
        count, height, width, channels = images.shape
        k = FACTORS[step % len(FACTORS)]
        blocks = images.reshape(count, height // k, k, width // k, k, channels)
        return blocks.mean(axis=(2, 4)), labels, weights


def with_scaling_augmentation(
    model: keras.Model, data: wk.Data, recipe: wk.Recipe, seed: int
) -> tuple[keras.Model, keras.Model]:
    """Train a copy of `model`. Return it alone, and as an ensemble over the three sizes."""
    model = wk.with_classes(model, input_shape=(None, None))
    _fit(model, ResizedBatches, data, recipe, seed)
    images = keras.Input(data.input_shape)
    views = [layers.AveragePooling2D(factor)(images) for factor in FACTORS]
    ensemble = keras.Model(images, layers.Average()([model(view) for view in views]))
    return model, ensemble


def with_extra_heads(
    model: keras.Model, data: wk.Data, recipe: wk.Recipe, seed: int
) -> keras.Model:
    """The multi-scale CNN: `model` trained with a classifier before each halving, losses summed."""
    new, classes = Rebuild(model, None, "auto", None), len(data.class_names)
    backbone, copies, (images, x) = new.backbone, new.copies, new.start(data.input_shape)
    heads, source = [], backbone.trunk.input
    for i, end in enumerate(backbone.level_ends):
        x, source = backbone.trunk.between(source, end).replay(x, copies.of), end
        pooled = layers.GlobalAveragePooling2D()(parts.norm_relu(x, name=f"extra{i}"))
        heads.append(layers.Dense(classes, activation="softmax")(pooled))
    _fit(keras.Model(images, keras.ops.stack(heads, axis=1)), Batches, data, recipe, seed)
    return keras.Model(images, heads[-1])


def _fit(model: keras.Model, kind: type, data: wk.Data, recipe: wk.Recipe, seed: int) -> None:
    """`wk.train`'s batches and optimiser, for models that it would not accept."""
    mean = wk.layers.Preprocess.of(model).mean_colour
    batches = kind(data.splits["train"], data.input_shape, recipe, mean, seed)
    each = keras.losses.CategoricalCrossentropy(
        label_smoothing=recipe.label_smoothing, reduction=None
    )

    def summed(labels: Sequence, answers: Sequence) -> Sequence:
        heads = keras.ops.unstack(answers, axis=1) if len(answers.shape) == 3 else [answers]
        return sum(each(labels, head) for head in heads)

    trainee = clone(model, recipe.precision)
    optimizer = optimizer_for(recipe, recipe.epochs * len(batches))
    trainee.compile(optimizer, summed, auto_scale_loss=False)
    reshuffle = keras.callbacks.LambdaCallback(on_epoch_begin=lambda i, logs: batches.start(i))
    trainee.fit(
        batches.for_fit(), epochs=recipe.epochs, callbacks=[reshuffle], shuffle=False, verbose=0
    )
    model.set_weights(trainee.get_weights())
