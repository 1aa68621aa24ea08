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
        tilt[:], widest[:] = 0, 0
        for _ in range(_STEPS):
            total[:], slope[:] = 0, 0
            for k in range(n_types):
                for g in range(n_genes):
                    width = parts[k, s, g] * variances[k, g]
                    factor = one / (one - tilt[g] * width)
                    total[g] += parts[k, s, g] * factor
                    slope[g] += parts[k, s, g] * factor * factor * width
                    widest[g] = max(widest[g], width)
            for g in range(n_genes):
                step = total[g] * (one - total[g] / (sums[s, g] + tiny * total[g])) / slope[g]
                tilt[g] += min(step, np.float32(0.9) * (one / widest[g] - tilt[g]))
        total[:] = 0
        for k in range(n_types):
            for g in range(n_genes):
                parts[k, s, g] /= one - tilt[g] * parts[k, s, g] * variances[k, g]
                total[g] += parts[k, s, g]
        for k in range(n_types):
            for g in range(n_genes):
                parts[k, s, g] *= sums[s, g] / total[g]
