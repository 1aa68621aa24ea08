"""Read bulk tables, references and signatures, and write results."""

from scdeconv.io._atomic import AnyPath as AnyPath
from scdeconv.io._atomic import atomic_write, check_outputs
from scdeconv.io._bulk import as_samples as as_samples
from scdeconv.io._bulk import read_bulk
from scdeconv.io._fractions import read_fractions, write_fractions
from scdeconv.io._r_values import RValue as RValue
from scdeconv.io._r_values import read_r as read_r
from scdeconv.io._reference import as_reference as as_reference
from scdeconv.io._reference import read_reference
from scdeconv.io._sheets import join_sheet as join_sheet
from scdeconv.io._signatures import SignatureLike as SignatureLike
from scdeconv.io._signatures import as_signature, read_signature, write_signature
from scdeconv.io._stores import write_h5ad
from scdeconv.io._table import Orientation as Orientation
from scdeconv.io._visium import read_visium

# What is imported `as` itself serves the other packages, and is not public.
__all__ = [
    "as_signature",
    "atomic_write",
    "check_outputs",
    "read_bulk",
    "read_fractions",
    "read_reference",
    "read_signature",
    "read_visium",
    "write_fractions",
    "write_h5ad",
    "write_signature",
]
