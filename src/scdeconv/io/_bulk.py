"""Read bulk expression from one file, or from one file a sample."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import plain_header
from scdeconv._matrix import repeated_names_allowed
from scdeconv._messages import InputError, listed, logger
from scdeconv.io._atomic import AnyPath
from scdeconv.io._formats import read_file
from scdeconv.io._layouts import genes_in_rows, pick_measure, sample_name, to_anndata
from scdeconv.io._r_values import is_r_file
from scdeconv.io._sheets import join_sheet, listed_in
from scdeconv.io._stores import is_store
from scdeconv.io._table import Options, Orientation, Table, check_names, dense

# What to take from a folder: the first of these that it holds, one level down too, else every table in it.
_PROGRAMS = ("genes.results", "genes.fpkm_tracking", "quant.sf", "abundance.tsv", "star_gene_counts", "ReadsPerGene")
_TABLES = r"(?i)\.(csv|tsv|txt|tab|counts?|htseq|sf|results|gct|xls[xm]?|gz|bz2|xz)$"


def read_bulk(
    path: AnyPath | Sequence[AnyPath],
    *,
    samples: AnyPath | pd.DataFrame | Sequence[str] | None = None,
    exclude: str | Sequence[str] = (),
    orientation: Orientation = "auto",
    measure: str | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> AnnData:
    r"""Read bulk expression as samples x genes, with the values as the file has them.

    Parameters
    ----------
    path
        A text table, or an xlsx, h5ad, zarr or R file. Or a folder or list of files, whose samples are put together.
    samples
        A sample sheet, as a table or its path, which is joined to `obs` by name; or just the names of the samples.
    exclude
        The names of columns that are no samples, or of samples to leave out.
    orientation
        Where the genes of a plain table are. By default their names show it.
    measure
        Which of several measures of each sample to take: a header, assay or layer, `"counts"`, `"tpm"` or `"fpkm"`.
    decimal
        The decimal mark, for a file whose numbers, such as `1,234`, read both ways.
    sheet
        The worksheet, or the R object, assay or layer, in a file with several. `"lung/RNA"` names two of them.

    Returns
    -------
    The samples, with NaN for what is missing and the annotation in `obs` and `var`. `uns["read"]` records the `file`,
    `layout`, `orientation`, any `measure` and `damaged` names, and the `unit` where the layout proves it.

    Examples
    --------
    >>> import scdeconv as sd
    >>> from pathlib import Path
    >>> _ = Path("counts.csv").write_text("gene,Length,ctrl,dosed\nCD19,1900,90,80\nCD3E,1500,20,35\n")
    >>> _ = Path("sheet.csv").write_text("sample,dose\ndosed,2.5\nctrl,0\n")
    >>> bulk = sd.io.read_bulk("counts.csv", samples="sheet.csv")
    >>> bulk.obs["dose"].to_dict()
    {'ctrl': 0.0, 'dosed': 2.5}
    """
    exclude = [exclude] if isinstance(exclude, str) else list(map(str, exclude or ()))
    paths = _files(path, but=samples)
    options = Options(orientation, measure, decimal, sheet, exclude, listed_in(samples), is_bulk=True)
    with repeated_names_allowed():
        parts = [_read_one(file, options) for file in paths]
        bulk = parts[0] if len(parts) == 1 else _combine(parts, paths)
        known = set(map(plain_header, [*bulk.obs_names, *bulk.obs, *bulk.var])) if exclude else set()
        if unknown := [name for name in exclude if plain_header(name) not in known]:
            raise InputError(f"exclude= names {listed(unknown)}, but the samples are {listed(bulk.obs_names)}.")
        bulk.X = bulk.X if bulk.X.dtype.kind == "f" else bulk.X.astype(float)
        bulk = bulk[~is_out].copy() if (is_out := bulk.obs_names.isin(exclude)).any() else bulk
    record = bulk.uns["read"]
    check_names(bulk.obs_names, "sample", record["file"])
    if samples is not None:
        joined, absent = join_sheet(bulk.obs, samples, "samples", decimal)
        if absent:
            raise InputError(f"The sample sheet has no row for {listed(absent)}. Add them, or name them in exclude=.")
        bulk.obs = pd.concat([bulk.obs.drop(columns=joined.columns, errors="ignore"), joined], axis=1)
    details = ", ".join(record[key] for key in ("layout", "measure") if key in record)
    details += f"; about the genes: {listed(bulk.var)}" if len(bulk.var.columns) else ""
    logger.info(f"Read {bulk.n_obs:,} samples x {bulk.n_vars:,} genes from {record['file']} ({details}).")
    if "damaged" in record:
        logger.info(f"A spreadsheet has turned some gene names into dates, so they match nothing: {record['damaged']}.")
    return bulk


def as_samples(samples: Any, argument: str) -> Any:
    """Return the samples that an argument gives as a genes x samples table or a path, and anything else as it is."""
    if isinstance(samples, pd.DataFrame):
        names, genes = (pd.DataFrame(index=axis.astype(str)) for axis in samples.T.axes)
        return AnnData(samples.T.to_numpy(dtype=float), names, genes)
    if isinstance(samples, str) and not Path(samples).expanduser().exists():
        labels = " Labels of the reference go in a list." if argument == "background" else ""
        raise InputError(f"{argument}={samples!r} is no file. Give bulk samples or their path.{labels}")
    return read_bulk(samples) if isinstance(samples, str | PathLike) else samples


def _files(path: AnyPath | Sequence[AnyPath], *, but: object) -> list[Path]:
    if not isinstance(path, str | PathLike):
        paths = list(path) if np.iterable(path) and not isinstance(path, pd.DataFrame | AnnData) else []
        if not paths or not all(isinstance(item, str | PathLike) for item in paths):
            raise InputError("read_bulk takes a path, or a list of one path or more.")
        return [file for item in paths for file in _files(item, but=but)]
    folder = Path(path).expanduser()
    if not folder.is_dir() or is_store(folder):
        return [folder]
    sheet = Path(but).expanduser().resolve() if isinstance(but, str | PathLike) else None
    found = [file for file in [*folder.glob("*"), *folder.glob("*/*")] if not file.name.startswith((".", "~$"))]
    found = sorted(file for file in found if file.is_file() and file.resolve() != sheet)
    groups = [[file for file in found if name in file.name] for name in _PROGRAMS]
    if files := next(filter(None, groups), [f for f in found if f.parent == folder and re.search(_TABLES, f.name)]):
        return files
    raise InputError(f"The folder {folder} holds no tables. Give the files themselves.")


def _read_one(path: Path, options: Options) -> AnnData:
    bulk = read_file(path, options)
    if isinstance(bulk, Table):
        return to_anndata(bulk, options)
    measure, orientation = options.measure, options.orientation
    earlier, main = bulk.uns.get("read", {}), str(bulk.uns.get("X_name", "X"))
    record = {"file": path.name, "layout": earlier["layout"] if is_r_file(path) else path.suffix[1:].lower()}
    if measure is not None:
        record["measure"] = pick_measure([main, *filter(None, bulk.layers)], measure, path)
        if record["measure"] != main:
            bulk.X, bulk.uns["X_name"] = bulk.layers[record["measure"]], record["measure"]
    elif "unit" in earlier:
        record["unit"] = earlier["unit"]
    if bulk.X is None:
        raise InputError(f"{path} has no X. Put the expression values there, or set measure= to a layer.")
    if orientation == "auto" or is_r_file(path):
        # An object has a rule for where the genes go, so only names that are clearly genes overturn it.
        turned = genes_in_rows(bulk.obs_names.tolist(), bulk.var_names.tolist(), by_names_only=True)
        orientation = "genes_in_rows" if turned else "samples_in_rows"
    bulk = bulk.T if orientation == "genes_in_rows" else bulk
    bulk.uns["read"] = record | {"orientation": earlier["orientation"] if is_r_file(path) else orientation}
    return bulk


def _combine(parts: list[AnnData], paths: list[Path]) -> AnnData:
    """Stack the files' samples. A gene that a file lacks is missing from its samples."""
    first = parts[0]
    for part, path in zip(parts, paths, strict=True):
        is_same = all(part.uns["read"].get(key) == first.uns["read"].get(key) for key in ("layout", "measure", "unit"))
        if not is_same or is_store(path) or not part.var_names.isin(first.var_names).any():
            raise InputError(f"{paths[0]} and {path} are not tables of one layout and measure, with genes in common.")
    var = pd.concat([first.var, *(part.var for part in parts if not part.var_names.equals(first.var_names))])
    var = var[~var.index.duplicated()].copy()
    if lengths := [part.var["length"].reindex(var.index) for part in parts if "length" in part.var]:
        var["length"] = pd.concat(lengths, axis=1).where(lambda bases: bases > 0).mean(axis=1)
    values = np.full((sum(part.n_obs for part in parts), len(var)), np.nan)
    for part, rows in zip(parts, np.split(values, np.cumsum([part.n_obs for part in parts])), strict=False):
        rows[:, var.index.get_indexer(part.var_names)] = dense(part.X)
    obs = pd.concat([part.obs for part in parts])
    if "file" not in obs:
        obs["file"] = np.repeat([path.name for path in paths], [part.n_obs for part in parts]).astype(object)
    if len(obs) == len(paths):
        choices = [obs.index.tolist(), list(map(sample_name, paths)), [path.resolve().parent.name for path in paths]]
        obs.index = pd.Index(next((names for names in choices if len(set(names)) == len(names)), choices[1]))
    record = first.uns["read"] | {"file": f"{paths[0].name} and {len(paths) - 1} more"}
    return AnnData(values, obs=obs, var=var, uns={"read": record})
