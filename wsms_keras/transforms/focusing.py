"""Focus: find the subject on a pyramid, and classify windows of the original pixels."""

import keras

from wsms_keras.card import RAW, Card, attach, class_count
from wsms_keras.errors import InputError, check_count, check_number
from wsms_keras.graph.copying import Copies, copy_of
from wsms_keras.graph.folding import fold
from wsms_keras.graph.intake import behind_preprocess, card_of, read_card
from wsms_keras.graph.taps import features_in
from wsms_keras.graph.tracing import DEFAULT_SIZE, Graph, image_shape
from wsms_keras.layers import Preprocess, Scout, Vote, Windows
from wsms_keras.layers.scout import CANDIDATES
from wsms_keras.layers.vote import activation_for
from wsms_keras.models.mobilenetv4 import mobilenetv4

TRUNK = "mobilenetv4_small"  # Nothing in it spans the picture, so a tile and a level look alike.
TRUNK_TAPS = {"fine": "block3_end", "coarse": "blocks.3.5_add"}
LEAST_PROTOTYPES = 256


def focus(
    model: keras.Model, windows: int = 3, levels: int = 3, *, name: str | None = None
) -> keras.Model:
    """Return a copy of `model` that finds a small subject, and classifies it at full resolution.

    A scout looks at every place on a pyramid. Its best windows are cut from the original pixels
    and given to `model`'s layers, with the whole picture, and their answers are pooled. `train`
    teaches the scout, from boxes or without them. Until then the whole picture alone counts.

    Args:
        model: Any classifier of grey or RGB pictures. It is left unchanged.
        windows: How many are classified, beside the whole picture.
        levels: Of the pyramid. Three find a subject of 1/28 of the side, and each one more
            halves that, for four times the scout's work.
        name: By default `model`'s, after "focus_".

    Returns:
        A flat model that takes raw 0–255 pixels of any height and width.

    Example:
        >>> wk.focus(wk.create_model("nin", ["ant", "bee"], width=0.1)).input_shape
        (None, None, None, 3)
    """
    check_count("levels", levels)
    check_number("levels", levels, 1, len(CANDIDATES))
    check_count("windows", windows)
    check_number("windows", windows, 1, sum(CANDIDATES[:levels]))
    check_unfocused(model)
    if (channels := image_shape(model)[-1]) not in (1, 3):
        raise InputError(f"focus needs grey or RGB pictures, and {model.name} takes {channels}.")
    return around(model, new_scout(windows, levels), name)


def new_scout(windows: int = 3, levels: int = 3, source: keras.Model | None = None) -> Scout:
    """With the weights of `source`, which is a `TRUNK`, and a head that has learnt nothing."""

    def taps(graph: Graph) -> dict[str, keras.KerasTensor]:
        results = {call.operation.name: call.result for call in graph.calls}
        maps = {name: results[layer] for name, layer in TRUNK_TAPS.items()}
        return maps | {"features": features_in(graph)}

    trunk = fold(source or mobilenetv4(classes=2), (None, None, 3), taps=taps)
    scout = Scout(trunk, windows, levels, name="focus_scout", dtype="float32")
    scout.build((None, None, None, 3))
    return scout


def around(model: keras.Model, scout: Scout, name: str | None = None) -> keras.Model:
    """A focus model of `scout` itself and copies of `model`'s layers."""
    card, (height, width, channels) = card_of(model), image_shape(model)
    size = card.size or (height or DEFAULT_SIZE, width or DEFAULT_SIZE)
    graph = Graph.of(behind_preprocess(model, card), (*size, channels))
    images = keras.Input((None, None, channels), name="images")
    found = scout(images)
    windows = Windows(size, name="focus_windows", dtype="float32")
    copies = Copies(reserved=("images", scout.name, windows.name, "focus_vote"))
    values = graph.values(windows([images, found["shrunk"], found["boxes"]]), copies.of)
    copies.take_weights()

    assert card.output
    prototypes = max(LEAST_PROTOTYPES, class_count(model))
    vote = Vote(card.output, card.multi_label, prototypes, name="focus_vote", dtype="float32")
    outputs, features = values[id(graph.output)], values[id(features_in(graph))]
    answer = vote([outputs, features, found["boxes"], found["scores"]])["probabilities"]
    focused = keras.Model(images, answer, name=name or f"focus_{model.name}")
    activation = activation_for(outputs.shape[-1], card.multi_label)
    output = activation if card.output == "logits" else card.output
    changes = {"pixels": RAW, "size": size, "crop": None, "output": output, "familiar": None}
    return attach(focused, card.but(transforms=(*card.transforms, "focus"), **changes))


def unfocused(model: keras.Model) -> keras.Model:
    """A copy of the classifier inside a focus model."""
    graph, card = Graph.of(model), read_card(model)
    windows = next(call.result for call in graph.calls if isinstance(call.operation, Windows))
    inner = graph.between(windows, graph.calls[-1].inputs[0])
    copies, images = Copies(reserved=("images",)), keras.Input(windows.shape[1:], name="images")
    plain = keras.Model(
        images, inner.replay(images, copies.of), name=model.name.removeprefix("focus_")
    )
    copies.take_weights()
    assert Preprocess.of(plain)
    output = vote_of(model).output_kind
    return attach(plain, card.but(transforms=card.transforms[:-1], output=output, familiar=None))


def refocused(changed: keras.Model, model: keras.Model) -> keras.Model:
    """`changed`, which came from `unfocused(model)`, with what `model` knew of where to look."""
    old, scout = scout_of(model), copy_of(scout_of(model))
    result = around(changed, scout, model.name)
    scout.set_weights(old.get_weights())
    before, after = vote_of(model), vote_of(result)
    prototypes, *rest = before.likeness.get_weights()
    after.likeness.hold(prototypes, *rest)
    after.factors.assign(before.factors)
    return result


def is_focused(card: Card) -> bool:
    return card.transforms[-1:] == ("focus",)


def check_unfocused(model: keras.Model) -> None:
    if any(isinstance(layer, Scout) for layer in getattr(model, "layers", ())):
        raise InputError(f"{model.name} is a focus model already. Apply focus once, and last.")


def scout_of(model: keras.Model) -> Scout:
    return next(layer for layer in model.layers if isinstance(layer, Scout))


def vote_of(model: keras.Model) -> Vote:
    return next(layer for layer in model.layers if isinstance(layer, Vote))
