"""Turn one table into a samples x genes AnnData, by its layout."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import ID_COLUMNS, damaged_names, plain_header
from scdeconv._messages import InputError, listed
from scdeconv.io._labels import distinct, typed
from scdeconv.io._layouts import LENGTHS, MEASURES, PLAIN, Layout, Orientation, find_layout, geo_samples, orient
from scdeconv.io._stores import repeated_names_allowed
from scdeconv.io._table import Table

_FILE_ENDING = re.compile(
    r"([._-]?(ReadsPerGene\.out|Aligned[.\w]*\.out)|[._](rna_seq\.augmented_star_gene_counts|genes|isoforms|htseq"
    r"|counts?|sorted|markdup))*(\.(csv|tsv|txt|tab|sf|results|xlsx|counts?|htseq|[bs]am|cram))?(\.(gz|bz2|xz))?$",
    re.IGNORECASE,
)


def sample_name(path: Path) -> str:
    """Name a sample after its file, or after its folder where a program gives every file one name."""
    name = _FILE_ENDING.sub("", path.name, count=1)
    return path.resolve().parent.name if name in ("", "quant", "abundance") else name


def to_anndata(table: Table, *, orientation: Orientation = "auto", measure: str | None = None) -> AnnData:
    """Arrange a table as samples x genes. The samples' names may still repeat."""
    layout = find_layout(table)
    record = {"file": table.path.name, "layout": layout.name, "orientation": "genes_in_rows"}
    values, var, obs, unit = table.values.T, table.rows, table.columns, layout.unit
    if not table.head.has_header:
        obs = obs.set_axis(_column_names(table, layout))
    if layout.one_sample or (layout.columns and obs.index.tolist() == layout.columns):
        at = _pick_measure(obs.index, measure, table.path)
        record["measure"], unit = obs.index[at], MEASURES.get(plain_header(obs.index[at]))
        values, obs = values[[at]], pd.DataFrame(index=[sample_name(table.path)])
    elif measure is not None:
        raise InputError(f"measure= picks a column of a one-sample file, and {table.path} is not one. Leave it out.")
    elif layout is PLAIN and table.head.has_header:
        record["orientation"] = orient(table, orientation)
        if record["orientation"] == "samples_in_rows":
            values, var, obs = table.values, obs, var
    elif layout.name.startswith("GEO"):
        obs = geo_samples(table)
    elif layout.name == "featureCounts":
        short = [sample_name(Path(PureWindowsPath(name).name)) for name in obs.index]
        obs = obs.assign(file=obs.index).set_axis(short if len(set(short)) == len(short) else obs.index)

    var = gene_table(var).rename_axis("transcript_id" if layout.transcripts else None)
    if damaged := damaged_names(var.index.tolist()):
        record["damaged"] = listed(damaged)
    with repeated_names_allowed():
        return AnnData(values, obs=typed(obs), var=var, uns={"read": record | ({"unit": unit} if unit else {})})


def gene_table(text: pd.DataFrame) -> pd.DataFrame:
    """Make a `var` of annotation columns: distinct names, and the gene's length as `length`."""
    headers = [plain_header(name) for name in text.columns]
    var = typed(text)
    length = next((var.columns[headers.index(name)] for name in LENGTHS if name in headers), None)
    if length is not None:
        bases = pd.to_numeric(var[length].astype(object), errors="coerce").to_numpy(dtype=float)
        var = var.drop(columns=[name for name in var if name.lower() == "length"])
        var = var.assign(length=bases) if (bases > 0).any() else var
    names = np.array(text.index, dtype=object)
    for column in (i for i, name in enumerate(headers) if ID_COLUMNS.fullmatch(name)):
        names = np.where(names == "", text.iloc[:, column].to_numpy(dtype=object), names)
    sample = names[:: len(names) // 100 + 1].tolist()
    if all(re.fullmatch(r"[-\d.,]*", name) for name in sample) and sum(map(str.isdecimal, sample)) <= len(sample) / 2:
        raise InputError(f"The table has no column of gene names: its rows start with {listed(sample, 4)}. Add one.")
    return var.set_axis(distinct(names.tolist()))


def _column_names(table: Table, layout: Layout) -> list[str]:
    count, name = len(table.columns), sample_name(table.path)
    if count == 1:
        return [name]
    if count == len(layout.columns):
        return layout.columns
    if layout.name == "HTSeq":
        return [f"{name}_{i + 1}" for i in range(count)]
    raise InputError(
        f"{table.path} has no header: its first row is {listed(table.head.rows[0], 4)}. Add a row that names the "
        "columns. If that is the row, and the names are numbers, leave its first cell empty or write 'gene' there."
    )


def _pick_measure(columns: pd.Index, measure: str | None, path: Path) -> int:
    headers = [plain_header(name) for name in columns]
    wanted = list(MEASURES) if measure is None else [plain_header(measure)]
    wanted += [name for name, unit in MEASURES.items() if unit and unit == measure]
    at = next((headers.index(name) for name in wanted if name in headers), None)
    if at is None or headers.count(headers[at]) > 1:
        raise InputError(f"Set measure= to one column of {path}, which has {listed(columns)}.")
    return at
