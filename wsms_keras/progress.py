"""Progress bars, as widgets in a notebook that has those."""

import warnings

with warnings.catch_warnings(action="ignore"):  # In a notebook that has none, tqdm warns of it.
    from tqdm.auto import tqdm

__all__ = ["tqdm"]
