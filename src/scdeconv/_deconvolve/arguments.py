"""The arguments of a deconvolution, checked before any value is read."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _result, _slots
from scdeconv._deconvolve.quantities import CellSize, check_sizes
from scdeconv._deconvolve.unit import Unit
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._model import Method
from scdeconv._model.parameters import Parameters
from scdeconv._priors import MALIGNANT, Priors

_MOST_PERMUTATIONS = 100_000
_built_in_priors = cache(Priors)  # never handed to the user, so never edited


@dataclass(frozen=True)
class Options:
    """What the user chose. `labels` are the result's columns, and end with any added tumour."""

    method: str
    labels: list[str]
    malignant: list[str]
    adds_malignant: bool
    unknown: bool
    cell_size: str | pd.Series
    permutations: int
    seed: int
    priors: Priors
    parameters: Parameters

    @property
    def has_errors(self) -> bool:
        """Whether the default method runs, by itself or for the unknown share. Only it knows its errors."""
        return self.method == "robust" or self.unknown


def check_bulk(bulk: AnnData, key: str, unit: str) -> None:
    """Refuse what is no table of samples, or could not hold the result."""
    if not isinstance(bulk, AnnData):
        raise InputError(
            f"The bulk must be an AnnData of samples x genes, not a {type(bulk).__name__}. Read a file with "
            "sd.io.read_bulk(path), or wrap a genes x samples table as anndata.AnnData(table.T)."
        )
    _result.check_target(bulk, key)
    check_choice("unit", unit, get_args(Unit))


def choose_options(
    signature: AnnData,
    tissues: np.ndarray,
    method: str | None,
    malignant: bool | str | Iterable[str] | None,
    unknown: bool,
    cell_size: CellSize,
    permutations: int,
    rng: int | np.random.Generator | None,
    priors: Priors | None,
    parameters: Parameters | None,
) -> Options:
    """Fill in the defaults, and refuse what does not go together."""
    check_choice("method", method := str(method or signature.uns["method"]), get_args(Method))
    if not 0 <= permutations <= _MOST_PERMUTATIONS:
        raise InputError(f"permutations={permutations:,} is out of range. Use 0 to {_MOST_PERMUTATIONS:,}.")
    if permutations and method != "nu_svr":
        raise InputError("permutations= is part of method='nu_svr'. Set that, or leave permutations= out.")
    types = signature.obs["cell_type"].to_numpy(dtype=object)
    labels = list(pd.unique(types))
    if unknown and _slots.UNKNOWN in labels:
        raise InputError("unknown=True adds a column 'unknown', and the signature has a type of that name. Rename it.")
    tumours = _malignant_labels(signature, labels, False if malignant is None and unknown else malignant)
    if unknown and tumours:
        raise InputError("With malignant=, the RNA that the reference cannot explain is tumour. Leave unknown= out.")
    if (added := [label for label in tumours if label not in labels]) and method != "robust":
        raise InputError("malignant=True is part of method='robust'. Set that, or name the malignant labels.")
    used = np.isin(signature.obs["tissue"].to_numpy(), pd.unique(tissues))
    given = check_sizes(cell_size, [*pd.unique(types[used]), *added])
    return Options(
        method,
        labels + added,
        tumours,
        adds_malignant=bool(added),
        unknown=bool(unknown),
        cell_size=str(cell_size) if given is None else given,
        permutations=int(permutations),
        seed=int(np.random.default_rng(rng).integers(2**63)) if permutations else 0,
        priors=priors or _built_in_priors(),
        parameters=parameters or Parameters(),
    )


def _malignant_labels(signature: AnnData, labels: list[str], malignant: bool | str | Iterable[str] | None) -> list[str]:
    if malignant is None or isinstance(malignant, bool | np.bool_):
        marked = signature.obs["malignant"].to_numpy(dtype=bool) if "malignant" in signature.obs else []
        own = list(pd.unique(signature.obs["cell_type"].to_numpy(dtype=object)[marked]))
        return own if malignant is None else (own or [MALIGNANT]) if malignant else []
    named = list(dict.fromkeys(map(str, malignant if pd.api.types.is_list_like(malignant) else [malignant])))
    if absent := [label for label in named if label not in labels]:
        raise InputError(
            f"malignant= names {listed(absent)}, which the signature lacks. Choose from {listed(labels, 40)}, or set "
            "malignant=True if it has no tumour cells."
        )
    return named
