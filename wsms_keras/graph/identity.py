"""A digest of all that defines a model, at any depth, apart from its weights' values."""

import hashlib
import json
import types
from typing import Any

import keras

from wsms_keras.graph.copying import is_custom
from wsms_keras.graph.tracing import Graph
from wsms_keras.layers import Preprocess

# Names and seeds differ each time that the same code builds a model, and a card is no layer.
INCIDENTAL = {"name", "seed", "shared_object_id", "build_config", "registered_name", "module"}


def architecture_of(model: keras.Model) -> str:
    graph = Graph.of(model)
    tensors, operations = {id(graph.input): 0}, dict[int, int]()

    def describe(argument: Any) -> Any:
        is_tensor = isinstance(argument, keras.KerasTensor)
        return f"tensor {tensors[id(argument)]}" if is_tensor else describe_value(argument)

    calls = []
    for call in graph.calls:
        number = operations.setdefault(id(call.operation), len(operations))  # which shows sharing
        given = {name: value for name, value in call.kwargs.items() if value is not None}
        arguments = keras.tree.map_structure(describe, (call.args, given))
        calls.append((number, describe_value(call.operation), arguments))
        for output in call.outputs:
            tensors[id(output)] = len(tensors)
    return hashlib.sha256(json.dumps(calls, sort_keys=True).encode()).hexdigest()[:16]


def describe_value(value: Any, depth: int = 3) -> Any:
    """Plain data that is the same in every process, for a layer, a function or a setting."""
    if isinstance(value, str | int | float | bool):
        return value
    if isinstance(value, dict):
        kept = {key: part for key, part in value.items() if key not in INCIDENTAL}
        return {str(k): describe_value(v, depth) for k, v in kept.items() if v is not None}
    if isinstance(value, list | tuple):
        return [describe_value(part, depth) for part in value]
    if isinstance(value, keras.Operation):
        return _describe_operation(value, depth)
    if isinstance(value, types.FunctionType):
        return _describe_function(value, depth)
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), value.co_names, describe_value(value.co_consts, depth)]
    if isinstance(value, slice):
        return repr(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return keras.ops.convert_to_numpy(value).tolist()
    return type(value).__name__


def _describe_operation(operation: Any, depth: int) -> Any:
    kind = type(operation).__name__
    if isinstance(operation, Preprocess):
        return [kind, operation.reverse_channels, operation.normalises]
    if isinstance(operation, keras.layers.Lambda):
        return [kind, describe_value([operation.function, operation.arguments], depth)]
    weights = [(tuple(w.shape), w.trainable) for w in getattr(operation, "weights", ())]
    # Keras's own function objects are in a config by name, and so need no description.
    config = keras.saving.serialize_keras_object(operation.get_config())
    code = (type(operation).call, type(operation).__init__) if is_custom(operation) else ()
    return [kind, describe_value([config, weights, code], depth)]


def _describe_function(function: types.FunctionType, depth: int) -> Any:
    """Its code, and the values that it reads from around it."""
    if not depth or (function.__module__ or "").startswith(("keras.", "tensorflow.", "jax.")):
        return function.__name__
    code = function.__code__
    around = [function.__globals__.get(name) for name in code.co_names]
    around += [cell.cell_contents for cell in function.__closure__ or ()]
    settings = [x for x in around if isinstance(x, str | int | float | tuple | types.FunctionType)]
    return describe_value([code, function.__defaults__, settings], depth - 1)
