"""How many pictures are grouped, how long that takes, and a sheet of some pairs to look at."""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import tables
from wsms_keras.data import copies, dividing
from wsms_keras.data.sources import read_source

SHOWN, SIDE = 24, 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the data, for the table")
    parser.add_argument("source", help="what load_data takes; its train split is used")
    parser.add_argument("--images", type=int, help="by default all")
    parser.add_argument("--sheet", type=Path, help="a picture of pairs, each above its copy")
    args = parser.parse_args()
    split = read_source(args.source)["train"]
    split = split.subset(np.arange(len(split))[: args.images])
    split.column("digest")  # which decodes them

    start = time.perf_counter()
    groups = dividing.grouped(split).groups
    seconds = time.perf_counter() - start
    tracemalloc.start()
    dividing.divide(split, None, seed=0)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    sizes = np.bincount(groups)
    row = {"data": args.name, "images": len(split), "grouped": int(sizes[sizes > 1].sum())}
    row |= {"largest_group": int(sizes.max()), "seconds": seconds, "megabytes": megabytes}
    tables.append(tables.RESULTS / "copies.csv", row)

    pairs = copies.matches(split, copies.fingerprints(split))
    pairs = np.random.default_rng(0).permutation(pairs[pairs[:, 0] != pairs[:, 1]])[:SHOWN]
    if args.sheet and len(pairs):
        read = split.images.reader((SIDE, SIDE, 3))
        sheet = np.hstack([np.vstack(read(split.rows[pair])) for pair in pairs])
        Image.fromarray(sheet).save(args.sheet)


if __name__ == "__main__":
    main()
