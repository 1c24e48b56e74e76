"""Opening a stored model, and checking beforehand that one can be opened again."""

import zipfile
from pathlib import Path
from typing import TypeAlias

import keras

from wsms_keras.card import attach_from_file, layers_in
from wsms_keras.errors import InputError
from wsms_keras.files import PathLike
from wsms_keras.graph.copying import is_custom
from wsms_keras.zoo import weights
from wsms_keras.zoo.registry import entries

ModelLike: TypeAlias = keras.Model | PathLike

REGISTER = "Put @keras.saving.register_keras_serializable() above it, and import it before loading."


def load_model(source: ModelLike) -> keras.Model:
    """Open a model.

    Args:
        source: A `.keras` or `.h5` file, a finished run's or search's folder, or the name of a
            model that comes trained on ImageNet or CIFAR-10. A model is returned as it is.

    Returns:
        The model, uncompiled, with its card.

    Example:
        >>> wk.card_of(wk.load_model("cic3d")).classes[:2]
        ('airplane', 'automobile')
    """
    if isinstance(source, keras.Model):
        return source
    if not isinstance(source, str | Path) and not hasattr(source, "__fspath__"):
        raise InputError(f"A {type(source).__name__} is neither a Keras model nor a path.")
    path = Path(source).expanduser()
    if not path.exists() and str(source) in entries():
        return _by_name(str(source))
    if path.is_dir():
        path /= "model.keras"
    if not path.is_file():
        raise InputError(
            f"There is no model at {path}. Give a .keras file, a finished run, or a trained "
            "model's name from `wsms-keras models`."
        )
    is_archive = path.suffix == ".keras" and zipfile.is_zipfile(path)
    if not is_archive and path.suffix not in (".h5", ".hdf5"):
        raise InputError(f"{path} is not a .keras model file, or is damaged.")
    try:
        model = keras.saving.load_model(path, compile=False)
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"Keras cannot load {path}: {_cause(error)[:400]}") from error
    return attach_from_file(model, path) if is_archive else model


def check_reloadable(model: keras.Model) -> None:
    """Refuse a model whose file `load_model` could not open."""
    for layer in layers_in(model):
        if isinstance(layer, keras.layers.Lambda) and layer.function.__name__ == "<lambda>":
            raise InputError(
                f"Layer {layer.name} holds a Python lambda, which Keras does not load from a "
                "file, so the run could not be opened. Use a layer such as Rescaling, or write "
                "keras.ops on the tensor itself."
            )
        if is_custom(layer) or _names_a_function(layer):
            try:
                keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
                found = not is_custom(layer) or _is_registered(type(layer))
            except (NotImplementedError, TypeError, ValueError):
                found = False
            if not found:
                raise InputError(
                    f"Layer {layer.name} uses a class or a function that Keras could not find "
                    f"or rebuild in a file, so the run could not be opened. {REGISTER}"
                )


def _is_registered(kind: type) -> bool:
    return keras.saving.get_registered_object(keras.saving.get_registered_name(kind)) is not None


def _names_a_function(layer: keras.Layer) -> bool:
    function = getattr(layer, "function", None) or getattr(layer, "activation", None)
    return function is not None and not getattr(function, "__module__", "").startswith("keras.")


def _by_name(name: str) -> keras.Model:
    if name in weights.cifar10_files():
        return weights.cifar10_model(name)
    entry = entries()[name]
    source = entry.family.weights.get(name)
    if source is None or source.classifier is None:
        raise InputError(
            f"{name} knows no classes until it is trained. Train it with `wsms-keras train "
            f"--model {name}`, and give that run's folder."
        )
    return weights.hub_model(entry)


def _cause(error: BaseException) -> str:
    """Keras wraps the reason in errors that each quote a whole config."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error)
