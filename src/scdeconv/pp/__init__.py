"""Preparing data."""

from scdeconv._validation.mixing import HeldOut as HeldOut
from scdeconv.pp._pseudobulk import pseudobulk

__all__ = ["pseudobulk"]
