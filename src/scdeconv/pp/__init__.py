"""Preparing data."""

from scdeconv._validation.folds import HeldOut as HeldOut
from scdeconv.pp._pseudobulk import pseudobulk

__all__ = ["pseudobulk"]
