"""An ONNX file, for ONNX Runtime and the many hosts that read that format."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from wsms_keras import files, runtime
from wsms_keras.data import Data, Source
from wsms_keras.deploy.description import description_of
from wsms_keras.deploy.freezing import frozen
from wsms_keras.deploy.verification import Export, Reference, check_destination
from wsms_keras.errors import JobError
from wsms_keras.evaluation.classifier import Classifier
from wsms_keras.files import PathLike
from wsms_keras.zoo import ModelLike

OPSET = 17


def export_onnx(
    model: ModelLike, path: PathLike, data: Data | Source | None = None, *, verbose: bool = True
) -> Export:
    """Write `path`, once ONNX Runtime has shown it right. It needs the extra `onnx`.

    The file takes `images`, a batch of any size of float32 pixels in 0–255, channels last. Its
    first output is `probabilities`. A model from `train` adds `known`, and a focus model `box`.
    Its metadata has the `labels` and the rule for the `input`, as JSON.

    Args:
        model: Any Keras classifier, a `.keras` file, a run's folder or a trained model's name.
        path: The file to write.
        data: Labelled images for the check. Without them it uses synthetic ones.
        verbose: Whether to print the result.

    Returns:
        An `Export`, with the file's size, its speed and how well it agrees with Keras.

    Example:
        >>> wk.export_onnx("wsms_preresnet29", "cifar.onnx", verbose=False).agreement
        1.0
    """
    check_installed()
    check_destination(path := Path(path).expanduser(), ".onnx")
    classifier = Classifier.of(model, data)
    reference = Reference(classifier, data)
    with files.replacing(path) as written, runtime.routine_log_hidden():
        written.write_bytes(_convert(classifier).SerializeToString())
        export = reference.check(_runner(written), "float32", written, path)
    if verbose:
        print(export)
    return export


def check_installed() -> None:
    if not (find_spec("tf2onnx") and find_spec("onnxruntime")):
        raise JobError('An ONNX export needs the extra: run pip install ".[onnx]" in your clone.')


def _convert(classifier: Classifier) -> Any:
    network = frozen(classifier)
    import tensorflow as tf
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # The check reports what it leaves out.
    spec = tf.TensorSpec((None, *classifier.input_shape), name="images")
    function = tf.function(network, autograph=False)
    try:
        proto, _ = tf2onnx.convert.from_function(
            function, [spec], OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
        )
    except Exception as error:  # The converter raises many kinds.
        raise JobError(f"ONNX's operations cannot do this: {str(error)[:600]}") from error
    proto.graph.output.sort(key=lambda output: output.name != "probabilities")
    for tensor in (*proto.graph.input, *proto.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    for key, value in description_of(classifier, spec.shape.as_list(), "float32").items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    return proto


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU is written with erfc(x) = 1 − erf(x), which ONNX lacks."""
    one = graph.make_const(f"{name}_one", np.array(1, "float32"))
    erf = graph.make_node("Erf", list(node.input), name=f"{name}_erf")
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _runner(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # An error is raised as well.
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its error classes share no base.
        raise JobError(f"ONNX Runtime cannot load the export: {str(error)[:600]}") from error
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(
        zip(names, session.run(names, {"images": images.astype("float32")}), strict=True)
    )
