"""Pascal VOC, YOLO and COCO."""

import json

import numpy as np
import pytest
from PIL import Image

import wsms_keras as wk
from tests.helpers import contents, photo
from tests.pictures import STORED_AS, turned

CLASSES = ["no", "dog"]
BOX = (8, 12, 40, 36)  # in 64×48 pixels
SPLITS = {"train": range(4), "valid": range(4, 6)}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def picture(i):
    return turned(photo(seed=i), 1)


def xml(objects, size=(64, 48)):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    inner = "".join(
        f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>"
        for name, box in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>old.jpg</filename>{sides}{inner}</annotation>"


def coco_index(numbers):
    return json.dumps(
        {
            "categories": [{"id": i, "name": n} for i, n in enumerate(["unused", *CLASSES])],
            "images": [
                {"id": i, "file_name": f"{i}.jpg", "width": 64, "height": 48} for i in numbers
            ],
            "annotations": [
                {"image_id": i, "category_id": 1 + i % 2, "bbox": [8, 12, 32, 24]} for i in numbers
            ],
        }
    )


def voc(root):
    for split, numbers in SPLITS.items():
        put(root / f"ImageSets/Main/{split.replace('id', '')}.txt", "\r\n".join(map(str, numbers)))
        for i in numbers:
            put(root / f"JPEGImages/{i}.jpg", picture(i))
            put(root / f"SegmentationClass/{i}.png", picture(9))
            put(root / f"Annotations/{i}.xml", xml([(CLASSES[i % 2], BOX)]))


def voc_in_its_kit(root):
    voc(root / "VOCdevkit/VOC2012")
    for name in "dog_train", "train_train", "train_val", "train_trainval":  # a list for each class
        put(root / f"VOCdevkit/VOC2012/ImageSets/Main/{name}.txt", "0 -1\n1  1\n")


def roboflow_voc(root):
    for split, numbers in SPLITS.items():
        for i in numbers:
            put(root / f"{split}/{i}.jpg", picture(i))
            put(root / f"{split}/{i}.xml", xml([(CLASSES[i % 2], BOX)]))


def coco(root):
    for split, numbers in zip(["train2017", "val2017"], SPLITS.values(), strict=True):
        put(root / f"annotations/instances_{split}.json", coco_index(numbers))
        put(root / f"annotations/captions_{split}.json", coco_index(numbers))
        for i in numbers:
            put(root / f"{split}/{i}.jpg", picture(i))


def roboflow_coco(root):
    for split, numbers in SPLITS.items():
        put(root / f"{split}/_annotations.coco.json", coco_index(numbers))
        for i in numbers:
            put(root / f"{split}/{i}.jpg", picture(i))


def roboflow_csv(root):
    for split, numbers in SPLITS.items():
        rows = "".join(f"{i}.jpg,64,48,{CLASSES[i % 2]},8,12,40,36\n" for i in numbers)
        header = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        put(root / f"{split}/_annotations.csv", header + rows)
        for i in numbers:
            put(root / f"{split}/{i}.jpg", picture(i))


def yolo(root):
    places = "path: ../datasets/mine\ntrain: images/train\nval: images/valid\ntest:\n"
    put(root / "mine.yaml", places + "names:\n  0: no\n  1: dog\n")
    for split, numbers in SPLITS.items():
        for i in numbers:
            put(root / f"images/{split}/{i}.jpg", picture(i))
            put(root / f"labels/{split}/{i}.txt", f"{i % 2} 0.375 0.5 0.5 0.5\n")
    return root / "mine.yaml"


def roboflow_yolo(root):
    places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    put(root / "data.yaml", places + f"nc: 2\nnames: {CLASSES}\n")
    for split, numbers in SPLITS.items():
        for i in numbers:
            put(root / f"{split}/images/{i}.jpg", picture(i))
            put(root / f"{split}/labels/{i}.txt", f"{i % 2} .125 .25 .625 .25 .625 .75")
    return root / "data.yaml"


@pytest.mark.parametrize(
    "layout",
    [voc, voc_in_its_kit, roboflow_voc, coco, roboflow_coco, roboflow_csv, yolo, roboflow_yolo],
)
def test_every_layout_gives_the_same_splits_labels_and_boxes(layout, tmp_path):
    for source in {tmp_path, layout(tmp_path) or tmp_path}:
        data = wk.load_data(source)
        read = [[(n.rpartition("/")[2], c) for n, c in rows] for rows in contents(data).values()]
        assert read == [[(f"{i}.jpg", CLASSES[i % 2]) for i in each] for each in SPLITS.values()]
        assert list(data.splits) == ["train", "validation"]
        assert all(boxes == [BOX] for split in data.splits.values() for boxes in split.boxes)


def test_an_index_file_gives_its_own_pictures(tmp_path):
    coco(tmp_path / "coco")
    voc(tmp_path / "voc")
    for index in "coco/annotations/instances_train2017.json", "voc/ImageSets/Main/train.txt":
        assert len(wk.load_data(tmp_path / index).undivided) == 4


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_box_turns_with_its_picture(orientation, tmp_path):
    mask = Image.new("1", (64, 48))
    mask.paste(1, (8, 4, 40, 36))
    stored = mask.transpose(Image.Transpose[STORED_AS[orientation]])
    put(tmp_path / "a.jpg", turned(photo(), orientation))
    drawn = [(stored.getbbox(), stored.size)] + [(mask.getbbox(), mask.size)] * (orientation > 4)
    for box, size in drawn:
        put(tmp_path / "a.xml", xml([("dog", box)], size))
        np.testing.assert_allclose(wk.load_data(tmp_path).splits["train"].boxes, [[(8, 4, 40, 36)]])


def test_several_kinds_of_object_are_several_labels_and_none_is_no_label(tmp_path):
    roboflow_voc(tmp_path)
    put(tmp_path / "train/1.xml", xml([]))
    with pytest.warns(UserWarning, match="1 pictures.*have no object"):
        assert len(wk.load_data(tmp_path).splits["train"]) == 3
    put(tmp_path / "train/0.xml", xml([("no", BOX), ("dog", BOX), ("dog", BOX)]))
    with pytest.raises(wk.InputError, match=r"several labels, as train/0\.xml"):
        wk.load_data(tmp_path)
    train = wk.load_data(tmp_path, multi_label=True).splits["train"]
    assert train.labels.sum(axis=1).tolist() == [2, 0, 1, 1]
    assert list(map(len, train.boxes)) == [3, 0, 1, 1]


@pytest.mark.parametrize(
    ("layout", "file", "content", "message"),
    [
        (yolo, "labels/train/1.txt", "\n7 .5 .5 .1 .1", r"1\.txt, line 2: .* not a listed class"),
        (yolo, "labels/train/1.txt", "1 20 20 8 8", r"1\.txt, line 1: the box .* outside"),
        (voc, "Annotations/2.xml", "<annotation><obj", r"2\.xml: it is not a whole VOC"),
        (voc, "Annotations/2.xml", xml([("dog", (9, 9, 90, 20))]), r"2\.xml: the box"),
        (roboflow_coco, "train/_annotations.coco.json", coco_index([0, 8]), "image 8: there is no"),
        (coco, "train2017/1.jpg", "text", r"image 1, train2017/1\.jpg: it is not a JPEG"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_fault_is_named_with_its_place(layout, file, content, message, tmp_path):
    layout(tmp_path)
    put(tmp_path / file, content)
    with pytest.raises(wk.InputError, match=message):
        wk.load_data(tmp_path)
