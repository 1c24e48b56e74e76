"""Choose the images that a model can fairly be scored on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsms_keras.card import Card
from wsms_keras.data import Data, Source, Split, copies, record
from wsms_keras.data.dividing import divide, grouped
from wsms_keras.data.loading import SPLITS, check_readable
from wsms_keras.data.sources import read_source
from wsms_keras.errors import InputError, check_choice


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Images to score, in their groups. If `is_fair` is False, the model has seen them all."""

    split: Split
    words: str  # which images they are
    left_out: int = 0
    is_fair: bool = True

    @classmethod
    def without(cls, seen: np.ndarray, split: Split, words: str) -> "HeldOut":
        if split.in_trained_group is not None:
            seen = seen | split.in_trained_group[split.rows]
        split, count = grouped(split), int(seen.sum())
        if seen.all():
            return cls(split, words, count, is_fair=False)
        if count:
            words = f"held out: {words} but {count:,} used in training, or grouped with those"
        return cls(split.subset(~seen), words, count)

    def fair(self) -> "HeldOut":
        if not self.is_fair:
            raise InputError(no_figure(self.words, self.left_out))
        return self


def no_figure(words: str, count: int) -> str:
    return (
        f"There is no accuracy to give: every one of {words} ({count:,}) was used in training, "
        "or is a copy of such a picture or in its group. Score the model on new pictures."
    )


def held_out(
    cards: Sequence[Card], source: Data | Source, split: str | None = None, whole: bool = False
) -> HeldOut:
    """Images that none of these models was trained on, unless `whole` keeps them all."""
    if isinstance(source, Data):
        splits, undivided = source.splits, source.undivided
    else:
        splits = read_source(source, any(card.multi_label for card in cards))
        undivided = splits["train"] if splits.keys() == {"train"} else None
        if split in ("train", "validation") and "train" in splits and "validation" not in splits:
            check_readable([splits["train"]])
            splits["train"], splits["validation"] = divide(splits["train"], None, seed=0)
    # Without an up-to-date record from `train`, assume that `fit` used the training split.
    unrecorded = any(card.fitted is None and not card.numbered for card in cards)
    if undivided is None or (unrecorded and isinstance(source, Data)):
        split = split or next(name for name in reversed(SPLITS) if splits.get(name))
    if split:
        check_choice("split", split, [name for name in SPLITS if splits.get(name)])
    chosen = splits[split] if split else undivided
    assert chosen is not None
    check_readable([chosen])

    chosen, words = grouped(chosen), f"the {split} split" if split else "all the images"
    seen = np.zeros(len(chosen), bool)
    if split == "train" or whole:
        return HeldOut(chosen, words)
    for card in cards:
        seen |= record.seen_in(card.pictures, chosen)
    if not split:
        seen = with_their_groups(seen, chosen)
    elif unrecorded and "train" in splits:
        train = splits["train"].subset(splits["train"].column("readable"))
        seen[copies.matches(chosen, copies.fingerprints(train))[:, 0]] = True
    if not split and all(card.trained and not (card.pictures or card.numbered) for card in cards):
        words += ", with no record of which the model was trained on"
    return HeldOut.without(seen, chosen, words)


def with_their_groups(seen: np.ndarray, split: Split) -> np.ndarray:
    assert split.groups is not None
    return np.isin(split.groups, split.groups[seen])
