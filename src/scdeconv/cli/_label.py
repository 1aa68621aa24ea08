"""`scdeconv label`: cell types for cells that have none."""

from pathlib import Path
from typing import Annotated, Literal

from anndata import AnnData
from typer import Option

from scdeconv import _slots, datasets, io, tl
from scdeconv._measurement import Scale
from scdeconv._messages import InputError
from scdeconv._signature import is_signature
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._options import Common, CountsLayer, Decimal, OrientationOption, ScaleOption, Sheet
from scdeconv.cli._small_files import read_genes, read_groups

_KEY = "scdeconv_label"  # apart from any labels that the cells have


@with_option_groups
def label(
    console: Console,
    cells: Annotated[Path, Option(metavar="PATH", help="The cells, in any form that `run --reference` takes.")],
    reference: Annotated[
        str,
        Option(
            metavar="NAME|PATH",
            help="A name from `scdeconv references`, a signature, a genes x cell types table, or labelled cells.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The table of labels (.csv or .tsv), which --labels takes.")],
    common: Common,
    merge: Annotated[
        list[str] | None,
        Option(metavar="FILE|GROUP=LABEL,LABEL", help="Merge the reference's labels into broader ones."),
    ] = None,
    method: Annotated[Literal["pearson", "spearman"], Option(help="The kind of correlation.")] = "pearson",
    min_score: Annotated[float, Option(min=-1, max=1, help="A cell with a lower correlation gets no label.")] = 0.2,
    genes: Annotated[str | None, Option(metavar="FILE", help="The genes to correlate on, one a line.")] = None,
    layer: CountsLayer = None,
    scale: ScaleOption = "auto",
    orientation: OrientationOption = "auto",
    decimal: Decimal = None,
    sheet: Sheet = None,
    reference_groupby: Annotated[str, Option(help="The column of cell types, for labelled cells.")] = "cell_type",
    reference_scale: ScaleOption = "auto",
) -> None:
    """Label single cells by their correlation with a reference."""
    io.check_outputs([out], inputs=console.inputs, overwrite=common.force)
    if out.name.lower().removesuffix(".gz").rpartition(".")[2] not in ("csv", "tsv", "txt"):
        raise InputError(f"The labels are written as a table. End out={str(out)!r} in .csv or .tsv.")
    with console.about("reference"):
        profiles = _read_profiles(reference, reference_scale)
        types = _slots.column(profiles, "cell_type" if is_signature(profiles) else reference_groupby, "groupby")
    adata = io.read_reference(cells, orientation=orientation, decimal=decimal, sheet=sheet)
    tl.label_cells(
        adata,
        profiles,
        merge=read_groups(merge, [str(name) for name in types.dropna().unique()], "merge"),
        key_added=_KEY,
        method=method,
        min_score=min_score,
        genes=read_genes(genes) if genes else None,
        reference_groupby=reference_groupby,
        reference_scale="auto" if is_signature(profiles) else reference_scale,
        gene_map=common.gene_map,
        layer=layer,
        scale=scale,
        n_jobs=common.n_jobs,
    )
    table = adata.obs[[_KEY, f"{_KEY}_score", f"{_KEY}_margin"]].set_axis(["cell_type", "score", "margin"], axis=1)
    io.write_fractions(table.rename_axis("cell"), out, overwrite=common.force)
    counts = table["cell_type"].astype(object).fillna("(no label)").value_counts()
    console.tell(f"{counts.rename_axis(None).to_string()}\nWrote {out}.")


def _read_profiles(source: str, scale: Scale) -> AnnData:
    """Open labelled cells or a signature. A table without labels is one of genes x cell types."""
    if not datasets.is_name(source):
        opened = io.read_reference(source)
        if len(opened.obs.columns):
            return opened
    return datasets.find_signature(source, scale=scale)
