"""What stands in for unrelated photographs, of which users have none.

It holds no pixel, only features of the scout's trunk. `benchmarks/unrelated.py` writes it.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

FILE = Path(__file__).with_name("unrelated.npz")
COARSE = ("cells", "shifts")  # are stored as whole steps, which compress well
STEPS_IN_A_DEVIATION = 3
NEIGHBOURS = 12


@dataclass(frozen=True, eq=False)
class Unrelated:
    cells: np.ndarray  # the scout's negatives
    origins: np.ndarray  # for each cell, the number of the photograph under it
    photographs: np.ndarray  # a glance at each, to tell those that look like a user's subject
    # How a pasted picture's cells change when the grey around it becomes a photograph: an affine
    # map, what that leaves unexplained for some cells, and where in its picture each of those was.
    context: np.ndarray
    shifts: np.ndarray
    places: np.ndarray

    @classmethod
    def load(cls) -> "Unrelated":
        with np.load(FILE) as stored:
            arrays = {name: stored[name] for name in cls.__annotations__}
            arrays |= {name: arrays[name] * stored[f"{name}_step"] for name in COARSE}
        return cls(**{k: x if k == "origins" else x.astype("float32") for k, x in arrays.items()})

    def save(self) -> None:
        arrays = {name: x.astype("float16") for name, x in vars(self).items()}
        arrays |= {
            "origins": self.origins.astype("int16"),
            "context": self.context.astype("float32"),
        }
        for name in COARSE:
            arrays[f"{name}_step"] = step = getattr(self, name).std(axis=0) / STEPS_IN_A_DEVIATION
            arrays[name] = np.rint(getattr(self, name) / step).clip(-127, 127).astype("int8")
        np.savez_compressed(FILE, **arrays)

    def surrounded(
        self, cells: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The cells of subjects on grey, as they might be in the middle of a photograph.

        A cell sees far past a small subject. Without this, only negatives would have real
        surroundings, and the head would learn to refuse those.
        """
        alike = KDTree(self.places).query(targets[:, 1:], NEIGHBOURS)[1]
        drawn = alike[np.arange(len(cells)), rng.integers(NEIGHBOURS, size=len(cells))]
        return cells @ self.context[:-1] + self.context[-1] + self.shifts[drawn]
