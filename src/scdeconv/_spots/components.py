"""A signature as the model of spots takes it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._messages import InputError, listed
from scdeconv._signature import STANDARD_ERROR, components


@dataclass(frozen=True)
class Components:
    """A signature's types, or their states, over the genes that it shares with the spots."""

    #: The types' labels, and for each component its type among them and its state's name.
    labels: list[str]
    type_of: np.ndarray
    states: np.ndarray
    is_malignant: np.ndarray
    #: The normal components that a tumour could be taken for.
    is_kin: np.ndarray
    #: As the signature has them, if it does.
    lineages: np.ndarray | None
    #: Counts per cell in the reference, or NaN.
    rna_content: np.ndarray
    genes: np.ndarray
    #: Each gene's share of a component's RNA, and the number of counts that such shares rest on.
    shares: np.ndarray
    depths: np.ndarray
    #: For each column of the spots, its position among `genes`, or -1.
    gene_of: np.ndarray
    #: How the genes were matched.
    record: dict[str, str | int]

    def sum_states(self, table: np.ndarray) -> np.ndarray:
        """Turn rows x components into rows x types. Without states, that is `table` itself."""
        return table if len(self.labels) == len(self.type_of) else table @ np.eye(len(self.labels))[self.type_of]


def align_components(signature: AnnData, var: pd.DataFrame, gene_map: GeneMap | None) -> Components:
    """Match the genes of one tissue's signature with those of the spots, and keep the ones that it expresses."""
    parts = components(signature)
    match = match_genes(parts.var, var, gene_map=gene_map)
    values, states = np.maximum(parts.X, 0), parts.obs["state"].to_numpy(dtype=object)
    shared = collapse(values, match.reference, len(match.names), "sum")
    if not (present := shared.any(axis=1)).all():
        raise InputError(
            f"The signature's {listed(pd.unique(states[~present]))} have none of the {len(match.names):,} "
            "genes that it shares with the spots. Build it with all genes and statistic='mean', or without those types."
        )
    expressed, totals = shared.any(axis=0), values.sum(axis=1)
    gene_of = np.append(np.where(expressed, np.cumsum(expressed) - 1, -1), -1)[match.bulk]
    depths = totals * [_counts_per_unit(*pair) for pair in zip(values, parts.layers[STANDARD_ERROR], strict=True)]
    type_of, labels = pd.factorize(parts.obs["cell_type"].to_numpy(dtype=object))
    return Components(
        labels=list(map(str, labels)),
        type_of=type_of,
        states=states,
        is_malignant=np.zeros(len(type_of), dtype=bool),
        is_kin=np.zeros(len(type_of), dtype=bool),
        lineages=parts.obs["lineage"].to_numpy(dtype=object) if "lineage" in parts.obs else None,
        rna_content=parts.obs["rna_content"].to_numpy(dtype=float),
        genes=match.names[expressed],
        shares=shared.compress(expressed, axis=1) / totals[:, None],
        depths=depths,
        gene_of=gene_of.astype(np.int32),
        record=match.record,
    )


def _counts_per_unit(means: np.ndarray, errors: np.ndarray) -> float:
    """Return the counts behind a mean of 1, as a mean of n counts has an error of mean / sqrt(n); else infinity."""
    with np.errstate(all="ignore"):
        ratios = means / errors**2
    known = np.sort(ratios[(ratios > 0) & (ratios < np.inf)])  # quicker than np.median
    return float(known[len(known) // 2]) if len(known) else np.inf
