"""A public reference by its name, and whatever else a user may give as `signature=`."""

import hashlib
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._measurement import Scale
from scdeconv._messages import InputError
from scdeconv._reference.combining import combine_signatures
from scdeconv._signature import NO_TISSUE, assemble
from scdeconv._version import __version__
from scdeconv.datasets._assemble import assemble_reference
from scdeconv.datasets._catalogue import download, find_name, recipes, sources_of
from scdeconv.io import as_signature, read_signature, write_h5ad

_One: TypeAlias = AnnData | pd.DataFrame | str | os.PathLike[str]
SignatureSource: TypeAlias = _One | Sequence[_One]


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
    load = _cached_reference if recipes()[known].method == "robust" else _published_matrix
    return load(known, download(known))


def find_signature(signature: SignatureSource | None, bulk: AnnData | None = None, *, scale: Scale = "auto") -> AnnData:
    """Return the signature that a name, a list or anything that `io.as_signature` takes stands for.

    Without one, it is the one that `bulk` carries. `scale` is that of any tables.
    """
    if signature is None:
        if bulk is None or _slots.SIGNATURE not in bulk.uns:
            raise InputError(
                "There is no signature. Give signature= a public reference's name, such as 'human/blood', "
                "'human/tumour' or 'mouse/blood' (sd.datasets.catalogue() lists them all); or the result of "
                "sd.tl.build_signature(reference), a genes x cell types DataFrame, or a path."
            )
        signature = bulk.uns[_slots.SIGNATURE]
    if isinstance(signature, list | tuple):
        found = [find_signature(one, scale=scale) for one in signature]
        return found[0] if len(found) == 1 else combine_signatures(found, {})
    if is_name(signature):
        return reference(find_name(str(signature), "is neither a file nor the name of a public reference"))
    return as_signature(signature, scale=scale)


def is_name(source: object) -> bool:
    """Tell what is meant as a name of the catalogue, known or not, from a path. A file that exists goes first."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (the method raises for an unknown user)
    return not (os.path.exists(path) or path.suffix or path.is_absolute() or len(path.parts) > 2)  # noqa: PTH110


def _published_matrix(name: str, paths: list[Path]) -> AnnData:
    """Return one of the two papers' matrices as it is. Only tissue-ImmuCC's are of one tissue."""
    (source,), method = sources_of(name), recipes()[name].method
    table = read_signature(*paths, scale=source.scale)
    obs = table.obs[["cell_type"]].assign(tissue=name.partition("tissue_immucc_")[2].replace("_", " ") or NO_TISSUE)
    facts = {"name": name, "citation": source.citation, "file": source.file}
    return assemble(table.X, obs, table.var, scale=source.scale, platform=source.platform, method=method, **facts)


def _cached_reference(name: str, paths: list[Path]) -> AnnData:
    """Return the copy that this code made of these files, or else make one. A cache that fails costs only time."""
    cache, stem = paths[0].parent, name.replace("/", "_")
    saved = cache / "combined" / f"{stem}.{_fingerprint(name)}.h5ad"
    with suppress(InputError, OSError):
        if saved.is_file():
            signature = read_signature(saved)
            signature.uns["malignant"] = list(signature.uns["malignant"])
            return signature
    signature = assemble_reference(name, paths)
    with suppress(InputError, OSError):
        if cache.stat().st_mode & stat.S_IWUSR:  # root could write anyway, and should not
            write_h5ad(signature, saved, overwrite=True)
            for outdated in set(saved.parent.glob(f"{stem}.*.h5ad")) - {saved}:
                outdated.unlink()
    return signature


def _fingerprint(name: str) -> str:
    """Identify the files and the package, which between two versions is known by the time of its last change."""
    package = (path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".csv", ".toml"))
    changed = max(path.stat().st_mtime_ns for path in package)
    facts = [__version__, changed, *(source.sha256 for source in sources_of(name))]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
