"""A SavedModel for TF Serving."""

import errno
import io
import itertools
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras import files, runtime
from wsms_keras.data import Data, Source
from wsms_keras.deploy.freezing import Network, frozen
from wsms_keras.deploy.verification import Export, Reference, mismatch
from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.files import PathLike
from wsms_keras.zoo import ModelLike


def export_saved_model(
    model: ModelLike, folder: PathLike, data: Data | Source | None = None, *, verbose: bool = True
) -> Export:
    """Write the next version under `folder`, once it has passed as TF Serving would run it.

    `serving_default` takes `image_bytes`, a batch of JPEG or PNG files, and `serving_pixels` takes
    `images`, float32 in 0–255. Both return `probabilities` and `label`. A model from `train` adds
    `known`, and a focus model `box`. A multi-label model adds `labels`, which has each class's
    name where it passes its threshold and is empty elsewhere, and with focus each class's `boxes`.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder or a trained model's name.
        folder: TF Serving's base path. Its name becomes the model's.
        data: Labelled images for the check. Without them it uses synthetic ones.
        verbose: Whether to print the result.

    Returns:
        An `Export`, with the version's path, its speed and how well it agrees with Keras.

    Example:
        >>> wk.export_saved_model("wsms_preresnet29", "serving/cifar", verbose=False).path.name
        '1'
    """
    classifier, folder = Classifier.of(model, data), Path(folder).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the SavedModel's versions.")
    reference, network = Reference(classifier, data), frozen(classifier)

    # TF Serving passes over a folder whose name is not a number.
    with files.scratch_in(folder if folder.exists() else folder.parent) as written:
        with runtime.routine_log_hidden():
            _write(network, classifier, written)
            _write_warmup(written, _served_name(folder), _grey(classifier))
            export = _check(written, reference, classifier.names)
        export = replace(export, path=_publish(written, folder))
    if not (folder / "models.config").exists():  # It may pin a version by now.
        _write_config(folder)
    if verbose:
        print(export)
    return export


def _write(network: Network, classifier: Classifier, path: Path) -> None:
    import tensorflow as tf

    from wsms_keras.deploy.decoding import decode, fitted, upright

    view, shape, names = classifier.view, classifier.view.shape, classifier.names
    spec = tf.TensorSpec((None, *classifier.input_shape), name="images")
    # Both signatures call this one function, so the file holds the weights once.
    answer = tf.function(network, input_signature=[spec], autograph=False)

    def with_names(outputs: dict[str, Any]) -> dict[str, Any]:
        probabilities = outputs["probabilities"]
        named = {"label": tf.gather(names, tf.argmax(probabilities, axis=1))}
        if classifier.card.multi_label:
            named["labels"] = tf.where(probabilities >= classifier.thresholds, names, "")
        return outputs | named

    def from_one_original(content: Any) -> dict[str, Any]:
        picture = upright(content, view)
        image = fitted(picture, view)
        outputs = {name: x[0] for name, x in answer(image[None]).items()}
        scale = tf.tile(tf.cast(tf.shape(picture) / tf.shape(image), tf.float32)[1::-1], [2])
        return outputs | {name: outputs[name] * scale for name in outputs.keys() & {"box", "boxes"}}

    def from_files(image_bytes: Any) -> dict[str, Any]:
        if view.original:  # Their sizes differ, so they cannot be one batch.
            outputs = answer.get_concrete_function().structured_outputs
            specs = {name: tf.TensorSpec(x.shape[1:], x.dtype) for name, x in outputs.items()}
            return with_names(tf.map_fn(from_one_original, image_bytes, fn_output_signature=specs))
        images = tf.map_fn(
            lambda content: decode(content, view),
            image_bytes,
            fn_output_signature=tf.TensorSpec(shape),
        )
        return with_names(answer(images))

    def signature(function: Any, spec: Any) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(spec)

    pixels = signature(lambda images: with_names(answer(images)), spec)
    signatures = {"serving_pixels": pixels, "serving_default": pixels}
    if _takes_files(shape):
        signatures["serving_default"] = signature(
            from_files, tf.TensorSpec([None], tf.string, "image_bytes")
        )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(tf.Module(), str(path), signatures, options)


def _takes_files(shape: tuple[int, ...]) -> bool:
    """No JPEG or PNG stands for, say, five channels. Then both signatures take pixels."""
    return shape[-1] in (1, 3)


def _grey(classifier: Classifier) -> np.ndarray:
    """To warm up on. One of the user's pictures must not travel with the model."""
    return np.full((1, *classifier.view.shape), 128, "uint8")


def _requests(images: np.ndarray) -> dict[str, dict[str, Any]]:
    """Each signature's inputs for these uint8 images."""
    pixels = {"images": images.astype("float32")}
    if not _takes_files(images.shape):
        return {"serving_pixels": pixels, "serving_default": pixels}
    encoded = [io.BytesIO() for _ in images]
    for file, image in zip(encoded, images, strict=True):
        Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(file, "PNG")
    return {
        "serving_pixels": pixels,
        "serving_default": {"image_bytes": [file.getvalue() for file in encoded]},
    }


def _check(written: Path, reference: Reference, names: list[str]) -> Export:
    from wsms_keras.deploy.serving_check import Served

    with Served(written) as servable:
        for signature, inputs in _requests(reference.first).items():
            answer = servable.run(signature, **inputs)
            reference.compare(answer["probabilities"], "float32")
            best = answer["probabilities"].argmax(axis=1)
            if list(answer["label"]) != [names[i].encode() for i in best]:
                raise mismatch("it gives other class names")
            if reference.classifier.card.multi_label:
                passed = reference.answers(answer["probabilities"])
                if ((answer["labels"] != b"") != passed).any():
                    raise mismatch("it has other thresholds")

        def run(images: np.ndarray) -> dict[str, np.ndarray]:
            return servable.run("serving_pixels", images=images.astype("float32"))

        return reference.check(run, "float32", written, written)


def _publish(written: Path, folder: Path) -> Path:
    """One rename, which fails rather than replace a version that another export has just made."""
    folder.mkdir(exist_ok=True)
    taken = [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]
    for version in itertools.count(max(taken, default=0) + 1):
        try:
            return written.rename(folder / str(version))
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
    raise AssertionError


def _served_name(folder: Path) -> str:
    """The folder's name, in characters that can stand in a URL."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", _as_typed(folder).name)


def _as_typed(folder: Path) -> Path:
    """The whole path with its links unresolved, which is what `$PWD/folder` mounts."""
    for base in os.environ.get("PWD", ""), Path.cwd():
        path = Path(os.path.abspath(Path(base, folder)))  # noqa: PTH100, as `resolve` follows links
        if path.resolve() == folder.resolve():
            return path
    return folder.resolve()


def _write_warmup(written: Path, name: str, images: np.ndarray) -> None:
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    (written / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(written / "assets.extra/tf_serving_warmup_requests")) as writer:
        for signature, inputs in _requests(images).items():
            log = PredictionLog()
            request = log.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, signature
            for key, value in inputs.items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString())


def _write_config(folder: Path) -> None:
    from google.protobuf import text_format
    from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

    config = ModelServerConfig()
    config.model_config_list.config.add(
        name=_served_name(folder), base_path=str(_as_typed(folder)), model_platform="tensorflow"
    )
    with files.replacing(folder / "models.config") as partial:
        partial.write_text(text_format.MessageToString(config), encoding="utf-8")
