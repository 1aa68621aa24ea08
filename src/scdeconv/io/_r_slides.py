"""The positions, slide names and pictures of Seurat objects and SpatialExperiments, where squidpy has them."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv.io._r_values import RValue

_WIDEST_LOWRES = 1000  # Space Ranger's pictures have 600 and 2,000 pixels or more


def add_seurat_slides(adata: AnnData, seurat: RValue) -> AnnData:
    """Place each spot by the first of the object's images that has it. Later ones may be cut from that."""
    positions, slides = np.full((adata.n_obs, 2), np.nan), np.full(adata.n_obs, None)
    for name, image in images.items() if (images := seurat.get("images")) else ():
        found = _positions(image).reindex(adata.obs_names).to_numpy(float)
        if not (is_new := np.isnan(positions[:, 0]) & ~np.isnan(found[:, 0])).any():
            continue
        positions[is_new], slides[is_new] = found[is_new], name
        if (picture := image.get("image")) and (factors := image.get("scale.factors")) and len(picture.vector()) > 1:
            pixels = picture.vector().reshape(picture["dim"].vector(), order="F")
            size = "lowres" if max(pixels.shape) <= _WIDEST_LOWRES else "hires"
            _add_picture(adata, name, size, (255 * pixels.clip(0, 1)).round(), factors[size].vector()[0])
    if any(slides):
        adata.obsm["spatial"], adata.obs["library_id"] = positions, pd.Categorical(slides)
    return adata


def add_experiment_slides(adata: AnnData, experiment: RValue) -> AnnData:
    """Take a SpatialExperiment's `spatialCoords`, `sample_id` and the pictures that are in the file."""
    if not (coordinates := experiment.get("int_colData", "spatialCoords")) or not len(coordinates.vector()):
        return adata
    positions, _, axes = coordinates.matrix()
    adata.obsm["spatial"] = positions[:, [1, 0] if axes is not None and "row" in axes[0] else [0, 1]].astype(float)
    adata.obs["library_id"] = adata.obs["sample_id"].astype("category")
    if (images := experiment.get("int_metadata", "imgData")) and images.get("data"):
        for row, (_, image) in zip(images.frame().itertuples(), images["data"].items(), strict=True):
            # A raster has a colour such as #RRGGBB for each pixel, row after row.
            colours = raster.vector() if (raster := image.get("image")) and raster.classes == ["raster"] else [""]
            if raster and all(str(colour).startswith("#") for colour in colours):
                pixels = np.frombuffer(bytes.fromhex("".join(colour[1:7] for colour in colours)), np.uint8)
                pixels = pixels.reshape(*raster["dim"].vector(), 3)
                _add_picture(adata, row.sample_id, row.image_id, pixels, row.scaleFactor)
    return adata


def _positions(image: RValue) -> pd.DataFrame:
    """Return x and y by spot: a table for Slide-seq and older Visium, and centroids for the rest."""
    if table := image.get("coordinates"):
        found = table.frame()
        return found[["imagecol", "imagerow"]] if "imagecol" in found else found.iloc[:, :2]
    if not (centroids := image.get("boundaries", "centroids")):
        return pd.DataFrame(columns=["x", "y"])
    found = pd.DataFrame(centroids["coords"].matrix().values[:, :2], centroids.names("cells"))
    # Visium's x was the picture's row, until Seurat began to mark the objects in which it is not.
    is_upright = (mark := image.get("coords_x_orientation")) and "horizontal" in mark.vector()
    return found.iloc[:, ::-1] if image.classes == ["VisiumV2"] and not is_upright else found


def _add_picture(adata: AnnData, slide: str, size: str, pixels: np.ndarray, scale: float) -> None:
    found = adata.uns.setdefault("spatial", {}).setdefault(slide, {"images": {}, "scalefactors": {}})
    found["images"][size], found["scalefactors"][f"tissue_{size}_scalef"] = pixels.astype(np.uint8), float(scale)
