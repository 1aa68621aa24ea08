"""The one step of the split that visits every type, sample and gene many times."""

import numpy as np

from scdeconv._core.jit import kernel

_STEPS = 3


@kernel
def move_to_sums(parts: np.ndarray, variances: np.ndarray, sums: np.ndarray) -> None:
    """Change types x samples x genes in place, as little as can be, so that they add up to samples x genes.

    Each part is a gamma variable, whose variance over its squared mean is in types x genes. Given their sum, the parts
    are near `part / (1 - tilt * part * variance)` for one tilt, which Newton's method finds. So they stay above 0, and
    a large rise goes to the type that varies most. All arrays are in single precision.
    """
    n_types, n_samples, n_genes = parts.shape
    one, tiny = np.float32(1), np.float32(1e-4)
    tilt, widest = np.empty(n_genes, np.float32), np.empty(n_genes, np.float32)
    total, slope = np.empty(n_genes, np.float32), np.empty(n_genes, np.float32)
    for s in range(n_samples):
        tilt[:], widest[:], total[:], slope[:] = 0, 0, 0, 0
        for k in range(n_types):
            part, variance = parts[k, s], variances[k]
            for g in range(n_genes):
                total[g] += part[g]
                slope[g] += part[g] * part[g] * variance[g]
                widest[g] = max(widest[g], part[g] * variance[g])
        for step in range(_STEPS):
            for g in range(n_genes):
                newton = total[g] * (one - total[g] / (sums[s, g] + tiny * total[g])) / slope[g]
                tilt[g] += min(newton, np.float32(0.9) * (one / widest[g] - tilt[g]))
            total[:], slope[:] = 0, 0
            for k in range(n_types):
                part, variance = parts[k, s], variances[k]
                for g in range(n_genes):
                    moved = part[g] / (one - tilt[g] * part[g] * variance[g])
                    total[g] += moved
                    slope[g] += moved * moved * variance[g]
                    if step == _STEPS - 1:
                        part[g] = moved
        for g in range(n_genes):
            total[g] = sums[s, g] / total[g]
        for k in range(n_types):
            part = parts[k, s]
            for g in range(n_genes):
                part[g] *= total[g]
