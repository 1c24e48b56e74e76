"""From a model's name, or "auto", or an earlier run, to the model and the data to train on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from wsms_keras import job_folder
from wsms_keras.data import Data, Source, Split, open_data
from wsms_keras.data.loading import Size, shape_for
from wsms_keras.data.splits import some
from wsms_keras.errors import InputError
from wsms_keras.graph.intake import card_of
from wsms_keras.graph.tracing import image_shape
from wsms_keras.training.features import FILE, Features
from wsms_keras.training.recipes import Recipe
from wsms_keras.transforms import with_classes
from wsms_keras.view import ImageShape
from wsms_keras.zoo import create_model
from wsms_keras.zoo.creation import DEFAULT, Weights, is_stored, open_weights, settled_weights
from wsms_keras.zoo.registry import AUTO, Entry, entry_for

Say = Callable[[str], None]

FROZEN = "dinov2_small"  # Its features need no fine-tuning on most photographs.
FINE_TUNED = "resnet18"  # On a CPU it takes a step several times as fast as that one.
FROM_NOTHING = "preresnet29"
FINE_TUNED_SIDES = (96, 128)
# Pictures this small gain little from weights that were learnt on large ones.
THUMBNAIL_SIDE, FOR_THUMBNAILS = 32, "wsms_preresnet29"


@dataclass(frozen=True)
class Start:
    model: keras.Model
    data: Data
    recipe: Recipe | None = None  # an earlier run's
    features: Features | None = None  # an earlier run's
    challenger: Callable[[Split], keras.Model] | None = None  # to fine-tune in the model's place


@dataclass(frozen=True)
class Request:
    """What `train` was given beside a name."""

    weights: Weights
    size: Size | None
    options: Mapping[str, Any]
    multi_label: bool
    seed: int


def start_from(
    name: str, source: Data | Source, request: Request, inherit: bool, say: Say
) -> Start:
    reserved = {"name", "classes", "input_shape", "weights", "multi_label"}
    if misplaced := request.options.keys() & reserved:
        raise InputError(
            f"{min(misplaced)!r} is not a model option. The data sets the classes. For the rest "
            "use --model, --size, --weights or --multi-label, or those arguments of train."
        )
    if name != AUTO:
        entry_for(name)  # so that a mistyped one is refused before the data is read
    if is_stored(request.weights):
        return _continued(name, source, request, inherit, say)

    data = open_data(source, multi_label=request.multi_label)
    weights, challenger = request.weights, None
    if name == AUTO:
        name, why = auto_choice(weights, data.input_shape[2])
        say(f"Chose {name}: {why}.")
        challenger = functools.partial(_challenger, data, request) if name == FROZEN else None
    entry = entry_for(name)
    weights = settled_weights(entry, weights)
    shape = shape_of(entry, source, data, request.size, weights is not None)
    return Start(_create(name, data, shape, weights, request), data, challenger=challenger)


def shape_of(entry: Entry, source: Any, data: Data, size: Size | None, trained: bool) -> ImageShape:
    """The shape for a model of the zoo. Trained weights come with their own channels."""
    is_ours = entry.family.pretrained and trained  # The others keep the size that arrays have.
    if entry.focused:  # This is the size of its windows, which that of the pictures does not bind.
        return shape_for(data.splits["train"], size, entry.family.sides, resize_arrays=True)
    if size is None and isinstance(source, Data) and not is_ours:
        return data.input_shape
    return shape_for(data.splits["train"], size, entry.family.sides, resize_arrays=is_ours)


def auto_choice(weights: Weights, channels: int = 3) -> tuple[str, str]:
    """The name that "auto" stands for, and the reason."""
    if channels not in (1, 3, 4):
        return FROM_NOTHING, f"no pretrained model takes {channels} channels"
    if weights in (None, "none"):
        return FROM_NOTHING, "it learns quickly with no pretrained weights"
    if weights == "cifar10":
        return f"wsms_{FROM_NOTHING}", "it has CIFAR-10 weights"
    return FROZEN, "its frozen features suit most pictures, and need only one pass over them"


def _create(
    name: str, data: Data, shape: tuple[int, ...], weights: Weights, request: Request
) -> keras.Model:
    keras.utils.set_random_seed(request.seed)
    shape = shape if weights is None else shape[:2]
    return create_model(name, data.class_names, shape, weights, **request.options)


def _challenger(data: Data, request: Request, train: Split) -> keras.Model:
    """`train` may hold a focus model's windows, which are cut from larger pictures."""
    own, request = data.splits["train"].images.typical_shape(), replace(request, options={})
    if max(own[:2]) <= THUMBNAIL_SIDE and request.size is None:
        return _create(FOR_THUMBNAILS, data, own, None, request)
    shape = shape_for(train, request.size, FINE_TUNED_SIDES, resize_arrays=True)
    return _create(FINE_TUNED, data, shape, "pretrained", request)


def _continued(
    name: str, source: Data | Source, request: Request, inherit: bool, say: Say
) -> Start:
    assert request.weights not in (None, DEFAULT)
    run = Path(str(request.weights)).expanduser()
    old = open_weights(run)
    card = card_of(old)
    data = open_data(source, multi_label=request.multi_label or card.multi_label)
    shape: tuple[int, ...]
    if not inherit:
        shape = shape_of(entry_for(name), source, data, request.size, trained=True)
        return Start(_create(name, data, shape, run, request), data)

    shape = (card.size or data.input_shape)[:2]
    if request.size is not None:
        shape = shape_for(data.splits["train"], request.size, (1, 1))[:2]
    features = Features.load(run / FILE) if run.is_dir() else None
    classes, known = data.class_names, list(card.classes or ())
    absent = [each for each in known if each not in classes]
    is_same_task = features is not None or len(absent) < len(known)
    if absent and name == AUTO and is_same_task:
        classes = known + [each for each in classes if each not in known]
        fate = "" if features else ", though it will forget them without their pictures"
        say(
            f"Keeping {some(absent)} from {run}{fate}. With --model, only the data's classes count."
        )

    keras.utils.set_random_seed(request.seed)
    if name != AUTO:
        model = create_model(name, classes, shape, run, **request.options)
    elif request.options:
        raise InputError(f"{run} fixes the model's layers. Leave out {', '.join(request.options)}.")
    else:
        model = with_classes(old, classes, (*shape, image_shape(old)[-1]))
    say(f"Continuing from {run}, with its model at {shape[0]}×{shape[1]} pixels and its recipe.")
    return Start(model, data, _recipe_in(run, say), features)


def _recipe_in(run: Path, say: Say) -> Recipe | None:
    if not (record := job_folder.record_in(run)):
        return None
    values = dict(record["settings"]["recipe"])
    augmentation = dict(values.pop("augmentation"))
    if augmentation.pop("custom", None):
        say(f"{run} had an augmentation of your own, which a folder cannot hold. Pass it again.")
    if values["precision"] != "float32":  # A mixed one is slow on another kind of machine.
        values["precision"] = None
    if "space" in record["settings"]:  # A search's trials are short.
        values["epochs"] = None
    return Recipe().but(**values | augmentation)
