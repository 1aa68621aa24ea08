"""Preparing data."""

from scdeconv._validation.held_out import Design as Design
from scdeconv.pp._pseudobulk import pseudobulk

__all__ = ["pseudobulk"]
