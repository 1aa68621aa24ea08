"""One colour for each cell type, in every plot and in the report."""

import re
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any, TypeAlias

from anndata import AnnData

from scdeconv import _slots
from scdeconv._signature import is_signature, signature_colors, stored_colors

Palette: TypeAlias = Mapping[str, Any] | AnnData

GREY = "#b3b3b3"
_NOT_OF_THE_REFERENCE = {_slots.UNKNOWN: GREY, "malignant": "#404040"}
# Neighbours differ in both hue and lightness, and none is grey.
# fmt: off
_FALLBACK = (
    "#3b76af", "#ef8a2f", "#4a9e4a", "#d1403f", "#8e68b8", "#8a5a44", "#e377c2", "#b5b92c", "#2bb8c9", "#1f3b73",
    "#f7c873", "#0f6655", "#f7a19a", "#57236b", "#a6cbe8", "#8c1d2c", "#a3dc91", "#c21e83", "#c9b3e0", "#66661a",
    "#5be0b5", "#b35900", "#5c5cf0", "#f0e03c", "#3d2b1f", "#c9a38f", "#12799c", "#ff5e87", "#78c41c", "#b247e6",
)
# fmt: on


def type_colors(
    labels: Iterable[object], known: Mapping[str, Any] | None = None, palette: Palette | None = None
) -> dict[str, str]:
    """Return a hex colour for each label: that of `palette`, else the `known` one, else a spare one by name order."""
    chosen = {**(known or {}), **(colors_of(palette) if isinstance(palette, AnnData) else palette or {})}
    colors = _NOT_OF_THE_REFERENCE | {str(k): code for k, color in chosen.items() if (code := _as_hex(color))}
    labels = [str(label) for label in labels]
    spare = cycle([color for color in _FALLBACK if color not in colors.values()] or _FALLBACK)
    colors |= zip(sorted(set(labels) - set(colors)), spare, strict=False)
    return {label: colors[label] for label in labels}


def without_repeats(colors: Mapping[str, str]) -> dict[str, str]:
    """Give spare colours to labels that share one, as some do among more than 30 types."""
    first = {color: label for label, color in reversed(list(colors.items()))}
    return type_colors(colors, {label: color for color, label in first.items()})


def colors_of(adata: AnnData, key: str = _slots.FRACTIONS) -> dict[str, str]:
    """Return the colour of every type of a signature, of deconvolved samples or of labelled cells."""
    if is_signature(adata):
        return type_colors(adata.obs["cell_type"], signature_colors(adata))
    signature = adata.uns.get(_slots.SIGNATURE)
    signature = signature if isinstance(signature, AnnData) and is_signature(signature) else None
    if key in adata.obsm:
        signature = adata.uns.get(key, {}).get(_slots.SIGNATURE, signature)
        return type_colors(_slots.load_table(adata, key), signature_colors(signature))
    groupby = "cell_type" if signature is None else signature.uns["params"].get("groupby", "cell_type")
    return type_colors(_slots.column(adata, groupby, "palette").dropna().unique(), stored_colors(adata, groupby))


def _as_hex(color: Any) -> str | None:
    if isinstance(color, str) and re.fullmatch("#[0-9a-fA-F]{6}([0-9a-fA-F]{2})?", color):
        return color[:7].lower()
    from matplotlib.colors import is_color_like, to_hex  # slow to import, and scanpy's colours are hex already

    return to_hex(color) if is_color_like(color) else None
