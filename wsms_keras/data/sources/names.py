"""What the names of files and folders say."""

import os
import re
import unicodedata

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
# These name a split only alone, or with a word from FILLERS.
OTHER_SPLIT_NAMES = {
    "trainval": "train",
    "validate": "validation",
    "dev": "validation",
    "eval": "validation",
    "evaluation": "validation",
    "holdout": "test",
}
FILLERS = "set|data|dataset|split|images?|imgs?|files|labels?|seg"
ONLY_A_SPLIT = re.compile(
    rf"(?:{FILLERS})?({'|'.join(SPLIT_NAMES | OTHER_SPLIT_NAMES)})(?:{FILLERS})?"
)


def only_a_split(name: str) -> str:
    """The split that a name such as TestSet or train2017 means, where it can mean little else."""
    found = ONLY_A_SPLIT.fullmatch(re.sub(r"[\d\W_]+", "", name.lower()))
    return (SPLIT_NAMES | OTHER_SPLIT_NAMES)[found[1]] if found else ""


def split_called(name: str) -> str:
    """The same, for any name with such a word in it, as instances_val2017 or flowers_train."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return only_a_split(name) or next((SPLIT_NAMES[w] for w in words if w in SPLIT_NAMES), "")


def text_of(name: str) -> str:
    """One spelling of a name, whether macOS or Linux wrote its accents."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
