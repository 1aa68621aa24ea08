"""Cell-type fractions of bulk expression, from single cells or sorted samples."""

from scdeconv import datasets, get, io, pl, pp, report, tl
from scdeconv._messages import InputError, ScdeconvWarning

__version__ = "0.1.0"

__all__ = ["InputError", "ScdeconvWarning", "__version__", "datasets", "get", "io", "pl", "pp", "report", "tl"]
