"""Each cell type's expression in deconvolved samples."""
