"""The time of `build_signature` beside `sc.get.aggregate`, on few and on many cells of three tissues.

python -m benchmarks.references
"""

import logging
from functools import partial

import scdeconv as sd
from benchmarks.cases import PANEL
from benchmarks.speed import baselines, inputs
from benchmarks.speed.measure import best

SOURCES = {
    "blood": inputs.PBMC,
    "breast tumour": PANEL / "solid/references/breast_wu_cid4465.h5ad",
    "mouse lung": PANEL / "references/mouse_lung_zilionis.h5ad",
}


def main():
    logging.getLogger("scdeconv").setLevel(logging.ERROR)
    print("| Tissue | Cells | `build_signature` | `sc.get.aggregate` | Times as fast |\n|---|---|---|---|---|")
    for tissue, path in SOURCES.items():
        for n_cells in (2000, 200_000):
            cells = inputs.cells(n_cells, path)
            own, other = (best(partial(work, cells)).seconds for work in (sd.tl.build_signature, baselines.moments))
            print(f"| {tissue} | {n_cells:,} | {own:.3f} s | {other:.3f} s | {other / own:.1f} |")


if __name__ == "__main__":
    main()
