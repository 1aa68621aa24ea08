"""Cell-type fractions of bulk samples."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _result, _slots
from scdeconv._deconvolve.align import Table, align
from scdeconv._deconvolve.cells import CellSize, check_sizes, to_cells
from scdeconv._deconvolve.diagnose import diagnose
from scdeconv._deconvolve.methods import METHODS, Estimator, fit_robust
from scdeconv._deconvolve.options import Options
from scdeconv._deconvolve.shared import share_genes
from scdeconv._deconvolve.store import Answer, store
from scdeconv._deconvolve.tumour import fit_tumours, malignant_labels, normal_mask
from scdeconv._deconvolve.unknown import fit_with_unknown
from scdeconv._deconvolve.weights import Weights
from scdeconv._genes import GeneMap
from scdeconv._measurement import BulkReader, Scale, Unit, measure
from scdeconv._measurement.table import PlatformChoice
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._model import Method
from scdeconv._model.parameters import Parameters
from scdeconv._priors import NORMAL, Priors
from scdeconv._signature import find_tissue, for_tissue
from scdeconv.datasets import SignatureSource, find_signature

MOST_TYPES = 200
_MOST_PERMUTATIONS = 100_000
_PARAMETERS, _built_in_priors = Parameters(), cache(Priors)  # never handed to the user, so never edited


def deconvolve(
    bulk: AnnData,
    signature: SignatureSource | None = None,
    *,
    method: Method | None = None,
    tissue: str | None = None,
    scale: Scale = "auto",
    unit: Unit = "auto",
    platform: PlatformChoice = "auto",
    gene_length: str | os.PathLike[str] | pd.Series | Mapping[str, float] | None = None,
    gene_map: GeneMap | None = None,
    quantile_map: bool | None = None,
    malignant: bool | str | Iterable[str] | None = None,
    normal: str | Sequence[bool] | np.ndarray | pd.Series | None = None,
    unknown: bool = False,
    cell_size: CellSize = "auto",
    priors: Priors | None = None,
    parameters: Parameters | None = None,
    permutations: int = 0,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "fractions",
    layer: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate the fraction of each cell type in each bulk sample.

    How the table was measured is decided once, from a few of its samples. Given that, a sample's answer depends on
    neither the other samples, the order of the genes nor the number of threads. Only `normal=` lets others in.

    Parameters
    ----------
    bulk
        Samples x genes. NaN is a missing value.
    signature
        A signature, an AnnData that holds one, a genes x types DataFrame, a path, a name from
        :func:`scdeconv.datasets.catalogue`, or a list of those to combine. By default `bulk.uns["signature"]`.
    method
        By default the signature's own, which is `"robust"` unless a preset or a published matrix names another.
    tissue
        One of the signature's tissues, or a column of `bulk.obs` that names each sample's. By default the only
        tissue, or else `bulk.obs["tissue"]`.
    scale
        The scale of the bulk's values. Logs must be declared unless the values prove their base.
    unit
        `"counts"` are reads of whole transcripts, which are divided by gene length; `"umi"` also stands for 3' tags.
        By default, the values decide, once for the whole table.
    platform
        `"same"` if the samples were measured as the reference was, as sums of its own kind of cells are, and
        `"other"` for real tissue against single cells. By default, the values decide, once for the whole table.
    gene_length
        A column of `bulk.var`, a Series or dict, or a path. By default `bulk.var["length"]`, or else the built-in
        lengths for human and mouse.
    gene_map
        A table, dict, GTF or array platform file from IDs to genes, for either side.
    quantile_map
        Map each sample onto the reference's distribution first. By default only for the `"refges"` preset.
    malignant
        For tumours: the label or labels whose profile differs from patient to patient; or `True` where the reference
        has no such cells, which adds the type `"malignant"`. Fractions are then of all cells, and
        :func:`scdeconv.get.fit` has the purity. By default, those that a reference from the catalogue marks; `False`
        turns that off.
    normal
        The samples that are known to hold no tumour: a mask, or the name of a boolean column of `obs`. They teach what
        this organ's normal cells are, whose share is then the type `"normal tissue"`.
    unknown
        Estimate the share of RNA that the reference cannot explain. It needs a signature with all its genes, and
        arrays need an array reference.
    cell_size
        RNA per cell, which turns RNA shares into cell fractions. `"reference"` uses the reference's UMIs. With
        `"robust"`, `"auto"` weighs those against a prior by lineage. Or give a number for every type; only the ratios
        count.
    priors, parameters
        The tables and the constants of the default method, in place of its own.
    permutations
        With `"nu_svr"`, the number of shuffles behind each sample's p-value.
    rng
        A seed or generator for the shuffles.
    key_added
        The start of every key that is written.
    layer
        The layer of `bulk` to use in place of `X`.
    n_jobs
        Threads. By default, every core.
    copy
        Return a copy of `bulk` with the results, and leave `bulk` as it is.

    Returns
    -------
    `None`, or the copy. With the default `key_added`, these are written:

    `obsm["fractions"]`, `obsm["fractions_rna"]`
        Each type's share of the cells and of the RNA, with a last column `unknown` in the latter if asked for.
    `obsm["fractions_lower"]`, `obsm["fractions_upper"]`
        The 90% interval of each cell fraction; NaN for methods other than `"robust"`.
    `obsm["fractions_covariance"]`, `obsm["fractions_rna_covariance"]`
        What :func:`scdeconv.get.fractions` makes other intervals from.
    `obsm["fractions_states"]`, `obsm["fractions_rna_states"]`
        The shares of the states, if the signature has any. They have intervals and covariances too.
    `obsm["fractions_fit"]`
        Each sample's status and fit, as :func:`scdeconv.get.fit` describes.
    `uns["fractions"]`, `varm["fractions"]`
        The parameters, the genes supplied, matched and used, each type's markers and RNA per cell,
        and the signature over the shared genes.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=4)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> sd.get.fractions(bulk).sum(axis=1).round(6).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    _check_bulk(bulk, key_added, unit, platform)
    arguments: dict[str, object] = {"own_signature": signature is None or signature is bulk.uns.get(_slots.SIGNATURE)}
    arguments |= {} if layer is None else {"layer": layer}
    signature = find_signature(signature, bulk)
    tissues = _sample_tissues(bulk, signature, tissue)
    options = _choose_options(
        signature,
        tissues,
        method,
        malignant,
        normal_mask(bulk, normal),
        unknown,
        cell_size,
        quantile_map,
        permutations,
        rng,
        priors,
        parameters,
        n_jobs,
    )
    estimator, values = METHODS[options.method], BulkReader.open(bulk, layer, scale)
    shared = share_genes(
        signature, bulk, tissues, options, with_states=estimator.fits_states, gene_map=gene_map, gene_length=gene_length
    )

    measurement = measure(
        values, bulk.var, shared.yardstick(options.priors), unit=unit, platform=platform, gene_map=gene_map
    )
    tables, answers = align(values, shared, tissues, measurement, options), []
    for table in (table for table in tables if len(table.rows)):
        weights = _fit(estimator, table)
        fractions = to_cells(table, weights)
        quality = diagnose(table, weights)
        answers.append(Answer(table, weights, fractions, quality))
    stored = store(bulk, tables, answers, key_added, arguments, copy=copy)
    return stored if copy else None


def _fit(estimator: Estimator, table: Table) -> Weights:
    """Fit by the chosen method. The unknown share is always the default method's."""
    if table.options.malignant and estimator.finds_tumours:
        return fit_tumours(table)
    if not table.options.unknown:
        return estimator.fit(table)
    with_unknown = fit_with_unknown(table)
    fitted = with_unknown if estimator.fit is fit_robust else estimator.fit(table)
    return replace(fitted, metrics=with_unknown.metrics | fitted.metrics)


def _check_bulk(bulk: AnnData, key: str, unit: str, platform: str) -> None:
    """Refuse what is no table of samples, or could not hold the result."""
    if not isinstance(bulk, AnnData):
        raise InputError(
            f"The bulk must be an AnnData of samples x genes, not a {type(bulk).__name__}. Read a file with "
            "sd.io.read_bulk(path), or wrap a genes x samples table as anndata.AnnData(table.T)."
        )
    _result.check_target(bulk, key)
    check_choice("unit", unit, get_args(Unit))
    check_choice("platform", platform, get_args(PlatformChoice))


def _sample_tissues(bulk: AnnData, signature: AnnData, tissue: str | None) -> np.ndarray:
    """Return the signature's tissue for each sample."""
    known = signature.obs["tissue"].to_numpy(dtype=str).tolist()
    if tissue is None and len(set(known)) > 1 and "tissue" in bulk.obs:
        tissue = "tissue"
    if tissue in bulk.obs and tissue not in known:
        if (absent := bulk.obs[tissue].isna()).any():
            raise InputError(f"obs[{tissue!r}] is empty for {listed(bulk.obs_names[absent])}. Fill in their tissue.")
        codes, names = pd.factorize(bulk.obs[tissue].astype(str))
    else:
        only = known[0] if tissue is None and len(set(known)) == 1 else tissue
        codes, names = np.zeros(bulk.n_obs, dtype=int), [only]
    found = []
    for name in names:
        if name is None or find_tissue(name, known) is None:
            for_tissue(signature, name)  # raises, with the choices
        found.append(str(find_tissue(name, known)))
        if not 2 <= (n_types := known.count(found[-1])) <= MOST_TYPES:
            raise InputError(
                f"The signature has {n_types:,} cell type(s) for tissue {name!r}, and a fit takes 2 to {MOST_TYPES}. "
                "Build it with another groupby= or cell_types=."
            )
    return np.array(found, dtype=object)[codes]


def _choose_options(
    signature: AnnData,
    tissues: np.ndarray,
    method: str | None,
    malignant: bool | str | Iterable[str] | None,
    normal: np.ndarray | None,
    unknown: bool,
    cell_size: CellSize,
    quantile_map: bool | None,
    permutations: int,
    rng: int | np.random.Generator | None,
    priors: Priors | None,
    parameters: Parameters | None,
    n_jobs: int | None,
) -> Options:
    """Fill in the defaults, and refuse what does not go together."""
    check_choice("method", method := str(method or signature.uns["method"]), tuple(METHODS))
    if not 0 <= permutations <= _MOST_PERMUTATIONS:
        raise InputError(f"permutations={permutations:,} is out of range. Use 0 to {_MOST_PERMUTATIONS:,}.")
    if permutations and not METHODS[method].has_p_values:
        raise InputError("permutations= is part of method='nu_svr'. Set that, or leave permutations= out.")
    types = signature.obs["cell_type"].to_numpy(dtype=object)
    labels = list(pd.unique(types))
    if unknown and _slots.UNKNOWN in labels:
        raise InputError("unknown=True adds a column 'unknown', and the signature has a type of that name. Rename it.")
    tumours = malignant_labels(signature, labels, malignant)
    if unknown and tumours:
        raise InputError(
            f"With tumour cells ({listed(tumours)}), RNA that the reference cannot explain is counted as theirs. "
            "Leave unknown= out, or set malignant=False."
        )
    if normal is not None and not tumours:
        raise InputError("normal= is for tumours. Set malignant= too, or leave it out.")
    if normal is not None and NORMAL in labels:
        raise InputError(f"normal= adds the type {NORMAL!r}, and the signature has one of that name. Rename it.")
    added = [NORMAL] * (normal is not None) + [label for label in tumours if label not in labels]
    if added and not METHODS[method].finds_tumours:
        raise InputError(
            "malignant=True and normal= are part of method='robust'. Set that, or name the malignant labels."
        )
    used = np.isin(signature.obs["tissue"].to_numpy(), pd.unique(tissues))
    given = check_sizes(cell_size, [*pd.unique(types[used]), *set(added) - {NORMAL}])
    if given is None:
        given = "counted" if cell_size == "auto" and not METHODS[method].has_size_prior else str(cell_size)
    if quantile_map is None:
        quantile_map = signature.uns["params"].get("preset") == "refges" and "quantiles" in signature.uns
    return Options(
        method,
        labels + added,
        added,
        tumours,
        normal=normal,
        unknown=bool(unknown),
        cell_size=given,
        quantile_map=bool(quantile_map),
        permutations=int(permutations),
        seed=int(np.random.default_rng(rng).integers(2**63)) if permutations else 0,
        priors=priors or _built_in_priors(),
        parameters=parameters or _PARAMETERS,
        n_jobs=n_jobs,
    )
