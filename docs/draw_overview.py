"""Draw the README's picture from the demo: python docs/draw_overview.py."""

from pathlib import Path

from matplotlib.figure import Figure
from scdeconv.cli._demo import demo_data

import scdeconv as sd

cells, mixtures = demo_data()
mixtures.obs_names = [str(number + 1) for number in range(mixtures.n_obs)]
sd.tl.deconvolve(mixtures, sd.tl.build_signature(cells))

figure = Figure(figsize=(9, 3.2), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=(4, 3))
sd.pl.fractions(mixtures, ax=left).set_xlabel("Mixture of held-out blood cells")
sd.pl.agreement(sd.tl.evaluate(mixtures), ax=right).get_legend().remove()
figure.savefig(Path(__file__).parent / "_static/overview.png", dpi=110)
