"""What the WSMS-Net paper compares itself with, besides MS-Net (which is `share=False`)."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

import wsms_keras as wk
from wsms_keras.data.resampling import resample
from wsms_keras.models import parts
from wsms_keras.multistage.backbone import Backbone, Copies
from wsms_keras.training.batches import Batches
from wsms_keras.training.optimizers import optimizer_for

SHARES = (1, 1 / 2, 1 / 4)  # the paper's 32, 16 and 8 pixels


class ResizedBatches(Batches):
    """Scaling augmentation: each step's whole batch takes the next of the three sizes."""

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        images, labels, weights = super().__getitem__(step)
        height, width = (round(side * SHARES[step % len(SHARES)]) for side in self.shape[:2])
        full = np.tile(self.shape[:2], (len(images), 1))
        return resample(images, full / 2, full, (height, width), np.zeros(1)), labels, weights


def with_scaling_augmentation(
    model: keras.Model, data: wk.Data, recipe: wk.Recipe, seed: int
) -> tuple[keras.Model, keras.Model]:
    """Train a copy of `model`. Return it alone, and as an ensemble over the three sizes."""
    model = wk.with_classes(model, input_shape=(None, None))
    _fit(model, ResizedBatches, data, recipe, seed)
    images = keras.Input(data.input_shape)
    views = [layers.AveragePooling2D(round(1 / share))(images) for share in SHARES]
    return model, keras.Model(images, layers.Average()([model(view) for view in views]))


def with_extra_heads(
    model: keras.Model, data: wk.Data, recipe: wk.Recipe, seed: int
) -> keras.Model:
    """The multi-scale CNN: `model` trained with a classifier before each halving, losses summed."""
    backbone, copies, classes = Backbone.of(model), Copies(), len(data.class_names)
    images, x = backbone.start(classes, copies, data.input_shape)
    heads, source = [], backbone.trunk.input
    for i, end in enumerate(backbone.level_ends):
        x, source = backbone.trunk.between(source, end).replay(x, copies.of), end
        pooled = layers.GlobalAveragePooling2D()(parts.norm_relu(x, name=f"extra{i}"))
        heads.append(layers.Dense(classes, activation="softmax")(pooled))
    _fit(keras.Model(images, keras.ops.stack(heads, axis=1)), Batches, data, recipe, seed)
    return keras.Model(images, heads[-1])


def _fit(model: keras.Model, kind: type, data: wk.Data, recipe: wk.Recipe, seed: int) -> None:
    """`wk.train`'s batches and optimiser, for models that it would not accept."""
    mean = wk.layers.Preprocess.of(model).mean.numpy()
    batches = kind(data.splits["train"], data.input_shape, recipe, mean, seed)
    each = keras.losses.CategoricalCrossentropy(
        label_smoothing=recipe.label_smoothing, reduction=None
    )

    def summed(labels: Sequence, answers: Sequence) -> Sequence:
        heads = keras.ops.unstack(answers, axis=1) if len(answers.shape) == 3 else [answers]
        return sum(each(labels, head) for head in heads)

    model.compile(optimizer_for(recipe, recipe.epochs * len(batches)), summed)
    reshuffle = keras.callbacks.LambdaCallback(on_epoch_begin=lambda i, logs: batches.start(i))
    model.fit(batches, epochs=recipe.epochs, callbacks=[reshuffle], shuffle=False, verbose=0)
