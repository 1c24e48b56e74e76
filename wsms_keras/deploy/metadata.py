"""The metadata inside a TFLite file, from which MediaPipe and ML Kit read its labels and its input.

It is a flatbuffer whose tables are those of TFLite's `metadata_schema.fbs`, and a zip archive of
the labels on the file's end. That also holds the description from which `predict` runs the file.
"""

import io
import json
import zipfile
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from wsms_keras.evaluation.exported import DESCRIPTION

LABELS = "labels.txt"
# Numbers in the schema's unions and enumerations.
FEATURE_PROPERTIES, IMAGE_PROPERTIES, NORMALIZATION_OPTIONS, TENSOR_AXIS_LABELS = 1, 2, 1, 2
COLOUR_SPACES = {3: 1, 1: 2}  # by the number of channels

# A tuple is a table, with its fields in the schema's order. A list is a vector, an int is a byte.
Value = Any


def with_metadata(
    content: bytes, name: str, description: dict[str, Any], outputs: Sequence[str]
) -> bytes:
    """`outputs` has the name of each of the file's, in order."""
    from ai_edge_litert import schema_py_generated as schema

    labels, channels = description["labels"], description["input"]["shape"][3]
    tensors = [_input(channels)], [_output(output) for output in outputs]
    described = (name, None, None, [(None, None, *tensors)], None, None, None, "1.0.0")
    model, entry, buffer = (
        schema.ModelT.InitFromPackedBuf(content, 0),
        schema.MetadataT(),
        schema.BufferT(),
    )
    builder = flatbuffers.Builder()
    builder.Finish(_written(builder, described), b"M001")
    buffer.data = list(builder.Output())
    entry.name, entry.buffer = "TFLITE_METADATA", len(model.buffers)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or ()), entry]

    builder = flatbuffers.Builder(len(content) + 2**16)
    builder.Finish(model.Pack(builder), b"TFL3")
    with zipfile.ZipFile(file := io.BytesIO(builder.Output()), "a") as archive:
        # A label is a line, so it cannot hold a line break.
        text = "".join(" ".join(label.splitlines()) + "\n" for label in labels)
        archive.writestr(zipfile.ZipInfo(LABELS), text.encode(errors="backslashreplace"))
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), json.dumps(description))
    return file.getvalue()


def _input(channels: int) -> Value:
    """The model normalises for itself, so the host must subtract 0 and divide by 1."""
    content = (IMAGE_PROPERTIES, (COLOUR_SPACES.get(channels, 0),))
    normalisation = (NORMALIZATION_OPTIONS, (np.zeros(1, "float32"), np.ones(1, "float32")))
    stats = (np.full(1, 255, "float32"), np.zeros(1, "float32"))
    return "images", "Raw pixels, from 0 to 255.", None, content, [normalisation], stats


def _output(name: str) -> Value:
    labels = [(LABELS, None, TENSOR_AXIS_LABELS)] if name == "probabilities" else None
    return name, None, None, (FEATURE_PROPERTIES, ()), None, None, labels


def _written(builder: flatbuffers.Builder, value: Value) -> int:
    """Its offset. A flatbuffer is built from the inside out."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    parts = [x if isinstance(x, int | None) else _written(builder, x) for x in value]
    if isinstance(value, list):
        builder.StartVector(4, len(parts), 4)
        for offset in reversed(parts):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    builder.StartObject(len(parts))
    for slot, (field, part) in enumerate(zip(value, parts, strict=True)):
        if isinstance(field, int):
            builder.PrependUint8Slot(slot, part, 0)
        elif field is not None:
            builder.PrependUOffsetTRelativeSlot(slot, part, 0)
    return builder.EndObject()
