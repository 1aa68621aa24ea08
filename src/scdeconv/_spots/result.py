"""From the fits of slides to the stored fractions and flags."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _result, _slots
from scdeconv._deconvolve.cells import CellSize, check_sizes
from scdeconv._matrix import Matrix
from scdeconv._messages import InputError
from scdeconv._model import to_shares
from scdeconv._model.spots import DEFAULTS
from scdeconv._spots.profiles import Profiles
from scdeconv._spots.quality import judge
from scdeconv._spots.slide import SlideFit


@dataclass(frozen=True)
class Result:
    """The answers for all slides, with spots in the order given."""

    profiles: Profiles
    #: Spots x components: shares of the cells, and of the counts.
    cells: np.ndarray
    rna: np.ndarray
    fit: pd.DataFrame
    #: One row for each slide and fitted gene, and for each slide and component.
    gene_factors: pd.DataFrame
    cell_sizes: pd.DataFrame

    @classmethod
    def of(
        cls, fits: dict[str, SlideFit], rows: dict[str, np.ndarray], profiles: Profiles, sizes: np.ndarray | None
    ) -> "Result":
        """Join the slides. Without `sizes`, each uses the RNA per cell that it has learnt."""
        membership, names = profiles.membership, profiles.obs[["cell_type", "state"]].astype(str)
        rna, cells = np.empty((2, sum(map(len, rows.values())), len(membership)))
        qualities, genes, all_sizes = [], [], []
        for slide, fit in fits.items():
            size = membership.to_numpy() @ fit.cell_sizes if sizes is None else sizes
            rna[rows[slide]], cells[rows[slide]] = to_shares(fit.rna), to_shares(fit.rna / size)
            qualities.append(fit.quality.set_axis(rows[slide]).assign(slide=slide))
            genes.append(fit.genes.assign(slide=slide))
            all_sizes.append(names.assign(slide=slide, cell_size=size))
        table = judge(pd.concat(qualities).sort_index(), cells @ membership.to_numpy(), membership.columns)
        return cls(profiles, cells, rna, table, _stack(genes), _stack(all_sizes))


def known_sizes(cell_size: CellSize, profiles: Profiles) -> np.ndarray | None:
    """Return each component's RNA per cell, or `None` where it is to be learnt."""
    if (given := check_sizes(cell_size, list(profiles.membership))) is not None:
        return profiles.membership.to_numpy() @ given.to_numpy()
    if cell_size == "auto":
        return None
    if not (profiles.obs["rna_content"] > 0).all():
        raise InputError("This signature does not know its RNA per cell. Leave cell_size= out, or give it numbers.")
    return profiles.obs["rna_content"].to_numpy(dtype=float)


def check_target(adata: AnnData, key: str) -> None:
    """Refuse what could not hold the result."""
    if not isinstance(adata, AnnData):
        raise InputError(
            f"The slide must be an AnnData of spots x genes, not a {type(adata).__name__}. Read Space Ranger's folder "
            "with sd.io.read_visium, or take the table of a SpatialData."
        )
    _result.check_target(adata, key)


def store(adata: AnnData, key: str, result: Result, settings: dict[str, Any]) -> None:
    """Write the shares of the types, and those of their states if they have any."""
    profiles, membership, tables = result.profiles, result.profiles.membership, {}
    types, states = (profiles.obs[name].astype(str) for name in ("cell_type", "state"))
    states = states.mask(states.duplicated(keep=False), types + ": " + states)
    for suffix, shares in (("", result.cells), (_slots.RNA, result.rna)):
        tables[suffix] = shares @ membership.to_numpy(), list(membership)
        if not states.isin(types).all():
            tables[suffix + _slots.STATES] = shares, list(states)
    record = {
        "method": "spots",
        "parameters": asdict(DEFAULTS),
        "genes": {**profiles.record, "n_used": int(result.gene_factors["gene"].nunique())},
        "gene_factors": result.gene_factors,
        "cell_sizes": result.cell_sizes,
        _slots.SIGNATURE: AnnData(obs=profiles.obs.drop_duplicates("cell_type").filter(["cell_type", "color"])),
    }
    _result.store(adata, key, result.fit.set_axis(adata.obs_names), tables, record | settings)


def describe_run(result: Result, matrix: Matrix, library_key: str | None) -> list[str]:
    """Return the lines of the log."""
    fit, n_fitted = result.fit, result.gene_factors["gene"].nunique()
    apart = (
        f", on {fit['slide'].nunique():,} slides by obs[{library_key!r}] that are fitted apart" if library_key else ""
    )
    return [
        f"Spots: {len(fit):,}{apart}; {matrix.describe()}.",
        f"Genes: {len(result.profiles.genes):,} are shared with the signature, and {n_fitted:,} are fitted. "
        f"The median spot has {fit['n_counts'].median():,.0f} counts of those.",
    ]


def _stack(tables: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True)
    return table.astype({name: "category" for name in table if table[name].dtype != float}).rename(index=str)
