"""Slides: Space Ranger's counts, positions and pictures wherever they lie, and slides that were saved as objects."""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._tables import damage_refused, existing, open_bytes
from scdeconv.io._atomic import AnyPath
from scdeconv.io._formats import read_file
from scdeconv.io._stores import is_store
from scdeconv.io._table import Options

_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]
# Forms of file names, best first. Archives such as GEO put a sample's name before them, and .gz after.
_POSITIONS = [r"positions\.parquet", r"positions\.csv", r"positions.*\.(csv|parq)", r"(?<!annotated_)cell_segm.*json"]
_COUNTS = [rf"{kind}.*{end}" for kind in ("filtered", "raw_feature") for end in (r"\.h5\b", "_matrix$", r"\.mtx")]
_COUNTS += [r"\.mtx", r"\.h5\b"]
_PREFIX = re.compile(r"(.*?)(spatial.)?(tissue_positions|(?<!annotated_)cell_segmentations)")
_HD_PART = re.compile(r"square_\d+um|segmented_outputs")


def read_visium(
    path: AnyPath | Sequence[AnyPath] | Mapping[str, AnyPath], *, images: bool = True, sheet: str | None = None
) -> AnnData:
    r"""Read the spots under tissue of one or more slides, in the form that scanpy and squidpy use.

    Parameters
    ----------
    path
        A run of Space Ranger, one kind of Visium HD's bins, a folder of GEO's loose files, or an h5ad, zarr or R file.
        A list of these gives one object over the genes that all have, and so does `{name: path}`.
    images
        Whether to read the pictures of the tissue.
    sheet
        The assay of an R object, as in :func:`read_bulk`.

    Returns
    -------
    Spots x genes, with the counts in `X`, each spot's (x, y) in pixels in `obsm["spatial"]`, its slide in
    `obs["library_id"]`, and each slide's `scalefactors` and `images` in `uns["spatial"]`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> from pathlib import Path
    >>> counts = Path("section/filtered_feature_bc_matrix")
    >>> counts.mkdir(parents=True, exist_ok=True)
    >>> _ = (counts / "matrix.mtx").write_text("%%MatrixMarket matrix coordinate integer general\n1 1 1\n1 1 7\n")
    >>> _ = (counts / "features.tsv").write_text("ENSG00000177455\tCD19\tGene Expression\n")
    >>> _ = (counts / "barcodes.tsv").write_text("AAAC-1\n")
    >>> _ = Path("section/tissue_positions_list.csv").write_text("AAAC-1,1,0,0,300,500\n")
    >>> sd.io.read_visium("section").obsm["spatial"].tolist()
    [[500.0, 300.0]]
    """
    paths = [path] if isinstance(path, str | PathLike) else list(path.values() if isinstance(path, Mapping) else path)
    if not paths:
        raise InputError("path= names no folder. Give the output of Space Ranger.")
    slides: list[AnnData] = []
    for at, source in enumerate(map(existing, paths)):
        is_object = source.is_file() or is_store(source)
        found = [_read_object(source, sheet, images)] if is_object else list(_read_folder(source, images))
        if len(found) == 1 and (len(paths) > 1 or isinstance(path, Mapping) or not is_object):
            _rename(found[0], str(list(path)[at]) if isinstance(path, Mapping) else _run_name(source))
        slides += map(_under_tissue, found)
    if len(slides) == 1:
        return slides[0]
    names = [slide.obs["library_id"].dropna().unique().tolist() for slide in slides]
    if pd.Index([name for own in names for name in own]).has_duplicates:
        raise InputError(f"The slides of {listed(paths)} would not have distinct names. Rename them.")
    whole = anndata.concat(slides, keys=[own[0] for own in names], index_unique="_", merge="same", uns_merge="unique")
    whole.obs["library_id"] = whole.obs["library_id"].astype("category")
    return whole


def _run_name(path: Path) -> str:
    inner = re.compile(rf"outs|binned_outputs|{_HD_PART.pattern}")
    name = next((part for part in path.resolve().parts[:0:-1] if not inner.fullmatch(part)), "slide")
    return re.sub(r"(?i)\.(h5ad|zarr|rds|rda|rdata)(\.gz)?$", "", name)


def _rename(adata: AnnData, name: str) -> None:
    """Name an object's one slide. Several keep their own names."""
    pictures = list(adata.uns.get("spatial", {}).values())
    if "library_id" not in adata.obs and len(pictures) > 1:
        raise InputError(f"{name} holds several slides, and has no obs['library_id'] to tell them apart. Add it.")
    if "library_id" not in adata.obs or adata.obs["library_id"].nunique() < 2:
        adata.obs["library_id"] = pd.Categorical([name] * adata.n_obs)
        adata.uns["spatial"] = {name: pictures[0]} if len(pictures) == 1 else {}


def _under_tissue(adata: AnnData) -> AnnData:
    is_off = adata.obs.get("in_tissue", pd.Series()).isin([0, False, "0", "False"]).to_numpy()
    return adata[~is_off].copy() if is_off.any() else adata


def _read_object(path: Path, sheet: str | None, images: bool) -> AnnData:
    adata = read_file(path, Options(sheet=sheet), is_large=not is_store(path))
    if not isinstance(adata, AnnData) or "spatial" not in adata.obsm:
        raise InputError(f"{path} has no positions. Give Space Ranger's folder, or an object with obsm['spatial'].")
    # CELLxGENE puts the flag is_single among the slides.
    pictures = {name: each for name, each in adata.uns.get("spatial", {}).items() if isinstance(each, Mapping)}
    adata.uns["spatial"] = pictures if images else {name: {**each, "images": {}} for name, each in pictures.items()}
    if "library_id" not in adata.obs and len(pictures) < 2:
        _rename(adata, next(iter(pictures), _run_name(path)))
    return adata


def _read_folder(folder: Path, images: bool) -> Iterator[AnnData]:
    """Read a slide for each file of positions. What stands before that file's usual name marks the slide's others."""
    folder = (folder / "outs" if (folder / "outs").is_dir() else folder).resolve()
    parts = [part for part in [*folder.glob("binned_outputs/*"), *folder.glob("*")] if _HD_PART.fullmatch(part.name)]
    folder = parts[0] if len(parts) == 1 else folder
    files = [file for file in [*folder.glob("*"), *folder.glob("*spatial/*")] if file.exists() and file.name[0] != "."]
    prefixes = sorted({found[1] for file in files if (found := _PREFIX.match(file.name))}) or [""]
    if len(parts) > 1 or len(set(re.findall(r"\d+um", " ".join(prefixes)))) > 1:
        raise InputError(f"{folder} is Visium HD. Give one kind of its bins: {listed(sorted(parts) or prefixes)}.")
    parents = folder.parents[:2] if _HD_PART.fullmatch(folder.name) else ()  # one set of pictures may serve all bins
    above = [file for parent in parents for file in parent.glob("spatial/*_image*")]
    matrices = [file.name for file in files if re.search(r"matrix\.(h5|mtx)", file.name)]
    if len(matrices) > 1 and (unplaced := [name for name in matrices if not name.startswith(tuple(prefixes))]):
        warn(f"{folder} has no positions for {listed(unplaced)}, so these counts are not read.")
    for prefix in prefixes:
        longer = tuple(other for other in prefixes if len(other) > len(prefix))
        own = [file for file in files if file.name.startswith(prefix) and not file.name.startswith(longer)]
        places, name = [own, files * (len(prefixes) == 1), above], prefix.strip("_-. ") or "slide"
        yield _read_slide(places, name, folder / prefix, images)


def _read_slide(places: list[list[Path]], name: str, source: Path, images: bool) -> AnnData:
    counts, positions = _find(places, *_COUNTS), _find(places, *_POSITIONS)
    if counts is None or positions is None:
        lacks = "filtered_feature_bc_matrix.h5" if counts is None else "spatial/tissue_positions.csv"
        raise InputError(f"{source} has no {lacks}, nor another form of it. Add it, or unpack its archive.")
    adata, table = read_file(counts, Options()), _read_positions(positions)
    assert isinstance(adata, AnnData)
    if len(absent := adata.obs_names.difference(table.index)):
        raise InputError(f"{positions} lacks the spots {listed(absent, 3)} of {counts}. Both must come from one run.")
    table = table.loc[adata.obs_names].rename_axis(None)
    adata.obs = table.iloc[:, :-2].astype(int).assign(library_id=pd.Categorical([name] * len(table)))
    adata.obsm["spatial"] = table[["pxl_col_in_fullres", "pxl_row_in_fullres"]].to_numpy()
    adata.uns["spatial"] = {name: _read_pictures(places, images)}
    return adata


def _find(places: list[list[Path]], *forms: str) -> Path | None:
    """Return the file of the best form in the nearest place that has one."""
    for files, form in product(places, forms):
        if found := sorted(file for file in files if re.search(form, file.name)):
            if len({file.name.removesuffix(".gz") for file in found}) > 1:
                raise InputError(f"Nothing shows which of {listed(found, 3)} to read. Give each slide its own folder.")
            return found[0]
    return None


@contextmanager
def _unpacked(path: Path) -> Iterator[io.BytesIO]:
    with damage_refused(path, "as Space Ranger writes it"), open_bytes(path) as file:
        yield io.BytesIO(file.read())


def _read_positions(path: Path) -> pd.DataFrame:
    """Space Ranger 2 added a header to the same six columns. People rename the file, so its first line decides."""
    with _unpacked(path) as file:
        if ".geojson" in path.name:
            cells = json.load(file)["features"]
            centres = [np.mean(cell["geometry"]["coordinates"][0][1:], axis=0)[::-1] for cell in cells]
            barcodes = [f"cellid_{int(cell['properties']['cell_id']):09}-1" for cell in cells]
            table = pd.DataFrame(centres, barcodes, _COLUMNS[-2:])
        else:
            names = None if ".parquet" in path.name or b"in_tissue" in file.getvalue()[:200] else _COLUMNS
            table = pd.read_parquet(file) if ".parquet" in path.name else pd.read_csv(file, names=names)
            table = table[_COLUMNS].astype({"barcode": str}).set_index("barcode").astype(float)
        if table.index.has_duplicates or table.isna().any(axis=None):
            raise ValueError("it repeats barcodes or has empty fields")
    return table


def _read_pictures(places: list[list[Path]], images: bool) -> dict[str, Any]:
    from PIL import Image

    found: dict[str, Any] = {"images": {}, "scalefactors": {}}
    if path := _find(places, r"scalefactors.*\.json"):
        with _unpacked(path) as file:
            found["scalefactors"] = json.load(file)
    for size in ("hires", "lowres") if images else ():
        if path := _find(places, rf"{size}_image.*\.png", rf"{size}_image.*\.(jpe?g|tif)"):
            with _unpacked(path) as file:
                found["images"][size] = np.array(Image.open(file).convert("RGB"))
    if images and not (found["images"] and found["scalefactors"]):
        logger.info("A slide lacks tissue_lowres_image.png or scalefactors_json.json, so its maps have no picture.")
    return found
