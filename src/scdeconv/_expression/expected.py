"""What a stored result expects of each gene."""

from collections.abc import Iterator

import numpy as np
from anndata import AnnData

from scdeconv import _slots
from scdeconv._deconvolve.align import Alignment, relative_lengths
from scdeconv._measurement import to_linear


def rna_profiles(signature: AnnData) -> np.ndarray:
    """Return linear profiles x genes, such that shares of the RNA mix them."""
    totals = np.asarray(signature.obs.get("total", 1) * signature.obs.get("rna_calibration", 1), dtype=float)
    return to_linear(signature.X, signature.uns["scale"]) / totals.reshape(-1, 1)


def expected_sample(bulk: AnnData, key: str, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample and the part of it that the reference's types explain, over the stored signature's genes."""
    alignment, fit = Alignment.of_result(bulk, key), bulk.obsm[key + _slots.FIT].iloc[row]
    signature, sample = alignment.signature, alignment.read(np.array([row]))[0]
    shares = _slots.load_table(bulk, key + _slots.RNA).iloc[row][signature.obs["cell_type"].astype(str)]
    shares = shares.fillna(0).to_numpy() * (signature.obs["tissue"].to_numpy(dtype=str) == fit["tissue"])
    expected = shares @ rna_profiles(signature) * relative_lengths(signature.var) ** -float(fit["length_power"])
    with np.errstate(invalid="ignore"):
        return sample, expected * shares.sum() * np.nansum(sample) / expected[np.isfinite(sample)].sum()


class ExpectedParts:
    """Reads the result under `key` once, and then serves any rows, from any thread."""

    def __init__(self, bulk: AnnData, key: str, alignment: Alignment | None = None) -> None:
        self._alignment, shares = alignment or Alignment.of_result(bulk, key), _slots.load_table(bulk, key + _slots.RNA)
        signature, fit = self._alignment.signature, bulk.obsm[key + _slots.FIT]
        obs, self._lengths = signature.obs, relative_lengths(signature.var)
        totals = np.asarray(obs.get("total", 1) * obs.get("rna_calibration", 1), dtype=float)
        self._profiles = to_linear(signature.X, signature.uns["scale"]) / totals.reshape(-1, 1)
        self._shares = np.nan_to_num(shares.to_numpy())
        self._types = shares.columns.get_indexer(obs["cell_type"].astype(str))
        self._unprofiled = bulk.uns[key]["unknown"] or bulk.uns[key].get("adds_malignant", False)
        self._tissue_of_profile, self._tissues = (table["tissue"].to_numpy(dtype=str) for table in (obs, fit))
        self._length_powers = fit["length_power"].to_numpy(dtype=float)

    def __call__(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each of the ascending `rows`, the sample and the expected types x genes, on one linear scale.

        The genes are those of `uns[key]["signature"]`, and the types those of the RNA shares. The last may have no
        profile, as unknown RNA and an added tumour have none, and then takes what the others leave.
        """
        for row, sample in zip(rows, self._alignment.read(rows), strict=True):
            share, parts = self._shares[row], np.zeros((self._shares.shape[1], len(sample)))
            for profile in np.flatnonzero(self._tissue_of_profile == self._tissues[row]):
                np.multiply(share[self._types[profile]], self._profiles[profile], out=parts[self._types[profile]])
            if power := self._length_powers[row]:
                parts *= self._lengths**-power
            unknown = share[-1] if self._unprofiled else 0
            with np.errstate(invalid="ignore", divide="ignore"):
                parts *= (1 - unknown) * np.nansum(sample) / parts.sum(axis=0)[np.isfinite(sample)].sum()
                if unknown:
                    excess = np.fmax(sample - parts.sum(axis=0), 0)
                    parts[-1] = excess * unknown * np.nansum(sample) / max(excess.sum(), 1e-300)
            yield sample, parts
