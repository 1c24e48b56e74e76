"""Refuse a SavedModel that TF Serving could not load or run, on any system.

`tf.saved_model.load` accepts much that a server does not. But the graph is frozen, so all that it
will ever do can be listed. It is then run as a server runs it, in a session and by its signatures.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from wsms_keras.errors import JobError

# Parts of the names of operations, and why a server cannot have them.
BARRED = {
    "PyFunc": "it calls Python",
    "Xla": "it needs XLA, which TF Serving turns off",
    "Variable": "it holds state",
    "VarHandle": "it holds state",
    "HashTable": "it holds a table that nothing fills",
    "Mkl": "it is tied to oneDNN",
    ">": "it comes from an add-on package",
}
XLA_MARKS = ("_XlaMustCompile", "_XlaCompile")


class Served:
    """A SavedModel that has passed. Use it in a `with` block."""

    def __init__(self, folder: Path) -> None:
        (graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
        if reason := _reason_to_refuse(graph):
            raise JobError(f"TF Serving would refuse this model: {reason}. Nothing was written.")
        self._signatures = graph.signature_def
        # A server need not have a GPU, and one that is here would compute in TF32.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            tf.import_graph_def(graph.graph_def, name="")

    def __enter__(self) -> "Served":
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def run(self, signature: str, **inputs: Any) -> dict[str, np.ndarray]:
        spec = self._signatures[signature]
        feeds = {spec.inputs[name].name: value for name, value in inputs.items()}
        try:
            return self._session.run({k: x.name for k, x in spec.outputs.items()}, feeds)
        except tf.errors.OpError as error:
            raise JobError(f"TF Serving could not run this model: {error.message[:600]}") from error


def _reason_to_refuse(graph: Any) -> str:
    functions = graph.graph_def.library.function
    nodes = [*graph.graph_def.node, *(node for function in functions for node in function.node_def)]
    for each in (*nodes, *functions):
        if any(mark in each.attr and each.attr[mark].b for mark in XLA_MARKS):
            return f"a layer is compiled by XLA, which TF Serving turns off ({XLA_MARKS[0]})"
    own = {function.signature.name for function in functions}
    for operation in sorted({node.op for node in nodes} - own):
        for part, reason in BARRED.items():
            if part in operation:
                return f"{reason} ({operation})"
        if not hasattr(tf.raw_ops, operation):
            return f"{operation} is not one of TensorFlow's own operations"
    if list(graph.meta_info_def.tags) != ["serve"] or "serving_default" not in graph.signature_def:
        return "it lacks the tag serve or the signature serving_default"
    for name in graph.signature_def.keys() - {"__saved_model_init_op"}:
        for key, output in graph.signature_def[name].outputs.items():
            if [dim.size for dim in output.tensor_shape.dim[:1]] != [-1]:
                return f"its output {key} does not have the batch as its first dimension"
    return ""
