"""Whatever a user may give as `signature=`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._measurement import Scale
from scdeconv._messages import InputError
from scdeconv._reference.combining import combine_signatures
from scdeconv.datasets._catalogue import find_name
from scdeconv.datasets._load import reference
from scdeconv.io import as_signature

_One: TypeAlias = AnnData | pd.DataFrame | str | os.PathLike[str]
SignatureSource: TypeAlias = _One | Sequence[_One]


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
        return found[0] if len(found) == 1 else combine_signatures(found)
    if is_name(signature):
        return reference(find_name(str(signature), "is neither a file nor the name of a public reference"))
    return as_signature(signature, scale=scale)


def is_name(source: object) -> bool:
    """Tell what is meant as a name of the catalogue, known or not, from a path. A file that exists goes first."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (the method raises for an unknown user)
    return not (os.path.exists(path) or path.suffix or path.is_absolute() or len(path.parts) > 2)  # noqa: PTH110
