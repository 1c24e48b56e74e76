import json
import shutil
import tracemalloc

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import top_k_accuracy_score

import wsms_keras as wk
from tests.helpers import CLASSES, HOSTILE, as_if_trained, browse, shapes, tiny, write_folder


def test_on_its_own_folder_a_model_is_scored_on_what_it_has_not_seen(trained, folder, tmp_path):
    assert wk.evaluate(trained, folder).images == 36
    grown = write_folder(shutil.copytree(folder, tmp_path / "grown") / "", *shapes(6, seed=5))
    assert "used in training" in wk.evaluate(trained, grown).scored
    assert 36 < wk.evaluate(trained, grown).images <= 42


def test_on_a_new_folder_all_images_count_and_classes_match_by_name(trained, tmp_path):
    x, y = shapes(60, seed=1)
    result = wk.evaluate(trained, write_folder(tmp_path, x[y > 0], y[y > 0]))
    assert (result.images, result.scored) == (40, "all the images")
    assert list(result.per_class) == CLASSES[1:]
    assert result.accuracy > 0.8
    write_folder(tmp_path, x[:1], [0], ["Across"])
    with pytest.raises(wk.InputError, match="model lacks: 'Across'"):
        wk.evaluate(trained, tmp_path)


def test_top1_and_top5_of_any_keras_classifier_of_logits():
    x, y = shapes(200)[0], np.arange(200) % 10
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    result, logits = wk.evaluate(model, (x, y)), np.array(model(x))
    assert result.accuracy == top_k_accuracy_score(y, logits, k=1)
    assert result.top5_accuracy == top_k_accuracy_score(y, logits, k=5)
    assert sum(wk.predict(model, x[0])[0]["probabilities"]) == pytest.approx(1)


def test_the_summary_has_top5_only_where_it_could_be_wrong(trained):
    x, y = shapes(30)
    assert "top-5" not in str(wk.evaluate(trained, (x, np.array(CLASSES)[y])))
    assert "top-5" in str(wk.evaluate(wk.create_model("nin", 10, width=0.05), "digits"))


def test_predict_gives_one_answer_for_files_and_arrays(trained, tmp_path):
    x, y = shapes(3, side=40)
    from_files = wk.predict(trained, write_folder(tmp_path, x, y))
    assert [answer["label"] for answer in from_files] == CLASSES
    for images in x, x / 255, list(x):
        for got, expected in zip(wk.predict(trained, images), from_files, strict=True):
            assert got["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


def brightness_judge():
    """Answers 1 where more than 15% of the canvas is lit."""
    pool, dense = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)
    model = keras.Sequential([keras.Input((32, 32, 1)), pool, dense])
    dense.set_weights([np.array([[0, 1 / 255]]), np.array([0.15, 0])])
    return wk.as_classifier(model, pixels=(0, 255))


def test_the_scale_report_zooms_by_the_stated_amounts():
    x = np.zeros((40, 32, 32, 1), "uint8")
    x[:20, 8:24, 8:24] = 255  # a quarter of the canvas, so 15% of it at 0.77×
    report = wk.scale_report(brightness_judge(), (x, np.repeat([1, 0], 20)))
    rows = report.to_json()["models"][0]["by_scale"]
    assert [row["scale"] for row in rows] == pytest.approx([2 ** (k / 4) for k in range(-4, 5)])
    assert [row["accuracy"] for row in rows] == [0.5] * 3 + [1.0] * 6
    assert (rows[0]["low"], rows[0]["high"]) == pytest.approx((0.095, 0.905), abs=1e-3)  # 2 groups
    assert "100.0%" in str(report)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    x, y = shapes(30)
    models = {
        name: as_if_trained(tiny(classes=HOSTILE), seed) for seed, name in enumerate(HOSTILE[::2])
    }
    report = wk.scale_report(models, (x, np.array(HOSTILE)[y]), scales=(0.5, 1, 2))
    folder = tmp_path_factory.mktemp("report")
    for suffix in "html", "json", "png":
        report.save(folder / f"report.{suffix}")
    return folder / "report.html"


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_page_is_whole_and_keeps_names_as_text(page):
    html = page.read_text()
    assert "<script" not in html
    assert "<img src=x" not in html
    assert html.count("<img ") == html.count('src="data:image/png')
    assert all(part in html for part in ("Confusion", "t-SNE", "is wrong and"))
    assert len(json.loads(page.with_suffix(".json").read_text())["models"]) == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_hostile_names_as_text(page):
    dom = browse(page)
    assert "<title>Accuracy against object size</title>" in dom
    assert "<h2>&lt;script&gt;document.title='owned'&lt;/script&gt;</h2>" in dom


def test_training_images_stay_out_of_any_validation_split(trained, folder):
    assert wk.evaluate(trained, wk.load_data(folder, seed=1), "validation").images < 20


def test_a_copy_for_fine_tuning_is_scored_on_the_validation_split(trained):
    x, y = shapes(60, seed=2)
    data = wk.load_data((x, np.array(CLASSES)[y]))
    assert wk.evaluate(wk.with_classes(trained, np.array(CLASSES)), data).images == 12


def test_a_model_of_open_size_takes_the_datas_or_says_what_it_took(tmp_path):
    model = tiny("nin", input_shape=(None, None, 3))
    wk.export_tflite(model, tmp_path / "m.tflite", data=wk.load_data(shapes(9)))
    assert json.loads((tmp_path / "m.tflite.json").read_text())["input"]["shape"] == [1, 16, 16, 3]
    with pytest.warns(UserWarning, match="224×224"):
        assert len(wk.predict(model, shapes(1)[0].transpose(0, 3, 1, 2))) == 1


def test_arrays_give_the_right_count_and_pixels_or_a_refusal(trained):
    def answers(images):
        return np.array([each["probabilities"] for each in wk.predict(trained, images)])

    image = shapes(1, side=24)[0][0]
    grey, dark = image[..., 0], image // 200
    for same in np.dstack([image, np.full_like(grey, 255)]), Image.fromarray(image), [image / 255]:
        np.testing.assert_allclose(answers(same), answers(image), atol=1e-5)
    np.testing.assert_allclose(
        answers(image / 250), answers((image * 1.02).clip(0, 255)), atol=1e-3
    )
    np.testing.assert_allclose(answers(np.stack([dark, image]))[:1], answers(dark), atol=1e-5)
    assert [len(answers(x)) for x in ([grey] * 3, np.stack([grey] * 2), [grey, image])] == [3, 2, 2]
    with pytest.raises(wk.InputError, match="channels first, or 3 grey"):
        answers(np.stack([grey] * 3))
    with pytest.raises(wk.InputError, match="only dark"):
        answers(np.stack([dark, image]).astype(float))


def test_scoring_keeps_no_matrix_of_images_by_classes():
    x = np.random.default_rng(0).integers(256, size=(10_000, 2, 2, 3), dtype="uint8")
    top = [keras.layers.Flatten(), keras.layers.Dense(4000, activation="softmax")]
    data = wk.load_data({"x_test": x, "y_test": np.arange(10_000) % 4000})
    tracemalloc.start()
    wk.evaluate(keras.Sequential([keras.Input((2, 2, 3)), *top]), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # One such matrix is 160 MB.
