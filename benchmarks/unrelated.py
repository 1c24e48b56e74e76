"""Write what the scout knows of unrelated photographs: statistics of its trunk's features.

The shipped file is from 100 photographs of ImageNet, one of every tenth class. None of them is in
the scenes benchmark.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import wsms_keras as wk
from wsms_keras.data.placing import place, window_of
from wsms_keras.training.scouting import tiles
from wsms_keras.training.scouting.lookout import Lookout
from wsms_keras.training.scouting.unrelated import FILE, Unrelated
from wsms_keras.transforms.focusing import TRUNK, new_scout
from wsms_keras.view import View

TILES = 560
SHIFTS = 6000


def varied(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A part of it, often in other colours, so that a hundred photographs stand for many more."""
    if rng.random() < 0.4:
        return picture
    share = rng.uniform(0.35, 1)
    corner = rng.uniform(0, 1 - share, 2)
    part = window_of(picture, np.r_[corner, corner + share], (320, 320))
    return tiles.recoloured(part, rng.uniform(0.8, 2.5), rng) if rng.random() < 0.6 else part


def made_tile(
    pictures: list[Image.Image], seed: int, on_grey: bool
) -> tuple[tiles.Tile, list[int]]:
    """Some of them pasted on another, or in the same places on grey, and the number of each."""
    rng = np.random.default_rng(seed)
    chosen = rng.integers(len(pictures), size=tiles.MOST_PASTED + 1).tolist()
    *pasted, ground = (varied(pictures[i], rng) for i in chosen)
    canvas = Image.new("RGB", (tiles.SIDE, tiles.SIDE), tiles.GREY)
    side = np.exp(rng.uniform(np.log(110), np.log(700)))
    left, top = rng.uniform(-side, 0, 2)
    for x in () if on_grey else np.arange(left, tiles.SIDE, side):
        for y in np.arange(top, tiles.SIDE, side):
            place(canvas, ground, (x, y, x + side, y + side))
    return tiles.Tile(canvas, tiles.paste_all(canvas, pasted, rng), 0.05), chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="+")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    pictures = [Image.open(path).convert("RGB") for path in args.photographs]
    lookout = Lookout(new_scout(source=wk.create_model(TRUNK)), View((224, 224, 3)))
    made, numbers = zip(*(made_tile(pictures, seed, False) for seed in range(TILES)), strict=True)
    twins = lookout.tile_cells(made_tile(pictures, seed, True)[0] for seed in range(TILES))
    rows = []
    for (tile, cells), (_, bare), chosen in zip(
        lookout.tile_cells(made), twins, numbers, strict=True
    ):
        kept, targets = tiles.targets(tile, rng)
        centres = tiles.CENTRES[kept, None]
        inside = ((tile.boxes[:, :2] <= centres) & (centres <= tile.boxes[:, 2:])).all(axis=2)
        origins = np.take(chosen, np.where(inside.any(axis=1), inside.argmax(axis=1), -1))
        rows.append((cells[kept], bare[kept], targets[:, 1:], origins, inside.any(axis=1)))
    cells, bare, places, origins, is_pasted = map(np.concatenate, zip(*rows, strict=True))

    x, y = np.c_[bare, np.ones(len(bare))][is_pasted], cells[is_pasted]
    keep = np.eye(x.shape[1], y.shape[1])  # The penalty pulls toward no change.
    context = keep + np.linalg.solve(x.T @ x + 1e4 * np.eye(len(keep)), x.T @ (y - x @ keep))
    shifts, places = (y - x @ context)[:SHIFTS], places[is_pasted][:SHIFTS]
    Unrelated(cells, origins, lookout.glances(pictures), context, shifts, places).save()
    print(f"{len(cells):,} cells, {FILE.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
