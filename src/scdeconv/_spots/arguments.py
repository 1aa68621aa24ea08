"""The arguments of a deconvolution of spots, checked before any spot is fitted."""

from numbers import Integral

import numpy as np
from anndata import AnnData

from scdeconv import _result
from scdeconv._deconvolve.cells import CellSize, check_sizes
from scdeconv._messages import InputError
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._spots.components import Components

_MOST_TYPES = 200


def check_target(adata: AnnData, key: str) -> None:
    """Refuse what could not hold the result."""
    if not isinstance(adata, AnnData):
        raise InputError(
            f"The slide must be an AnnData of spots x genes, not a {type(adata).__name__}. Read Space Ranger's folder "
            "with sd.io.read_visium, or take the table of a SpatialData."
        )
    _result.check_target(adata, key)


def type_labels(signature: AnnData) -> list[str]:
    """Return the labels of one tissue's signature, unless there are more than a fit takes."""
    if signature.n_obs > _MOST_TYPES:
        raise InputError(
            f"The signature has {signature.n_obs:,} cell types, and a fit takes {_MOST_TYPES}. Build it with broader "
            "labels as groupby=, and the fine ones as state_key=."
        )
    return list(map(str, signature.obs["cell_type"]))


def choose_parameters(max_types: int | None, *, adds_tumour: bool) -> SpotParameters:
    """Return the model's constants. A tumour with no profile of its own could not be told from a background."""
    parameters = SpotParameters(background=not adds_tumour)
    if max_types is None:
        return parameters
    if isinstance(max_types, bool) or not isinstance(max_types, Integral) or max_types < 1:
        raise InputError(f"max_types={max_types!r} is no number of types. Use 1 or more, or leave it out.")
    return parameters.for_few_cells(int(max_types))


def known_sizes(cell_size: CellSize, known: Components) -> np.ndarray | None:
    """Return each component's RNA per cell, or `None` where it is to be learnt."""
    if (given := check_sizes(cell_size, known.labels)) is not None:
        return given.to_numpy()[known.type_of]
    if cell_size == "auto":
        return None
    counted = known.rna_content > 0
    if not (counted.any() and (counted | known.is_malignant).all()):
        raise InputError("This signature does not know its RNA per cell. Leave cell_size= out, or give it numbers.")
    return np.where(counted, known.rna_content, known.rna_content[counted].max())  # a tumour's cells are large
