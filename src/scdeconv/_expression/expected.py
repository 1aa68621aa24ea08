"""What a stored result expects of each gene."""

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
