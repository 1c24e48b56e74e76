"""The open zoo, and the package's own structure."""

import ast
import doctest
import graphlib
import inspect
import re
from dataclasses import fields

import keras
import numpy as np
import pytest
from keras import layers

import wsms_keras as wk
from tests.helpers import CLASSES, ROOT, as_if_trained, python, tiny
from wsms_keras.training.recipes import recipe_for
from wsms_keras.zoo import registry

LAYOUT = "cli tuning deploy training report evaluation data zoo transforms graph models card layers"


def build_mynet(classes, input_shape, filters=8):
    body = [layers.Conv2D(filters, 3, padding="same", activation="relu"), layers.MaxPooling2D()]
    body += [layers.Conv2D(filters, 3, activation="relu"), layers.GlobalMaxPooling2D()]
    first = [keras.Input(input_shape), layers.Rescaling(1 / 255)]
    return keras.Sequential([*first, *body, layers.Dense(classes)])


@pytest.fixture(autouse=True)
def own_zoo():
    yield
    for name in registry.FAMILIES.keys() - registry.BUILT_IN.keys():
        del registry.FAMILIES[name]


def test_a_registered_model_is_created_trained_continued_and_tuned(folder, tmp_path):
    wk.register_model("mynet", build_mynet, space={"filters": [8, 4]})
    assert {"mynet", "wsms_mynet", "pooled_mynet"} <= set(wk.list_models())
    result = wk.train("mynet", folder, tmp_path / "run", epochs=8, options={"filters": 12})
    assert result.evaluation.accuracy > 0.9
    again = wk.create_model("mynet", weights=tmp_path / "run")
    assert wk.evaluate(again, folder) == wk.evaluate(result.model, folder)
    assert list(wk.card_of(wk.create_model("wsms_mynet", CLASSES, (16, 16, 3), stages=2)).classes)

    search = wk.tune("mynet", folder, tmp_path / "search", epochs=1)
    assert sorted(trial["values"]["filters"] for trial in search.trials) == [4, 8]
    wk.register_model("mynet", lambda classes, input_shape, filters=8: build_mynet(3, input_shape))
    with pytest.raises(wk.InputError, match=r"model\.builder"):
        wk.tune("mynet", folder, tmp_path / "search", epochs=1, space={"filters": [8, 4]})


@pytest.mark.slow
def test_workers_get_a_builder_that_has_no_module(folder, tmp_path):
    wk.register_model("local", lambda classes, input_shape: build_mynet(classes, input_shape))
    space = {"learning_rate": [0.03, 0.01]}
    assert len(wk.tune("local", folder, tmp_path, space=space, epochs=1, workers=2).trials) == 2


@pytest.mark.parametrize(
    ("name", "build", "message"),
    [
        ("resnet18", build_mynet, "the zoo's own"),
        ("wsms_mine", build_mynet, "the zoo's own"),
        ("my net", build_mynet, "cannot name"),
        ("mine", lambda n: None, r"build\(classes=…, input_shape=…\)"),
    ],
)
def test_a_wrong_registration_is_named(name, build, message):
    with pytest.raises(wk.InputError, match=message):
        wk.register_model(name, build)


def test_no_meaning_is_read_from_a_models_name(tmp_path):
    model = as_if_trained(wk.models.preresnet(11, 2, name="my_densenet"))
    assert recipe_for(model, "paper") is wk.RECIPES["preresnet"]
    model.save(tmp_path / "model.keras")
    with pytest.raises(wk.InputError, match="Ask for preresnet29"):
        wk.create_model("densenet40_k12", weights=tmp_path)


def imports():
    """Each of the package's files, and those of its own that it imports, at any depth."""
    paths = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): p
        for p in ROOT.glob("wsms_keras/**/*.py")
    }
    found = {}
    for name, path in paths.items():
        nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        named = [(f"{n.module}.{each.name}", n.module) for n in nodes for each in n.names]
        if (stub := path.with_suffix(".pyi")).exists():  # It lists what the package imports lazily.
            named += [("", f"{name}.{x}") for x in re.findall(r"from \.(\S+)", stub.read_text())]
        found[name] = {part if part in paths else module for part, module in named} & paths.keys()
    return found


def test_imports_point_down_the_layout_and_never_in_a_circle():
    found, order = imports(), LAYOUT.split()

    def level(name):
        folder = name.partition(".")[2].partition(".")[0]
        return order.index(folder) if folder in order else len(order)

    list(graphlib.TopologicalSorter(found).static_order())
    upward = [(a, b) for a in found for b in found[a] if level(b) < level(a)]
    assert {a for a, _ in upward} == {"wsms_keras", "wsms_keras.__main__"}


DISARMS = """
import warnings, PIL.Image
import wsms_keras, tensorflow as tf
print([f for f in warnings.filters if f[2] is PIL.Image.DecompressionBombWarning])
with wsms_keras.runtime.routine_log_hidden():
    import os
    os.write(2, b"I0000 all is well\\nE0000 a real error\\n  its cause\\n")
"""


def test_importing_disarms_no_warning_and_hides_no_error():
    done = python("-c", DISARMS)
    assert (done.stdout, done.stderr) == ("[]\n", "E0000 a real error\n  its cause\n")


def test_a_residual_network_runs_with_nothing_in_the_log(tmp_path):
    as_if_trained(tiny("resnet18", width=8)).save(tmp_path / "model.keras")
    code = (
        "import sys, numpy, wsms_keras; wsms_keras.predict(sys.argv[1], numpy.ones((9, 9), 'u1'))"
    )
    assert python("-c", code, tmp_path).stderr == ""


PUBLIC = {
    name: getattr(package, name)
    for package in (wk, wk.layers, wk.models, wk.tuning)
    for name in package.__all__
    if callable(getattr(package, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_a_whole_docstring(name):
    public, sections = PUBLIC[name], ["Example:"]
    if inspect.isfunction(public):
        signature = inspect.signature(public)
        sections += ["Returns:"] * (signature.return_annotation is not None)
        sections += [f"{argument}[,:]" for argument in signature.parameters]
    assert [section for section in sections if not re.search(section, public.__doc__)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstrings_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, names = doctest.DocTestRunner(), {"wk": wk, "keras": keras, "np": np}
    runner.run(doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0))
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("kind", [wk.Recipe, wk.Augmentation, wk.Card])
def test_help_explains_every_field(kind):
    assert [field.name for field in fields(kind) if field.name not in kind.__doc__] == []
