"""Draw the README's picture from the demo: python docs/draw_overview.py."""

import subprocess
import sys
import tempfile
from pathlib import Path

import anndata
from matplotlib.figure import Figure

import scdeconv as sd

with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-m", "scdeconv", "demo", "--out", folder], check=True)
    mixtures = anndata.read_h5ad(Path(folder, "result.h5ad"))
mixtures.obs_names = [str(number + 1) for number in range(mixtures.n_obs)]

figure = Figure(figsize=(9, 3.2), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=(4, 3))
sd.pl.fractions(mixtures, ax=left).set_xlabel("Mixture of held-out blood cells")
sd.pl.agreement(sd.tl.evaluate(mixtures), ax=right).get_legend().remove()
figure.savefig(Path(__file__).parent / "_static/overview.png", dpi=110)
