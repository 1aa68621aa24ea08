"""Deal a cohort's samples out to fitters, by tissue and in blocks, and gather the answers."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._core.threads import thread_map
from scdeconv._deconvolve.arguments import Options
from scdeconv._deconvolve.fitting import Fitter
from scdeconv._deconvolve.plan import Plan
from scdeconv._deconvolve.quantities import add_unknown
from scdeconv._messages import InputError, listed
from scdeconv._model.diagnostics import FAILED, unusable
from scdeconv._result import Quantity, Result
from scdeconv._signature import find_tissue, for_tissue

MOST_TYPES = 200
_VALUES_IN_A_BLOCK = 1_000_000


def sample_tissues(bulk: AnnData, signature: AnnData, tissue: str | None) -> np.ndarray:
    """Return the signature's tissue for each sample."""
    known = signature.obs["tissue"].to_numpy(dtype=str).tolist()
    if tissue is None and len(set(known)) > 1 and "tissue" in bulk.obs:
        tissue = "tissue"
    if tissue in bulk.obs and tissue not in known:
        if (absent := bulk.obs[tissue].isna()).any():
            raise InputError(f"obs[{tissue!r}] is empty for {listed(bulk.obs_names[absent])}. Fill in their tissue.")
        codes, names = pd.factorize(bulk.obs[tissue].astype(str))
    else:
        codes, names = (
            np.zeros(bulk.n_obs, dtype=int),
            [known[0] if tissue is None and len(set(known)) == 1 else tissue],
        )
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


def fit_cohort(plan: Plan, tissues: np.ndarray, options: Options, n_jobs: int | None) -> Result:
    """Fit every sample by itself."""
    alignment, fitters, matched_share, labels = plan.alignment, plan.fitters, plan.matched_share, options.labels
    state_labels = _name_states(fitters)
    all_states = list(pd.unique(np.concatenate(list(state_labels.values()))))
    result = Result.empty(len(tissues), labels, all_states, unknown=options.unknown, has_errors=options.has_errors)
    result.metrics["tissue"], result.metrics["length_power"][:] = tissues, plan.length_power

    def fit_block(fitter: Fitter, states: np.ndarray, rows: np.ndarray) -> None:
        values = alignment.reader.linear(rows)
        shared = alignment.share(values)
        result.metrics["flags"][rows] = faults = unusable(shared, len(fitter.labels))
        if faults.all():
            return
        if faults.any():
            rows, values, shared = (table[faults == 0] for table in (rows, values, shared))
        cells, rna, metrics = fitter(values, shared)
        types = np.array([labels.index(label) for label in fitter.labels])
        if matched_share is not None:
            metrics["unknown"] = np.clip(1 - (1 - metrics["unknown"]) * matched_share[rows], 0, 1)
            metrics["unknown"][metrics["flags"] & FAILED > 0] = np.nan
            _put(result.rna, rows, np.append(types, len(labels)), states, *add_unknown(rna, metrics["unknown"]))
        else:
            _put(result.rna, rows, types, states, *rna)
        _put(result.cells, rows, types, states, *cells)
        if (malignant := np.isin(fitter.labels, options.malignant)).any():
            metrics["purity"] = cells.types[:, malignant].sum(axis=1)
        for name, column in metrics.items():
            result.metrics.setdefault(name, np.full(len(tissues), np.nan))[rows] = column

    for tissue, fitter in fitters.items():
        rows, states = np.flatnonzero(tissues == tissue), np.array(list(map(all_states.index, state_labels[tissue])))
        widest = max(len(alignment.positions), (8 if options.has_errors else 1) * len(states) ** 2)
        size = 1 if options.permutations else int(np.clip(_VALUES_IN_A_BLOCK // widest, 1, 64))
        blocks = np.split(rows, range(size, len(rows), size))
        list(thread_map(partial(fit_block, fitter, states), blocks, n_jobs=n_jobs, label="Deconvolving"))
    return result


def _name_states(fitters: dict[str, Fitter]) -> dict[str, np.ndarray]:
    """Name each tissue's states, with their type in front where a name is under several."""
    pairs = {}
    for tissue, fitter in fitters.items():
        obs, added = fitter.states.obs, fitter.labels[len(fitter.states.labels) :]
        pairs[tissue] = [
            *zip(obs["cell_type"].to_numpy(), obs["state"].to_numpy(), strict=True),
            *zip(added, added, strict=True),
        ]
    names = [state for _, state in {pair for own in pairs.values() for pair in own}]
    return {
        tissue: np.array(
            [state if names.count(state) == 1 else f"{kind}: {state}" for kind, state in own], dtype=object
        )
        for tissue, own in pairs.items()
    }


def _put(
    quantity: Quantity,
    rows: np.ndarray,
    types: np.ndarray,
    states: np.ndarray,
    by_state: np.ndarray,
    by_type: np.ndarray,
    covariance: np.ndarray,
) -> None:
    quantity.states[np.ix_(rows, states)] = by_state[:, : len(states)]
    quantity.types[np.ix_(rows, types)] = by_type
    if quantity.covariance.flags.writeable:
        quantity.covariance[np.ix_(rows, types, types)] = covariance
