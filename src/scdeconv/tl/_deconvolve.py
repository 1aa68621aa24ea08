"""Cell-type fractions of bulk samples."""

import os
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _result, _slots
from scdeconv._deconvolve.arguments import check_bulk, choose_options
from scdeconv._deconvolve.cohort import fit_cohort, sample_tissues
from scdeconv._deconvolve.outcome import describe_run, describe_trouble
from scdeconv._deconvolve.plan import Plan
from scdeconv._deconvolve.quantities import CellSize
from scdeconv._deconvolve.reader import BulkReader
from scdeconv._deconvolve.unit import Unit
from scdeconv._expression.witness import witness
from scdeconv._genes import GeneMap
from scdeconv._measurement import Scale
from scdeconv._messages import logger, warn
from scdeconv._model import Method
from scdeconv._model.parameters import Parameters
from scdeconv._priors import Priors
from scdeconv.datasets import SignatureSource, find_signature


def deconvolve(
    bulk: AnnData,
    signature: SignatureSource | None = None,
    *,
    method: Method | None = None,
    tissue: str | None = None,
    scale: Scale = "auto",
    unit: Unit = "auto",
    gene_length: str | os.PathLike[str] | pd.Series | Mapping[str, float] | None = None,
    gene_map: GeneMap | None = None,
    quantile_map: bool | None = None,
    malignant: bool | str | Iterable[str] | None = None,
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

    A sample's answer depends on neither the other samples, the order of the genes nor the number of threads.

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
        The shares of the states, if the signature has any.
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
    check_bulk(bulk, key_added, unit)
    own_signature = signature is None or signature is bulk.uns.get(_slots.SIGNATURE)
    profiles = find_signature(signature, bulk)
    tissues = sample_tissues(bulk, profiles, tissue)
    options = choose_options(
        profiles, tissues, method, malignant, unknown, cell_size, permutations, rng, priors, parameters
    )
    if quantile_map is None:
        quantile_map = profiles.uns["params"].get("preset") == "refges" and "quantiles" in profiles.uns

    reader = BulkReader.open(bulk, layer, scale)
    plan = Plan.of(
        bulk,
        reader,
        profiles,
        tissues,
        options,
        unit=unit,
        quantile_map=bool(quantile_map),
        gene_map=gene_map,
        gene_length=gene_length,
    )
    result = fit_cohort(plan, tissues, options, n_jobs)

    fit = result.fit_table(bulk.obs_names)
    record = (
        plan.record(result, options) | {"own_signature": own_signature} | ({} if layer is None else {"layer": layer})
    )
    notes, troubles = (
        describe_run(record, result),
        describe_trouble(record, fit, key_added, is_slide="spatial" in bulk.obsm),
    )
    record |= {"notes": np.array(notes, dtype=str), "warnings": np.array(troubles, dtype=str)}
    seen = witness(plan.alignment)  # before the copy, which closes a backed file
    if copy:
        bulk = bulk.to_memory(copy=True) if bulk.isbacked else bulk.copy()
    _result.store_bulk(bulk, key_added, result, fit, record, plan.alignment.positions)
    bulk.obsm[key_added + _slots.WITNESS] = seen
    for line in notes:
        logger.info(line)
    for message in troubles:
        warn(message)
    return bulk if copy else None
