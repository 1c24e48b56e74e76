import functools

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wsms_keras as wk
from benchmarks.costs import words_for
from tests.helpers import layers_of, tiny
from wsms_keras.cli.catalogue import listed_models

# name, options, then trainable parameters with 10 and with 100 classes
CIFAR_COUNTS = [
    ("densenet100_k24", {}, 27_249_082, 27_457_972),
    ("wsms_densenet100_k24", {}, 27_953_274, 27_964_884),
    ("densenet100_k26", {}, 31_919_802, 32_145_972),
    ("wsms_densenet100_k24", {"share": False}, 41_922_778, 41_934_388),
    ("wsms_densenet100_k24", {"stages": 2, "integration": None}, 27_368_090, 27_716_660),
    ("wsms_densenet100_k24", {"stages": 2, "integration": "3x3"}, 31_791_450, 31_803_060),
    ("wsms_densenet100_k24", {"stages": 2}, 27_826_522, 27_838_132),
    ("wsms_densenet100_k24", {"integration": None}, 27_402_330, 27_821_460),
    ("wsms_densenet100_k24", {"integration": "3x3"}, 32_721_018, 32_732_628),
    ("preresnet1001", {}, 10_285_722, 10_308_852),
    ("preresnet1019", {}, 10_471_194, 10_494_324),
    ("wsms_preresnet1001", {"share": False}, 13_323_066, 13_334_676),
    ("wsms_preresnet1001", {"stages": 2, "integration": None}, 10_350_970, 10_385_620),
    ("wsms_preresnet1001", {"stages": 2, "integration": "3x3"}, 10_791_034, 10_802_644),
    ("wsms_preresnet1001", {"stages": 2}, 10_397_818, 10_409_428),
    ("wsms_preresnet1001", {"integration": None}, 10_372_954, 10_413_364),
    ("wsms_preresnet1001", {"integration": "3x3"}, 10_886_106, 10_897_716),
    ("wsms_preresnet1001", {}, 10_427_354, 10_438_964),
]
RESNET_COUNTS = {  # plain, three stages, four stages
    "resnet50": (25_557_032, 28_252_968, 28_518_568),
    "resnet101": (44_549_160, 47_297_320, 47_562_920),
    "resnet152": (60_192_808, 62_993_192, 63_258_792),
}


def parameters(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


backbone = functools.lru_cache(1)(wk.create_model)


def slow_after(first, cases):
    return [pytest.param(*c, marks=[pytest.mark.slow] * (i >= first)) for i, c in enumerate(cases)]


@pytest.mark.parametrize(("name", "options", "ten", "hundred"), slow_after(2, CIFAR_COUNTS))
def test_cifar_parameter_counts(name, options, ten, hundred):
    for classes, expected in (10, ten), (100, hundred):
        if name.startswith("wsms_"):
            model = wk.wsms(backbone(name.removeprefix("wsms_")), classes, **options)
        else:
            model = wk.create_model(name, classes)
        assert parameters(model) == expected


@pytest.mark.parametrize(("name", "counts"), slow_after(1, RESNET_COUNTS.items()))
def test_resnet_parameter_counts(name, counts):
    plain = wk.create_model(name)
    assert tuple(map(parameters, (plain, wk.wsms(plain), wk.wsms(plain, stages=4)))) == counts


@pytest.mark.parametrize(
    ("name", "count"), [("nin", 968_404), ("cic1d", 1_012_898), ("cic3d", 1_060_850)]
)
def test_cic_parameter_counts(name, count):
    assert wk.cost_of(wk.create_model(name)).parameters == count


def test_densenet_multiplications_are_the_papers():
    plain = wk.create_model("densenet100_k24")
    assert wk.cost_of(plain).multiplications == 6_889_324_544
    assert wk.cost_of(wk.wsms(plain)).multiplications == 8_454_528_000


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(
            row, id=row["model"], marks=[pytest.mark.slow] * (int(row["parameters"]) > 5e5)
        )
        for row in listed_models()
        if not row["model"].startswith("focus_") or row["model"].endswith(("cic3d", "v2_small"))
        if not row["model"].endswith(("_preresnet1019", "pooled_preresnet1001"))  # slow to build
    ],
)
def test_the_listed_costs_are_the_models(row):
    listed = int(row["parameters"]), int(row["multiplications"])
    assert wk.cost_of(wk.create_model(row["model"], weights=None)) == listed, "run `make costs`"


def test_every_model_is_listed():
    assert [row["model"] for row in listed_models()] == wk.list_models()


@pytest.mark.parametrize("name", ["preresnet29", "resnet18"])
def test_pooling_in_place_of_strides_costs_only_multiplications(name):
    strided, pooled = (wk.cost_of(tiny(name, downsample=way)) for way in ("stride", "pool"))
    assert strided.parameters == pooled.parameters
    assert strided.multiplications < pooled.multiplications


@pytest.mark.parametrize(
    ("options", "sparse"),
    [
        ({"pattern": "010"}, "1b 2b 3b"),
        ({"pattern": "011"}, "1b 1c 2b 2c 3b"),
        ({"pattern": "100"}, "2a 3a"),
        ({"pattern": "110"}, "1b 2a 2b 3a 3b"),
        ({"pattern": "111"}, "1b 1c 2a 2b 2c 3a 3b"),
        ({"sparse_blocks": [2], "channels": (100, 200, 300), "shared": True}, "2b"),
    ],
)
def test_cic_patterns_choose_the_sparse_layers(options, sparse):
    model = tiny("cic1d", width=0.2, **options)
    names = [layer.name for layer in layers_of(model, wk.layers.ChannelConv)]
    assert [name[5] + name[7] for name in names] == sparse.split()
    assert model.output_shape == (None, 3)


@settings(max_examples=12)
@given(
    st.sampled_from(["densenet40_k12", "preresnet29", "resnet18", "cic3d"]),
    st.sampled_from(["wsms_", "pooled_"]),
    st.tuples(st.integers(1, 45), st.integers(1, 45), st.integers(1, 6)),
)
def test_any_input_shape_works(name, prefix, shape):
    probabilities = tiny(prefix + name, input_shape=shape)(np.full((2, *shape), 90.0))
    np.testing.assert_allclose(np.sum(probabilities, axis=1), [1, 1], atol=1e-5)


@pytest.mark.parametrize("depth", [10, 20, 34, 53, 200])
def test_a_resnet_has_the_depth_that_was_asked_for(depth):
    convs = layers_of(wk.models.resnet(depth, width=1), keras.layers.Conv2D)
    assert len([conv for conv in convs if "shortcut" not in conv.name]) + 1 == depth


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("wsms_preresnet29", {"stages": 4}, r"has 3 \(32, 16 and 8 pixels\)\. Use stages <= 3"),
        ("wsms_nin", {"stages": 0}, "1 or more"),
        ("wsms_nin", {"integration": "5x5"}, "'1x1', '3x3', None"),
        ("preresnet29", {"depth": 30}, "Use 29 or 38"),
        ("preresnet29", {"depth": 90_002}, "limit"),
        ("densenet40_k12", {"depth": 3}, "Use 7 or 10"),
        ("cic3d", {"kernel_length": 300}, "Use kernel_length <= 224"),
        ("cic3d", {"pattern": "012"}, "'010'"),
        ("cic3d", {"sparse_blocks": [4]}, "1, 2, 3"),
        ("cic3d", {"stages": 2}, "no option 'stages'"),
        ("nin", {"input_shape": (32, 32)}, "height, width, channels"),
        ("nin", {"classes": 1}, "2 or more"),
        ("pooled_nin", {"zooms": [0]}, "from 0.0625 to 4"),
        ("nin", {"weights": "imagenet"}, "resnet18, resnet50 do"),
        ("wsms_preresnet30", {}, "Did you mean wsms_preresnet"),
    ],
)
def test_an_impossible_request_says_what_would_work(name, options, message):
    with pytest.raises(wk.InputError, match=message):
        wk.create_model(name, **options)


def test_the_listed_weights_and_advice_are_the_families():
    assert all(words_for(row["model"]).items() <= row.items() for row in listed_models())
