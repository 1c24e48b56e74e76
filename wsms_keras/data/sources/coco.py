"""COCO's JSON files of images, categories and annotations."""

from pathlib import Path

from wsms_keras import files
from wsms_keras.data.sources.annotations import Annotation, check
from wsms_keras.data.sources.finding import Finder, files_in
from wsms_keras.data.sources.names import split_called, text_of
from wsms_keras.data.splits import Box
from wsms_keras.errors import InputError

KEYS = {"images", "annotations", "categories"}
OTHER_TASKS = ("captions", "person_keypoints", "image_info", "panoptic", "stuff")


def read_in(root: Path) -> list[Annotation]:
    patterns = "*.json", "[Aa]nnotations/*.json", "*/*annotations*.json", "*/labels.json"
    found = [p for p in files_in(root, *patterns) if not p.name.startswith(OTHER_TASKS)]
    found = [path for path in found if _has_keys(path)]
    splits = [_split_of(path) for path in found]
    if len(found) > 1 and ("" in splits or len(set(splits)) < len(found)):
        names = ", ".join(str(path.relative_to(root)) for path in found)
        raise InputError(f"{root} has several COCO files: {names}. Give the one to use.")
    return read_coco(found)


def read_coco(paths: list[Path]) -> list[Annotation]:
    annotations = []
    for path in paths:
        try:
            annotations += _read(path, keep_split=len(paths) > 1)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a COCO file of images, annotations and categories "
                f"({type(error).__name__}: {error})."
            ) from error
    return annotations


def _read(path: Path, keep_split: bool) -> list[Annotation]:
    index, split, problems = files.read_json(path), _split_of(path), []
    in_own_folder = path.resolve().parent.name.lower() == "annotations"
    find = Finder(path.resolve().parent.parent if in_own_folder else path.parent)
    classes = {each["id"]: text_of(str(each["name"])) for each in index["categories"]}

    pictures: dict[int, Annotation | None] = {}
    for each in index["images"]:
        place, pictures[each["id"]] = f"{path.name}, image {each['id']}", None
        size = (each["height"], each["width"]) if each.get("height") else None
        try:
            file = find(each["file_name"], split)
            pictures[each["id"]] = Annotation(
                file, place, split=split * keep_split, size=size, upright=False
            )
        except InputError as error:
            problems.append(f"{place}: {error}")
    for each in index["annotations"]:
        if each["image_id"] not in pictures or each["category_id"] not in classes:
            problems.append(f"annotation {each.get('id')}: its image or category is not listed")
        elif picture := pictures[each["image_id"]]:
            picture.labels.append(classes[each["category_id"]])
            if each.get("bbox"):
                left, top, width, height = map(float, each["bbox"])
                box = Box(left, top, left + width, top + height)
                picture.objects.append((picture.labels[-1], box))
    check(problems, path)
    if not pictures:
        raise InputError(f"{path} lists no images.")
    return [picture for picture in pictures.values() if picture]


def _split_of(path: Path) -> str:
    return split_called(path.stem) or split_called(path.resolve().parent.name)


def _has_keys(path: Path) -> bool:
    content = path.read_bytes()  # Parsing a large file twice would take long.
    return all(f'"{key}"'.encode() in content for key in KEYS)
