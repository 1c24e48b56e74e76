"""Run a SavedModel through TensorFlow's C++ loader, which is the one that TF Serving uses.

The tests and the benchmarks hold `serving_check` to it. Python reaches it only through the C API
in the wheel's shared library, which Windows lacks.
"""

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from wsms_keras.errors import JobError

STRING_BYTES = 24  # sizeof(TF_TString)
RETURN_TYPES = {
    c_void_p: "NewStatus NewSessionOptions NewGraph NewBuffer LoadSessionFromSavedModel "
    "GraphOperationByName AllocateTensor TensorData StringGetDataPointer",
    c_size_t: "StringGetSize TensorByteSize",
    c_char_p: "Message",
    ctypes.c_int64: "Dim",
}


class Pointer(c_void_p):
    """ctypes would turn a plain `c_void_p` into an int, and pass that back as 32 bits."""


class Port(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t))


class Servable:
    """A loaded SavedModel. Use it in a `with` block."""

    def __init__(self, folder: Path) -> None:
        self._c = c = _library()
        self._graph = c.TF_NewGraph()
        options, meta_graph = c.TF_NewSessionOptions(), c.TF_NewBuffer()
        try:
            with self._status() as status:
                tags = (c_char_p * 1)(b"serve")
                self._session = c.TF_LoadSessionFromSavedModel(
                    options, None, bytes(folder), tags, 1, self._graph, meta_graph, status
                )
            buffer = ctypes.cast(meta_graph, POINTER(Buffer)).contents
            serialised = ctypes.string_at(buffer.data, buffer.length)
            self._signatures = tf.compat.v1.MetaGraphDef.FromString(serialised).signature_def
        finally:
            c.TF_DeleteBuffer(meta_graph)
            c.TF_DeleteSessionOptions(options)

    def __enter__(self) -> "Servable":
        return self

    def __exit__(self, *_: object) -> None:
        with self._status() as status:
            self._c.TF_DeleteSession(self._session, status)
        self._c.TF_DeleteGraph(self._graph)

    def run(self, signature: str, **inputs: Any) -> dict[str, np.ndarray]:
        """Each input is a float32 array or a list of bytes."""
        if signature not in self._signatures or set(self._signatures[signature].inputs) != {
            *inputs
        }:
            raise JobError(f"The SavedModel has no signature {signature} that takes {[*inputs]}.")
        spec = self._signatures[signature]
        names = list(spec.outputs)
        feeds = (Pointer * len(inputs))(*map(self._tensor, inputs.values()))
        results = (Pointer * len(names))()
        try:
            with self._status() as status:
                self._c.TF_SessionRun(
                    *(self._session, None),
                    *(self._ports([spec.inputs[name] for name in inputs]), feeds, len(feeds)),
                    *(self._ports([spec.outputs[name] for name in names]), results, len(results)),
                    *(None, 0, None, status),
                )
            return {name: self._array(tensor) for name, tensor in zip(names, results, strict=True)}
        finally:
            for tensor in (*feeds, *results):
                self._c.TF_DeleteTensor(tensor)

    def _ports(self, infos: list[Any]) -> Any:
        parts = (info.name.split(":") for info in infos)
        find = functools.partial(self._c.TF_GraphOperationByName, self._graph)
        return (Port * len(infos))(*(Port(find(name.encode()), int(i)) for name, i in parts))

    def _tensor(self, value: Any) -> Pointer:
        c, is_text = self._c, isinstance(value, list)
        value = value if is_text else np.ascontiguousarray(value, "float32")
        shape = (len(value),) if is_text else value.shape
        size = c_size_t(len(value) * STRING_BYTES if is_text else value.nbytes)
        kind = (tf.string if is_text else tf.float32).as_datatype_enum
        tensor = c.TF_AllocateTensor(kind, (ctypes.c_int64 * len(shape))(*shape), len(shape), size)
        if is_text:
            for slot, text in zip(self._string_slots(tensor), value, strict=True):
                c.TF_StringInit(slot)
                c.TF_StringCopy(slot, text, c_size_t(len(text)))
        else:
            ctypes.memmove(c.TF_TensorData(tensor), value.ctypes.data, value.nbytes)
        return tensor

    def _array(self, tensor: Pointer) -> np.ndarray:
        c = self._c
        shape = self._shape(tensor)
        if c.TF_TensorType(tensor) == tf.string.as_datatype_enum:
            texts = [
                ctypes.string_at(c.TF_StringGetDataPointer(slot), c.TF_StringGetSize(slot))
                for slot in self._string_slots(tensor)
            ]
            return np.array(texts, object).reshape(shape)
        content = ctypes.string_at(c.TF_TensorData(tensor), c.TF_TensorByteSize(tensor))
        dtype = tf.as_dtype(c.TF_TensorType(tensor)).as_numpy_dtype
        return np.frombuffer(content, dtype).reshape(shape)

    def _shape(self, tensor: Pointer) -> list[int]:
        return [self._c.TF_Dim(tensor, axis) for axis in range(self._c.TF_NumDims(tensor))]

    def _string_slots(self, tensor: Pointer) -> list[Pointer]:
        start = self._c.TF_TensorData(tensor).value
        return [Pointer(start + i * STRING_BYTES) for i in range(math.prod(self._shape(tensor)))]

    @contextlib.contextmanager
    def _status(self) -> Iterator[Pointer]:
        status = self._c.TF_NewStatus()
        try:
            yield status
            if self._c.TF_GetCode(status):
                message = self._c.TF_Message(status).decode(errors="replace")
                raise JobError(f"TensorFlow's C++ runtime says: {message}")
        finally:
            self._c.TF_DeleteStatus(status)


@functools.cache
def _library() -> ctypes.CDLL:
    path = next(Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc.*"), None)
    if path is None:
        raise JobError("This TensorFlow has no libtensorflow_cc. Linux's has.")
    library = ctypes.CDLL(str(path))
    for kind, names in RETURN_TYPES.items():
        for name in names.split():
            getattr(library, f"TF_{name}").restype = Pointer if kind is c_void_p else kind
    return library
