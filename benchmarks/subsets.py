"""Parts of a dataset, for budgets that a CPU can meet."""

import numpy as np

import wsms_keras as wk


def subset(source: str, side: int | None = None, **sizes: int | None) -> wk.Data:
    """The same random images every time, as many as `sizes` gives each split. None is all."""
    data = wk.load_data(source, side)
    splits = {
        name: split.subset(np.random.default_rng(0).permutation(len(split))[: sizes.get(name)])
        for name, split in data.splits.items()
    }
    return wk.Data(splits, data.input_shape)
