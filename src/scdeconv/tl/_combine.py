"""One signature from several."""

from collections.abc import Sequence

from anndata import AnnData

from scdeconv._genes import GeneMap
from scdeconv._grouping import Grouping, membership
from scdeconv._messages import InputError, logger
from scdeconv._reference.combining import combine_signatures, labels_of
from scdeconv._signature import for_tissue
from scdeconv.datasets import SignatureSource, find_signature


def combine(
    signatures: Sequence[SignatureSource],
    *,
    groups: Grouping | None = None,
    tissue: str | None = None,
    gene_map: GeneMap | None = None,
) -> AnnData:
    """Make one signature from several, whatever their platforms and genes.

    The types that they share reveal each platform's factor on each gene. With those taken out, the profiles of one
    type are averaged, and their disagreement widens the intervals. A type that only one of them has is kept, and
    so is every gene. :doc:`/catalogue` has the method.

    Parameters
    ----------
    signatures
        Signatures, names from :func:`scdeconv.datasets.catalogue`, genes x types DataFrames or paths.
    groups
        `{common name: [labels]}`, for labels of types or states in any of the signatures. Other types keep their
        labels, and are one type where those are equal. A warning names any that still look like one type.
    tissue
        The tissue to take from signatures that have several.
    gene_map
        A table, dict, GTF or array platform from IDs to genes, for any of the signatures.

    Returns
    -------
    A new signature, on the linear scale. `obs["n_references"]` counts the signatures behind each type.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> halves = [sd.tl.build_signature(half) for half in (cells[::2], cells[1::2])]
    >>> both = sd.tl.combine(halves, groups={"Myeloid": ["CD14+ Monocyte", "Dendritic"]})
    >>> int(both.obs.loc["Myeloid", "n_references"])
    2
    """
    if not isinstance(signatures, list | tuple):
        raise InputError(f"signatures= takes a list, such as [mine, 'human/blood'], not a {type(signatures).__name__}.")
    found = [find_signature(signature) for signature in signatures]
    found = [for_tissue(one, tissue) if one.obs["tissue"].nunique() > 1 else one for one in found]
    names = {} if groups is None else membership(labels_of(found), groups).stack().loc[lambda member: member > 0].index
    combined = combine_signatures(found, dict(list(names)), gene_map)
    logger.info(
        f"Combined signature: {combined.n_obs} cell types, of which {(combined.obs['n_references'] > 1).sum()} "
        f"are in several references, and {combined.n_vars:,} genes."
    )
    return combined
