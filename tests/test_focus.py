import json

import keras
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import wsms_keras as wk
from benchmarks.cpp_loader import Servable
from tests.helpers import CLASSES, as_if_trained, command, photo, scene, tiny
from tests.pictures import encode, turned
from wsms_keras.data import Split, decoding
from wsms_keras.layers import windows
from wsms_keras.training import focused
from wsms_keras.transforms.focusing import scout_of, unfocused, vote_of
from wsms_keras.view import View

SMALL = {"windows": 2, "levels": 2}
SIDE = 320


def sign(label, side):
    """A red ring around a bar across, a bar down or a square."""
    picture = Image.new("RGBA", (96, 96))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((0, 0, 95, 95), "white", "red", 12)
    draw.rectangle([(22, 42, 74, 54), (42, 22, 54, 74), (32, 32, 64, 64)][label], "black")
    return picture.resize((side, side), Image.Resampling.LANCZOS)


def with_sign(seed, label, size=(SIDE, SIDE), sides=(30, 48)):
    rng = np.random.default_rng(seed)
    picture, side = scene(seed, 160).resize(size), int(rng.integers(*sides))
    left, top = (int(rng.integers(length - side)) for length in size)
    picture.paste(sign(label, side), (left, top), sign(label, side))
    return picture, [left, top, left + side, top + side]


def write_table(root, count, boxes, labels=lambda i: CLASSES[i % 3]):
    lines = ["file,label,xmin,ymin,xmax,ymax"]
    for i in range(count):
        picture, box = with_sign(i, i % 3)
        picture.save(root / f"{i}.png")
        lines.append(",".join([f"{i}.png", labels(i), *(map(str, box) if i < boxes else [""] * 4)]))
    (root / "signs.csv").write_text("\n".join(lines), encoding="utf-8")
    return root / "signs.csv"


def small_model(**options):
    return wk.focus(tiny("preresnet29", CLASSES, **options), **SMALL)


def overlap(box, other):
    return float(windows.overlap(np.float32(box), np.float32(other)))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("signs"), 90, boxes=60)


@pytest.fixture(scope="module")
def finder(table, private_cache):
    keras.utils.set_random_seed(0)
    model = small_model()
    result = wk.train(model, table, table.parent / "run", epochs=12, verbose=False)
    assert result.model is model
    assert result.evaluation.accuracy > 0.9
    return model


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.lists(st.floats(0, 1, width=32), min_size=4, max_size=4),
)
def test_a_window_of_a_ramp_has_the_values_of_its_places(height, width, corners):
    ramp = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype("float32")
    (left, right), (top, bottom) = sorted(corners[:2]), sorted(corners[2:])
    boxes = np.float32([[[0, 0, 1, 1]], [[left, top, right, bottom]]])
    found = np.array(windows.cut(np.stack([ramp + 50, ramp]), boxes, (3, 5)))[1]
    xs = (left + (right - left) * (np.arange(5) + 0.5) / 5) * width - 0.5
    ys = (top + (bottom - top) * (np.arange(3) + 0.5) / 3) * height - 0.5
    expected = np.dstack(np.meshgrid(xs.clip(0, width - 1), ys.clip(0, height - 1)))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["wsms_cic3d", "pooled_preresnet29", "dinov2_small"])
def test_until_it_is_trained_it_is_its_backbone_on_the_whole_picture(name):
    plain = as_if_trained(tiny(name, input_shape=(28, 28, 3)))
    model, picture = wk.focus(plain, levels=1), photo(200, 300)
    with pytest.warns(UserWarning, match="yet to learn where to look"):
        (answer,) = wk.predict(model, picture)
    (expected,) = wk.predict(plain, picture)
    np.testing.assert_allclose(answer["probabilities"], expected["probabilities"], atol=0.02)
    assert answer["box"] == [0, 0, 300, 200]
    assert wk.cost_of(model).parameters == wk.cost_of(plain).parameters
    assert [x.name for x in unfocused(model).layers] == [x.name for x in plain.layers]


def test_it_wraps_a_users_model_of_grey_pictures_that_gives_logits():
    layers = keras.layers
    body = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(3)]
    model = wk.focus(keras.Sequential([keras.Input((12, 12, 1)), *body]), levels=1)
    answers = model.predict_on_batch(np.ones((2, 50, 90, 1), "float32"))
    np.testing.assert_allclose(answers.sum(axis=1), 1, atol=1e-5)


def test_it_costs_under_six_looks_of_the_default_model():
    plain = wk.create_model("dinov2_small", weights=None)
    assert 4 < wk.cost_of(wk.focus(plain)).multiplications / wk.cost_of(plain).multiplications < 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wk.focus(tiny("nin", input_shape=(8, 8, 5))), "grey or RGB"),
        (lambda: wk.focus(tiny(), levels=5), "levels=5"),
        (lambda: wk.focus(tiny(), windows=4, levels=1), "windows=4"),
        (lambda: wk.wsms(wk.focus(tiny("nin"))), "once, and last"),
        (lambda: wk.export_tflite(tiny(), "m.tflite", box=True), "Only a focus_ model"),
    ],
)
def test_what_cannot_work_is_named(make, message):
    with pytest.raises(wk.InputError, match=message):
        make()


@pytest.mark.parametrize("size", [(320, 320), (200, 500), (1100, 300)])
def test_it_finds_the_sign_in_pictures_of_any_shape(finder, size):
    made = [with_sign(1000 + i, i % 3, size, (44, 60)) for i in range(6)]
    answers = wk.predict(finder, [picture for picture, _ in made])
    assert [answer["label"] for answer in answers] == CLASSES * 2
    assert all(overlap(x["box"], box) > 0.5 for x, (_, box) in zip(answers, made, strict=True))


def test_a_scene_with_no_subject_is_not_known(finder):
    answers = wk.predict(finder, [scene(2000 + i, SIDE) for i in range(10)])
    assert sum(answer["known"] for answer in answers) <= 1


def test_a_box_is_in_pixels_of_the_upright_original(finder, tmp_path, monkeypatch):
    picture, box = with_sign(7, 1, (900, 600), (110, 120))
    (tmp_path / "turned.jpg").write_bytes(turned(picture, 6))
    monkeypatch.setattr(decoding, "ORIGINAL_PIXELS", 450 * 300)
    assert decoding.decode(tmp_path / "turned.jpg", View((1, 1, 3), original=True)).shape[0] == 300
    assert overlap(wk.predict(finder, tmp_path / "turned.jpg")[0]["box"], box) > 0.6


def test_it_reloads_takes_other_classes_and_is_fitted_as_any_keras_model(finder, table):
    again = keras.saving.load_model(table.parent / "run/model.keras")
    picture, _ = with_sign(500, 2)
    assert wk.predict(again, picture) == wk.predict(finder, picture)
    fewer = wk.with_classes(again, CLASSES[:0:-1])
    assert wk.predict(fewer, picture)[0]["label"] == CLASSES[2]

    scout, stem = scout_of(again).get_weights(), again.trainable_weights[0].numpy()
    assert len(again.trainable_weights) == len(unfocused(again).trainable_weights)
    again.compile("sgd", "sparse_categorical_crossentropy")
    again.fit(np.float32([picture, picture]), np.array([0, 1]), verbose=0)
    assert (again.trainable_weights[0].numpy() != stem).any()
    assert all(map(np.array_equal, scout, scout_of(again).get_weights()))


def test_the_score_is_given_by_the_boxes_sizes_and_in_clutter(finder, table):
    by_size = wk.evaluate(finder, table, "train").by_size
    assert [(row["least"], row["most"]) for row in by_size] == [(1 / 16, 1 / 8), (1 / 8, 1 / 4)]
    close_ups = [sign(i % 3, 60 + i).convert("RGB") for i in range(9)], CLASSES * 3
    clutter = [scene(3000 + i) for i in range(5)]
    report = wk.scale_report([finder, unfocused(finder)], close_ups, [1 / 8], clutter=clutter)
    with_focus, without = (curve.accuracy[0] for curve in report.curves)
    assert with_focus > 0.85 > 0.7 > without


@pytest.mark.slow
def test_every_export_gives_the_answer_and_the_box(finder, table, tmp_path):
    made = [with_sign(600, 0, (400, 300), (44, 60)), with_sign(601, 2)]
    expected = wk.predict(finder, [picture for picture, _ in made])
    with Servable(wk.export_saved_model(finder, tmp_path / "served", table).path) as servable:
        files = [encode(picture, "PNG") for picture, _ in made]
        served = servable.run("serving_default", image_bytes=files)
    np.testing.assert_allclose(served["box"], [x["box"] for x in expected], atol=0.2)
    assert served["known"].tolist() == [x["known"] for x in expected]

    session = onnxruntime.InferenceSession(wk.export_onnx(finder, tmp_path / "m.onnx", table).path)
    (box,) = session.run(["box"], {"images": np.float32(made[0][0])[None]})
    np.testing.assert_allclose(box[0], expected[0]["box"], atol=0.2)

    for with_box, quantize in (True, None), (False, "int8"):
        options = {"box": with_box, "size": (SIDE, SIDE)}
        export = wk.export_tflite(finder, tmp_path / "m.tflite", quantize, table, **options)
        pixels = np.array(made[1][0], "uint8" if quantize else "float32")[None]
        answer = Interpreter(str(export.path)).get_signature_runner()(images=pixels)
        assert answer.keys() == {"probabilities", *["box"] * with_box}
        assert answer["probabilities"].argmax() == 2
        assert not with_box or np.allclose(answer["box"][0], expected[1]["box"], atol=0.2)
        (row,) = wk.predict(export.path, made[1][0].resize((2 * SIDE, SIDE)))
        assert not with_box or np.allclose(row["box"], answer["box"][0] * (2, 1, 2, 1), atol=9)


@pytest.mark.slow
def test_close_ups_alone_teach_it_to_find_a_distant_subject(tmp_path):
    pictures = [with_sign(i, i % 3, (96, 96), (70, 95))[0] for i in range(120)]
    model = wk.train(small_model(), (pictures, CLASSES * 40), epochs=12, verbose=False).model
    made = [with_sign(1000 + i, i % 3, (640, 640), (70, 100)) for i in range(12)]
    answers = wk.predict(model, [picture for picture, _ in made])
    assert sum(x["label"] == CLASSES[i % 3] for i, x in enumerate(answers)) >= 10
    assert np.median([overlap(x["box"], b) for x, (_, b) in zip(answers, made, strict=True)]) > 0.4


@pytest.mark.slow
def test_auto_finds_a_small_subject_with_no_boxes(tmp_path):
    table = write_table(tmp_path, 100, boxes=0)
    done = command("train", "--data", table, "--out", tmp_path / "run")
    assert "so using focus" in done.stderr
    picture, box = with_sign(1000, 1)
    picture.save(tmp_path / "new.png")
    (answer,) = json.loads(
        command("predict", tmp_path / "run", tmp_path / "new.png", "--json").stdout
    )
    assert (answer["label"], overlap(answer["box"], box) > 0.2) == (CLASSES[1], True)


@pytest.mark.slow
def test_each_of_several_labels_has_its_own_box(tmp_path):
    def pair(seed):
        labels = np.random.default_rng(seed).permutation(3)[:2].tolist()
        halves = [with_sign(2 * seed + k, labels[k], (160, SIDE), (36, 52)) for k in (0, 1)]
        picture = Image.fromarray(np.hstack([half for half, _ in halves]))
        return picture, {CLASSES[labels[k]]: np.add(halves[k][1], [160 * k, 0] * 2) for k in (0, 1)}

    lines = ["file,label,xmin,ymin,xmax,ymax"]
    for seed in range(70):
        picture, boxes = pair(seed)
        picture.save(tmp_path / f"{seed}.png")
        lines += [",".join([f"{seed}.png", name, *map(str, box)]) for name, box in boxes.items()]
    (tmp_path / "pairs.csv").write_text("\n".join(lines), encoding="utf-8")
    result = wk.train(small_model(), tmp_path / "pairs.csv", multi_label=True, epochs=25)
    picture, boxes = pair(1000)
    (answer,) = wk.predict(result.model, picture)
    assert set(answer["labels"]) == boxes.keys()
    empty = wk.predict(result.model, [scene(2000 + i, SIDE) for i in range(10)])
    assert sum(row["known"] for row in empty) <= 2
    assert all(
        overlap(boxes[k], x) > 0.5 for k, x in zip(answer["labels"], answer["boxes"], strict=True)
    )


@pytest.mark.slow
def test_a_stopped_run_keeps_its_scout_and_a_later_one_inherits_it(table, tmp_path, monkeypatch):
    def stop(epoch, logs):
        raise KeyboardInterrupt

    arguments = {"options": {"depth": 11, "width": 4} | SMALL, "size": 16, "epochs": 3}
    stopper = keras.callbacks.LambdaCallback(on_epoch_begin=stop)
    with pytest.raises(KeyboardInterrupt):
        wk.train("focus_preresnet29", table, tmp_path / "run", callbacks=[stopper], **arguments)
    monkeypatch.delattr(focused.teaching, "from_boxes")
    first = wk.train("focus_preresnet29", table, tmp_path / "run", **arguments).model
    assert vote_of(first).has_learnt

    (tmp_path / "more").mkdir()
    more = write_table(tmp_path / "more", 120, boxes=0)
    second = wk.train("auto", more, weights=tmp_path / "run").model
    assert all(map(np.array_equal, scout_of(first).get_weights(), scout_of(second).get_weights()))


@pytest.mark.parametrize(("boxed", "expected"), [([0, 1, 2, 4], [3]), ([0], [1, 2, 3, 4, 5, 6, 7])])
def test_a_class_that_was_left_unmarked_on_purpose_gets_no_boxes(boxed, expected):
    split = Split(None, np.arange(8), np.array([0, 0, 0, 0, 1, 2, 2, 2]), ["a", "b", "empty"])
    assert focused._with_unmarked_subject(split, np.isin(split.rows, boxed)).tolist() == expected


def test_any_other_model_says_when_it_shrinks_pictures_much(caplog):
    wk.predict(tiny(), photo(64, 64))
    assert not caplog.text
    wk.predict(tiny(), [photo(80, 80)] * 300)
    assert caplog.text.count("shrinks these pictures 5 times") == caplog.text.count("focus_") == 1
