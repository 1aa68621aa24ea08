"""The table that a test of genes returns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scdeconv._expression.changes import Changes
from scdeconv._messages import listed, warn
from scdeconv._stats.design import Design
from scdeconv._stats.linear import false_discovery_rate


def tabulate_genes(changes: Changes, design: Design, types: pd.Index, genes: pd.Index) -> pd.DataFrame:
    """Return a row for each tested coefficient, type and gene, and say which types could not be tested."""
    shape, terms = changes.elsewhere.shape, np.array([each.term for each in design.tested])
    bulk_fdr = np.empty(changes.bulk_p_value.shape)
    for term in set(terms):
        bulk_fdr[terms == term] = false_discovery_rate(changes.bulk_p_value[terms == term])
    if (untested := np.isnan(changes.elsewhere).all(axis=2)).any():
        design.notes.append(
            f"These types are too rare or cannot be told from the others{' in some terms' * (len(terms) > 1)}, and are "
            f"NaN: {listed(types[untested.any(axis=0)])}. Sum similar types with groups=."
        )
        if untested.all():
            warn(design.notes[-1])

    def labels(names: Sequence[str], axis: int) -> pd.Categorical:
        codes, categories = pd.factorize(pd.Index(names))
        along = codes.astype(np.int32).reshape([-1 if k == axis else 1 for k in range(3)])
        return pd.Categorical.from_codes(np.broadcast_to(along, shape).ravel(), categories)

    table = {"cell_type": labels(types, 1), "gene": labels(genes, 2)}
    for name in ("term", "group", "reference"):
        table[name] = labels([getattr(each, name) for each in design.tested], 0)
    numbers = {
        "expression": changes.expression,
        "log2_fold_change": changes.log2_fold_change,
        # A hit is wrong if the gene did not change, or else if it changed only in other types.
        "p_value": changes.bulk_p_value + (1 - changes.bulk_p_value) * changes.elsewhere,
        "fdr": bulk_fdr + (1 - bulk_fdr) * changes.elsewhere,
        "bulk_log2_fold_change": changes.bulk_log2_fold_change,
        "bulk_fdr": bulk_fdr,
    }
    return pd.DataFrame(
        table | {name: np.broadcast_to(each, shape).astype(float).ravel() for name, each in numbers.items()}
    )
