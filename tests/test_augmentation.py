import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import wsms_keras as wk
from tests.helpers import photo, shapes
from wsms_keras.data.resampling import zoom

X = shapes(64)[0]


def augmented(images, mean=0, **options):
    size = images.shape[1:3]
    return wk.Augmentation(**options)(images, size, np.array(mean), np.random.default_rng(0))


def square(count=1, side=64):
    images = np.full((count, side, side, 1), 40, "uint8")
    images[:, 24:40, 24:40] = 240
    return images


def area(images):
    return (images - 40.0).sum(axis=(1, 2, 3)) / 200 / 16**2


def test_the_defaults_change_nothing():
    np.testing.assert_allclose(augmented(X), X, atol=1e-3)


def test_crop_and_flip_is_the_papers():
    padded = np.pad(X, [(0, 0), (4, 4), (4, 4), (0, 0)], constant_values=100)
    found = [
        next(
            (top, left, step)
            for top, left, step in np.ndindex(9, 9, 2)
            if np.allclose(
                source[top : top + 16, left : left + 16, :][:, :: 1 - 2 * step], result, atol=0.01
            )
        )
        for source, result in zip(padded, augmented(X, mean=100, pad=4, flip=True), strict=True)
    ]
    assert [set(column) for column in zip(*found, strict=True)] == [
        {*range(9)},
        {*range(9)},
        {0, 1},
    ]


@given(st.floats(0.25, 3))
def test_zoom_scales_the_object_about_the_centre_and_continues_the_background(scale):
    zoomed = zoom(square(), scale)
    assert area(zoomed) == pytest.approx(scale**2, rel=0.03)
    np.testing.assert_allclose(zoomed, zoomed[:, ::-1, ::-1], atol=0.01)
    assert zoomed[0, 0, 0] == pytest.approx(40, abs=0.01)


def test_shrinking_matches_pillow_and_does_not_alias():
    inner = zoom(np.array(photo(64, 64))[None], 0.5)[0, 18:46, 18:46]
    expected = np.array(photo(64, 64).resize((32, 32), Image.Resampling.BICUBIC))[2:30, 2:30]
    np.testing.assert_allclose(inner, expected, atol=1.5)
    stripes = np.tile([0, 255], (1, 64, 32))[..., None]
    assert np.ptp(zoom(stripes, 0.4, border=0)[0, 24:40, 24:40]) < 10


def test_each_image_gets_its_own_zoom():
    sizes = np.sqrt(area(augmented(square(200), zoom=(0.5, 2))))
    assert np.percentile(sizes, [0, 50, 100]) == pytest.approx([0.5, 1, 2], rel=0.15)


def test_the_imagenet_recipe_crops_from_a_larger_picture():
    augmentation = wk.RECIPES["resnet"].augmentation
    assert augmentation.source_shape((224, 224, 3)) == (256, 256, 3)
    result = augmentation(X[:1].repeat(8, 0), (14, 14), np.zeros(3), np.random.default_rng(0))
    assert (result.shape, result.dtype) == ((8, 14, 14, 3), "float32")
    assert len(np.unique(result.mean(axis=(1, 2, 3)))) == 8
