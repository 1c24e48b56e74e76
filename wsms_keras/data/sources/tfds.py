"""Image-classification datasets from TensorFlow Datasets."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from wsms_keras.data.images import EncodedImages
from wsms_keras.data.sources.names import SPLIT_NAMES
from wsms_keras.data.splits import Split
from wsms_keras.errors import InputError, JobError


def read_tfds(name: str) -> dict[str, Split]:
    import tensorflow_datasets as tfds

    # Asked for a name that it lacks, such as a mistyped folder, TFDS would search the network.
    base = re.split("[/:]", name)[0]
    on_disk = tfds.core.Path(tfds.core.constants.get_default_data_dir()) / base
    if base not in tfds.list_builders(with_community_datasets=False) and not on_disk.exists():
        raise InputError(
            f"{name!r} is not a folder, an .npz file, 'digits' or a TensorFlow Datasets name."
        )
    try:
        builder = tfds.builder(name, try_gcs=False)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise InputError(f"TensorFlow Datasets has no {name!r}: {str(error)[:300]}") from error
    features = builder.info.features
    image, label = builder.info.supervised_keys or ("image", "label")
    if not (
        image in features
        and label in features
        and isinstance(features[image], tfds.features.Image)
        and isinstance(features[label], tfds.features.ClassLabel)
    ):
        raise InputError(f"The dataset {name!r} does not give one image with one class label.")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output may be for JSON alone.
            builder.download_and_prepare()
    except Exception as error:  # The network, a checksum, or files that must be fetched by hand.
        raise JobError(f"TensorFlow Datasets could not prepare {name!r}: {error}") from error

    splits = {}
    for split in sorted(builder.info.splits.keys() & SPLIT_NAMES.keys()):
        whole = _read_split(builder, split, image, label)
        if (labelled := whole.labels >= 0).any():  # ImageNet's test labels are all −1.
            splits[SPLIT_NAMES[split]] = whole.subset(labelled)
    if not splits:
        raise InputError(f"The dataset {name!r} has no labelled train, validation or test split.")
    return splits


def _read_split(builder: Any, split: str, image: str, label: str) -> Split:
    import tensorflow_datasets as tfds

    def column(key: str) -> Iterator[Any]:
        records = builder.as_dataset(
            split,
            decoders={image: tfds.decode.SkipDecoding()},  # Pillow decodes, as for a folder.
            read_config=tfds.ReadConfig(try_autocache=False),
        )
        for batch in records.map(lambda record: record[key]).batch(256).as_numpy_iterator():
            yield from batch

    labels = np.fromiter(column(label), "int32")
    features = builder.info.features
    images = EncodedImages(
        names=[str(i) for i in range(len(labels))],
        stream=lambda: column(image),
        origin=f"{builder.data_dir}/{split}",
        version=str((builder.data_path / "dataset_info.json").stat().mtime),
        channels=1 if features[image].shape[-1] == 1 else 3,
    )
    return Split(images, np.arange(len(labels)), labels, features[label].names)
