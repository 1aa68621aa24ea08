"""Chunks of cells from dense, sparse, backed or dask data, and the choice of the slot that holds the counts."""

from scdeconv._matrix.chunks import Matrix, buffers
from scdeconv._matrix.files import open_hdf5, open_reference, repeated_names_allowed
from scdeconv._matrix.select import select_matrix
from scdeconv._matrix.storage import wrap_csr

__all__ = ["Matrix", "buffers", "open_hdf5", "open_reference", "repeated_names_allowed", "select_matrix", "wrap_csr"]
