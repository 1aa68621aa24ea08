"""What a deconvolution tells its user: a few lines of log, and one warning for each kind of trouble."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from scdeconv._messages import listed
from scdeconv._result import Flag, reasons

_ABSENT = 0.005
_UNITS = {"counts": "read counts", "umi": "UMI counts", "array": "array intensities", "tpm": "TPM", "fpkm": "FPKM"}


def describe_run(record: dict[str, Any], shares: np.ndarray, columns: list[str]) -> list[str]:
    """Say what was read, which genes were used and what was corrected."""
    genes, power = record["genes"], record["length_power"]
    types = {name: column.to_numpy() for name, column in record["cell_types"].items()}
    labels, lowest = types["cell_type"], types["marker_coverage"].argmin()
    slot = f"layer {record['layer']!r}" if "layer" in record else "X"
    unit = f", taken as {_UNITS[record['unit']]}" if record["unit"] in _UNITS else ""
    unit += ["", " and multiplied by gene length, as the reference is reads", " and divided by gene length"][power]
    mapped = ", mapped to the reference's quantiles" if record["quantile_map"] else ""
    lines = [
        f"Bulk: {len(shares):,} samples, {record['scale']} values in {slot}{unit}{mapped}. Method: {record['method']}.",
        f"Genes: {genes['n_bulk']:,} in the bulk ({genes['bulk_column']}), {genes['n_reference']:,} in the "
        f"signature ({genes['reference_column']}), {genes['n_matched']:,} matched, {genes['n_used']:,} used. "
        f"Least marker coverage: {types['marker_coverage'][lowest]:.0%}, for {labels[lowest]!r}.",
    ]
    if not record["has_lengths"] and record["unit"] == "unknown":
        lines.append("These genes have no known lengths. If the values are read counts, give gene_length=.")
    if record["cell_size"] == "none":
        lines.append("Nothing is known of these types' RNA per cell, so cell fractions and RNA shares are the same.")
    elif record["cell_size"] != "given":
        sizes = dict(zip(labels, types["cell_size"] / np.nanmedian(types["cell_size"]), strict=True))
        source = "the reference's counts" if record["cell_size"] == "reference" else "each type's lineage"
        source += " and the reference's counts" * ("prior and reference" in types["cell_size_source"])
        lines.append(f"Relative RNA per cell, from {source}: {listed((f'{k} {v:.2g}' for k, v in sizes.items()), 12)}.")
    if len(record["malignant"]):
        lines.append(f"Purity is the share of {listed(record['malignant'])}, which also takes any foreign RNA.")
    if len(borrowed := np.flatnonzero(types["source"] != types["tissue"])):
        names = (f"{types['tissue'][row]}: {labels[row]}" for row in borrowed)
        lines.append(f"Profiles borrowed from {types['source'][borrowed[0]]}: {listed(names, 20)}.")
    fitted = shares[np.isfinite(shares).any(axis=1)]
    if len(lacking := np.array(columns)[np.isnan(fitted).any(axis=0) & np.isin(columns, labels)]):
        lines.append(f"Not estimated, and so NaN, in samples whose tissue has no profile of them: {listed(lacking)}.")
    absent = np.array(columns)[np.fmax.reduce(fitted, axis=0, initial=np.nan) < _ABSENT]
    if rows := [list(labels).index(label) for label in absent if label in labels]:
        levels = [f"{labels[row]!r} ({types['markers'][row]}: {types['marker_level'][row]:.3g})" for row in rows[:5]]
        rest = f", and {len(rows) - 5} more" if len(rows) > 5 else ""
        lines.append(f"Near 0 in every sample, with its markers' median per million: {'; '.join(levels)}{rest}.")
    return lines


def describe_trouble(record: dict[str, Any], fit: pd.DataFrame, key: str, is_slide: bool) -> list[str]:
    """Word the warnings."""
    flags, messages = fit["flags"].to_numpy(), []
    see = f"sd.get.fit(bulk{'' if key == 'fractions' else f', key={key!r}'}) has each sample's status."
    if is_slide:
        messages.append("These samples have coordinates, as a slide's spots do. For spots, use sd.tl.deconvolve_spots.")
    if (failed := fit["failed"].to_numpy()).any():
        why = "; ".join(map(reasons, pd.unique(flags[failed])))
        messages.append(f"No fractions for {listed(fit.index[failed])}, whose rows are NaN: {why}. {see}")
    if (rows := ~failed & (flags & ~int(Flag.MISSING_MARKERS) > 0)).any():
        poor = fit[rows]
        genes = Counter(gene for names in poor["unexplained_genes"] for gene in names.split(", ") if gene)
        advice = "" if record["unknown"] or len(record["malignant"]) else " For tumours, set malignant=."
        messages.append(
            f"{len(poor):,} of {len(fit):,} samples fit poorly ({listed(poor.index, 3)}). In the first, "
            f"{reasons(poor['flags'].iloc[0], poor['missing_lineages'].iloc[0])}. Unexplained genes: "
            f"{listed(gene for gene, _ in genes.most_common(8))}. The fractions are shares of the reference's types "
            f"alone. Add the missing types to it.{advice} {see}"
        )
    if (rows := flags & Flag.MISSING_MARKERS > 0).any():
        messages.append(
            f"In {rows.sum():,} of {len(fit):,} samples, the bulk lacks most markers of "
            f"{fit['missing_markers'][rows].iloc[0]}, so those fractions are not to be trusted. Give the bulk with "
            f"all its genes. {see}"
        )
    return messages
