"""What a deconvolution tells its user: a few lines of log, and one warning for each kind of trouble."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from scdeconv._measurement import spread_rows
from scdeconv._messages import listed
from scdeconv._priors import EPITHELIAL
from scdeconv._result import Flag, reasons

_ABSENT = 0.005
# Two states cannot be told apart where the SD of their difference is this share of their sum.
_BLURRED, _TYPICAL_SAMPLES = 0.4, 100
_UNITS = {"counts": "read counts", "umi": "UMI counts", "array": "array intensities", "tpm": "TPM", "fpkm": "FPKM"}
_PLATFORMS = {
    "same": "Platform: taken as the reference's own{why}. If these are real tissue samples and the reference is single "
    "cells, set platform='other'.",
    "other": "Platform: taken as another than the reference's{why}.",
}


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
    if record["platform"] == "other" and record["signature"].obs.get("nuclei", np.False_).any():
        lines.append("The reference is of nuclei, so genes with very long or short introns count for less.")
    if not record["has_lengths"] and record["unit"] == "unknown":
        lines.append("These genes have no known lengths. If the values are read counts, give gene_length=.")
    why = f" (evenly expressed genes scatter by {record['scatter']:.2f})" if np.isfinite(record["scatter"]) else ""
    lines.append(_PLATFORMS[record["platform"]].format(why=why))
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
    if len(pairs := record["inseparable"]):
        sums = (f"{first} + {second} = {total:.2g}" for first, second, total in pairs.to_numpy())
        lines.append(
            f"These can hardly be told apart, so trust their sum, here with its mean: {listed(sums, 6)}. "
            "sd.get.fractions gives a sum and its interval with groups=."
        )
    fitted = shares[np.isfinite(shares).any(axis=1)]
    if len(lacking := np.array(columns)[np.isnan(fitted).any(axis=0) & np.isin(columns, labels)]):
        lines.append(f"Not estimated, and so NaN, in samples whose tissue has no profile of them: {listed(lacking)}.")
    absent = np.array(columns)[np.fmax.reduce(fitted, axis=0, initial=np.nan) < _ABSENT]
    if rows := [list(labels).index(label) for label in absent if label in labels]:
        levels = [f"{labels[row]!r} ({types['markers'][row]}: {types['marker_level'][row]:.3g})" for row in rows[:5]]
        rest = f", and {len(rows) - 5} more" if len(rows) > 5 else ""
        lines.append(f"Near 0 in every sample, with its markers' median per million: {'; '.join(levels)}{rest}.")
    return lines


def find_inseparable(shares: np.ndarray, labels: list[str], covariance: np.ndarray, ignored: list[str]) -> pd.DataFrame:
    """Return the pairs of types or states whose sum is far surer than either, with the mean of that sum."""
    some = spread_rows(len(shares), _TYPICAL_SAMPLES)
    typical, share = np.nan_to_num(covariance[some]).mean(axis=0), np.nan_to_num(shares[some]).mean(axis=0)
    variance = typical.diagonal()
    of_sum, of_difference = (variance[:, None] + variance + sign * typical for sign in (2, -2))
    is_pair = (of_difference > _BLURRED**2 * (share[:, None] + share) ** 2) & (
        of_sum < np.minimum.outer(variance, variance)
    )
    counts = ~np.isin(labels, ignored) & (share > _ABSENT)
    first, second = np.nonzero(np.triu(is_pair & counts[:, None] & counts, 1))
    names = np.array(labels, dtype=object)
    sums = np.nan_to_num(shares[:, first] + shares[:, second]).mean(axis=0)
    return pd.DataFrame({"first": names[first].astype(str), "second": names[second].astype(str), "sum": sums}).rename(
        index=str
    )


def describe_trouble(record: dict[str, Any], fit: pd.DataFrame, key: str, is_slide: bool) -> list[str]:
    """Word the warnings."""
    flags, messages = fit["flags"].to_numpy(), []
    see = f"sd.get.fit(bulk{'' if key == 'fractions' else f', key={key!r}'}) has each sample's status."
    if is_slide:
        messages.append("These samples have coordinates, as a slide's spots do. For spots, use sd.tl.deconvolve_spots.")
    if (failed := fit["failed"].to_numpy()).any():
        why = "; ".join(map(reasons, pd.unique(flags[failed])))
        messages.append(f"No fractions for {listed(fit.index[failed])}, whose rows are NaN: {why}. {see}")
    if (rows := ~failed & (flags & ~int(Flag.MISSING_MARKERS | Flag.MAY_BE_NORMAL) > 0)).any():
        messages.append(f"{_describe_poor_fits(record, fit[rows], len(fit))} {see}")
    if (rows := flags & Flag.MISSING_MARKERS > 0).any():
        messages.append(
            f"In {rows.sum():,} of {len(fit):,} samples, the bulk lacks most markers of "
            f"{fit['missing_markers'][rows].iloc[0]}, so those fractions are not to be trusted. Give the bulk with "
            f"all its genes. {see}"
        )
    if (rows := flags & Flag.MAY_BE_NORMAL > 0).any():
        advice = "" if record["normal"] else " If the table has normal samples, name them as normal=."
        messages.append(
            f"{rows.sum():,} of {len(fit):,} samples ({listed(fit.index[rows], 3)}) have a purity, but no sign of "
            "gained or lost chromosome arms. They may be normal tissue, or tumours that are nearly diploid."
            f"{advice} {see}"
        )
    return messages


def _describe_poor_fits(record: dict[str, Any], poor: pd.DataFrame, n_samples: int) -> str:
    """Give one sample's reasons, the genes that no type explains, and only the advice that fits this run."""
    flags, lineages = poor["flags"].iloc[0], poor["missing_lineages"].iloc[0]
    genes = Counter(gene for names in poor["unexplained_genes"] for gene in names.split(", ") if gene)
    sentences = [
        f"{len(poor):,} of {n_samples:,} samples fit poorly ({listed(poor.index, 3)}).",
        f"Sample {poor.index[0]!r} {reasons(flags, lineages).removeprefix('it ')}."
        if reasons(flags).startswith("it ")
        else f"In sample {poor.index[0]!r}, {reasons(flags, lineages)}.",
    ]
    if genes:
        sentences.append(f"Unexplained genes: {listed(gene for gene, _ in genes.most_common(8))}.")
    if flags & (Flag.OTHER_ORGAN | Flag.LOW_CORRELATION):
        sentences.append("Check that the reference is of the samples' species and tissue.")
    elif flags & (Flag.MISSING_LINEAGE | Flag.FOREIGN):
        if not len(record["malignant"]):
            sentences.append("The fractions are shares of the reference's types alone.")
        sentences.append("Add the missing types to the reference.")
        if EPITHELIAL in lineages and not len(record["malignant"]) and not record["unknown"]:
            sentences.append("If the samples are tumours, set malignant=True.")
    return " ".join(sentences)
