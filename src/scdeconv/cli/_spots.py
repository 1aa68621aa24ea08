"""`scdeconv spots`: the cell types of the spots of slides."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from anndata import AnnData
from typer import Option

from scdeconv import get, io, pl, tl
from scdeconv._grouping import Grouping
from scdeconv._measurement import Scale
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import Writers, check_folder
from scdeconv.cli._options import SCALE, Common, Folder, Groups, Malignant, Reference, none_or, read_malignant
from scdeconv.cli._outputs import RESULT_FILE, result_writers, save_results
from scdeconv.cli._small_files import read_cell_sizes

_MOST_DRAWN_SLIDES = 36


@with_option_groups
def spots(
    console: Console,
    slide: Annotated[
        list[Path],
        Option(metavar="PATH", help="Space Ranger's folder, or an h5ad, zarr or rds of spots. Repeat it for several."),
    ],
    reference: Reference,
    out: Folder,
    common: Common,
    groups: Groups = None,
    malignant: Malignant = None,
    max_types: Annotated[
        int | None, Option(min=1, help="The most types in a spot: 2 for bins or beads of a cell or two.")
    ] = None,
    sheet: Annotated[str | None, Option(help="The assay to read, where an R object has several.")] = None,
    library_key: Annotated[str, Option(help="The column of slides, which are fitted apart; or 'none'.")] = "auto",
    tissue: Annotated[str | None, Option(help="One of the signature's tissues, if it has several.")] = None,
    cell_size: Annotated[
        str,
        Option(metavar="auto|reference|FILE", help="RNA per cell: from the slide, the reference, or a table of types."),
    ] = "auto",
    layer: Annotated[
        str | None, Option(help="A layer's name, X or raw. By default the slot nearest to counts.")
    ] = None,
    scale: Annotated[Scale, Option(help=SCALE)] = "auto",
) -> None:
    """Estimate the cell types in each spot of a spatial slide."""
    check_folder(out, _writers(None), console)
    adata = io.read_visium(slide, sheet=sheet)
    with console.about("reference"):
        sources = reference.open(common)
        grouping = sources.read_groups(groups)
        labels = [*sources.labels(), *(grouping or ())]
        sizes = read_cell_sizes(cell_size, labels)
        signature = sources.signature(grouping if sources.several else None, tissue)
    tl.deconvolve_spots(
        adata,
        signature,
        malignant=read_malignant(malignant),
        max_types=max_types,
        library_key=none_or(library_key),
        tissue=tissue,
        cell_size=sizes,
        gene_map=common.gene_map,
        layer=layer,
        scale=scale,
        n_jobs=common.n_jobs,
    )
    save_results(adata, _writers(None if sources.several else grouping), out, console)


def _writers(groups: Grouping | None) -> Writers[AnnData]:
    usual = result_writers(groups)
    return {
        **{name: usual[name] for name in ("fractions.csv", "fractions_rna.csv", "fractions_states.csv")},
        "fit.csv": _write_fit,
        "spots.png": partial(_write_map, groups),
        **{name: usual[name] for name in ("report.html", RESULT_FILE)},
    }


def _write_fit(adata: AnnData, path: Path) -> None:
    x, y = np.asarray(adata.obsm["spatial"]).T[:2]
    io.write_fractions(get.fit(adata).assign(x=x, y=y), path)


def _write_map(groups: Grouping | None, adata: AnnData, path: Path) -> None:
    from matplotlib import pyplot as plt

    slides = pd.unique(get.fit(adata)["slide"])[:_MOST_DRAWN_SLIDES]
    pl.spots(adata, groups=groups, library_id=slides)
    plt.savefig(path, dpi=200, format="png")
    plt.close()
