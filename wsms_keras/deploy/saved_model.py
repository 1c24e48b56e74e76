"""A SavedModel for TF Serving."""

import errno
import io
import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsms_keras import files, runtime
from wsms_keras.data import Data, Source
from wsms_keras.deploy.freezing import frozen
from wsms_keras.deploy.verification import Export, Reference, mismatch
from wsms_keras.errors import InputError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.files import PathLike
from wsms_keras.zoo import ModelLike


def export_saved_model(
    model: ModelLike, folder: PathLike, data: Data | Source | None = None, *, verbose: bool = True
) -> Export:
    """Write the next version under `folder`, once TensorFlow's C++ runtime has shown it right.

    `serving_default` takes `image_bytes`, a batch of JPEG or PNG files, and `serving_pixels` takes
    `images`, float32 in 0–255. Both return `probabilities` and `label`. A multi-label model adds
    `labels`, which has each class's name where it passes its threshold, and is empty elsewhere.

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
            _write_warmup(written, _served_name(folder), reference.batches[0][:1])
            export = _check(written, reference, classifier.names)
        export = replace(export, path=_publish(written, folder))
    if not (folder / "models.config").exists():  # It may pin a version by now.
        _write_config(folder)
    if verbose:
        print(export)
    return export


def _write(network: Any, classifier: Classifier, path: Path) -> None:
    import tensorflow as tf

    from wsms_keras.deploy.decoding import decode

    view, shape, names = classifier.view, classifier.view.shape, classifier.names

    def from_pixels(images: Any) -> dict[str, Any]:
        probabilities = network(images)
        label = tf.gather(names, tf.argmax(probabilities, axis=1))
        outputs = {"probabilities": probabilities, "label": label}
        if classifier.card.multi_label:
            outputs["labels"] = tf.where(probabilities >= classifier.thresholds, names, "")
        return outputs

    def from_files(image_bytes: Any) -> dict[str, Any]:
        spec = tf.TensorSpec(shape)
        return from_pixels(
            tf.map_fn(lambda x: decode(x, view), image_bytes, fn_output_signature=spec)
        )

    def signature(function: Any, spec: Any) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(spec)

    pixels = signature(from_pixels, tf.TensorSpec((None, *shape), name="images"))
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
    from wsms_keras.deploy.cpp_loader import Servable

    with Servable(written) as servable:
        for signature, inputs in _requests(reference.batches[0]).items():
            answer = servable.run(signature, **inputs)
            reference.compare(answer["probabilities"], "float32")
            best = answer["probabilities"].argmax(axis=1)
            if list(answer["label"]) != [names[i].encode() for i in best]:
                raise mismatch("it gives other class names")
            if reference.classifier.card.multi_label:
                passed = reference.answers(answer["probabilities"])
                if ((answer["labels"] != b"") != passed).any():
                    raise mismatch("it has other thresholds")

        def run(images: np.ndarray) -> np.ndarray:
            return servable.run("serving_pixels", images=images)["probabilities"]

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
    return re.sub(r"[^A-Za-z0-9_.-]", "_", folder.resolve().name)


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
        name=_served_name(folder), base_path=str(folder.resolve()), model_platform="tensorflow"
    )
    with files.replacing(folder / "models.config") as partial:
        partial.write_text(text_format.MessageToString(config), encoding="utf-8")
