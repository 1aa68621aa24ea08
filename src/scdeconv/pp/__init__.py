"""Preparing data."""

from scdeconv.pp._pseudobulk import pseudobulk

__all__ = ["pseudobulk"]
