"""Turn one table into a samples x genes AnnData, by its layout."""

import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import damaged_names, gene_likeness, plain_header
from scdeconv._matrix import repeated_names_allowed
from scdeconv._messages import InputError, listed
from scdeconv.io._annotation import gene_table, typed
from scdeconv.io._columns import GENE_COLUMN, SUMMARY
from scdeconv.io._layouts import (
    PLAIN,
    STRANDS,
    Layout,
    are_measures,
    find_layout,
    geo_samples,
    orient,
    pick_measure,
    split_measures,
    unit_of,
)
from scdeconv.io._samples import only_samples
from scdeconv.io._table import Options, Table, dense

_FILE_ENDING = re.compile(
    r"([._-]?(ReadsPerGene\.out|Aligned[.\w]*\.out)|[._](rna_seq\.augmented_star_gene_counts|genes|isoforms|htseq"
    r"|counts?|sorted|markdup))*(\.(csv|tsv|txt|tab|sf|results|xlsx?|counts?|htseq|[bs]am|cram|fpkm_tracking))?"
    r"(\.(gz|bz2|xz))?$",
    re.IGNORECASE,
)
# HTSeq's and STAR's counts of the reads that fell in no gene
_UNASSIGNED = r"(__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
_UNASSIGNED += r"|N_(unmapped|multimapping|noFeature|ambiguous)"


def sample_name(path: Path) -> str:
    """Name a sample after its file, or after its folder where a program gives every file one name."""
    name = _FILE_ENDING.sub("", path.name[-255:], count=1)
    return path.resolve().parent.name if name in ("", "quant", "abundance", "genes", "isoforms") else name


def to_anndata(table: Table, options: Options) -> AnnData:
    """Arrange a table as samples x genes. The samples' names may still repeat."""
    layout = find_layout(table)
    if _is_long(table):
        raise InputError(f"{table.path} has a row for each gene in each sample. Pivot it to genes x samples.")
    table = _name_samples(table, layout)
    orientation = orient(table, options.orientation) if layout is PLAIN and any(table.header) else "genes_in_rows"
    table = without_totals(table if orientation == "genes_in_rows" else table.turned())
    table, measure = _one_measure(table, layout, options)

    var = gene_table(table.rows, table.decimal).rename_axis("transcript_id" if layout.transcripts else None)
    obs = typed(table.columns.drop(columns="", errors="ignore"), table.decimal)
    record = {"file": table.path.name, "layout": layout.name, "orientation": orientation, "measure": measure}
    record["unit"] = unit_of(measure) if measure else layout.unit
    record["damaged"] = listed(damaged) if (damaged := damaged_names(var.index.tolist())) else None
    with repeated_names_allowed():
        return AnnData(table.values.T, obs, var, uns={"read": {key: text for key, text in record.items() if text}})


def without_totals(table: Table) -> Table:
    """Drop the rows of unassigned reads, and a row called Total that no other exceeds."""
    names = table.rows.index.astype("string[pyarrow]")
    is_kept = ~names.str.fullmatch(f"(?:{_UNASSIGNED})").to_numpy(bool)
    for row in np.flatnonzero(names.str.contains("total|sum", case=False).to_numpy(bool)):
        if SUMMARY.fullmatch(plain_header(names[row])):
            some = np.nan_to_num(dense(table.values[:, :20]))
            is_kept[row] = (some[row] < some[is_kept].max(axis=0)).any()
    if not is_kept.any() or all(np.isnan(dense(table.values[:, [i]])).all() for i in range(len(table.columns))):
        raise InputError(f"No row of {table.path} has a value. Check that the file is whole.")
    return table if is_kept.all() else table.turned().with_columns(is_kept).turned()


def _is_long(table: Table) -> bool:
    """Tell a table whose genes come again for each value of another column. They would be summed as repeats."""
    text = [(table.corner, table.rows.index), *table.rows.items()]
    for title, cells in text:
        genes, names = pd.factorize(cells)
        if 1 < len(names) <= len(genes) / 2 and _are_genes(title, names, table.columns.index):
            for other in [*(cells for _, cells in text), *dense(table.values[:, :30]).T]:
                samples, labels = pd.factorize(other, use_na_sentinel=False)
                n_pairs = len(pd.unique(genes * len(labels) + samples))
                if len(labels) <= len(genes) / 2 and n_pairs >= max(0.9 * len(genes), 0.3 * len(names) * len(labels)):
                    return True
    return False


def _are_genes(title: str, names: pd.Index, headers: pd.Index) -> bool:
    """Where the headers are genes, a column of genes says which was knocked out in each sample."""
    return (
        bool(GENE_COLUMN.fullmatch(plain_header(title)) or gene_likeness(names) > 0.3) and gene_likeness(headers) <= 0.5
    )


def _name_samples(table: Table, layout: Layout) -> Table:
    """Give the columns the names and notes that the layout keeps elsewhere than in the header."""
    if layout.name == "HTSeq":  # whose further attributes have no count of unassigned reads
        table = table.set_aside(np.isnan(dense(table.values[table.rows.index.str.endswith("no_feature")])).all(axis=0))
    columns, name = table.columns, sample_name(table.path)
    if layout.name.startswith("GEO"):
        return replace(table, columns=geo_samples(table))
    if layout.name == "featureCounts":
        short = [sample_name(Path(PureWindowsPath(file).name)) for file in columns.index]
        names = short if len(set(short)) == len(short) else columns.index
        return replace(table, columns=columns.assign(file=columns.index).set_axis(names))
    if any(table.header):
        return table
    if len(columns) == 1:
        names = [name]
    elif layout.name == "HTSeq":
        names = [f"{name}_{i + 1}" for i in range(len(columns))]
    elif layout.name == "STAR" and len(columns) == len(STRANDS):
        names = STRANDS
    else:
        raise InputError(f"{table.path} has no header. Add one, or if its names are numbers, empty its first cell.")
    return replace(table, columns=columns.set_axis(names))


def _one_measure(table: Table, layout: Layout, options: Options) -> tuple[Table, str | None]:
    """Keep one column for each sample, and return which measure of it that is."""
    headers = table.columns.index.tolist()
    pairs = split_measures(table, options, one_sample=layout.one_sample or headers == STRANDS)
    if pairs is None:
        if options.measure is not None:
            raise InputError(f"measure= picks one of several measures, and {table.path} has one. Leave it out.")
        if layout.name == "GCT" or not any(table.header):  # where the format says that all are samples
            return table, None
        return only_samples(table, options, are_measures(headers, options)), None
    measure = pick_measure([name for _, name in pairs if name], options.measure, table.path)
    chosen = {sample for sample, name in pairs if name == measure}
    is_chosen = np.array([name == measure for _, name in pairs])
    is_kept = is_chosen | np.array([not name or sample not in chosen for sample, name in pairs])
    names = np.where(is_chosen, [sample or sample_name(table.path) for sample, _ in pairs], headers).astype(object)
    table = replace(table, columns=table.columns.set_axis(names)).with_columns(is_kept)
    return table if layout.one_sample else only_samples(table, options, ~is_chosen[is_kept]), measure
