"""A public reference as a signature."""

from anndata import AnnData

from scdeconv.datasets._cache import cached_reference
from scdeconv.datasets._catalogue import download, find_name
from scdeconv.datasets._published import paper_loaders


def reference(name: str) -> AnnData:
    """Return a public reference as a signature. Its files are downloaded once, and checked on every use.

    They are kept in your cache folder, or in the one that the environment variable `SCDECONV_CACHE` names.

    Parameters
    ----------
    name
        A name from :func:`catalogue`, such as `"human/blood"`. It also serves as `signature=` by itself.

    Returns
    -------
    The signature. `obs` has each type's `cell_type_ontology_term_id` and `lineage`, and marks a tumour's own cells as
    `malignant` and profiles of `nuclei`. `uns["states"]` lists the finer states of the types, `uns["malignant"]` the
    malignant labels, and `uns["params"]["citation"]` the works to cite. The labels are model-labelled.

    Examples
    --------
    >>> import scdeconv as sd
    >>> "human/breast_cancer" in sd.datasets.catalogue().index
    True
    >>> sd.datasets.reference("human/breast_cancer").uns["malignant"]  # doctest: +SKIP
    ['Malignant cell']
    """
    known = find_name(name)
    loader = paper_loaders().get(known)
    return loader() if loader else cached_reference(known, download(known))
